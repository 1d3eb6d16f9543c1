from dataclasses import replace
from pathlib import Path

import pytest

from trustseg.store.loading import open_model
from trustseg.trust.guarantees import CalibrationScores
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.evaluate.model_card import limits, model_card

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def stored():
    return open_model(STORED / "format-1" / "model", "cpu")


def card(model):
    sections = model_card(model, PredictOptions(), "model", "study.csv", "test").values()
    return {field: text for section in sections for field, text in section.items()}


def test_the_card_counts_the_groups_used_and_blames_time_only_where_it_ran_out(stored):
    facts = stored.provenance | {"groups": stored.provenance["groups"] | {"calibrate": 40}}
    cut = replace(stored, assessor=replace(stored.assessor, results=CalibrationScores(27)), provenance=facts)
    assert card(cut)["Guarantees set on"] == "27 groups of the 40 planned"
    for short in (True, False):
        said = limits(replace(cut, provenance=facts | {"calibration_cut_short": short}))
        assert any("--minutes" in limit for limit in said) == short


def test_the_card_says_whether_a_model_was_tuned(stored):
    tuned = open_model(STORED / "format-1-tuned" / "model", "cpu")
    assert card(stored)["Tuning"] == "none"
    assert f"{tuned.provenance['tunings'][0]['reward']} reward" in card(tuned)["Tuning"]
    hurried = tuned.provenance["tunings"][0] | {"negligible": True, "out_of_time": True}
    said = card(replace(tuned, provenance=tuned.provenance | {"tunings": [hurried]}))["Tuning"]
    assert said.endswith("kept, with next to no gain, time ran out")


def test_the_card_admits_that_there_were_no_validation_cases(stored):
    alone = replace(stored, provenance=stored.provenance | {"held_out": False})
    assert card(alone)["Chosen and fitted on"] == "the training cases"
    assert any("no validation cases" in limit for limit in limits(alone))
