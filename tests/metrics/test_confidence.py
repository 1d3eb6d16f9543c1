import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustseg import InputError, metrics


def two_classes(foreground):
    foreground = np.array(foreground, np.float32)
    return np.stack([1 - foreground, foreground])


def random_case(seed, raters=1):
    rng = np.random.default_rng(seed)
    return rng.dirichlet([0.4] * 3, (6, 7)).transpose(2, 0, 1), rng.integers(3, size=(raters, 6, 7))


def test_top_label_ece_by_hand():
    """Bin (0.8, 1]: confidence 0.9 and 0.9, one right. Bin (0.6, 0.8]: 0.7 and 0.75, both right."""
    found = metrics.top_label_ece(two_classes([0.9, 0.1, 0.7, 0.25, 0.99]), [[1, 1, 1, 0, 255]])
    assert found == pytest.approx((0.8 + 0.55) / 4)


def test_a_bin_holds_its_upper_edge():
    assert metrics.top_label_ece(two_classes([0.8, 0.7]), [[1, 0]]) == pytest.approx(0.25)


def test_confidence_that_equals_the_share_of_votes_is_calibrated():
    masks = [[1, 0], [1, 0], [1, 0], [0, 0]]
    assert metrics.top_label_ece(two_classes([0.75, 0]), masks) == pytest.approx(0)


@given(st.integers(0, 2**32 - 1))
def test_mi_equals_that_of_a_full_soft_histogram(seed):
    probability, masks = random_case(seed)
    levels = np.arange(256)
    right, confidence = (probability.argmax(0) == masks[0]).ravel() * 255, probability.max(0).ravel() * 255
    a, c = (np.exp(-0.5 * ((values[:, None] - levels) / 0.4) ** 2) for values in (right, confidence))
    joint = a.T @ c / (a.T @ c).sum()
    h_a, h_c, h_both = (-(p[p > 0] * np.log(p[p > 0])).sum() for p in (joint.sum(1), joint.sum(0), joint))
    assert metrics.confidence_mi(probability, masks) == pytest.approx(2 * (1 - h_both / (h_a + h_c)), abs=1e-4)


def test_mi_is_zero_where_confidence_tells_nothing():
    assert metrics.confidence_mi(two_classes([0.9, 0.9, 0.6, 0.6]), [[1, 0, 1, 0]]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("score", [metrics.top_label_ece, metrics.confidence_mi])
def test_a_panel_counts_as_its_votes_side_by_side(score):
    probability, masks = random_case(0, raters=3)
    assert score(probability, masks) == pytest.approx(score(np.hstack([probability] * 3), np.vstack(masks)[None]), 1e-4)
    assert math.isnan(score(probability, np.full_like(masks, 255)))


def test_pr_and_br():
    assert metrics.pixel_ratio([0.2, 0.4], [0.1, 0.1]) == pytest.approx(3)
    assert metrics.box_ratio([0.6, 0.1, 0.1, 0.2], [True, False, False, False]) == pytest.approx(0.6)
    assert metrics.box_ratio(np.ones((4, 4)), np.eye(4)) == 0.25
    assert math.isnan(metrics.pixel_ratio([0.0], [0.0]))


def test_anomaly_scores_pool_pixels_and_skip_ignored_ones():
    """Ranked 0.8 (anomaly), 0.4, 0.35 (anomaly), 0.1."""
    found = metrics.anomaly_scores([[0.1, 0.4, 0.9], [0.35, 0.8]], [[0, 0, 255], [1, 1]])
    assert found == pytest.approx((3 / 4, (1 + 2 / 3) / 2))
    assert np.isnan(metrics.anomaly_scores([[0.1, 0.2]], [[0, 0]])).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: metrics.pixel_ratio([1, 2], [1]),
        lambda: metrics.box_ratio([-1, 2], [1, 0]),
        lambda: metrics.anomaly_scores([[0.1, 0.2]], [[0, 2]]),
        lambda: metrics.anomaly_scores([[0.1, math.nan]], [[0, 1]]),
    ],
)
def test_maps_that_make_no_sense_are_refused(call):
    with pytest.raises(InputError):
        call()
