import numpy as np
import pytest
from scipy import stats

from trustseg.metrics.bootstrap import bootstrap_intervals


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
