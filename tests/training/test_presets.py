import json

import numpy as np
import pytest
from studies import blob, write_study
from torchvision.models import segmentation

import trustseg
from trustseg.data.plan import Plan
from trustseg.data.presets import PRESETS
from trustseg.networks.deeplab import DeepLab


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


def test_deeplab_asks_for_the_coco_weights(monkeypatch):
    def note(self, **_):
        raise LookupError(self.url)

    monkeypatch.setattr(segmentation.DeepLabV3_ResNet101_Weights, "get_state_dict", note)
    with pytest.raises(LookupError, match="deeplabv3_resnet101_coco"):
        DeepLab(4, pretrained=True)


def test_the_papers_recipe_takes_a_few_steps_from_random_weights(tmp_path):
    """Five cases in batches of four would leave a batch of one, on which DeepLab fails."""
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
