import numpy as np
import pytest
import tifffile
from image_samples import ramp
from mask_samples import block, read
from numpy.testing import assert_array_equal

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.read import fitted_to
from trustseg.io.read import read_image

PLANES = {"photometric": "rgb", "planarconfig": "separate"}
PAGES = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    ("stored", "how", "drawn", "expected"),
    [
        ((5, 12, 14), PAGES, (12, 14), (5, 12, 14)),
        ((12, 14, 7), PAGES, (12, 14), (7, 12, 14)),
        ((3, 12, 14), PLANES, (12, 14), (3, 12, 14)),
        ((5, 12, 14), PAGES, (5, 12, 14), (1, 5, 12, 14)),
        ((12, 14, 2), PAGES, (12, 14, 2), (1, 12, 14, 2)),
        ((3, 12, 14), PLANES, (3, 12, 14), (1, 3, 12, 14)),
        ((3, 12, 14), PLANES | {"metadata": None}, (3, 12, 14), (1, 3, 12, 14)),
        ((4, 12, 14), PLANES, (4, 12, 14), (1, 4, 12, 14)),
    ],
)
def test_a_mask_tells_the_slices_of_a_bare_array_from_its_channels(tmp_path, stored, how, drawn, expected):
    outline = block(drawn, *[(1, 3)] * len(drawn)) * np.uint8(255)
    tifffile.imwrite(tmp_path / "scan.tif", ramp(*stored, dtype=np.uint16), **how)
    np.save(tmp_path / "scan.npy", ramp(*stored))
    tifffile.imwrite(tmp_path / "mask.tif", outline, **(how if drawn == stored else {}))
    for name in ("scan.tif", "scan.npy"):
        image = read_image(fitted_to(ImageRef((tmp_path / name,)), MaskRef(tmp_path / "mask.tif")))
        assert image.array.shape == expected
        assert_array_equal(read(tmp_path / "mask.tif", image).array, outline)


def test_a_one_hot_mask_does_not_turn_colours_into_slices(tmp_path):
    np.save(tmp_path / "scan.npy", ramp(3, 12, 14))
    np.save(tmp_path / "mask.npy", ramp(12, 14) % 3 == ramp(3, 1, 1))
    image = read_image(fitted_to(ImageRef((tmp_path / "scan.npy",)), MaskRef(tmp_path / "mask.npy")))
    assert image.array.shape == (3, 12, 14)


def test_slices_that_a_file_names_stay_slices_and_the_refusal_asks_about_channels(tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", ramp(5, 12, 14), imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(tmp_path / "mask.tif", np.zeros((12, 14), np.uint8))
    image = read_image(fitted_to(ImageRef((tmp_path / "scan.tif",)), MaskRef(tmp_path / "mask.tif")))
    with pytest.raises(InputError, match="If they are channels"):
        read(tmp_path / "mask.tif", image)
