"""What users stored with a release goes on working. Never remake tests/stored: it stands for their files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from other_models import write_outputs
from PIL import Image
from studies import read_rows

import trustseg

STORED = Path(__file__).parent / "stored"
STUDY = "study-1/study.csv"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def numbers(path, *columns):
    return np.array([[float(row[column]) for column in columns] for row in read_rows(Path(path))])


@pytest.mark.parametrize("folder", ["checkpoint-1", "checkpoint-2", "checkpoint-2-folds"])
def test_a_checkpoint_resumes_and_ends_where_its_release_did(run, folder):
    result = run("train", STUDY, "--out", folder, "--resume")
    assert result.exit_code == 0, result.output
    tables = f"{folder}/history.csv", f"{folder}-resumed.csv"
    np.testing.assert_allclose(*(numbers(table, "step", "lr") for table in tables), rtol=1e-6)
    np.testing.assert_allclose(*(numbers(table, "loss", "val_loss", "val_soft_dice") for table in tables), atol=2e-3)
    model = trustseg.load(folder)
    assert model.predict("study-1/images/c10.png").mask.any() and model.settings.measure == "soft"
    assert not list(Path(folder).rglob("checkpoint*"))


def test_a_comparison_keeps_its_runs_and_takes_another_method(run):
    before = numbers("comparison-1/results.csv", "soft_dice", "ged", "aurc")
    weights = {path: path.read_bytes() for path in Path("comparison-1/runs").rglob("weights.safetensors")}
    words = "--out", "comparison-1", "--epochs", 12, "--config", "study-1/tiny.yaml"
    result = run("compare", STUDY, "--methods", "tms,softmax,edl-mv", *words)
    assert result.exit_code == 0, result.output
    assert [row["method"] for row in read_rows(Path("comparison-1/results.csv"))] == ["tms", "softmax", "edl-mv"]
    np.testing.assert_allclose(numbers("comparison-1/results.csv", "soft_dice", "ged", "aurc")[:2], before, atol=1e-6)
    assert len(weights) == 2 and all(path.read_bytes() == content for path, content in weights.items())


def test_a_comparison_trains_further_rows_and_seeds_as_it_trained_the_first(run):
    words = "--out", "comparison-1", "--epochs", 12, "--config", "study-1/tiny.yaml", "--seeds", 2
    result = run("compare", STUDY, "--methods", "tms,tms:fusion=weighted", *words)
    assert result.exit_code == 0, result.output
    first, second_seed, fused = (
        trustseg.load(f"comparison-1/runs/{name}/model").source.plan
        for name in ("tms/seed-0", "tms/seed-1", "tms_fusion=weighted/seed-0")
    )
    assert first.training.optimiser == "adamw" and second_seed == first.with_training(seed=1)
    assert (fused.training, fused.augmentation) == (first.training, first.augmentation)
    assert len({path.read_bytes() for path in Path("comparison-1/runs").glob("tms*/seed-0/model/history.csv")}) == 1


def test_a_checker_without_a_reader_scores_outputs_as_it_did_but_accepts_none(run):
    outputs = write_outputs(Path(STUDY), Path("outputs"))
    result = run("evaluate", "checker-2/model", STUDY, "--split", "test", "--predictions", outputs, "--out", "scores")
    assert result.exit_code == 0, result.output
    tables = "scores/cases.csv", "checker-2/expected.csv"
    found, expected = (read_rows(Path(table)) for table in tables)
    assert [(row["case"], row["decision"]) for row in found] == [(row["case"], "review") for row in expected]
    assert "run: trustseg calibrate" in " ".join(trustseg.load("checker-2/model").promises())
    columns = "expected_dice", "case_expected_dice_low", "case_expected_dice_high", "novelty", "outer_missed"
    np.testing.assert_allclose(*(numbers(table, *columns) for table in tables), atol=2e-3)


def test_a_predict_folder_keeps_its_cases_and_takes_another(run):
    columns = "expected_dice", "expected_dice_low", "expected_dice_high", "novelty", "size"
    before, mask = numbers("predict-1/review.csv", *columns), np.array(Image.open("predict-1/c08/mask.png"))
    images = [f"study-1/images/{name}.png" for name in ("c08", "c09", "c10")]
    result = run("predict", "format-1/model", *images, "--out", "predict-1")
    assert result.exit_code == 0, result.output
    names = [row["case"] for row in read_rows(Path("predict-1/review.csv"))]
    assert sorted(names) == ["c08", "c09", "c10"]
    after = numbers("predict-1/review.csv", *columns)[[names.index("c08"), names.index("c09")]]
    np.testing.assert_allclose(after, before, atol=2e-3)
    np.testing.assert_array_equal(Image.open("predict-1/c08/mask.png"), mask)


def test_a_cohorts_methods_name_the_release_that_assessed_the_outlines():
    assert "with trustseg 0.2.0 or earlier," in trustseg.cohort("predict-1", "before").methods
    trustseg.predict("format-1/model", ["study-1/images/c08.png", "study-1/images/c09.png"], "predict-1")
    assert f"with trustseg {trustseg.__version__}," in trustseg.cohort("predict-1", "after").methods


def test_a_model_with_presence_and_a_novelty_map_predicts_as_it_did():
    expected = np.load("presence-2/expected.npz")
    result = trustseg.load("presence-2/model").predict(expected["image"])
    for name in ("probability", "novelty_map", "expected_dice"):
        np.testing.assert_allclose(getattr(result, name), expected[name], atol=5e-3, err_msg=name)
    assert np.count_nonzero(sum(result.nested.values()) != expected["nested"]) <= 2
