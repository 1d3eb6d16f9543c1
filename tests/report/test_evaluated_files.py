import json
import math
from dataclasses import replace
from pathlib import Path

from studies import read_rows

from trustseg.metrics.scoring import CaseScore
from trustseg.metrics.summary import Record
from trustseg.trust.settings import Request
from trustseg.workflows.evaluate.run import Scored, _write_cases, evaluate

STORED = Path(__file__).parents[1] / "stored"


def test_each_structure_has_its_own_expected_dice_beside_the_case_s(tmp_path):
    record = Record("eye", "eye", {"disc": CaseScore(), "cup": CaseScore()}, 0, expected_dice=0.7)
    usual = Scored(record, "review", 0.1, False, {}, False, {"disc": 0.9, "cup": 0.5})
    unknown = replace(record, case="odd", ranking=2, expected_dice=math.nan)
    odd = Scored(unknown, "review", math.inf, True, {}, False, dict.fromkeys(record.scores, math.nan))
    _write_cases(tmp_path / "cases.csv", [usual, odd])
    cells = [(row["expected_dice"], row["case_expected_dice"]) for row in read_rows(tmp_path / "cases.csv")]
    assert cells == [("", ""), ("", ""), ("0.9", "0.7"), ("0.5", "0.7")]


def test_an_evaluation_gives_the_unit_of_hd95_and_checks_the_promises_that_were_asked_for(tmp_path):
    model, study = STORED / "format-1" / "model", STORED / "study-1" / "study.csv"
    result = evaluate(model, study, {}, tmp_path, Request(max_miss=0.25), split="test", device="cpu")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert {metrics["hd95_unit"], *(row["hd95_unit"] for row in read_rows(tmp_path / "cases.csv"))} == {"px"}
    promises = result.report.read_text(encoding="utf-8").partition("How its promises held")[2].partition("<h2")[0]
    assert "at most 0.25" in promises and f"{metrics['outer_missed']:.3f}" in promises
