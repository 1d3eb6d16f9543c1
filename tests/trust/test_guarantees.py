from dataclasses import replace

import numpy as np
import pytest

from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.guarantees import LEVELS, CalibrationScores, RiskCurve, miss_curves, outer_outline
from trustseg.trust.novelty import Reference
from trustseg.trust.settings import TrustSettings

LESION = Structure("lesion", ("background", "lesion"), (0, 1))


def test_the_curve_counts_what_the_outline_misses():
    rng = np.random.default_rng(0)
    foreground = np.r_[LEVELS, rng.random(200) ** 6].astype(np.float32)
    probability = np.stack([1 - foreground, foreground / 2, foreground / 2])
    masks = rng.choice(np.array([0, 1, 2, 255], np.uint8), (3, foreground.size))
    curves = miss_curves(probability, masks)
    for label, marks in enumerate([np.isin(masks, [1, 2]), masks == 1, masks == 2]):
        expected = [(marks & ~outer_outline(probability, level)).sum() / marks.sum() for level in LEVELS]
        assert curves[label] == pytest.approx(expected)
    assert list(miss_curves(probability, np.where(masks == 1, 0, masks))) == [0, 2]
    assert not miss_curves(probability, np.where(masks == 255, masks, 0))


@pytest.mark.parametrize(("groups", "least"), [(9, 0), (20, 0.04), (100, 0.07)])
def test_the_outer_outline_keeps_its_promise_when_large_groups_are_the_easy_ones(groups, least):
    rng = np.random.default_rng(groups)
    misses = []
    for _ in range(300):
        ease = rng.uniform(0.2, 2, groups)  # a case misses level ** ease of its marks
        group = np.repeat(range(groups), np.ceil(4 * ease**2).astype(int))
        level = RiskCurve.of(LEVELS ** ease[group, None], group).level(0.1)
        misses.append(np.mean(level ** np.linspace(0.2, 2, 200)))
    assert least <= np.mean(misses) <= 0.1


def cases(rng, groups, size, quality):
    expected = np.clip(rng.uniform(0.5, 1, (groups, 1)) + rng.normal(0, 0.08, (groups, size)), 0, 1)
    return expected, quality(rng, expected)


def ranked(rng, expected):
    return rng.beta(20 * expected.clip(max=0.99), 20 * (1 - expected.clip(max=0.99)))


def just_short(rng, expected):
    return rng.beta(7.95, 2.05, expected.shape)


def rare_disasters(rng, expected):
    """Small samples of these look both good and steady, which fools a t-test."""
    return np.where(rng.random((len(expected), 1)) < 0.19, 0, rng.uniform(0.96, 1, expected.shape))


def overconfident(rng, expected):
    return ranked(rng, np.minimum(expected, 1.66 - expected))


def accepted_dice(groups, size, quality):
    """For each of many calibration sets, the mean Dice of future patients' accepted cases; NaN without a threshold."""
    rng = np.random.default_rng(0)
    future_expected, future_dice = cases(rng, 20_000, size, quality)
    thresholds = []
    for _ in range(200):
        expected, dice = cases(rng, groups, size, quality)
        found = CalibrationScores(groups, np.repeat(range(groups), size), expected.ravel(), dice.ravel())
        thresholds.append(found.accept_from(0.8))
    means = {None: np.nan}
    for threshold in set(thresholds) - {None}:
        accepted = future_expected >= threshold
        some = accepted.any(1)
        means[threshold] = np.mean((future_dice * accepted).sum(1)[some] / accepted.sum(1)[some])
    return np.array([means[threshold] for threshold in thresholds])


@pytest.mark.parametrize(("groups", "size"), [(120, 1), (100, 4)])
def test_good_cases_are_accepted(groups, size):
    assert np.mean(accepted_dice(groups, size, ranked) >= 0.8) > 0.8


@pytest.mark.parametrize("quality", [just_short, rare_disasters, overconfident])
@pytest.mark.parametrize(("groups", "size"), [(40, 1), (300, 1), (60, 4)])
def test_few_calibration_sets_give_a_threshold_where_no_cases_are_good_enough(groups, size, quality):
    means = accepted_dice(groups, size, quality)
    assert not np.any(means >= 0.8) and np.isfinite(means).mean() <= 0.1


def results(expected, dice, group=None):
    group = group or range(len(dice))
    return CalibrationScores(len(set(group)), tuple(group), tuple(expected), tuple(dice))


def test_thresholds_by_hand():
    # n perfect groups are luck with the chance 0.8 ** n: 0.055 for 13, and 0.044 for 14.
    assert results([0.9] * 13, [1] * 13).accept_from(0.8) is None
    assert results([0.9] * 14, [1] * 14).accept_from(0.8) == 0.8
    assert results([0.86] * 13 + [0.81] * 5, [1] * 13 + [0] * 5).accept_from(0.8) is None
    assert results([0.86] * 14 + [0.81] * 5, [1] * 14 + [0] * 5).accept_from(0.8) == pytest.approx(0.85)
    assert results([0.95] * 14 + [0.86] * 5, [1] * 14 + [0] * 5).accept_from(0.8) is None
    assert results([0.9] * 58, [1] * 58, [*range(8), *[8] * 50]).accept_from(0.8) is None
    assert CalibrationScores(20).accept_from(0.8) is None


def terms(groups, dice=1.0):
    misses = RiskCurve.of([LEVELS] * groups, list(map(str, range(groups))))
    trust = Assessor({"lesion": StructureFit(misses=misses)}, 3.0, results=results([0.9] * groups, [dice] * groups))
    return replace(trust, references=(Reference(*np.ones((3, 2))),)).thresholds([LESION], TrustSettings())


@pytest.mark.parametrize("groups", [0, 8])
def test_too_few_groups_promise_nothing_and_say_how_many_are_needed(groups):
    found = terms(groups)
    assert (found.outer_levels, found.accept_from) == ({"lesion": None}, None)
    for needed, line in zip((9, 14), found.promises, strict=True):
        assert f"{needed} calibration groups" in line and f"has {groups}" in line


def test_a_refusal_names_the_dice_that_could_be_promised():
    assert "--min-dice of 0.55 can" in terms(10).promises[1]  # 0.005 ** (1 / 10) = 0.59
    assert "--min-dice of 0.6 can" in terms(29, dice=0.75).promises[1]  # 0.75 × 0.005 ** (1 / 29) = 0.62
    assert "--min-dice" not in terms(29, dice=0.5).promises[1]


def test_promises_name_their_assumptions():
    found = terms(29)
    assert (found.outer_levels, found.accept_from) == ({"lesion": 0.06}, 0.8)
    assert "With 90% confidence" in found.promises[1] and "not about each case" in found.promises[2]
    assert "whole image" in terms(9).promises[0]


def test_good_cases_do_not_carry_a_poor_one_past_review():
    scores = (0.99,) * 30 + (0.85, 0.6)
    assert CalibrationScores(32, tuple(range(32)), scores, scores).accept_from(0.8) == 0.8
