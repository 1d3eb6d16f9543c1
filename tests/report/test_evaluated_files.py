import json
from pathlib import Path

import numpy as np
import pytest
from other_models import two_structures, write_outputs
from studies import read_rows, save, write_study

from trustseg.trust.settings import PredictOptions
from trustseg.workflows.calibrate import calibrate
from trustseg.workflows.evaluate.run import evaluate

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
