import numpy as np
import pytest

from trustseg.metrics import ece
from trustseg.metrics.calibration import calibration_bins


def two_classes(foreground):
    return np.stack([1 - np.asarray(foreground, float), foreground])


def test_ece_is_measured_against_the_vote_share():
    masks = [[1, 1, 0, 1], [1, 0, 0, 0]]
    assert ece(two_classes([1, 0.5, 0, 0.5]), masks) == 0
    assert ece(two_classes([0.95, 0.95, 0.25, 0]), masks) == pytest.approx((0.4 + 0.25 + 0.5) / 4)


def test_bins_are_closed_above_and_the_first_holds_zero():
    bins = calibration_bins(two_classes([0, 0.1, 0.11, 0.5, 1]), [[0] * 5])
    assert bins.pixels.tolist() == [2, 1, 0, 0, 1, 0, 0, 0, 0, 1]


def test_cases_are_pooled_not_averaged():
    half = two_classes([0.5, 0.5])
    assert ece(half, np.ones((1, 2))) == 0.5
    assert ece([half, half], [np.ones((1, 2)), np.zeros((1, 2))]) == 0


def test_background_flatters_the_whole_image_but_not_the_band():
    masks, missed = np.zeros((1, 100, 100), np.uint8), two_classes(np.zeros((100, 100)))
    masks[0, 40:50, 40:50] = 1
    assert ece(missed, masks) == pytest.approx(0.01)
    assert ece(missed, masks, near=True) == pytest.approx(100 / 20**2)


def test_the_band_follows_raters_and_model_but_not_ignored_pixels():
    masks, foreground = np.zeros((1, 40), np.uint8), np.zeros(40)
    masks[0, 0], masks[0, 3], foreground[30] = 1, 255, 0.6
    # Pixels 0 to 5 without 3, and 25 to 35, count: 16, of which one is missed outright and one is 0.6 too high.
    assert ece(two_classes(foreground), masks, near=True) == pytest.approx(1.6 / 16)


def test_absent_classes_do_not_dilute():
    probability = two_classes([0.9, 0.2])
    assert ece(np.concatenate([probability, np.zeros((5, 2))]), [[1, 0]]) == pytest.approx(0.15)
