import math

import pytest

from trustseg.study.cases import Structure
from trustseg.trust.assessor import StructureFit, unmarked_structures
from trustseg.trust.decision import Estimate, alarm, decide
from trustseg.trust.location import Location
from trustseg.trust.promises import Thresholds
from trustseg.trust.quality_features import DiceFeatures, QualityFeatures

FOUND, FAINT, NOTHING = (DiceFeatures(0.9, 0.02, 50, peak) for peak in (0.99, 0.5, 0.01))
ODD = {1: "lies in an unusual place"}


def finding(signs, expected, where="", oddities=None, unmarked=False, mask_only=False):
    places = {0: Location(where)}
    features = QualityFeatures({"soft": signs}, [], [None if unmarked else (0.0,)], places, mask_only=mask_only)
    return features, Estimate(expected, (0, 1), {}, [], None, oddities=oddities or {})


def decided(findings, expected, excess=-1.0, accept_from=0.8, typical=0.7, by_reader=None, may_be_absent=False):
    structures = [Structure(name, ("background", name), (0, 1)) for name in findings]
    features, estimates = ({name: pair[side] for name, pair in findings.items()} for side in (0, 1))
    thresholds = Thresholds("soft", 0.8, 0.1, {}, accept_from, (), typical_dice=typical)
    alarmed = alarm(estimates, excess, by_reader, thresholds)
    unmarked = unmarked_structures(dict.fromkeys(findings, StructureFit(may_be_absent=may_be_absent)), features)
    return alarmed or decide(structures, features, estimates, unmarked, expected, thresholds)


def decision(expected, signs=FOUND, excess=-1.0, accept_from=0.8, typical=0.7, **others):
    return decided({"lesion": finding(signs, expected, **others)}, expected, excess, accept_from, typical)


def test_the_order_of_the_review_list():
    reviewed = [decision(0.99, excess=2), decision(0.99, excess=0.01), decision(0.0), decision(0.2, NOTHING)]
    reviewed += [decision(0.5), decision(0.99, NOTHING), decision(0.79)]
    accepted = [decision(0.8, excess=0), decision(0.95)]
    urgencies = [case.urgency for case in reviewed + accepted]
    assert urgencies == sorted(set(urgencies), reverse=True)
    assert {case.action for case in reviewed} == {"review"}
    assert {case.action for case in accepted} == {"accept"}


def test_an_empty_prediction_stays_above_all_that_are_accepted():
    assert decision(0.99, NOTHING, accept_from=0.4).urgency > decision(0.4, accept_from=0.4).urgency


def test_without_a_threshold_nothing_is_accepted():
    good, poor = decision(1.0, accept_from=None), decision(0.3, accept_from=None)
    assert good.action == poor.action == "review"
    assert "no threshold" in good.reason and poor.reason == "The outline is uncertain."


@pytest.mark.parametrize("accept_from", [None, 0.99])
@pytest.mark.parametrize("warning", [{"oddities": ODD}, {"unmarked": True}, {"signs": NOTHING}, {"signs": FAINT}])
def test_a_warning_comes_before_every_case_without_one_though_nothing_is_accepted(warning, accept_from):
    warned, plain = decision(0.95, accept_from=accept_from, typical=0.9, **warning), decision(0.8, accept_from=None)
    assert "No warning signs" in plain.reason and warned.urgency > plain.urgency


def test_with_a_reader_an_unfamiliar_image_is_placed_by_their_agreement_and_is_never_accepted():
    disputed, confirmed = (decided({"lesion": finding(FOUND, dice)}, dice, 3, by_reader=dice) for dice in (0.3, 0.99))
    assert disputed.action == confirmed.action == "review" and "unlike" in confirmed.reason
    assert disputed.urgency > decision(0.6).urgency > confirmed.urgency > decision(0.8).urgency


def test_an_odd_outline_comes_right_after_unfamiliar_images():
    assert decision(0.99, excess=0.01).urgency > decision(0.99, oddities=ODD).urgency > decision(0.05).urgency


@pytest.mark.parametrize("case", [{}, {"signs": FAINT}, {"unmarked": True}, {"accept_from": 0.99}])
@pytest.mark.parametrize("expected", [0.5, 0.9])
def test_a_mask_alone_is_never_said_to_show_doubt_or_disagreement(case, expected):
    reason = decision(expected, mask_only=True, **case).reason
    assert not any(word in reason for word in ("doubt", "disagree", "uncertain"))


def test_reasons_name_the_structure_at_fault():
    for signs, words in ((NOTHING, "found no cup"), (FAINT, "any cup"), (FOUND, "outline of cup")):
        findings = {"disc": finding(FOUND, 0.9), "cup": finding(signs, 0.4)}
        found = decided(findings, 0.65)
        assert words in found.reason and found.structure == "cup"


def test_only_an_outline_below_the_target_is_called_uncertain_and_the_reason_says_where():
    assert decision(0.6, where="at its top").reason == "The outline is uncertain; most doubt is at its top."
    assert "looks good" in decision(0.82, accept_from=0.85).reason
    assert "uncertain" not in decision(0.96, accept_from=None).reason


@pytest.mark.parametrize("sign", [{"oddities": ODD}, {"unmarked": True}])
def test_an_unusual_outline_or_an_empty_mask_is_never_accepted(sign):
    found = decision(0.99, **sign)
    assert found.action == "review" and found.urgency > decision(0.8).urgency


@pytest.mark.parametrize(
    ("expected", "excess"), [(0.9, math.nan), (0.9, math.inf), (0.9, -math.inf), (math.nan, -1), (1.5, -1)]
)
def test_a_score_that_is_no_possible_number_goes_to_review_first(expected, excess):
    found = decision(expected, excess=excess)
    assert found.action == "review" and "could not be computed" in found.reason
    assert found.urgency > decision(0.0, excess=1000).urgency


def test_a_class_without_a_place_of_its_own_takes_the_whole_masks():
    whole, own = Location("at its top", (1, 5)), Location("all round", (7, 7))
    features = QualityFeatures({}, [], [], {0: whole, 1: own, 2: Location()})
    assert [features.location(label) for label in range(4)] == [whole, own, whole, whole]


def test_one_structure_of_several_may_be_absent_if_held_out_cases_lacked_it_and_the_model_is_sure():
    def with_kidney(signs, expected, liver=FOUND, may_be_absent=True):
        findings = {"liver": finding(liver, 0.95), "kidney": finding(signs, expected, unmarked=True)}
        return decided(findings, expected, may_be_absent=may_be_absent)

    assert with_kidney(NOTHING, 0.9).action == "accept"
    for doubted in (with_kidney(NOTHING, 0.9, may_be_absent=False), with_kidney(NOTHING, 0.6)):
        assert doubted.action == "review" and "found no kidney" in doubted.reason
    assert with_kidney(FAINT, 0.9).action == with_kidney(NOTHING, 0.9, liver=NOTHING).action == "review"
