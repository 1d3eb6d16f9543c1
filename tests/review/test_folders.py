"""Folders that were moved, and those of an older release."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import PIL.Image
import pytest
from image_samples import save_itk, save_nifti, save_series
from review_samples import EYE, Project, painted, scan
from studies import save, write_rows

from trustseg.errors import InputError
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.predict.earlier_runs import options_text
from trustseg.workflows.predict.run import predict
from trustseg.worklist.folder import Worklist

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def released(project):
    shutil.copytree(STORED / "predict-1", project.out)
    shutil.copytree(STORED / "study-1" / "images", project.root / "study-1" / "images")
    return project


def test_a_releases_folder_is_reviewed_and_predicted_on(released):
    mask = released.out / "c09" / "mask.png"
    labels = painted(np.asarray(PIL.Image.open(mask)), 0, 3)
    edited = save(mask, labels).read_bytes()
    page = released.page()
    assert "misses at most 10%" in page.client.get("").text and list(page.state()["cases"]) == ["c08", "c09"]
    assert np.array_equal(page.plane("c09"), labels)
    assert np.array_equal(page.plane("c09", "model"), painted(labels, 0, 3, 0))
    assert len({page.plane("c08", "sample", sample=number).sum() for number in range(8)}) > 4
    page.decide("c08"), page.wait()
    released.add("new").predict()
    assert page.state("c08")["decision"] == "accepted" and mask.read_bytes() == edited
    assert released.manifest() == {("c08", "ann", "ball"): "accepted", ("c09", "ann", "ball"): "corrected"}
    assert not inspect(released.out / "corrections", DataOptions()).errors


def test_an_export_about_other_masks_has_lapsed(released):
    rows = [["case", "reviewer_decision", "expected_dice"], ["c08", "accepted", 0.972197], ["c09", "accepted", 0.9]]
    write_rows(released.out / "decisions.csv", rows)
    cases = released.page().state()["cases"]
    assert (cases["c08"]["decision"], cases["c09"]["decision"], cases["c09"]["lapsed"]) == (
        "accepted",
        None,
        "accepted",
    )


def reviewed_release(project):
    shutil.copytree(STORED / "predict-2", project.out)
    shutil.copytree(STORED / "study-1" / "images", project.root / "study-1" / "images")
    return {path: path.read_bytes() for path in project.out.glob("**/mask.png")}


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_reviewed_folder_of_format_2_opens_with_all_its_work(project, monkeypatch, interrupted):
    masks = reviewed_release(project)
    table = project.table()
    if interrupted:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("trustseg.worklist.upgrade.mark_format", Mock(side_effect=KeyboardInterrupt))
            Worklist(project.out)
    pages = {name: project.page(name) for name in ("ann", "bo")}
    assert project.table() == table and len(table) == 6
    for row in table:
        state = pages[row["reviewer"]].state(row["case"])
        word = {"accepted": "accepted", "needs correction": "correct", "": None}[row["reviewer_decision"]]
        assert (state["decision"], state["note"], state["saved"]) == (word, row["note"], True)
    for name, case, start, length in (
        ("ann", "c07", 64, 4),
        ("ann", "c08", 0, 5),
        ("ann", "c10", 0, 1),
        ("bo", "c08", 8, 3),
    ):
        assert np.array_equal(pages[name].plane(case), painted(pages[name].plane(case, "model"), start, length))
        assert pages[name].state(case)["sizes"] == [pages[name].plane(case).sum()]
    assert project.manifest() == {
        ("c07", "ann", "ball"): "corrected",
        ("c08", "ann", "ball"): "corrected",
        ("c08", "bo", "ball"): "corrected",
        ("c09", "ann", "ball"): "accepted",
    }
    assert {path: path.read_bytes() for path in project.out.glob("**/mask*.png")} == masks
    pages["ann"].paint("c08", 99, 1), pages["ann"].wait()
    assert not list(project.out.rglob("*.earlier*"))


@pytest.mark.parametrize("number", [1, 2])
def test_the_cases_of_a_release_are_decided_again_by_todays_rule(project, number, caplog):
    shutil.copytree(STORED / f"predict-{number}", project.out)
    model, image = STORED / f"format-{number}" / "model", STORED / "study-1" / "images" / "c08.png"
    with caplog.at_level("INFO", "trustseg"):
        rows = predict(model, [image], project.out, PredictOptions()).rows
    assert "from an earlier run." not in caplog.text
    outdated = {row["case"]: row["decision"] for row in rows if "options or release" in row["reason"]}
    assert outdated == {row["case"]: "review" for row in rows if row["case"] != "c08"} != {}


@pytest.mark.parametrize("number", [1, 2])
def test_a_reviewers_decision_outlasts_the_new_rule(project, number):
    shutil.copytree(STORED / f"predict-{number}", project.out)
    images = shutil.copytree(STORED / "study-1" / "images", project.root / "study-1" / "images")
    page = project.page("cy")
    page.decide("c09"), page.wait()
    predict(STORED / f"format-{number}" / "model", [images / "c09.png"], project.out, PredictOptions())
    assert page.state("c09")["decision"] == "accepted"


def test_every_option_is_spelt_as_in_stored_digests():
    spelt = "('0.1.0', Request(fusion='mean', flips=True, max_miss=0.2, min_dice='raters'))class"
    assert options_text(PredictOptions("mean", True, 0.2, "raters", "class")) == spelt


def test_a_browsers_decisions_on_a_page_of_format_1_stay_with_the_masks_that_it_showed(released):
    shown = [[name, case.row.mask_digest] for name, case in Worklist(released.out).cases().items()]
    page = released.predict(released.root / "study-1" / "images" / "c08.png").report.read_text(encoding="utf-8")
    data = json.loads(page.partition('application/json">')[2].partition("</script>")[0])
    assert data["earlier"] == {"list": "04a64b71e15bdf33", "masks": shown}
    assert [[case["name"], case["digest"]] in shown for case in data["cases"] if case["name"] == "c08"] == [False]


def test_a_folder_of_a_later_release_is_refused(predicted):
    (predicted.out / ".trustseg-cases" / ".format").write_text("4")
    with pytest.raises(InputError, match="newer trustseg"):
        Worklist(predicted.out)


def as_released(out):
    """Take from a folder what the release did not write."""
    for path in (out / ".trustseg-cases").iterdir():
        if path.suffix == ".json" and not path.name.startswith("."):
            record = json.loads(path.read_bytes())
            record["row"].pop("mask_digest")
            path.write_text(json.dumps({key: record[key] for key in ("key", "files", "row", "urgency", "patch_score")}))
        else:
            path.unlink()
    (out / ".trustseg-files").unlink()
    (out / ".trustseg").write_text("\n".join(["predict", *(path.name for path in out.glob("[!.]*/"))]))


@pytest.mark.parametrize("name", ["v.png", "v.npy", "v.nii.gz", "v.nrrd", "v"])
def test_older_records_give_the_same_structures_and_keep_their_decisions(project, name):
    (path := project.root / name).parent.mkdir()
    volume = scan(0, (18, 22, 26))
    savers = {".nii.gz": save_nifti, ".nrrd": save_itk, ".npy": np.save}
    if name == "v":
        save_series(path, volume.astype(np.int16), np.arange(18.0))
    else:
        save(path, scan(0)) if name == "v.png" else savers[name[1:]](path, volume)
    project.predict(path, structures=EYE)
    page = project.page()
    recorded, query = page.reviews.worklist.cases()["v"].structures, {"axis": 1, "index": 11, "class": 0}
    background = page.plane("v", "probability", **query)
    as_released(project.out)
    page = project.page()
    assert page.reviews.worklist.cases()["v"].structures == recorded
    assert np.array_equal(page.plane("v", "probability", **query), background)
    assert np.array_equal(background < 128, page.plane("v", axis=1, index=11) > 0) and background.min() < 255
    page.decide("v")
    project.predict(path, structures=EYE)
    assert page.state("v")["decision"] == "accepted" and set(project.manifest().values()) == {"accepted"}


def test_a_class_that_an_older_mask_lacks_has_the_value_that_it_has_in_other_cases(project):
    save(project.root / "scans" / "blank.nii.gz", np.zeros((18, 22, 26), np.uint8))
    save(project.root / "scans" / "whole.nii.gz", scan(0, (18, 22, 26)))
    project.predict(structures=EYE)
    as_released(project.out)
    drawn = np.zeros((18, 22, 26), np.uint8)
    drawn[:2], drawn[2:3] = 7, 3
    save(project.out / "blank" / "disc" / "mask.nii.gz", drawn)
    page = project.page()
    assert page.reviews.worklist.cases()["blank"].structures[0].values == (0, 7, 3)
    assert np.bincount(page.plane("blank", axis=0, index=0).ravel()).tolist() == [15 * 22, 2 * 22, 22]


def test_a_project_that_was_moved_goes_on(predicted, tmp_path):
    page = predicted.page()
    page.paint("a", 0, 3), page.decide("a"), page.wait()
    expected = page.plane("a")
    moved = Project(predicted.root.rename(tmp_path / "moved"), None)
    assert not inspect(moved.out / "corrections", DataOptions()).errors
    save(moved.root / "scans" / "b.png", scan(5))
    (moved.root / "scans" / "007.png").unlink()
    page = moved.page()
    assert np.array_equal(page.plane("a"), expected)
    assert "is not the image" in page.paint("b", 0, 1, status=422)["error"]
    assert "is not found" in page.paint("007", 0, 1, status=422)["error"]
    assert page.decide("007", "correct")["decision"] == "correct"


def test_a_new_case_does_not_take_the_reviews_names(project):
    project.add("corrections", "decisions.csv")
    for _ in range(2):
        assert {row["case"] for row in project.predict().rows} == {"_corrections", "_decisions.csv"}


def test_a_case_that_a_release_named_so_keeps_its_name(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("trustseg.workflows.predict.earlier_runs._without_reserved_names", lambda cases, _: cases)
        project.add("corrections", "decisions.csv").predict()
    as_released(project.out)
    project.page().decide("corrections")
    assert {row["case"] for row in project.predict().rows} == {"corrections", "decisions.csv"}
    assert (project.out / "_decisions.csv").is_file() and not inspect(
        project.out / "_corrections", DataOptions()
    ).errors


def test_a_reviews_files_keep_the_names_that_the_upgrade_gave_them(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("trustseg.workflows.predict.earlier_runs._without_reserved_names", lambda cases, _: cases)
        project.add("a", "corrections").predict()
    as_released(project.out)
    page = project.page()
    page.paint("a", 0, 3), page.decide("a"), page.wait()
    (project.out / ".trustseg-cases" / "corrections.json").unlink()
    assert project.page().reviews.worklist.corrections.name == "_corrections"
    assert [path.name for path in (project.out / "corrections").glob("*/")] == []
