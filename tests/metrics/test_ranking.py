import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustseg.errors import InputError
from trustseg.metrics import aucref, aurc
from trustseg.metrics.bootstrap import bootstrap_intervals
from trustseg.metrics.ranking import share_caught

RISKS = [0.1, 0.2, 0.3, 0.4]


def test_worked_examples():
    assert aurc(RISKS, [1, 2, 3, 4]) == pytest.approx(0.13125)
    assert aurc([0.3] * 5, range(5)) == pytest.approx(0.3 * 4 / 5)
    assert aucref(1 - np.array(RISKS), [1, 2, 3, 4]) == pytest.approx(0.75 - 0.13125)


def test_ties_share_their_risks():
    assert aurc(RISKS, [0, 0, 0, 0]) == pytest.approx(0.25 * 3 / 4)
    assert aurc(RISKS, [1, 1, 2, 2]) == pytest.approx(aurc([0.15, 0.15, 0.35, 0.35], [1, 2, 3, 4]))


@pytest.mark.parametrize(("cases", "width"), [(95, 90 / 95), (2000, 0.95), (1, 0)])
def test_aucref_stops_at_95_percent(cases, width):
    assert aucref([0.8] * cases, range(cases)) == pytest.approx(0.8 * width)
    assert aucref([0.8] * cases, range(cases), normalised=True) == pytest.approx(0.8)


@given(st.integers(0, 999))
def test_the_perfect_order_is_best_and_input_order_is_irrelevant(seed):
    random = np.random.default_rng(seed)
    risks, scores, shuffle = random.random(30), random.integers(5, size=30), random.permutation(30)
    assert aurc(risks, risks) < aurc(risks, scores) < aurc(risks, -risks)
    assert aurc(risks[shuffle], scores[shuffle]) == pytest.approx(aurc(risks, scores))


def test_share_caught():
    bad = [1, 0, 0, 1, 0, 0, 0, 0, 0, 0]
    assert share_caught(bad, -np.arange(10), 0.2) == 0.5
    assert share_caught(bad, np.zeros(10), 0.15) == pytest.approx(0.15)


@pytest.mark.parametrize(("risks", "scores"), [([], []), ([1, 2], [1]), ([np.nan], [1]), ([1], [np.nan])])
def test_bad_input(risks, scores):
    with pytest.raises(InputError):
        aurc(risks, scores)


def test_the_bootstrap_counts_groups_not_cases():
    means = np.random.default_rng(0).normal(size=50)
    values, groups = np.repeat(means, 20), np.repeat(np.arange(50), 20).astype(str)
    low, high = bootstrap_intervals(lambda cases: {"mean": values[cases].mean()}, groups)["mean"]
    assert high - low == pytest.approx(2 * 1.96 * means.std() / np.sqrt(50), rel=0.1)
    assert bootstrap_intervals(lambda cases: {"mean": values[cases].mean()}, ["one"] * 1000) == {}
