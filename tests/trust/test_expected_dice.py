import numpy as np
import pytest
from scipy import special

from trustseg.trust.expected_dice import Example, cross_fit
from trustseg.trust.quality_features import DiceFeatures

NOTHING = DiceFeatures(1.0, 0.0, 0.0, 0.01)


def fit_estimator(*examples):
    return cross_fit(*examples)[0]


def outcomes(rng, groups, size, shared=0.5, prefix=""):
    """A model that thinks too well of itself. A group's cases have a `shared` part of their noise in common."""
    own = rng.uniform(0.5, 0.95, (groups, size))
    noise = shared**0.5 * rng.normal(size=(groups, 1)) + (1 - shared) ** 0.5 * rng.normal(size=own.shape)
    dice = special.expit(special.logit(own) - 0.7 + 0.6 * noise)
    return [
        Example(DiceFeatures(own[at], 0.05, 100, 0.9), dice[at], 0, f"{prefix}{at[0]}") for at in np.ndindex(own.shape)
    ]


@pytest.mark.parametrize(("groups", "size", "shared"), [(40, 1, 0), (30, 4, 0.5), (8, 1, 0), (5, 15, 0.95)])
def test_estimates_are_unbiased_and_intervals_cover(groups, size, shared):
    rng = np.random.default_rng(0)
    errors, covered = [], []
    for _ in range(30):
        estimator = fit_estimator(outcomes(rng, groups, size, shared))
        for case in outcomes(rng, 40, 1):
            estimate = estimator.estimate(case.dice_features)
            low, high = estimator.interval(estimate)
            errors.append(estimate - case.dice)
            covered.append(low <= case.dice <= high)
    assert abs(np.mean(errors)) < 0.03
    assert 0.86 < np.mean(covered) < (0.95 if groups > 20 else 1)


def test_under_five_groups_give_an_estimate_and_no_interval():
    rng = np.random.default_rng(0)
    estimators = [fit_estimator(outcomes(rng, 3, 15, 0.95)) for _ in range(30)]
    errors = [own.estimate(case.dice_features) - case.dice for own in estimators for case in outcomes(rng, 40, 1)]
    assert abs(np.mean(errors)) < 0.03
    assert {own.interval(0.7) for own in estimators} == {(0, 1)}


def test_other_cases_shape_the_interval_and_never_the_estimate():
    rng = np.random.default_rng(0)
    fitting = outcomes(rng, 1, 10)
    alone, helped = fit_estimator(fitting), fit_estimator(fitting, outcomes(rng, 30, 1, prefix="other"))
    assert alone.weights == helped.weights
    assert alone.interval(0.7) == fit_estimator([]).interval(0.7) == (0, 1)
    assert 0.2 < helped.interval(0.7)[0] < 0.7 < helped.interval(0.7)[1]


@pytest.mark.parametrize(("seen", "expected"), [([], 0), ([0.0] * 20, 0), ([1.0] * 30, (30 + 3 * 0.5) / 33)])
def test_finding_nothing_is_trusted_only_as_far_as_it_proved_right(seen, expected):
    empties = [Example(NOTHING, dice, dice, f"empty{index}") for index, dice in enumerate(seen)]
    estimator = fit_estimator(outcomes(np.random.default_rng(0), 30, 1) + empties)
    assert estimator.estimate(NOTHING) == pytest.approx(expected)


def test_a_model_that_never_finds_anything():
    assert fit_estimator([Example(NOTHING, 0.2, 0.2, group) for group in "abc"]).estimate(NOTHING) == pytest.approx(0.2)


def test_a_readers_guess_of_an_empty_mask_is_not_capped_again():
    examples = [Example(DiceFeatures(0.9, 0, 100, 1), 0.9, 0, str(group)) for group in range(20)]
    estimator, _ = cross_fit(examples, offset_only=True)
    guesses = [estimator.estimate(DiceFeatures(guess, 0, 0, 0.01)) for guess in (0.05, 0.9)]
    assert guesses == pytest.approx([0.05, 0.9], abs=1e-3)
