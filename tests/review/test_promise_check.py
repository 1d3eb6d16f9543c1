"""The test of the promise on the spot checks."""

import numpy as np
import pytest
from scipy import stats

from trustseg.worklist.promise_check import refutes


@pytest.mark.parametrize("accepted", [1, 0.5, 0.2])
def test_whole_losses_give_the_exact_binomial_test(accepted):
    for patients in range(1, 12):
        for poor in range(patients + 1):
            chance = stats.binomtest(poor, patients, 0.04 / accepted, alternative="greater").pvalue
            assert refutes([1] * poor + [0] * (patients - poor), accepted, 0.04) == (chance < 0.05)


def failures(rng, accepted, poor, patients=300, drawn=30):
    """The share of random draws that fail a list with two cases of each patient, and these shares of them."""
    failed = []
    for _ in range(500):
        order = rng.permutation(2 * patients).reshape(-1, 2)
        has_accepted = (order < accepted * order.size).any(1)
        losses = (order < poor * order.size).mean(1)
        failed.append(refutes(losses[:drawn][has_accepted[:drawn]], has_accepted.mean(), 0.05))
    return np.mean(failed)


@pytest.mark.parametrize("accepted", [1, 0.5, 0.2, 0.05])
def test_a_list_at_the_bound_seldom_fails(accepted):
    assert failures(np.random.default_rng(0), accepted, 0.05) <= 0.05


def test_a_list_whose_few_accepted_cases_are_all_poor_fails():
    assert failures(np.random.default_rng(0), 0.2, 0.2) > 0.85
