"""Every suggested command runs as printed."""

import shlex
import shutil

import pytest
import yaml
from studies import read_rows, tiny, write_rows, write_study


def suggested(result):
    assert result.exit_code == 0, result.output
    return [shlex.split(line)[1:] for line in result.output.splitlines() if line.startswith("  trustseg ")]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my plan.yaml").write_text(yaml.safe_dump(tiny(training={"epochs": 1})))
    (tmp_path / "evaluation").mkdir()
    (tmp_path / "evaluation/cases.csv").write_text("mine")
    return tmp_path


def follow(run, *words):
    """Run a command, and what it suggests in turn. Returns all that were suggested."""
    return [found for command in suggested(run(*words)) for found in (command, *follow(run, *command))]


@pytest.mark.parametrize(("splits", "scored"), [((4, 2, 0), "val"), ((1, 0, 0), "all")])
def test_without_a_test_split(run, here, splits, scored):
    study = write_study(here / "Anna's study", splits=splits)
    train, evaluate, predict = follow(run, "check", study, "--config", "my plan.yaml")
    assert (train[0], predict[0]) == ("train", "predict")
    assert evaluate[evaluate.index("--split") + 1] == scored
    assert (here / "evaluation-2/metrics.json").exists() and (here / "review/review.csv").exists()


def test_with_a_file_for_each_channel(run, here):
    rows = read_rows(write_study(here, splits=(3, 1, 1)))
    shutil.copytree(here / "images", here / "second")
    cells = [
        [row["split"], row["image"], row["image"].replace("images", "second"), row["rater"], row["mask"]]
        for row in rows
    ]
    write_rows(here / "two.csv", [["split", "image_0", "image_1", "rater", "mask"], *cells])
    assert len(follow(run, "train", "two.csv", "--config", "my plan.yaml", "--out", "my model")) == 2
    assert yaml.safe_load((here / "my model/plan.yaml").read_text())["input"]["channels"] == 2


def test_with_patterns_and_reading_options_and_after_tuning(run, here):
    write_study(here / "my study", splits=(12, 0, 0))
    patterns = ("--images", "my study/images/{case}.png", "--masks", "my study/masks/ball/{rater}/{case}.png")
    options = ("--labels", "background=0, bright ball=1", "--ignore", 7, 9, "--raters", "anonymous")
    assert len(follow(run, "check", *patterns, *options, "--config", "my plan.yaml")) == 3
    stored = yaml.safe_load((here / "model/plan.yaml").read_text())["data"]
    assert stored["ignore"] == [7, 9] and stored["raters"] == "anonymous" and "bright ball" in stored["labels"][""]
    evaluate, _ = suggested(run("tune", "model", *patterns, "--reward", "ood", "--steps", 1, "--out=-tuned"))
    assert "--corruptions" in evaluate and run(*evaluate).exit_code == 0
