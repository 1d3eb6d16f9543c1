import numpy as np
from PIL import Image

from trustseg.geometry import Geometry
from trustseg.image import ImageRef
from trustseg.inference.prediction import Prediction
from trustseg.io.read import read_image
from trustseg.outputs.earlier_results import find_scans
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessment
from trustseg.trust.decision import Estimate, ModelDecision
from trustseg.trust.maps import Maps


def test_each_class_s_nested_outlines_pass_neither_for_scans_nor_for_a_later_model_s(tmp_path):
    blank = np.zeros((8, 8), np.float32)
    Image.fromarray(blank.astype(np.uint8)).save(scan := tmp_path / "scan.png")
    image, structure = read_image(ImageRef((scan,))), Structure("eye", ("background", "disc", "cup"), (0, 128, 255))
    probability = np.stack([1 - blank, blank, blank])
    estimates = {"eye": Estimate(0.5, (0, 1), {}, [], None)}
    assessment = Assessment("soft", estimates, 1, False, ModelDecision("review", "", 1))
    for panel, nested in ((3, ["nested-128.png", "nested-255.png"]), (1, [])):
        maps = Maps(Geometry((8, 8)), probability, blank, blank, probability[None, 1:], panel=panel)
        Prediction(image, {"eye": structure}, {"eye": maps}, assessment, (), False, {}).write(tmp_path / "case")
        assert sorted(path.name for path in tmp_path.glob("case/nested*")) == nested
        assert [found.paths for _, found in find_scans([tmp_path])] == [(scan,)]
