"""Coming back to a predict folder: with more scans, corrections, another model, or from the first release."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from studies import blob, read_rows, save

import trustseg
from trustseg.outputs.write_log import FileStatus, WriteLog
from trustseg.study.listing.inputs import find_inputs
from trustseg.study.options import DataOptions
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.fuse import fuse
from trustseg.workflows.predict.run import predict
from trustseg.worklist.folder import Worklist

STORED = Path(__file__).parents[1] / "stored"
MODEL = STORED / "format-1/model"


@pytest.fixture(autouse=True)
def patients(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in (1, 2, 3):
        save(Path(f"p{number}/scan.png"), blob(np.random.default_rng(number))[0])


def listed(*inputs, out="out", model=MODEL, column="image", **options):
    result = predict(model, list(map(Path, inputs)), Path(out), PredictOptions(**options))
    return {row["case"]: row[column] for row in read_rows(result.table)}


def test_patients_with_one_file_name_stay_apart_under_the_names_they_first_got():
    listed("p1")
    first = Path("out/scan/probability.tif").read_bytes()
    both = {"scan": "p1/scan.png", "p2-scan": "p2/scan.png"}
    assert listed("p2") == listed("p2", "p1") == listed("p2") == listed("p1") == both
    Path("p2").rename("moved")
    Path("p1").rename("p2")
    Path("out").rename("elsewhere")
    assert len(listed("p3", out="elsewhere")) == 3 and len(list(Path("elsewhere/report").iterdir())) == 3
    assert Path("elsewhere/scan/probability.tif").read_bytes() == first


def test_a_moved_scan_is_the_same_case_and_a_deleted_case_leaves_the_list():
    listed("p1")
    Path("p1").rename("moved")
    assert listed("moved", "p2") == {"scan": "moved/scan.png", "p2-scan": "p2/scan.png"}
    shutil.rmtree("out/scan")
    assert list(listed("p2")) == ["p2-scan"]


def test_a_manifest_gives_its_own_names():
    listed("p1")
    Path("cases.csv").write_text("case,image\nanna,p1/scan.png\nscan,p2/scan.png\n")
    assert set(listed("cases.csv")) == set(listed("cases.csv")) == {"scan", "anna", "p2-scan"}


def test_cases_of_other_options_are_never_accepted(model_folder):
    assert listed("p1", model=model_folder, column="decision", max_poor=0.1) == {"scan": "accept"}
    assert listed("p2", model=model_folder, column="decision", max_poor=0.1)["scan"] == "accept"
    assert listed("p3", model=model_folder, column="decision", max_poor=0.2)["scan"] == "review"
    assert "another model" in listed("p3", column="reason")["scan"]
    assert "another model" not in listed("p1", column="reason")["scan"]


def test_a_corrected_mask_stays_and_the_list_names_the_models(caplog):
    listed("p1")
    made = Path("out/scan/mask.png").read_bytes()
    mine = save(Path("out/scan/mask.png"), np.ones((32, 32), np.uint8)).read_bytes()
    Path("out/scan/outer.nrrd").write_text("mine")
    assert listed("p1", column="mask") == {"scan": "scan/mask.new.png"} and "was edited" in caplog.text
    assert Path("out/scan/mask.new.png").read_bytes() == made
    listed("p1", flips=True)  # which promises no outer outline
    assert [path.name for path in Path("out/scan").glob("outer*")] == ["outer.nrrd"]
    assert Path("out/scan/mask.png").read_bytes() == mine
    assert WriteLog(Path("out")).status(Path("out/scan/mask.png")) is FileStatus.EDITED
    assert Worklist(Path("out")).cases()["scan"].image.paths == (Path("p1/scan.png").resolve(),)


def test_a_mask_that_the_manifest_names_is_kept():
    listed("p1")
    before = Path("out/scan/mask.png").read_bytes()
    shutil.copy("p2/scan.png", "p1/scan.png")  # so that the new mask differs
    Path("cases.csv").write_text("image,mask\np1/scan.png,out/scan/mask.png\n")
    assert listed("cases.csv", column="mask") == {"scan": "scan/mask.new.png"}
    assert Path("out/scan/mask.png").read_bytes() == before


def test_a_folder_of_the_first_release_goes_on_without_losing_an_edit(model_folder):
    shutil.copytree(STORED / "predict-1", "out")
    shutil.copytree(STORED / "study-1/images", "study-1/images")
    mask, table = Path("out/c09/mask.png"), Path("out/review.csv")
    same_size = mask.read_bytes()[::-1]
    mask.write_bytes(same_size)
    os.utime(mask.parent)  # as after a copy, which leaves no sign of the edit
    Path("out/c08/mask.png").write_bytes(b"corrected")
    table.write_text(notes := table.read_text() + "my notes\n")
    os.utime("out", (0, 0))  # the edit came long after the run
    save(Path("p1/c08.png"), blob(np.random.default_rng(0))[0])
    reasons = listed("p1/c08.png", column="reason")
    assert set(reasons) == {"c08", "c09", "p1-c08"} and "options or release" in reasons["c09"]
    masks = listed("study-1/images/c08.png", "study-1/images/c09.png", model=model_folder, column="mask")
    assert (masks["c08"], masks["c09"]) == ("c08/mask.new.png", "c09/mask.png")
    assert Path("out/c08/mask.png").read_bytes() == b"corrected"
    assert Path("out/c09/mask.earlier.png").read_bytes() == same_size
    assert table.read_text() == notes


def test_no_earlier_result_is_taken_for_a_scan():
    listed("p1", out="p1/results")
    trustseg.load(MODEL).predict("p1/scan.png").save("p1")
    fuse(STORED / "study-1/study.csv", DataOptions(), "mean", Path("p1/fused"))
    shutil.copytree("p1/fused", "p1/fused-without-record", ignore=shutil.ignore_patterns(".*"))
    shutil.copytree("p1/results/scan", "p1/one-case")
    for name in ("predict-1", "comparison-1"):
        shutil.copytree(STORED / name, f"p1/{name}")
    shutil.copy("p2/scan.png", "p1/results/scan/later.png")
    save(Path("p1/face/mask.png"), blob(np.random.default_rng(0))[0])
    found = {image.paths[0].as_posix() for _, image in find_inputs([Path("p1")])}
    assert found == {"p1/scan.png", "p1/results/scan/later.png", "p1/face/mask.png"}


def test_an_unreadable_sub_folder_is_a_listed_failure(monkeypatch):
    scandir = os.scandir

    def denied(path):
        if Path(path).name == "p2":
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", denied)
    assert sorted(listed(".").values()) == ["p1/scan.png", "p3/scan.png"]
    (failure,) = read_rows(Path("out/failed.csv"))
    assert failure["image"] == "p2" and "may not be read" in failure["cause"]


def test_an_unfamiliar_case_stays_listed_without_an_expected_dice(model_folder):
    save(Path("noise.png"), np.random.default_rng(0).integers(0, 255, (32, 32), np.uint8))
    listed("noise.png", model=model_folder)
    assert listed("p1", model=model_folder, column="expected_dice")["noise"] == ""


def test_a_failure_stays_listed_until_its_image_succeeds():
    scan = Path("p1/scan.png").read_bytes()
    Path("p1/scan.png").write_bytes(scan[:40])
    listed("p1/scan.png")
    assert not predict(MODEL, [Path("p2")], Path("out"), PredictOptions()).failures
    assert [row["image"] for row in read_rows(Path("out/failed.csv"))] == ["p1/scan.png"]
    Path("p1/scan.png").write_bytes(scan)
    listed(Path("p1").resolve())
    assert not Path("out/failed.csv").exists()
