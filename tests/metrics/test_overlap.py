import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from trustseg import arrays
from trustseg.errors import InputError
from trustseg.metrics import dice, ece, ged, hd95, hm_iou, ncc, soft_dice, surface_dice
from trustseg.metrics.overlap import soft_dice_of_mask
from trustseg.votes import majority, vote_share


def two_classes(foreground):
    return np.stack([1 - np.asarray(foreground, float), foreground])


@pytest.mark.parametrize(
    ("mask", "reference", "expected"),
    [
        ([1, 1, 0, 0], [1, 0, 0, 0], 2 / 3),
        ([0, 0], [0, 0], 1),
        ([0, 0], [0, 1], 0),
        ([1, 1, 1, 0], [1, 255, 255, 0], 1),
        ([5, 5, 0, 0], [5, 0, 0, 0], 2 / 3),  # the absent classes 1 to 4 add nothing
        ([1, 1, 2, 0], [1, 1, 0, 0], 1 / 2),
        ([True, False], [1.0, 1.0], 2 / 3),
    ],
)
def test_dice(mask, reference, expected):
    assert dice(mask, reference) == pytest.approx(expected)


@given(st.integers(0, 999), st.integers(2, 6))
def test_dice_is_the_macro_f1_of_the_rated_pixels(seed, classes):
    random = np.random.default_rng(seed)
    mask, reference = random.integers(classes, size=(2, 3, 4, 5))
    reference[random.random(reference.shape) < 0.2] = 255
    rated = reference != 255
    labels = sorted((set(mask[rated]) | set(reference[rated])) - {0})
    assert dice(mask, reference) == pytest.approx(
        f1_score(reference[rated], mask[rated], labels=labels, average="macro")
    )


def test_soft_dice_cuts_both_sides_with_at_least():
    masks = [[1, 1], [1, 0]]
    assert soft_dice(two_classes([1, 0.5]), masks) == 1
    assert soft_dice(two_classes([1, 0.49]), masks) == pytest.approx((4 + 2 / 3) / 5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_vote_share_of_ten_raters_is_a_perfect_prediction(dtype):
    masks = np.tri(10, 11, dtype=np.uint8)
    assert soft_dice(vote_share(masks, 2)[0].astype(float).round(1).astype(dtype), masks) == 1


def test_a_faint_false_class_cannot_raise_soft_dice():
    masks = [[1, 1, 0, 0]]
    clean = np.array([[0, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0]])
    faint = np.array([[0, 1, 1, 0.8], [1, 0, 0, 0], [0, 0, 0, 0.2]])
    assert soft_dice(clean, masks) == pytest.approx(2 / 3)
    assert soft_dice(faint, masks) == pytest.approx((1 / 3 + 4 * 2 / 3) / 5)


def test_an_empty_mask_is_a_vote_and_an_ignored_pixel_is_not():
    share, valid = vote_share(np.array([[1, 1, 255], [0, 255, 255]], np.uint8), 2)
    assert share.tolist() == [[0.5, 0, 0], [0.5, 1, 0]]
    assert valid.tolist() == [True, True, False]


def test_ties_go_to_the_lowest_foreground_class():
    assert majority(np.array([[0, 2, 2, 255], [1, 1, 0, 255]], np.uint8), 3).tolist() == [1, 1, 2, 255]


def test_more_raters_than_a_byte_can_count():
    assert vote_share(np.ones((300, 2), np.uint8), 2)[0].tolist() == [[0, 0], [1, 1]]


def test_results_do_not_depend_on_the_chunk_size(monkeypatch):
    random = np.random.default_rng(0)
    masks = random.choice([0, 1, 2, 255], (3, 6, 7))
    samples, probability = random.integers(3, size=(6, 6, 7)), random.dirichlet([1, 1, 1], (6, 7)).transpose(2, 0, 1)

    def scores():
        maps = soft_dice(probability, masks), ece(probability, masks), ncc(probability[0], masks)
        return [*maps, dice(samples[0], masks[0]), ged(samples, masks)]

    whole = scores()
    monkeypatch.setattr(arrays, "CHUNK", 5)
    assert scores() == pytest.approx(whole)


def test_nothing_rated_is_undefined_not_perfect():
    masks, empty, probability = np.full((2, 3), 255), np.zeros((2, 3)), two_classes([0, 0, 0])
    scores = [score(empty[0], masks[0]) for score in (dice, hd95, surface_dice)]
    scores += [soft_dice(probability, masks), ece(probability, masks), ncc(empty[0], masks)]
    assert all(map(math.isnan, [*scores, ged(empty, masks), hm_iou(empty, masks)]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dice([0, 255], [0, 255]), "holds 255"),
        (lambda: dice([0.2, 0.9], [0, 1]), "whole numbers"),
        (lambda: dice([0, 257], [0, 1]), "whole numbers"),
        (lambda: dice([0, 1], [[0, 1]]), "shape"),
        (lambda: ged(np.zeros((0, 2)), [[0, 1]]), "no mask"),
        (lambda: soft_dice([[0.5, 0.5]], [[0, 1]]), "1 channel"),
        (lambda: soft_dice(two_classes([1, 0]), [[0, 2]]), "need 3"),
        (lambda: soft_dice(two_classes([1, 0]), [0, 1]), "shape"),
        (lambda: soft_dice(two_classes([4, 0]), [[0, 1]]), "outside 0 to 1"),
        (lambda: ece(two_classes([np.nan, 0]), [[0, 1]]), "NaN"),
        (lambda: ncc([np.nan, 0], [[0, 1]]), "NaN"),
        (lambda: hd95([[0, 1]], [[0, 1]], spacing=(1,)), "spacing"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_importing_does_not_load_torch():
    modules = "trustseg.metrics.summary, trustseg.raters.audit, trustseg.raters.fusion"
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_masks_soft_dice_is_that_of_its_one_hot_probability():
    rng = np.random.default_rng(0)
    mask, masks = rng.integers(0, 3, (6, 7), np.uint8), rng.choice(np.array([0, 1, 3, 255], np.uint8), (4, 6, 7))
    assert soft_dice_of_mask(mask, masks) == pytest.approx(soft_dice(np.equal.outer(np.arange(5), mask), masks))
