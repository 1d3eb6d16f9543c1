import numpy as np
import pytest
from scipy import stats

from trustseg.trust.gaffke import gaffke_p_value


@pytest.mark.parametrize(("hits", "misses", "target"), [(1, 0, 0.3), (14, 0, 0.8), (40, 7, 0.7), (900, 100, 0.88)])
def test_on_zeros_and_ones_it_is_the_exact_binomial_test(hits, misses, target):
    exact = stats.binomtest(hits, hits + misses, target, alternative="greater").pvalue
    assert gaffke_p_value(np.repeat([1.0, 0.0], [hits, misses]), target) == pytest.approx(exact)


@pytest.mark.parametrize("seed", range(5))
def test_it_follows_its_definition(seed):
    rng = np.random.default_rng(seed)
    scores = np.append(rng.beta(4, 1, rng.integers(2, 30)), 0.7)
    means = rng.dirichlet(np.ones(len(scores) + 1), 40_000) @ np.append(scores, 0)
    assert gaffke_p_value(scores, 0.7) == pytest.approx(np.mean(means <= 0.7), abs=0.008)


@pytest.mark.parametrize("scores", [[], [0.8, 0.8], [0.1, 0.5]])
def test_scores_that_never_pass_the_target_show_nothing(scores):
    assert gaffke_p_value(np.array(scores), 0.8) == 1
