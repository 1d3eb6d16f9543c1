import math

import numpy as np
import pytest
from scipy import stats

from trustseg.metrics.cohort_means import Sizes, mean_size, random_sample
from trustseg.worklist.spot_checks import draw, evenly_drawn


def cohort(rng, patients=200):
    """Two cases for each patient. The errors are skewed, shared within a patient, and larger in the first case."""
    patient, first = np.arange(patients).repeat(2), np.arange(2 * patients) % 2 == 0
    model = rng.normal(150, 30, patients)[patient] + rng.normal(0, 10, patient.size)
    errors = rng.gamma(2, 6, patients)[patient] * np.where(first, 1.5, -0.2) + rng.normal(0, 4, patient.size)
    return patient, first, model, model + errors


def sizes_of(patient, model, truth, checked, sampled, **more):
    return Sizes(patient, model, np.where(checked, truth, model), checked, sampled, **more)


def holds(mean, truth):
    return mean.interval[0] <= truth <= mean.interval[1]


def test_the_estimate_is_the_prediction_powered_one_and_is_exact_once_all_is_checked():
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    rng = np.random.default_rng(0)
    patient, model = np.arange(20_000), rng.normal(100, 20, 20_000)
    truth, drawn, everyone = model + rng.normal(5, 8, model.size), patient < 300, patient >= 0
    found = mean_size(sizes_of(patient, model, truth, drawn, drawn), everyone)
    given = truth[drawn], model[drawn], model
    assert found.mean == pytest.approx(ppi_mean_pointestimate(*given, lam=1).item())
    assert np.ptp(found.interval) == pytest.approx(np.ptp(ppi_mean_ci(*given, alpha=0.05, lam=1)), rel=0.06)
    exact = mean_size(sizes_of(patient, model, truth, everyone, drawn), everyone)
    assert exact.interval == pytest.approx([truth.mean()] * 2) and math.isnan(exact.to_halve)
    assert exact.population == pytest.approx(stats.ttest_1samp(truth, 0).confidence_interval())


def test_a_mean_is_never_below_what_the_checked_cases_hold_alone():
    patient, model = np.arange(10), np.array([200, 300, 400, *[10.0] * 7])
    sizes = sizes_of(patient, model, model / 2, patient < 3, patient < 3)
    found = mean_size(sizes, patient >= 0)
    assert found.mean == found.interval[0] == pytest.approx((100 + 150 + 200) / 10) and holds(found, model.mean() / 2)
    assert mean_size(sizes, patient >= 0, patient < 3).mean == pytest.approx(found.mean - 150)


@pytest.mark.parametrize("reviewed", ["none", "the top of the list", "the largest errors", "all but the worst"])
def test_the_intervals_hold_however_the_list_was_reviewed(reviewed):
    rng, held = np.random.default_rng(1), []
    for _ in range(120):
        patient, first, model, truth = cohort(rng)
        true_rank, drawn = np.argsort(np.argsort(model - truth)), patient < 20
        rank = np.argsort(np.argsort(model - truth + rng.normal(0, 10, patient.size)))
        chosen = {"the top of the list": rank < 160, "the largest errors": true_rank < 100}
        checked = drawn | (chosen | {"none": drawn, "all but the worst": true_rank >= 40})[reviewed]
        sizes = sizes_of(patient, model, truth, checked, drawn, orders=[rank])
        difference = truth[first].mean() - truth[~first].mean()
        whole, apart = mean_size(sizes, patient >= 0), mean_size(sizes, first, ~first)
        held.append([holds(whole, truth.mean()), holds(apart, difference)])
    assert np.mean(held, 0).min() >= 0.92


def test_more_spot_checks_halve_the_interval_as_foretold_and_a_review_narrows_it():
    patient, _, model, truth = cohort(np.random.default_rng(2), 1000)
    truth = model + np.where(patient % 2, 90, -30)
    everyone, rank = patient >= 0, np.argsort(np.argsort(model - truth))

    def found(patients, listed=0):
        drawn = patient < patients
        return mean_size(sizes_of(patient, model, truth, drawn | (rank < listed), drawn, orders=[rank]), everyone)

    before = found(20)
    assert np.ptp(found(20 + before.to_halve).interval) == pytest.approx(np.ptp(before.interval) / 2, rel=0.05)
    assert np.ptp(found(20, listed=1000).interval) < np.ptp(before.interval) / 2


def test_masks_accepted_unchanged_leave_doubt_and_too_few_give_no_mean():
    patient, _, model, _ = cohort(np.random.default_rng(3))
    sizes = sizes_of(patient, model, model, patient < 10, patient < 10)
    assert np.ptp(mean_size(sizes, patient >= 0).interval) > 0.05 * model.mean()
    few = mean_size(sizes, patient >= 8)
    assert math.isnan(few.mean) and few.uncorrected == pytest.approx(model[16:].mean())


def test_the_intervals_hold_though_most_samples_miss_the_few_patients_who_are_far_off():
    rng, patient, held = np.random.default_rng(5), np.arange(500), []
    for _ in range(300):
        truth = rng.lognormal(5, 0.4, 500)
        model = truth * (1 - np.where(rng.random(500) < 0.04, 0.8, rng.normal(0, 0.03, 500)))
        held.append(
            holds(mean_size(sizes_of(patient, model, truth, patient < 20, patient < 20), patient >= 0), truth.mean())
        )
    assert np.mean(held) >= 0.92


@pytest.mark.parametrize("error", [0, 20])
def test_the_spot_checks_to_halve_are_foretold_where_the_errors_are_small(error):
    patient, _, model, _ = cohort(np.random.default_rng(2), 1000)
    truth = model + np.where(patient % 2, error, -error) / 2

    def found(patients):
        return mean_size(sizes_of(patient, model, truth, patient < patients, patient < patients), patient >= 0)

    before = found(20)
    assert np.ptp(found(20 + before.to_halve).interval) == pytest.approx(np.ptp(before.interval) / 2, rel=0.05)


def test_the_populations_interval_holds_where_the_errors_grow_with_the_size():
    rng, patient, held = np.random.default_rng(6), np.arange(100), []
    for _ in range(300):
        truth = rng.normal(150, 40, 100)
        model = 0.6 * truth + rng.normal(0, 5, 100)
        low, high = mean_size(sizes_of(patient, model, truth, patient < 30, patient < 30), patient >= 0).population
        held.append(low <= 150 <= high)
    assert 0.92 <= np.mean(held) <= 0.99


def test_the_calibration_patients_bias_is_not_taken_for_each_subsets():
    rng = np.random.default_rng(4)
    patient, _, model, _ = cohort(rng)
    ill, nobody = patient % 2 == 0, patient < 0
    truth = model + np.where(ill, 20, 0)
    sizes = sizes_of(patient, model, truth, nobody, nobody, calibration=[0, 20] * 15)
    assert mean_size(sizes, ~nobody).mean == pytest.approx(truth.mean())
    assert holds(mean_size(sizes, ill, ~ill), truth[ill].mean() - truth[~ill].mean())


def test_only_a_start_of_the_draw_that_is_nearly_all_checked_is_a_sample():
    place = np.arange(41)

    def sample(checked):
        return np.flatnonzero(random_sample(place, checked)).tolist()

    assert sample(place <= 12) == list(range(1, 13)) and sample(place != 2) == list(range(1, 41))
    assert sample((place <= 4) | (place % 3 == 0)) == sample(place < 0) == []


def test_the_draw_is_of_whole_patients_and_only_grows():
    def groups(patients):
        return {f"p{number}-{visit}": f"p{number}" for number in range(patients) for visit in "ab"}

    first = draw(groups(500), (), None)
    assert [len(draw(groups(100), (), wanted)) for wanted in (None, 0, 1, 30, 999)] == [20, 0, 2, 30, 200]
    assert len(first) == 100 and sorted(first.values()) == sorted([*range(1, 51)] * 2)
    second = draw(groups(1000), first, None)
    even = evenly_drawn(groups(1000), second)
    assert first.keys() < second.keys() and draw(groups(1000), second, None) == second
    assert len(even) >= 100 and 0.3 < np.mean([case in first for case in even]) < 0.7
