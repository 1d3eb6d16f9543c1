import numpy as np
import pytest

from trustseg.trust.novelty import alarm_level, feature_summary, fit_references, image_summary, novelty


def scores(rng, sizes, shared):
    """The largest of five standard scores, of which a group's cases have a `shared` part in common."""
    groups = np.repeat(range(len(sizes)), sizes)
    common, own = rng.normal(size=(len(sizes), 5))[groups], rng.normal(size=(len(groups), 5))
    return 1.5 * (shared**0.5 * common + (1 - shared) ** 0.5 * own).max(1), groups


@pytest.mark.parametrize("groups", [3, 10, 21, 30, 100])
@pytest.mark.parametrize(("largest", "shared"), [(1, 0), (30, 0), (30, 0.9)])
def test_false_alarms_come_at_about_the_chosen_rate(groups, largest, shared):
    rng = np.random.default_rng(groups)
    future, _ = scores(rng, [1] * 4000, shared)
    levels = [alarm_level(*scores(rng, rng.integers(1, largest + 1, groups), shared), 0.05) for _ in range(150)]
    assert 0.025 < np.mean(future[:, None] > levels) < 0.075


def test_a_large_group_counts_once():
    assert alarm_level([*range(99), *[-1] * 1000], [*map(str, range(99)), *["large"] * 1000], 0.05) == 94


def test_a_broken_correlation_is_novel_and_ordinary_cases_are_not():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 1)) + 0.1 * rng.normal(size=(400, 20))
    references = fit_references([[row] for row in values[:200]], [str(index // 4) for index in range(200)])
    ordinary = [novelty(references, [row]) for row in values[200:]]
    assert (np.mean(ordinary), np.std(ordinary)) == pytest.approx((0, 1), abs=0.3)
    assert novelty(references, [np.resize([0.5, -0.5], 20)]) > max(ordinary) + 3


@pytest.mark.parametrize("groups", ["a", "aa", "ab", "abc", "aaaa"])
@pytest.mark.parametrize("spread", [0, 1])
def test_tiny_or_constant_training_sets_give_finite_scores_in_order(groups, spread):
    values = spread * np.random.default_rng(0).normal(size=(len(groups), 6))
    references = fit_references([[row, row[:2]] for row in values], list(groups))
    seen, foreign = (novelty(references, [row, row[:2]]) for row in (values[0], values[0] + 100))
    assert np.isfinite([seen, foreign]).all()
    assert seen < alarm_level([seen], ["a"], 0.05) < foreign


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 300, 2), (1, 2, 50, 50)])
def test_a_blank_image_has_a_finite_summary(shape):
    assert np.isfinite(image_summary(np.zeros(shape, np.uint8))).all()


def test_brightness_shows_only_where_the_network_would_see_it():
    image = np.random.default_rng(0).integers(1, 100, (1, 40, 40), np.uint8)
    for scale, shift in (((0, 1), 50), (None, 0)):
        change = image_summary(image + 50, scale=scale) - image_summary(image, scale=scale)
        assert change == pytest.approx([shift] * 7 + [0] * 6, abs=1e-4)


def test_feature_summary_survives_rounding_below_zero_variance():
    found = feature_summary(np.array([3.0, 1.0]), np.array([13.0, 0.999]))
    assert found == pytest.approx([3, 1, np.log(2.01), np.log(0.01)])


def test_a_summary_that_is_not_a_number_is_infinitely_novel_and_sets_no_level():
    rng = np.random.default_rng(0)
    references = fit_references([[rng.normal(size=3), rng.normal(size=3)] for _ in range(20)], list("abcd") * 5)
    assert novelty(references, [np.zeros(3), np.array([0, np.nan, 0])]) == np.inf
    scores, groups = rng.normal(size=40).tolist(), list(map(str, range(41)))
    assert alarm_level([*scores, np.inf], groups, 0.05) == alarm_level(scores, groups[:-1], 0.05)
