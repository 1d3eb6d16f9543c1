import numpy as np
import pytest
from scipy import stats

from trustseg.metrics.bootstrap import bootstrap_intervals, share_interval


def interval(values, repeats):
    groups = [str(number) for number in range(len(values))]
    return bootstrap_intervals(lambda cases: {"mean": values[cases].sum() / len(cases)}, groups, repeats)["mean"]


@pytest.mark.parametrize("scores", [stats.norm(0.8, 0.05), stats.beta(8, 1)], ids=["normal", "skewed like Dice"])
def test_intervals_of_ten_groups_cover_the_true_mean(scores):
    """300 studies measure a coverage to about a hundredth. Plain percentiles cover about 0.9."""
    low, high = np.array([interval(study, 150) for study in scores.rvs((300, 10), random_state=0)]).T
    assert 0.93 <= np.mean((low <= scores.mean()) & (scores.mean() <= high)) <= 0.98


@pytest.mark.parametrize("groups", [10, 300])
def test_an_interval_of_normal_scores_is_students(groups):
    values = stats.norm.ppf((np.arange(groups) + 0.5) / groups)
    assert interval(values, 2000) == pytest.approx(stats.t.interval(0.95, groups - 1, 0, stats.sem(values)), rel=0.1)


def test_an_interval_stays_within_the_scores_range():
    low, high = interval(np.array([0.0, *[0.99] * 8, 1.0]), 1000)
    assert 0 <= low < 0.89 < high <= 1


def test_one_unusual_group_gives_about_the_binomial_bound():
    low, high = interval(np.array([1.0] * 41 + [2.0]), 1000)
    assert low == 1 and high == pytest.approx(1 + stats.binomtest(1, 42).proportion_ci().high, abs=0.03)


@pytest.mark.parametrize("hits", [0, 7, 18, 19])
def test_a_share_of_whole_groups_gets_the_exact_interval(hits):
    exact = stats.binomtest(hits, 19).proportion_ci()
    assert share_interval((np.arange(19) < hits).astype(float)) == pytest.approx((exact.low, exact.high))


@pytest.mark.parametrize("shares", [stats.beta(1, 12), stats.beta(0.3, 0.1)], ids=["small", "nearly all or nothing"])
def test_intervals_of_shares_cover_the_true_mean_of_uneven_groups(shares):
    weights = np.arange(1, 21) ** 2.0
    low, high = np.array([share_interval(study, weights) for study in shares.rvs((500, 20), random_state=0)]).T
    assert np.mean((low <= shares.mean()) & (shares.mean() <= high)) >= 0.94 and np.mean(high - low) < 0.55


@pytest.mark.parametrize("groups", [4, 120])
def test_a_statistic_that_only_one_group_defines_has_no_interval(groups):
    def statistics(cases):
        return {f"in {n}": cases[cases < n].mean() if (cases < n).any() else np.nan for n in (0, 1, 2)}

    assert list(bootstrap_intervals(statistics, [str(number) for number in range(groups)])) == ["in 2"]
