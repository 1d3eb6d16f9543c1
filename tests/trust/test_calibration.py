import numpy as np
import pytest
from scipy import special

from trustseg.arrays import slabs
from trustseg.geometry import Geometry
from trustseg.trust.calibration import Calibration, Pixels, fit_calibration, sample_pixels
from trustseg.trust.maps import Maps


@pytest.mark.parametrize("doubtful", [0.3, 1, 2, -1])
def test_a_blob_that_half_the_raters_mark_nears_a_half(doubtful):
    logits, masks = np.full((32, 32), -6.0), np.zeros((4, 32, 32), np.uint8)
    logits[4:12, 4:12], logits[20:28, 20:28] = doubtful, 6
    masks[:2, 4:12, 4:12] = masks[:, 20:28, 20:28] = 1
    probability = special.softmax([0 * logits, 10 * logits], 0).astype(np.float32)
    fitted = fit_calibration([sample_pixels(probability, masks, np.random.default_rng(0))] * 20)
    assert fitted.apply(probability)[1].diagonal()[[0, 5, 21]] == pytest.approx([0, 0.5, 1], abs=0.08)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("scale", [0.5, 1, 3])
def test_a_known_distortion_is_undone(classes, scale):
    rng = np.random.default_rng(0)
    truth = special.softmax(rng.normal(0, 2, (classes, 1500)), 0)
    bias = np.linspace(0, scale - 1, classes)
    distorted = special.softmax(scale * np.log(truth) + bias[:, None], 0)
    votes = rng.multinomial(8, truth.T).T / 8
    cases = [Pixels(distorted[:, i::50], votes[:, i::50], np.ones(30)) for i in range(50)]
    fitted = fit_calibration(cases)
    assert fitted.scale == pytest.approx(1 / scale, rel=0.06)
    assert np.abs(fitted.apply(distorted) - truth).mean() < 0.01


def test_apply_by_hand():
    probability, calibration = np.array([[0.2], [0.3], [0.5]]), Calibration(2, (0, np.log(2), 0))
    assert calibration.apply(probability)[:, 0] == pytest.approx(np.array([4, 18, 25]) / 47)
    assert Calibration().apply(np.eye(2)) == pytest.approx(np.eye(2))


def test_calibrating_gives_new_maps_and_leaves_the_old():
    probability, calibration = np.array([[[0.2]], [[0.3]], [[0.5]]], np.float32), Calibration(2, (0, np.log(2), 0))
    raw = Maps.of(Geometry((1, 1)), probability.copy())
    new = calibration.calibrated(raw)
    assert new.probability.ravel() == pytest.approx(np.array([4, 18, 25]) / 47)
    assert new.heads.ravel() == pytest.approx(np.array([18, 25]) / 47)
    assert np.array_equal(raw.probability, probability) and np.array_equal(raw.heads[0], probability[1:])
    reused = calibration.calibrated(raw, in_place=True)
    assert np.array_equal(reused.probability, new.probability) and np.array_equal(reused.heads, new.heads)
    assert reused.heads is raw.heads


def test_sampled_pixels_stand_for_all_that_were_rated():
    masks, probability = np.zeros((2, 100, 100), np.uint8), np.zeros((2, 100, 100), np.float32)
    masks[0, :30], masks[:, 90:], probability[0] = 1, 255, 1
    pixels = sample_pixels(probability, masks, np.random.default_rng(0))
    assert pixels.weights.size < 2000
    assert (pixels.weights.sum(), pixels.votes[1] @ pixels.weights) == pytest.approx((9000, 1500))


def test_nothing_to_learn_from_changes_nothing():
    probability, rng = np.array([[1, 1], [0, 0]], np.float32), np.random.default_rng(0)
    assert fit_calibration([]) == Calibration()
    for label in (0, 255):
        fitted = fit_calibration([sample_pixels(probability, np.full((2, 2), label, np.uint8), rng)])
        assert fitted.scale == pytest.approx(1)


@pytest.mark.parametrize("shape", [(5, 7), (9, 1024, 1024), (3, 2048, 2048)])
def test_slabs_cover_each_row_once(shape):
    assert [row for slab in slabs(shape) for row in range(shape[0])[slab]] == list(range(shape[0]))


def fitted_to_shifts(*shifts):
    logits = np.linspace(-4, 4, 50)
    pairs = [1 / (1 + np.exp(np.outer([1, -1], logits + shift))) for shift in (0, *shifts)]
    return fit_calibration([Pixels(pairs[0], votes, np.ones(50)) for votes in pairs[1:]])


def test_a_handful_of_cases_calibrates_for_an_error_that_they_share():
    assert fitted_to_shifts(0.9, 1.1, 1, 0.8, 1.2).bias[1] == pytest.approx(1, abs=0.15)
    assert fitted_to_shifts(2, -0.5, 0.3, -0.4, 0.1).bias[1] == pytest.approx(0.3, abs=0.1)


def test_ten_cases_calibrate_for_their_mean_error():
    assert fitted_to_shifts(*(2, -0.5, 0.3, -0.4, 0.1) * 2).bias[1] == pytest.approx(0.3, abs=0.1)
