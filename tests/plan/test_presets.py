import json

import numpy as np
import pytest
from studies import blob, write_study
from torchvision.models import segmentation
from torchvision.models.resnet import Bottleneck, ResNet

import trustseg
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.networks.deeplab import DeepLab
from trustseg.plan.measure import Measured
from trustseg.plan.planner import make_plan
from trustseg.plan.presets import PRESETS
from trustseg.plan.schema import Plan
from trustseg.runtime.hardware import Hardware
from trustseg.transforms.preprocess import prepare


@pytest.mark.parametrize(
    ("name", "side", "epochs", "rate", "window"),
    [("paper-riga", 256, 200, 1e-4, 65), ("paper-lidc", 128, 100, 5e-5, 5)],
)
def test_presets_are_the_papers_appendix(name, side, epochs, rate, window):
    plan = Plan.model_validate(PRESETS[name] | {"input": PRESETS[name]["input"] | {"ndim": 2}})
    training = plan.training
    assert (plan.input.size, plan.trust.patch_side) == ((side, side), window)
    assert (training.epochs, training.learning_rate, training.batch) == (epochs, rate, 16)
    assert (training.optimiser, training.schedule, training.select) == ("adam", "plateau", "loss")
    assert (plan.method.fusion, plan.method.kl_weight, plan.method.dice_weight) == ("weighted", 0.1, 0.1)


def prepared(array, settings):
    image = Image(array[None], Geometry(array.shape))
    facts = Measured(image.geometry, None, array.dtype == np.uint8, array.reshape(1, -1), array.ravel(), ())
    return prepare(image, make_plan([facts], 8, Hardware(), settings).input)


def test_presets_normalise_images_on_any_scale():
    picture, preset = blob(np.random.default_rng(0), (128, 128))[0], PRESETS["paper-lidc"]
    for same in (picture, picture / np.float32(255)):
        np.testing.assert_allclose(prepared(same, preset)[0], (picture / 255 - 0.485) / 0.229, atol=1e-4)
    for other in (picture.astype(np.uint16) * 200, picture * np.float32(8) - 1400):
        values = prepared(other, preset)
        assert values.shape == (3, 128, 128) and (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.01)


def test_a_given_deviation_that_would_flatten_the_images_is_refused():
    picture = blob(np.random.default_rng(0))[0] / np.float32(255)
    with pytest.raises(trustseg.InputError, match="look blank"):
        prepared(picture, {"input": {"normalisation": "fixed", "mean": [120], "std": [60]}})


def test_deeplab_asks_for_the_coco_weights(monkeypatch):
    def note(self, **_):
        raise LookupError(self.url)

    monkeypatch.setattr(segmentation.DeepLabV3_ResNet101_Weights, "get_state_dict", note)
    with pytest.raises(LookupError, match="deeplabv3_resnet101_coco"):
        DeepLab(4, pretrained=True)


def test_the_papers_recipe_takes_a_few_steps_from_random_weights(tmp_path, monkeypatch):
    """Five cases in batches of four would leave a batch of one, on which DeepLab fails."""

    def shallow(replace_stride_with_dilation, **_):
        return ResNet(Bottleneck, [1, 1, 1, 1], replace_stride_with_dilation=replace_stride_with_dilation)

    monkeypatch.setattr("torchvision.models.segmentation.deeplabv3.resnet101", shallow)
    small = {
        "input": {"size": [24, 24]},
        "network": {"pretrained": False},
        "training": {"batch": 4, "patch": [24, 24], "tile": [24, 24]},
    }
    study = write_study(tmp_path, splits=(5, 1, 0))
    model = trustseg.train(study, out=tmp_path / "model", preset="paper-lidc", epochs=1, config=small)
    assert json.loads((tmp_path / "model" / "model.json").read_text())["provenance"]["steps"] == 2
    result = model.predict(blob(np.random.default_rng(0))[0])
    assert np.isfinite(result.probability).all() and result.sample(4).shape == (4, 32, 32)
