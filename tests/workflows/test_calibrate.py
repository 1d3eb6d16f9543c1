"""`calibrate` at a new site, whose images are darker and whose raters draw wider outlines."""

import json
from pathlib import Path

import numpy as np
import pytest
from other_models import pixels, run_without_torch
from studies import read_rows, save, write_study

import trustseg
from trustseg.inference import side_by_side
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.calibrate import calibrate
from trustseg.worklist.folder import Worklist
from trustseg.worklist.records import LIST_RECORD, RECORDS

STORED = Path(__file__).parents[1] / "stored"
pytestmark = pytest.mark.usefixtures("few_repeats")


def write_site(folder, splits):
    study = write_study(
        folder, lambda inside, n: {("dora", "ball"): inside > -1, ("emil", "ball"): inside > -2}, splits
    )
    for path in (folder / "images").iterdir():
        save(path, pixels(path) - 35)
    return study


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"), (0, 12, 16))


@pytest.fixture(scope="module")
def renewed(model_folder, site):
    before = contents(model_folder)
    result = calibrate(model_folder, site, {}, site.parent / "model", PredictOptions(min_dice=0.6))
    assert contents(model_folder) == before
    return result


def test_the_site_becomes_familiar_and_noisy_copies_are_still_flagged(model, site, renewed):
    new, rng = trustseg.load(site.parent / "model"), np.random.default_rng(0)
    images = [pixels(site.parent / f"images/c{number}.png") for number in range(12, 28)]
    noisy = [(image + rng.normal(0, 25, image.shape)).clip(0, 255).astype(np.uint8) for image in images]
    flagged = [
        np.mean([own.predict(x).unfamiliar for x in xs]) for own, xs in ((model, images), (new, images), (new, noisy))
    ]
    assert flagged[0] > 0.8 and flagged[1] <= 0.15 and flagged[2] == 1
    assert new.settings.min_dice == 0.6 and "12 calibration groups" in " ".join(new.promises())


def test_it_reports_before_and_after_and_leaves_the_test_split_out(site, renewed):
    rows = {row["figure"]: row for row in renewed.rows}
    assert rows["unfamiliar_share"]["before"] > 0.8 > 0.2 > rows["unfamiliar_share"]["after"]
    assert rows["ece_near"]["after"] < 0.6 * rows["ece_near"]["before"] and rows["outer_missed"]["after"] <= 0.1
    assert [row["figure"] for row in read_rows(site.parent / "model/calibration.csv")] == list(rows)
    assert {row["case"] for row in renewed.evaluation.rows} == {f"c{number:02}" for number in range(12)}


def test_calibrating_again_on_the_same_cases_changes_nothing(site, renewed, tmp_path):
    again = calibrate(site.parent / "model", site, {}, tmp_path, PredictOptions()).model
    assert again.assessor.novelties == renewed.model.assessor.novelties
    assert again.promises() == renewed.model.promises() and len(again.provenance["calibrations"]) == 2


@pytest.mark.parametrize("helpers", ["threads", "workers"])
def test_scoring_side_by_side_gives_the_same_figures(model_folder, site, renewed, monkeypatch, helpers):
    alone = trustseg.evaluate(model_folder, site)
    pools, worker_pool = [], side_by_side.worker_pool
    monkeypatch.setattr(side_by_side, "worker_pool", lambda *given: pools.append(given) or worker_pool(*given))
    monkeypatch.setattr(side_by_side, *{"threads": ("_WORTH_A_THREAD", 0), "workers": ("_CASES_EACH", 6)}[helpers])
    monkeypatch.setattr("trustseg.workflows.evaluate.run._TIMED_SECONDS", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    calibrated = calibrate(model_folder, site, {}, None, PredictOptions(min_dice=0.6))
    evaluated = trustseg.evaluate(model_folder, site)
    assert len(pools) == 2 * (helpers == "workers") and evaluated.metrics["seconds_per_image"] > 0
    for shared, single in ((calibrated, renewed), (calibrated.evaluation, renewed.evaluation), (evaluated, alone)):
        assert shared.rows == [pytest.approx(row, abs=1e-3, nan_ok=True) for row in single.rows]


def test_it_ends_with_the_promise_and_the_share_that_its_own_run_accepts(run, model_folder, tmp_path):
    lines = run(
        "calibrate", model_folder, write_site(tmp_path, (0, 19, 0)), "--min-dice", 0.6, "--out", tmp_path / "new"
    ).output.splitlines()
    share = json.loads((tmp_path / "new/calibration/metrics.json").read_text())["accepted_share"]
    assert lines[-4] == "On average, at most 5 in 100 cases are accepted though their Dice is below 0.6."
    assert share > 0.5 and f"spares {share:.0%}" in lines[-3]
    assert dict(zip(lines[-2].split()[1:], lines[-1].split()[2:], strict=True))["0.6"] == f"{share:.0%}"
    page = (tmp_path / "new/calibration/report.html").read_text(encoding="utf-8")
    assert "<title>Calibration" in page and "predict MODEL" in page


def test_a_shifted_batch_is_not_accepted_and_points_to_calibrate(run, model_folder, study, site, tmp_path):
    usual = [study.parent / f"images/c{number}.png" for number in range(62, 68)]
    strange = [site.parent / f"images/c{number}.png" for number in range(12, 18)]
    for images, shifted in ((usual, False), (usual + strange, True), (usual + strange, True)):
        result = run("predict", model_folder, *images, "--out", tmp_path, "--max-poor", 0.1)
        assert ("accept" not in {row["decision"] for row in read_rows(tmp_path / "review.csv")}) == shifted
        for text in (result.output, (tmp_path / "report.html").read_text(encoding="utf-8")):
            assert ("promises lapse" in " ".join(text.split())) == shifted
        assert ("at most 10 in 100" in " ".join(result.output.split())) != shifted and "outer" not in result.output


def test_cases_of_an_earlier_run_do_not_hide_that_the_new_ones_have_shifted(run, model_folder, study, site, tmp_path):
    usual = [study.parent / f"images/c{number}.png" for number in range(58, 74)]
    strange = [site.parent / f"images/c{number}.png" for number in range(12, 20)]
    for images, shifted in ((usual, False), (usual + strange, True), (usual + strange, True)):
        result = run("predict", model_folder, *images, "--out", tmp_path, "--max-poor", 0.1)
        assert ("of these 8 images are unfamiliar" in " ".join(result.output.split())) == shifted
        assert "accept" in {row["decision"] for row in read_rows(tmp_path / "review.csv")}


def test_a_shifted_batch_leads_the_accepted_cases_until_it_is_mended(model_folder, study, site, tmp_path):
    def predict(images):
        images = tmp_path / images if isinstance(images, str) else images
        rows = trustseg.predict(model_folder, images, tmp_path / "out", max_poor=0.1).rows
        return {row["case"]: row["decision"] for row in rows}

    def copy(numbers, source, folder):
        for number in numbers:
            save(tmp_path / f"{folder}/c{number}.png", pixels(source.parent / f"images/c{number}.png"))

    copy(range(52, 68), study, "old")
    copy(range(68, 74), study, "new")
    copy(range(12, 18), site, "new")
    sound = [f"c{number}" for number in range(68, 74)]
    predict("old")
    decisions = predict("new")
    assert "accept" in decisions.values() and {decisions[name] for name in sound} == {"review"}
    assert list(decisions.values()) == sorted(decisions.values(), reverse=True)

    # Neither a part of the batch, nor other cases, nor a few that are still shifted lift its alarm.
    for images in (sorted((tmp_path / "new").iterdir())[:9], "old", "old"):
        assert {predict(images)[name] for name in sound} == {"review"}
    for path in sorted((tmp_path / "new").iterdir())[:2]:
        save(path, pixels(path) - 1)
        assert {predict([path])[name] for name in sound} == {"review"}
    result = trustseg.predict(model_folder, tmp_path / "old", tmp_path / "out", max_poor=0.1)
    assert "promises lapse" in result.promises[0] and "at most 10 in 100" in result.acceptance
    (tmp_path / "out" / RECORDS / LIST_RECORD).unlink()  # as if the run had stopped before it wrote its list
    assert {Worklist(tmp_path / "out").cases()[name].row.decision for name in sound} == {"review"}

    copy(range(12, 18), study, "new")
    decisions = predict("new")
    assert "accept" in {decisions[name] for name in sound}


def test_no_case_that_made_the_model_is_used(run, model_folder, study, tmp_path):
    refused = run("calibrate", model_folder, study, "--out", tmp_path / "refused")
    assert refused.exit_code == 2 and "0 groups" in refused.output and "--split test" in refused.output
    header, *rows = study.read_text().splitlines()
    some = study.with_name("some.csv")
    some.write_text("\n".join([header, *(row for row in rows if row[1:3] in ("00", "40", "62", "63", "64"))]))
    result = run("calibrate", model_folder, some, "--split", "all", "--out", tmp_path / "new")
    assert result.exit_code == 0 and "Left out: 2 cases" in result.output and "has no interval" in result.output
    assert {row["case"] for row in read_rows(tmp_path / "new-by-case/cases.csv")} == {"c62", "c63", "c64"}


def test_reviewed_masks_back_no_promise_and_evaluate_says_that_they_flatter(run, model_folder, tmp_path):
    study = write_site(tmp_path, (0, 3, 0))
    header, *rows = study.read_text().splitlines()
    study.write_text("\n".join([f"{header},origin", *(f"{row},{'corrected' * (row[:3] == 'c00')}" for row in rows)]))
    result = run("calibrate", model_folder, study, "--out", tmp_path / "new")
    assert result.exit_code == 2 and "1 case from a review" in result.output and "has 2 groups" in result.output
    assert "1 case come from a review" in run("evaluate", model_folder, study, "--out", tmp_path / "scores").output


def test_a_stopped_run_leaves_no_model_and_a_hurried_one_owns_up(model_folder, site, tmp_path, caplog):
    def stop(stage, share, detail):
        if stage == "Calibrating" and share > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        calibrate(model_folder, site, {}, tmp_path, PredictOptions(), progress=stop)
    assert not contents(tmp_path).keys() & {tmp_path / "model.json", tmp_path / "weights.safetensors"}
    result = calibrate(model_folder, site, {}, tmp_path, PredictOptions(), minutes=1e-6)
    assert len(result.evaluation.rows) == len(result.model.provenance["calibrated_on"]) == 12
    assert "past --minutes, so that the promises rest on 12 groups" in caplog.text


def test_an_export_is_calibrated_without_torch(tmp_path):
    site = write_site(tmp_path, (0, 3, 0))
    words = "calibrate", STORED / "export-1", site, "--measure", "mask", "--out", tmp_path / "new"
    run_without_torch(words)
    assert (tmp_path / "new/model.onnx").read_bytes() == (STORED / "export-1/model.onnx").read_bytes()
    assert json.loads((tmp_path / "new/export.json").read_text())["plan"]["trust"]["measure"] == "mask"
    assert not trustseg.load(tmp_path / "new").predict(tmp_path / "images/c00.png").unfamiliar


def test_bad_requests_are_refused(run, model_folder, site, tmp_path):
    alone = write_study(tmp_path, lambda inside, number: {("anna", "ball"): inside > 0}, (0, 3, 0))
    for model, words, said in (
        (model_folder, (site, "--out", model_folder), "already holds a model"),
        (model_folder, (site, "--predictions", tmp_path, "--out", tmp_path / "new"), "its own outlines"),
        (STORED / "checker-2/model", (site, "--out", tmp_path / "new"), "none are given"),
        (tmp_path / "masks/ball/anna", (alone, "--min-dice", "raters", "--out", tmp_path / "new"), "has two raters"),
        (tmp_path / "masks/ball/anna", (alone, "--measure", "soft", "--out", tmp_path / "new"), "no soft Dice"),
    ):
        result = run("calibrate", model, *words)
        assert result.exit_code == 2 and said in result.output, result.output


@pytest.mark.parametrize(
    ("words", "measure", "column"),
    [(("--measure", "mask"), "mask", "dice"), (("--min-dice", "raters"), "left-out", "left_out_model_dice")],
)
def test_the_estimate_is_of_the_measure_that_was_asked_for(run, model_folder, study, tmp_path, words, measure, column):
    assert run("evaluate", model_folder, study, *words, "--out", tmp_path).exit_code == 0
    metrics, rows = json.loads((tmp_path / "metrics.json").read_text()), read_rows(tmp_path / "cases.csv")
    errors = [float(row["expected_dice"]) - float(row[column]) for row in rows if row["expected_dice"]]
    assert metrics["measure"] == measure and abs(np.mean(errors)) < 0.02
    assert metrics["expected_dice_error"] == pytest.approx(np.mean(errors), abs=1e-3)
