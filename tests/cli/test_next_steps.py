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


@pytest.mark.parametrize(
    ("splits", "said"),
    [((16, 3, 3), "enough patients"), ((15, 3, 3), "--max-poor 0.1 can"), ((6, 2, 0), "All will go")],
)
def test_check_says_whether_the_study_has_enough_patients(run, here, splits, said):
    output = run("check", write_study(here / "study", splits=splits)).output
    assert said in output and f"it has {sum(splits[:2])}." in output


def test_training_on_from_a_model_that_has_seen_its_whole_study(run, here):
    write_study(here / "study", splits=(10, 0, 0))
    patterns = ("--images", "study/images/{case}.png", "--masks", "study/masks/ball/{rater}/{case}.png")
    assert run("train", *patterns, "--config", "my plan.yaml", "--folds", 2, "--out", "old").exit_code == 0
    result = run("train", *patterns, "--from", "old", "--epochs", 1, "--out", "new")
    assert "short folds let 10 back the promises" in " ".join(result.output.split())
    assert [run(*command).exit_code for command in suggested(result)] == [0]


@pytest.mark.parametrize("name", ["corrections", "corrections/manifest.csv"])
def test_corrections_that_no_review_has_gathered(run, here, name):
    assert "trustseg review" not in run("check", name).output
    (here / "review.csv").touch()
    assert "Run trustseg review first" in run("check", name).output
