import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustseg import arrays
from trustseg.errors import InputError
from trustseg.raters import staple
from trustseg.raters.fusion import METHODS, fuse
from trustseg.raters.vote_patterns import count_patterns


def votes(*rows):
    return np.array([[255 if vote == "-" else int(vote) for vote in row] for row in rows], np.uint8)


def noisy_panel(classes, errors=(0.05, 0.1, 0.2, 0.3, 0.15), seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=(8, 20, 25))
    wrong = [(truth + random.integers(1, classes, truth.shape)) % classes for _ in errors]
    masks = [np.where(random.random(truth.shape) < e, w, truth) for e, w in zip(errors, wrong, strict=True)]
    return np.array(masks, np.uint8)


@pytest.mark.parametrize(
    ("method", "mask", "ties"),
    [
        ("majority", "0102211-", "00000110"),
        ("mean", "0102211-", "00000110"),
        ("union", "0112211-", "00000010"),
        ("intersection", "0100200-", "00000000"),
    ],
)
def test_votes(method, mask, ties):
    fused = fuse(votes("0112212-", "0102-01-", "0101--0-"), 3, method)
    assert fused.mask.tolist() == votes(mask)[0].tolist()
    assert fused.ties.tolist() == votes(ties)[0].tolist()


def test_the_mean_counts_empty_masks_but_not_missing_ones():
    assert fuse(votes("110", "000", "---"), 2, "mean").probability[1].tolist() == [0.5, 0.5, 0]


def rates(masks, classes):
    """(2, R): the raters' sensitivities and specificities by STAPLE."""
    hits = staple.fit_staple(*count_patterns(masks), classes).hits
    return (hits[..., 0] / hits[..., 1]).T


def test_staple_worked_example():
    masks = votes("1111000000", "1110100000", "1101010000")
    fused = fuse(masks, 2, "staple")
    assert fused.converged
    assert fused.probability[1] == pytest.approx([1] * 4 + [0] * 6, abs=1e-4)
    assert rates(masks, 2)[0] == pytest.approx([1, 0.75, 0.75], abs=1e-4)
    assert rates(masks, 2)[1] == pytest.approx([1, 5 / 6, 5 / 6], abs=1e-4)


def test_staple_agrees_with_simpleitk():
    sitk = pytest.importorskip("SimpleITK")
    masks, theirs = noisy_panel(2), sitk.STAPLEImageFilter()
    expected = sitk.GetArrayFromImage(theirs.Execute([sitk.GetImageFromArray(mask) for mask in masks]))
    fused = fuse(masks, 2, "staple")
    split = masks.min(axis=0) != masks.max(axis=0)
    assert fused.probability[1][split] == pytest.approx(expected[split], abs=1e-4)
    assert np.array_equal(fused.mask, expected >= 0.5)
    assert rates(masks, 2)[0] == pytest.approx(theirs.GetSensitivity(), abs=1e-5)
    assert rates(masks, 2)[1] == pytest.approx(theirs.GetSpecificity(), abs=1e-5)


def test_many_classes_agree_with_simpleitk():
    sitk = pytest.importorskip("SimpleITK")
    masks = noisy_panel(4)
    images = [sitk.GetImageFromArray(mask) for mask in masks]
    assert np.mean(fuse(masks, 4, "staple").mask == sitk.GetArrayFromImage(sitk.MultiLabelSTAPLE(images))) > 0.995
    fused = fuse(masks, 4, "majority")
    assert np.array_equal(np.where(fused.ties, 9, fused.mask), sitk.GetArrayFromImage(sitk.LabelVoting(images, 9)))


def test_staple_recovers_error_rates_despite_missing_votes():
    masks = noisy_panel(3)
    masks[np.random.default_rng(1).random(masks.shape) < 0.2] = 255
    assert rates(masks, 3)[0] == pytest.approx([0.95, 0.9, 0.8, 0.7, 0.85], abs=0.03)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("row", ["0000", "1111", "0120", "01--", "----"])
@pytest.mark.parametrize("raters", [1, 3])
def test_unanimous_masks_come_back_as_they_are(method, row, raters):
    fused = fuse(votes(*[row] * raters), 3, method)
    assert fused.mask.tolist() == votes(row)[0].tolist()
    assert fused.converged and not fused.vanished and not fused.ties.any()
    assert fused.probability is None or np.isfinite(fused.probability).all()


def test_disjoint_squares():
    masks = np.zeros((2, 16, 16), np.uint8)
    masks[0, 1:5, 1:5] = masks[1, 9:13, 9:13] = 1
    voted = fuse(masks, 2, "majority")
    assert np.array_equal(voted.mask, masks.max(axis=0)) and np.array_equal(voted.ties, masks.any(axis=0))
    assert fuse(masks, 2, "intersection").vanished and not voted.vanished
    estimated = fuse(masks, 2, "staple")
    assert estimated.vanished and not estimated.mask.any()


def test_running_out_of_iterations_is_reported(monkeypatch):
    monkeypatch.setattr(staple, "MAX_ITERATIONS", 2)
    fused = fuse(noisy_panel(2), 2, "staple")
    assert (fused.converged, fused.iterations) == (False, 2)


@given(st.integers(0, 999), st.sampled_from(METHODS))
def test_rater_order_is_irrelevant_and_no_label_is_invented(seed, method):
    random = np.random.default_rng(seed)
    masks = random.choice(np.array([0, 0, 1, 3, 255], np.uint8), (3, 40))
    fused = fuse(masks, 5, method)
    assert set(fused.mask) <= set(masks.ravel())
    assert np.array_equal(fused.mask == 255, (masks == 255).all(axis=0))
    assert np.array_equal(fused.mask, fuse(masks[::-1], 5, method).mask)


@pytest.mark.parametrize("raters", [1, 3, 8, 20])
def test_patterns_are_counted_across_chunks(raters, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 64)
    masks = np.random.default_rng(0).choice(np.array([0, 1, 255], np.uint8), (raters, 300), p=[0.9, 0.05, 0.05])
    patterns, weights = count_patterns(masks)
    expected, counts = np.unique(masks, axis=1, return_counts=True)
    assert dict(zip(map(bytes, patterns.T), weights, strict=True)) == dict(
        zip(map(bytes, expected.T), counts, strict=True)
    )


def test_bad_input():
    with pytest.raises(InputError, match="no fusion method"):
        fuse(votes("01"), 2, "median")
    with pytest.raises(InputError, match="class 2"):
        fuse(votes("02"), 2)
