import math
import shutil

import numpy as np
import PIL.Image
import pytest
from studies import TINY, read_rows, write_rows

import trustseg
from trustseg import InputError
from trustseg.metrics import paired
from trustseg.report.comparison import page
from trustseg.training.loop import Loop

SPLITS = ["train"] * 4 + ["val"] * 2 + ["test"] * 4


def square(number, narrower=0):
    """Ten pixels a side, so that one narrower by n has a Dice of (20 − 2n) / (20 − n)."""
    mask = np.zeros((32, 32), np.uint8)
    mask[4 + number : 14 + number, 8 : 18 - narrower] = 1
    return mask


def write(folder, number, pixels):
    folder.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(folder / f"case{number}.png")


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(paired, "REPEATS", 20)
    monkeypatch.setattr(page, "figure_png", lambda *args, **options: b"")
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), [("case", "split", "image", "mask")]
    for number, split in enumerate(SPLITS):
        write(tmp_path / "images", number, (square(number) * 120 + rng.integers(0, 90, (32, 32))).astype(np.uint8))
        write(tmp_path / "masks", number, square(number))
        write(tmp_path / "good/out", number, square(number, 1))
        write(tmp_path / "poor/out", number, square(number, number - 2 if split == "test" else 0))
        (tmp_path / "maps").mkdir(exist_ok=True)
        np.save(tmp_path / f"maps/case{number}.npy", square(number, 2) * 0.8 + 0.1)
        rows.append((f"case{number}", split, f"images/case{number}.png", f"masks/case{number}.png"))
    write_rows(tmp_path / "study.csv", rows)
    return tmp_path / "study.csv"


def test_the_result_points_to_the_new_page_beside_one_that_was_edited(study, run, tmp_path):
    first = trustseg.compare(study, tmp_path / "c", predictions=["good/out"])
    first.report.write_text("mine")
    assert trustseg.compare(study, tmp_path / "c", predictions=["poor/out"]).report.name == "report.new.html"
    assert "report.new.html. The tables" in run("compare", study, "--predictions", "poor/out", "--out", "c").output


def dice(*narrower):
    return pytest.approx(np.mean([(20 - 2 * n) / (20 - n) for n in narrower]))


def test_each_folder_gets_a_row_and_paired_differences_without_training(study, run, tmp_path, monkeypatch):
    monkeypatch.delattr(Loop, "run")
    words = [word for place in ("good/out", "poor/out", "maps") for word in ("--predictions", place)]
    result = run("compare", study, *words, "--out", "comparison")
    assert result.exit_code == 0, result.output
    good, poor, maps = rows = read_rows(tmp_path / "comparison/results.csv")
    assert [row["method"] for row in rows] == ["good/out", "poor/out", "maps"]
    assert [float(row["dice"]) for row in rows] == [dice(1), dice(4, 5, 6, 7), dice(2)]
    for key in ("ece", "ged", "aurc", "aucref"):
        assert good[key] == poor[key] == "" and maps[key] != "", key
    gaps = {(row["method"], row["metric"]): row for row in read_rows(tmp_path / "comparison/paired.csv")}
    gap = gaps["poor/out", "dice"]
    assert float(gap["difference"]) + 18 / 19 == dice(4, 5, 6, 7) and float(gap["low"]) < float(gap["high"]) < 0
    pictures = {path.stem for path in (tmp_path / "comparison/figures").iterdir()}
    assert pictures == {"metrics", "referral", "predictions", "uncertainty"}


def test_a_case_that_one_folder_lacks_is_left_out_of_every_row_until_it_is_there(study, tmp_path, caplog):
    trustseg.compare(study, predictions="poor/out")
    (tmp_path / "good/out/case9.png").unlink()
    rows = trustseg.compare(study, predictions="good/out").rows
    assert [(row["method"], row["dice"]) for row in rows] == [("out", dice(4, 5, 6)), ("good/out", dice(1))]
    assert "good/out has no output for 1 of 4 cases" in caplog.text
    assert "Scored on 3 cases" in (tmp_path / "comparison/results.md").read_text(encoding="utf-8")
    write(tmp_path / "good/out", 9, square(9, 3))
    rows = trustseg.compare(study, predictions="good/out").rows
    assert [row["dice"] for row in rows] == [dice(4, 5, 6, 7), dice(1, 1, 1, 3)]


def test_trained_rows_and_outputs_are_added_in_either_order(study, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_write_figures", lambda *args: [])
    trustseg.compare(study, predictions="good/out")
    shutil.rmtree(tmp_path / "good")
    trustseg.compare(study, methods="softmax", epochs=1, config=TINY)
    rows = trustseg.compare(study, predictions="maps").rows
    assert [row["budget"] for row in rows] == ["saved outputs", "1 epoch", "saved outputs"]
    assert rows[0]["dice"] == dice(1) and math.isnan(rows[0]["steps"])
    with pytest.raises(InputError, match="began with other settings"):
        trustseg.compare(study, methods="softmax", epochs=2, config=TINY)


def test_a_study_without_splits_is_scored_whole(study, monkeypatch):
    monkeypatch.setattr(page, "_write_figures", lambda *args: [])
    (row,) = trustseg.compare(images="images/{case}.png", masks="masks/{case}.png", predictions="poor/out").rows
    assert (row["split"], row["dice"]) == ("all", dice(0, 0, 0, 0, 0, 0, 4, 5, 6, 7))


def test_nothing_to_compare_and_outputs_of_other_cases_are_refused(study, tmp_path):
    with pytest.raises(InputError, match="nothing to compare"):
        trustseg.compare(study)
    write(tmp_path / "few", 0, square(0))
    with pytest.raises(InputError, match="No case in the split 'test'"):
        trustseg.compare(study, predictions="few")


def test_outputs_that_were_scored_whole_keep_their_row_on_one_split(study):
    trustseg.compare(study, predictions="poor/out", split="all")
    rows = trustseg.compare(study, predictions="maps").rows
    assert [(row["split"], row["dice"]) for row in rows] == [("test", dice(4, 5, 6, 7)), ("test", dice(2))]


def test_no_caution_or_figure_outlasts_the_outputs_that_it_was_about(study, tmp_path):
    def cautions(place, **options):
        return trustseg.compare(study, predictions=place, **options).report.read_text("utf-8").count("hardly meet")

    for number in range(10):
        np.save(tmp_path / f"maps/case{number}.npy", np.roll(square(number), 14, axis=1) * 0.8 + 0.1)
    assert cautions("maps") == 1
    assert cautions("good/out", split="val") == 0  # where the other has no row
    shutil.rmtree(tmp_path / "maps")
    shutil.copytree(tmp_path / "good/out", tmp_path / "maps")
    assert cautions("maps") == 0
    assert {path.stem for path in (tmp_path / "comparison/figures").iterdir()} == {"metrics", "predictions"}


def test_outputs_keep_their_row_when_the_project_or_only_the_comparison_is_moved(study, tmp_path):
    (tmp_path / "project").mkdir()
    shutil.move("good", "project")
    trustseg.compare(study, "project/comparison", predictions=["project/good/out"])
    shutil.move("project", "moved")
    assert len(trustseg.compare(study, "moved/comparison", predictions=["moved/good/out"]).rows) == 1
    shutil.move("moved/comparison", "elsewhere")
    assert len(trustseg.compare(study, "elsewhere", predictions=["moved/good/out"]).rows) == 1
