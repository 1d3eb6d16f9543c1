import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustseg.metrics import ged, hm_iou, ncc

MASKS = [[1, 1, 0, 0], [0, 0, 0, 0]]
SAMPLES = [[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]


def iou(a, b):
    rated = (a != 255) & (b != 255)
    a, b = a[rated], b[rated]
    each = [((a == k) & (b == k)).sum() / ((a == k) | (b == k)).sum() for k in (set(a) | set(b)) - {0}]
    return np.mean(each) if each else 1.0


def test_worked_example():
    assert ged(SAMPLES, MASKS) == pytest.approx(0.0625)
    assert hm_iou(SAMPLES, MASKS) == pytest.approx(0.875)


def test_ged_includes_each_mask_paired_with_itself():
    without_diagonal, between_samples, between_raters = -0.625, 0.75, 1
    assert ged(SAMPLES, MASKS) == pytest.approx(without_diagonal + between_samples / 4 + between_raters / 2)


def test_empty_masks():
    empty = np.zeros((2, 4))
    assert (ged(empty, empty), hm_iou(empty, empty)) == (0, 1)
    assert (ged(empty, MASKS[:1]), hm_iou(empty, MASKS[:1])) == (2, 0)


def test_a_rater_who_ignored_everything_is_not_an_empty_mask():
    masks = [*MASKS, [255] * 4]
    assert (ged(SAMPLES, masks), hm_iou(SAMPLES, masks)) == pytest.approx((0.0625, 0.875))


@given(st.integers(0, 999))
def test_ged_against_plain_loops(seed):
    random = np.random.default_rng(seed)
    samples, masks = random.integers(3, size=(4, 2, 3, 3)), random.choice([0, 0, 1, 3, 255], (2, 2, 3, 3))
    seen = np.where((masks == 255).all(axis=0), 255, samples)

    def distance(first, second):
        return np.mean([1 - iou(a, b) for a in first for b in second])

    assert ged(samples, masks) == pytest.approx(
        2 * distance(seen, masks) - distance(seen, seen) - distance(masks, masks)
    )


@given(st.integers(0, 999), st.sampled_from([(3, 2), (2, 3), (4, 2), (1, 3)]))
def test_hm_iou_against_every_matching(seed, sizes):
    random = np.random.default_rng(seed)
    samples, masks = (random.integers(2, size=(size, 6)) for size in sizes)
    table = np.array([[iou(a, b) for b in masks] for a in samples])
    rows, columns = (np.arange(math.lcm(*sizes)) % size for size in sizes)
    assert hm_iou(samples, masks) == pytest.approx(
        max(table[rows, order].mean() for order in set(permutations(columns)))
    )


@given(st.integers(0, 999))
def test_ncc_is_pearsons_correlation_with_the_variance(seed):
    random = np.random.default_rng(seed)
    masks, uncertainty = random.integers(2, size=(4, 5, 8)), random.random((5, 8))
    variance = masks.var(axis=0)
    assert ncc(variance, masks) == pytest.approx(1)
    assert ncc(uncertainty, masks) == pytest.approx(np.corrcoef(variance.ravel(), uncertainty.ravel())[0, 1])


def test_ncc_does_not_treat_classes_as_numbers():
    assert ncc([1, 1, 0, 9], [[0, 0, 2, 255], [1, 5, 2, 255]]) == pytest.approx(1)


def test_ncc_of_constant_maps():
    assert ncc(np.full(4, 0.1, np.float32), MASKS) == 0
    assert math.isnan(ncc([1, 2, 3, 4], [MASKS[0]] * 3))
    assert math.isnan(ncc([1, 2, 3, 4], MASKS[:1]))
