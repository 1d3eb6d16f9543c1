import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import trustseg
from trustseg.plan.config import read_config
from trustseg.plan.schema import Plan

STORED = sorted((Path(__file__).parents[1] / "stored").glob("format-*"))


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_models_of_every_release_predict_as_they_did(folder):
    """Never remake these files: they stand for what users have stored."""
    expected = np.load(folder / "expected.npz")
    result = trustseg.load(folder / "model").predict(expected["image"])
    for name in ("probability", "aleatoric", "epistemic", "expected_dice", "expected_dice_range", "novelty"):
        np.testing.assert_allclose(getattr(result, name), expected[name], atol=2e-3, err_msg=name)
    assert np.mean(result.outer != expected["outer"]) < 0.005
    if "size" in expected:  # which format 2 calibrates
        size = result.sizes["ball"]
        np.testing.assert_allclose([size.value, size.low, size.high], expected["size"], atol=3)
        assert result.expected_mask_dice["ball"] == pytest.approx(expected["expected_mask_dice"], abs=5e-3)
    assert list(result.raters) == ["large", "middle", "small"]
    assert Plan.model_validate(read_config(folder / "model" / "plan.yaml")).training.epochs == 40


def test_there_is_a_stored_model_for_the_current_format(model_folder):
    assert f"format-{json.loads((model_folder / 'model.json').read_text())['format']}" in [f.name for f in STORED]


def test_the_folder_holds_no_pickle_images_or_leftovers(model_folder):
    names = {path.name for path in model_folder.iterdir() if not path.name.startswith(".trustseg")}
    assert names == {"model.json", "weights.safetensors", "plan.yaml", "history.csv", "train.log", "report.html"}


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def edit(change):
    def apply(folder):
        content = json.loads((folder / "model.json").read_text())
        change(content)
        (folder / "model.json").write_text(json.dumps(content))

    return apply


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: cut_in_half(folder / "weights.safetensors"), "weights.safetensors is cut off"),
        (lambda folder: cut_in_half(folder / "model.json"), "model.json is damaged"),
        (lambda folder: (folder / "weights.safetensors").unlink(), "is missing"),
        (lambda folder: (folder / "model.json").unlink(), "not a model folder"),
        (edit(lambda content: content.update(format=99)), "Upgrade trustseg"),
        (edit(lambda content: content.pop("trust")), "damaged at trust"),
        (edit(lambda content: content["plan"]["network"].update(widths=[8, 8, 8])), "doesn't fit the network"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_cause(model_folder, tmp_path, damage, message):
    damage(shutil.copytree(model_folder, tmp_path / "model"))
    with pytest.raises(trustseg.InputError, match=message):
        trustseg.load(tmp_path / "model")
