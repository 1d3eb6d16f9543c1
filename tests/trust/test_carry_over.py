from dataclasses import replace

import numpy as np
import pytest

from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.carry_over import carried_over, with_own_alarm
from trustseg.trust.expected_dice import Estimator
from trustseg.trust.guarantees import CalibrationScores
from trustseg.trust.intervals import Size
from trustseg.trust.quality_features import DiceFeatures, QualityFeatures

EXPECTED = np.linspace(0.7, 0.9, 40)
DICE = np.where(np.arange(40) < 25, 0.6, 0.9)
ASSESSOR = Assessor(
    {"s": StructureFit(size_errors=((-1.0, 2.0), None))},
    0,
    results=CalibrationScores(40, tuple(range(40)), tuple(EXPECTED), tuple(DICE)),
)


def features(dice, reach=3):
    """The size's square root is 25, so its unit of error is `reach` + 1."""
    size = Size(625, (25 - reach) ** 2, (25 + reach) ** 2)
    return {"s": QualityFeatures({"soft": DiceFeatures(dice, 0, 625, 1)}, [size, size], [], {})}


def with_odds(dice, times):
    return times * dice / (1 - dice + times * dice)


def test_a_network_that_is_only_surer_accepts_the_same_cases_with_the_same_ranges():
    surer = with_odds(EXPECTED, 2)
    carried = carried_over(ASSESSOR, [(features(a), features(b, 1)) for a, b in zip(EXPECTED, surer, strict=True)][1:])
    before, after = (one.results.accept_from(0.8, 0.05) for one in (ASSESSOR, carried))
    assert (surer >= before).sum() > 30 and (before <= EXPECTED).sum() == (surer > after + 1e-9).sum() == 16
    assert carried.structures["s"].size_errors == (pytest.approx((-2, 4)), None)


def test_hard_cases_that_were_learned_by_heart_change_nothing():
    pairs = [(features(dice), features(max(dice, 0.78))) for dice in EXPECTED]
    assert carried_over(ASSESSOR, pairs) == ASSESSOR


def test_a_less_sure_network_gets_no_easier_terms():
    assert carried_over(ASSESSOR, [(features(dice), features(dice - 0.1, 5)) for dice in EXPECTED]) == ASSESSOR


def test_the_interval_reaches_from_the_folds_low_end_to_the_surer_networks_high_end():
    estimator = Estimator(errors=(-0.1, 0.1))
    assessor = replace(ASSESSOR, structures={"s": StructureFit(estimator=estimator)})
    carried = carried_over(assessor, [(features(0.75), features(0.96))]).structures["s"].estimator
    assert carried.interval(0.96) == pytest.approx((estimator.interval(0.75)[0], estimator.interval(0.96)[1]))


def test_the_alarm_rises_to_the_shipped_networks_own_and_never_falls():
    scored, assessor = [(number / 10, str(number)) for number in range(24)], replace(ASSESSOR, alarm_level=1.5)
    raised = with_own_alarm(assessor, scored, 0.05)
    assert raised.alarm_level == max(raised.novelties) == 2.3
    assert with_own_alarm(raised, [(0.0, group) for _, group in scored], 0.05) == raised
    assert with_own_alarm(assessor, [], 0.05) == assessor
