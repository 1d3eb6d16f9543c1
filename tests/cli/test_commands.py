import json
import logging
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image
from studies import TINY, blob, read_rows, save, write_rows, write_study

from trustseg.cli.terminal import session
from trustseg.metrics import soft_dice


def test_help_and_check_do_not_import_torch(study):
    code = (
        "import sys; from typer.testing import CliRunner; from trustseg.cli.commands import app\n"
        f"for words in (['--help'], ['train', '--help'], ['check', {str(study)!r}]):\n"
        "    assert CliRunner().invoke(app, words).exit_code == 0\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_predict_writes_maps_and_a_ranked_list(run, model_folder, model, study, tmp_path):
    odd = save(tmp_path / "in" / "=1+1.png", 255 - blob(np.random.default_rng(1))[0])
    result = run("predict", model_folder, study.parent / "images", odd, "--out", tmp_path / "out")
    assert result.exit_code == 0
    rows = read_rows(tmp_path / "out" / "review.csv")
    assert list(rows[0])[:2] == ["rank", "case"] and len(rows) == 75
    assert (rows[0]["case"], rows[0]["decision"]) == ("'=1+1", "review")
    assert [row["decision"] for row in rows] == sorted((row["decision"] for row in rows), reverse=True)
    familiar = [float(row["expected_dice"]) for row in rows if "unlike" not in row["reason"]]
    assert familiar == sorted(familiar)
    expected = model.predict(study.parent / "images" / "c00.png")
    np.testing.assert_allclose(
        tifffile.imread(tmp_path / "out/c00/probability.tif"), expected.probability[1], atol=1e-5
    )
    assert np.array_equal(Image.open(tmp_path / "out/c00/mask.png"), expected.mask)
    assert float(next(row for row in rows if row["case"] == "c00")["size"]) == expected.mask.sum()


def test_a_bad_file_does_not_stop_the_rest_and_equal_names_stay_apart(run, model_folder, tmp_path):
    rng = np.random.default_rng(0)
    for folder in "ab":
        save(tmp_path / "in" / folder / "scan.png", blob(rng)[0])
    (tmp_path / "in" / "broken.png").write_bytes(b"not a picture")
    save(tmp_path / "in" / "volume.nii.gz", blob(rng, (8, 8, 8))[0])
    out = tmp_path / "in" / "out"
    result = run("predict", model_folder, tmp_path / "in", "--out", out)
    assert result.exit_code == 2 and "broken.png" in result.output
    causes = {row["case"]: row["cause"] for row in read_rows(out / "failed.csv")}
    assert set(causes) == {"broken", "volume"} and "3D, but the model is 2D" in causes["volume"]
    first, second = (np.asarray(Image.open(out / row["case"] / "mask.png")) for row in read_rows(out / "review.csv"))
    assert not np.array_equal(first, second)

    (tmp_path / "in" / "broken.png").unlink()
    (tmp_path / "in" / "volume.nii.gz").unlink()
    assert run("predict", model_folder, tmp_path / "in", "--out", out).exit_code == 0
    assert len(read_rows(out / "review.csv")) == 2 and not (out / "failed.csv").exists()


def test_predict_leaves_the_users_own_masks_alone(run, model_folder, tmp_path):
    image = save(tmp_path / "scan.png", blob(np.random.default_rng(0))[0])
    own = save(tmp_path / "scan" / "mask.png", np.ones((4, 4), np.uint8))
    assert run("predict", model_folder, shutil.copy(image, tmp_path / "other.png"), "--out", tmp_path).exit_code == 0
    result = run("predict", model_folder, image, "--out", tmp_path)
    assert result.exit_code == 2 and "not from an earlier prediction" in result.output
    assert Image.open(own).size == (4, 4)


@pytest.mark.parametrize(
    ("command", "name"), [("train", "plan.yaml"), ("evaluate", "cases.csv"), ("predict", "review.csv")]
)
def test_no_command_replaces_a_file_that_it_did_not_write(run, model_folder, study, tmp_path, command, name):
    (tmp_path / name).write_text("mine")
    result = run(command, *([] if command == "train" else [model_folder]), study, "--out", tmp_path)
    assert result.exit_code == 2 and name in result.output and (tmp_path / name).read_text() == "mine"


def test_evaluate_scores_the_test_split(run, model_folder, model, study, tmp_path):
    result = run("evaluate", model_folder, study, "--out", tmp_path)
    assert result.exit_code == 0 and re.search(r"HD95 +[\d.]+ px", result.output)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    scores = []
    for case in (f"c{number}" for number in range(62, 74)):
        masks = np.array([Image.open(path) for path in (study.parent / "masks" / "ball").glob(f"*/{case}.png")])
        scores.append(soft_dice(model.predict(study.parent / "images" / f"{case}.png").probability, masks))
    assert (metrics["split"], metrics["cases"], metrics["seen_cases"]) == ("test", 12, 0)
    assert metrics["soft_dice"] == pytest.approx(np.mean(scores), abs=1e-4)
    assert metrics["size_correlation"] > 0.95 and metrics["outer_missed"] <= 0.1
    assert len(read_rows(tmp_path / "cases.csv")) == 12


def test_evaluate_knows_the_images_that_made_the_model(run, model_folder, study, tmp_path):
    folder = shutil.copytree(study.parent, tmp_path / "copy")
    rows = [[f"new-{row['case']}", row["image"], row["rater"], "ball", row["mask"]] for row in read_rows(study)]
    unsplit = write_rows(folder / "unsplit.csv", [["case", "image", "rater", "structure", "mask"], *rows])
    assert run("evaluate", model_folder, unsplit, "--out", tmp_path / "a").exit_code == 0
    assert json.loads((tmp_path / "a" / "metrics.json").read_text())["cases"] == 12
    result = run("evaluate", model_folder, unsplit, "--out", tmp_path / "b", "--split", "all")
    assert "62 of these 74 images were used to make the model" in result.output


def test_train_takes_several_ignored_values(run, tmp_path):
    def draw(inside, number):
        mask = (inside > 0).astype(np.uint8)
        mask[:2], mask[-2:] = 11, 255
        return {("a", "ball"): mask}

    study = write_study(tmp_path, draw, splits=(4, 2, 0))
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    words = ("--ignore", 11, 255, "--epochs", 1, "--config", tmp_path / "tiny.yaml", "--out", tmp_path / "model")
    assert run("train", study, *words).exit_code == 0
    assert json.loads((tmp_path / "model" / "model.json").read_text())["tasks"][0]["structure"]["values"] == [0, 1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--minutes", "1", "--epochs", "1"], "Give one of them"),
        (["--minutes", "0"], "greater than 0"),
        (["--method", "magic"], "tms, softmax"),
        (["--preset", "paper"], "paper-riga"),
        (["--raters", "some"], "anonymous"),
        (["--device", "tpu"], "cpu"),
        (["--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_options_exit_with_2_and_a_fix(run, study, tmp_path, words, message):
    result = run("train", study, "--out", tmp_path / "model", *words)
    assert result.exit_code == 2 and message in result.output


def test_check_and_train_report_the_same_problems(run, tmp_path):
    study = write_study(tmp_path, splits=(4, 2, 0))
    save(tmp_path / "masks/ball/small/c01.png", np.zeros((32, 30), np.uint8))
    (tmp_path / "images/c02.png").unlink()
    for words in (["check"], ["train", "--out", tmp_path / "model"]):
        result = run(*words, study)
        assert result.exit_code == 2 and "c01.png" in result.output and "c02.png" in result.output


def test_fuse_writes_the_majority(run, tmp_path):
    study = write_study(tmp_path, splits=(2, 0, 0))
    assert run("fuse", study, "--method", "majority", "--out", tmp_path / "out").exit_code == 0
    assert np.array_equal(Image.open(tmp_path / "out/c00/mask.png"), Image.open(tmp_path / "masks/ball/middle/c00.png"))


def test_the_demo_runs_the_whole_job(run, tmp_path, monkeypatch):
    monkeypatch.setattr("trustseg.cli.demo._SETTINGS", yaml.safe_dump(TINY | {"training": {"epochs": 1}}))
    monkeypatch.setattr("trustseg.workflows.simulate._SPLITS", {"train": 60, "val": 30, "test": 6})
    result = run("demo", "--out", tmp_path)
    assert result.exit_code == 0 and "simulated raters" in result.output
    assert {row["case"] for row in read_rows(tmp_path / "review/review.csv")[:2]} == {"new-noisy", "new-inverted"}
    assert all((tmp_path / name / "report.html").exists() for name in ("audit", "model", "evaluation", "review"))
    listed = read_rows(tmp_path / "review/review.csv")
    due = {row["case"] for row in listed if row["decision"] == "review" or row["spot_check"] == "True"}
    assert read_rows(tmp_path / "results/cohort.csv")[0]["mean"]
    corrections = read_rows(tmp_path / "review/corrections/manifest.csv")
    assert {row["case"] for row in corrections} == due - {"new-noisy", "new-inverted"}
    assert "corrected" in {row["origin"] for row in corrections}
    assert f"train {51 + len(corrections)}, val 39," in result.output  # the nine that were held out stay so
    assert (tmp_path / "model-2-by-case/old-against-new.csv").exists()
    assert run("demo", "--out", tmp_path).exit_code == 2


def test_a_review_list_is_no_study(run, model_folder, study, tmp_path):
    shutil.copytree(study.parent / "images", tmp_path / "images")
    assert run("predict", model_folder, tmp_path / "images/c00.png", "--out", tmp_path).exit_code == 0
    for data in (tmp_path, tmp_path / "review.csv"):
        result = run("check", data)
        assert result.exit_code == 2 and "the model's own" in result.output
        assert str(tmp_path / "corrections") in result.output
    shutil.copytree(study.parent / "masks", tmp_path / "masks")
    assert "is read as images and masks" in run("check", tmp_path).output


@pytest.mark.parametrize("command", ["predict", "evaluate", "calibrate", "tune"])
def test_a_wrong_model_argument_is_told_by_its_cause(run, model_folder, study, tmp_path, command):
    for words, said in [
        ((study, model_folder), "Give the model first"),
        ((study.parent, model_folder), "Give the model first"),
        ((tmp_path / "absent", study), "absent does not exist"),
        ((model_folder / "model.json", study), f"whole folder: {model_folder}\n"),
    ]:
        result = run(command, *words, "--out", tmp_path / "out")
        assert result.exit_code == 2 and said in result.output and not (tmp_path / "out").exists()


def test_where_nothing_was_predicted_only_the_causes_are_said(run, model_folder, tmp_path):
    result = run("predict", model_folder, tmp_path / "new", tmp_path / "scans", "--out", tmp_path / "out")
    assert result.exit_code == 2 and result.output.startswith("error") and result.output.count("Check the path") == 1
    assert result.output.count("does not exist") == 2 and str(tmp_path / "out/failed.csv") in result.output


def test_train_never_advises_removing_the_model_that_it_starts_from(run, model_folder, study):
    result = run("train", study, "--from", model_folder, "--out", model_folder)
    assert result.exit_code == 2 and result.output.endswith("Choose another --out.\n")


def test_a_warning_that_each_fold_gives_is_said_once(capsys):
    with session("Stopped."):
        for _ in range(3):
            logging.getLogger("trustseg.training").warning("Train for longer.")
    assert capsys.readouterr().err.count("Train for longer.") == 1
