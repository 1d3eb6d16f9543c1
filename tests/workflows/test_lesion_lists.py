"""Lesions through calibrate, predict, the review page and evaluate, for another model's probabilities."""

import math
import re
import shutil

import nibabel
import numpy as np
import pytest
from browsing import browser_context, is_tinted, on_screen, press, start_editing, visit, watched_page
from browsing import evaluate as in_page
from lesion_samples import AFFINE, write_lesion_study
from playwright.sync_api import expect
from studies import read_rows, save

from trustseg.image import ImageRef
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.calibrate import calibrate
from trustseg.workflows.evaluate.run import evaluate
from trustseg.workflows.predict.run import predict
from trustseg.workflows.rated_cases import reading_outputs
from trustseg.workflows.review import serve_review


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lesions")
    study, outputs = write_lesion_study(folder / "study")
    calibrated = calibrate(outputs, study, {}, folder / "checker", PredictOptions())
    result = predict(
        folder / "checker", [study], folder / "review", PredictOptions(), predictions=[outputs], split="test"
    )
    return folder, study, outputs, calibrated, result


def test_predict_lists_the_masks_objects_and_the_faint_one_that_the_promise_needs(made):
    folder, *_, calibrated, result = made
    rows = [row for row in read_rows(folder / "review/lesions.csv") if row["case"] == "c20"]
    assert [(row["number"], row["in_mask"]) for row in rows] == [("1", "True"), ("2", "True"), ("3", "False")]
    place = [float(rows[2][key]) for key in ("x", "y", "z", "right_mm", "anterior_mm", "superior_mm")]
    assert place == [5.5, 17.5, 1.5, 7.25, 28.75, 33]
    for row in rows:
        assert (float(row["size"]), row["size_unit"]) == (16, "mm³")  # 2 × 2 × 4 mm
        assert float(row["diameter"]) == pytest.approx(math.hypot(1.5, 1.5, 4), abs=1e-3)
        assert float(row["size_low"]) <= 16 <= float(row["size_high"]) and float(row["chance"]) > 0.7
    assert any("list of lesions misses at most 10%" in promise for promise in result.promises)
    assert [check.found for check in calibrated.evaluation.checks if "lesions" in check.subject] == [0]


def test_python_gets_the_same_lesions(made):
    _, study, outputs, calibrated, _ = made
    scan, model = study.parent / "c20.nii.gz", calibrated.model
    lesions = reading_outputs(model, [outputs], [("c20", ImageRef((scan,)))]).predict(scan).lesions
    assert sorted(lesion.centre for lesion in lesions) == [(5.5, 17.5, 1.5), (5.5, 17.5, 5.5), (5.5, 29.5, 1.5)]


def test_a_second_run_keeps_the_rows_and_an_edited_table(made):
    folder, study, outputs, *_ = made
    table, rows = folder / "again/lesions.csv", read_rows(folder / "review/lesions.csv")
    for case in ("c20", "c21"):
        predict(
            folder / "checker", [study.parent / f"{case}.nii.gz"], table.parent, PredictOptions(), predictions=[outputs]
        )
        if case == "c20":
            table.write_text("mine")
    assert table.read_text() == "mine"
    assert read_rows(table.with_name("lesions.new.csv")) == [row for row in rows if row["case"] in ("c20", "c21")]


def test_the_page_jumps_to_a_lesion(made):
    with browser_context() as context, watched_page(context) as page:
        visit(page, made[-1].report)
        expect(page.locator(".lesion")).to_have_count(3)
        expect(page.locator(".lesion").last).to_contain_text("16 mm³")
        slices = set()
        for number in range(3):
            page.locator(".lesion").nth(number).click()
            press(page)
            x, y = on_screen(page, 0.5, 0.5)
            assert is_tinted(page, (x - 14, y + 14)) == (number < 2)
            slices.add(page.inner_text("#slice-label"))
        assert slices == {"Slice 3 of 8", "Slice 7 of 8"}


def test_the_list_follows_the_reviewers_mask(made, tmp_path):
    out = shutil.copytree(made[-1].report.parent, tmp_path / "review")
    with (
        serve_review(out, reviewer="ann", port=0) as server,
        browser_context(offline=False) as context,
        watched_page(context, served=True) as page,
    ):
        visit(page, server.address)
        rows = page.locator(".lesion")
        expect(rows.first).to_have_text(re.compile("1Diameter 4.53 mm.*Size 16 mm³.*Chance .*% that a rater marks it"))
        start_editing(page, size=1)
        rows.first.click()
        press(page, "w")
        assert 1 in in_page(page, "viewer.stage.scene.numbers.map(({ number }) => number)")
        page.mouse.click(*on_screen(page, 0.5, 0.5))
        expect(rows.first).to_contain_text("removed")
        expect(page.locator("#lesion-group h3")).to_have_text("2 lesions the model had 3")
        expect(page.locator("#sizes")).to_contain_text("16 mm³ the model had 32")
        rows.nth(1).click()
        press(page, "x")
        page.mouse.click(*on_screen(page, 0.5, 0.5))
        press(page, "b", "f")
        page.mouse.click(*on_screen(page, 0.5, 0.5))
        expect(rows.nth(3)).to_have_text("4newDiameter 2 mm Size 0.5 mm³")
        expect(rows.nth(1)).to_contain_text("Size 15.5 mm³ Model's 4.53 mm, 16 mm³")
        press(page, "Control+z", "Control+z", "Control+z")
        expect(page.locator("#lesion-group h3")).to_have_text("3 lesions click to go to one")


def test_evaluate_scores_by_object_and_holds_the_promise_to_account(made):
    folder, study, outputs, *_ = made
    result = evaluate(folder / "checker", study, {}, folder / "scores", PredictOptions(), predictions=[outputs])
    (scores,) = result.metrics["lesions"].values()
    assert scores["marked"] == 14  # Ann has four objects in each of four scans, and Bo three
    assert scores["mask"] == pytest.approx({"sensitivity": 2 / 3.5, "false_positives": 0, "cases": 4})
    assert scores["listed"]["sensitivity"] == pytest.approx(3 / 3.5)
    assert scores["raters"]["Ann"] == {"sensitivity": 1, "false_positives": 1, "cases": 4}
    assert scores["raters"]["<b>Bo"] == {"sensitivity": 0.75, "false_positives": 0, "cases": 4}
    (check,) = (check for check in result.checks if "lesions" in check.subject)
    assert check.found == pytest.approx(1 / 7) and check.broken
    missed = [row for row in read_rows(folder / "scores/lesions.csv") if row["listed"] == "False"]
    assert [(row["x"], row["y"], row["z"], row["raters_marking"]) for row in missed] == [("5.5", "5.5", "1.5", "1")] * 4
    page = result.report.read_text(encoding="utf-8")
    assert "FROC curve" in page and "&lt;b&gt;Bo" in page and "<b>Bo" not in page


def test_bare_masks_are_scored_by_object_without_a_checker_or_a_chance(made, tmp_path):
    _, study, outputs, *_ = made
    for path in outputs.glob("c2*"):
        save(tmp_path / "masks" / path.name, (nibabel.load(path).get_fdata() > 0.5).astype(np.uint8), AFFINE)
    result = evaluate(tmp_path / "masks", study, {}, tmp_path / "scores", PredictOptions())
    (scores,) = result.metrics["lesions"].values()
    assert scores["froc"] == {"false_positives": [0], "sensitivity": [pytest.approx(2 / 3.5)]}
    assert {row["chance"] + row["size_low"] for row in read_rows(tmp_path / "scores/lesions.csv")} == {""}
