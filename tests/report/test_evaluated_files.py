import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from other_models import pixels, two_structures, write_outputs
from studies import read_rows, save, write_study

from trustseg.metrics import aurc
from trustseg.metrics.summary import Record
from trustseg.trust.assessor import Assessment
from trustseg.trust.decision import Estimate, ModelDecision
from trustseg.trust.promises import Thresholds
from trustseg.trust.settings import PredictOptions
from trustseg.trust.true_scores import ObservedScores
from trustseg.workflows.calibrate import calibrate
from trustseg.workflows.evaluate.promises import how_they_held
from trustseg.workflows.evaluate.run import evaluate
from trustseg.workflows.evaluate.scoring import Scored

STORED = Path(__file__).parents[1] / "stored"


def test_each_structure_has_its_own_expected_dice_beside_the_case_s(tmp_path):
    study = write_study(tmp_path, two_structures, splits=(0, 4, 2))
    outputs = write_outputs(study, tmp_path / "outputs", several=True)
    checker = calibrate(outputs, study, {}, tmp_path / "checker", PredictOptions()).model
    save(tmp_path / "images/c05.png", np.random.default_rng(0).integers(0, 255, (32, 32), np.uint8))
    evaluate(checker, study, {}, tmp_path / "out", PredictOptions(), predictions=[outputs])
    cells = [(row["expected_dice"], row["case_expected_dice"]) for row in read_rows(tmp_path / "out/cases.csv")]
    assert cells[:2] == [("", ""), ("", "")]
    (ball, case), (core, same) = np.array(cells[2:], float)
    assert ball != core and case == same == pytest.approx(min(ball, core), abs=1e-4)


def test_an_evaluation_gives_the_unit_of_hd95_and_checks_the_promises_that_were_asked_for(tmp_path):
    model, study = STORED / "format-1" / "model", STORED / "study-1" / "study.csv"
    result = evaluate(model, study, {}, tmp_path, PredictOptions(max_miss=0.25), split="test", device="cpu")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert {metrics["hd95_unit"], *(row["hd95_unit"] for row in read_rows(tmp_path / "cases.csv"))} == {"px"}
    promises = result.report.read_text(encoding="utf-8").partition("How its promises held")[2].partition("<h2")[0]
    assert "at most 0.25" in promises and f"{metrics['outer_missed']:.3f}" in promises


def test_a_case_s_dice_is_held_against_what_was_expected_of_the_structures_that_were_rated():
    disc, cup = Estimate(0.95, (0.9, 0.98), {}, [], None), Estimate(0.5, (0.0, 1.0), {}, [], None)

    def record(rated, **estimates):
        observed = {name: ObservedScores({"class": 0.96}, {}, math.nan, np.empty(0), {}) for name in rated}
        assessment = Assessment("class", estimates, 0.0, False, ModelDecision("review", "", 0.0))
        return Scored.of(Record("a", "a", {}, 0.0), assessment, observed).record

    partly = record(["disc"], disc=disc, cup=cup)
    assert (partly.expected_dice, partly.expected_dice_range) == (0.95, (0.9, 0.98))
    assert record(["cup"], cup=cup).expected_dice_range == (0, 1)
    assert np.isnan(record(["disc", "cup"], disc=disc, cup=cup.without_dice()).expected_dice_range).all()


@pytest.mark.usefixtures("few_repeats")
def test_each_structure_s_order_is_judged_by_the_measure_on_its_own_cases(tmp_path):
    study = write_study(tmp_path, two_structures, splits=(0, 0, 4))
    outputs = write_outputs(study, tmp_path / "outputs", several=True)
    lines = study.read_text().splitlines(True)
    study.write_text("".join(line for line in lines if not (line.startswith("c00") and ",core," in line)))
    result = evaluate(outputs, study, {}, tmp_path / "out", PredictOptions(measure="mask"))
    for name, part in result.metrics["structures"].items():
        dice, ranks = np.array([(row["dice"], row["rank"]) for row in result.rows if row["structure"] == name]).T
        assert part["aurc"] == pytest.approx(aurc(1 - dice, -ranks))
    assert "core (3 cases)" in result.summary and "<td>4</td><td>4</td><td>3</td>" in result.report.read_text()


def test_lengths_and_sizes_of_microscopy_are_not_rounded_to_nothing(tmp_path):
    output, drawn = np.zeros((2, 24, 24), np.uint8)
    output[2:12, 2:12] = drawn[2:12, 2:12] = drawn[14:17, 2:12] = 1
    for folder, array in {"study/images": 99 * drawn, "study/masks": drawn, "outputs": output}.items():
        save(tmp_path / folder / "a.nii.gz", array, np.diag([1e-4, 1e-4, 1, 1]))
    reading, out = {"labels": "tumour=1"}, tmp_path / "out"
    result = evaluate(tmp_path / "outputs", tmp_path / "study", reading, out, PredictOptions())
    page = result.report.read_text(encoding="utf-8")
    shown = [
        re.search(rf"<th>{title} .*?<td>(\S+)", page, re.S)[1] for title in ("HD95", "Volume, raters", "Volume error")
    ]
    assert shown == ["0.00050", "0.0000013", "-0.00000030"] and "0.00050 mm" in result.summary
    assert [float(row["size"]) for row in read_rows(out / "lesions.csv")] == pytest.approx([1e-6, 3e-7])


@pytest.mark.usefixtures("few_repeats")
@pytest.mark.parametrize(("split", "missing"), [(None, "c03"), ("val", ""), ("all", "c00, c03")])
def test_the_cases_of_the_split_that_have_no_prediction_are_counted(tmp_path, split, missing):
    study = write_study(tmp_path, splits=(1, 1, 3))
    outputs = write_outputs(study, tmp_path / "outputs")
    for case in ("c00", "c03"):
        (outputs / f"{case}.npy").unlink()
    result = evaluate(outputs, study, {}, tmp_path / "out", PredictOptions(), split=split)
    assert result.metrics["missing_predictions"] == missing.count("c")
    assert (f"without a prediction: {missing}." in result.report.read_text(encoding="utf-8")) == bool(missing)


@pytest.mark.usefixtures("few_repeats")
def test_another_model_s_masks_are_scored_against_each_named_rater(tmp_path):
    study = write_study(tmp_path, splits=(0, 0, 1))
    outputs = write_outputs(study, tmp_path / "outputs", bare=True)
    raters = evaluate(outputs, study, {}, None, PredictOptions()).metrics["structures"]["ball"]["raters"]
    ours, theirs = (pixels(folder / "c00.png") > 0 for folder in (outputs, tmp_path / "masks/ball/small"))
    assert raters["small"]["dice"] == pytest.approx(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))


def test_the_shares_of_cases_and_the_dice_of_the_accepted_count_each_case_once():
    def case(group, dice, unfamiliar=False):
        observed = (
            {"ball": ObservedScores({"class": dice, "soft": dice}, {}, math.nan, np.empty(0), {})} if dice else {}
        )
        decision = ModelDecision("review" if unfamiliar else "accept", "", 0.0)
        return Scored(Record(group, group, {}, 0.0), Assessment("class", {}, 1.0, unfamiliar, decision), observed)

    scored = [*[case("large", 0.9)] * 3, case("small", 0.5), case("odd", 0.5, True), case("all ignored", None)]
    held = how_they_held(scored, Thresholds("class", 0.8, 0.1, {}, 0.8, ()))
    keys = "accepted_share", "accepted_dice", "accepted_soft_dice", "accepted_poor_share", "unfamiliar_share"
    assert [held[key] for key in keys] == pytest.approx([0.8, 0.8, 0.8, 0.2, 1 / 6])
