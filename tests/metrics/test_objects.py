import itertools
import math

import numpy as np
import pytest

from trustseg.arrays import IGNORE, connected_parts
from trustseg.geometry import Geometry
from trustseg.metrics.objects import Objects, match, match_panel, overlaps


def spans(*ends: tuple[int, int]) -> Objects:
    mask = np.zeros((1, 200), np.uint8)
    for start, stop in ends:
        mask[0, start:stop] = 1
    return Objects.of(mask)


@pytest.mark.parametrize("order", ["C", "F"])
def test_many_lesions_are_counted_and_measured(order: str) -> None:
    mask, expected = np.zeros((60, 150, 150), np.uint8, order), {}
    for number, (z, y, x) in enumerate(itertools.product((3, 30, 55), range(5, 140, 30), range(5, 140, 30))):
        length = 3 + number % 9
        mask[z, y, x : x + length] = 2
        expected[z, y, x + (length - 1) / 2] = length
    mask[10, 10, 10], mask[20] = 1, IGNORE
    objects = Objects.of(mask, 2)
    lengths = [expected[tuple(centre)] for centre in objects.centres()]
    assert objects.count == 75
    assert objects.sizes.tolist() == lengths
    assert objects.diameters(Geometry(mask.shape, (1, 0.5, 0.7))) == pytest.approx(0.7 * np.array(lengths))


def test_scattered_pixels_fall_into_the_same_parts_as_in_the_whole_array() -> None:
    mask = np.random.default_rng(0).random((80, 80, 80)) < 0.001
    mask[7, 7, 7] = mask[8, 8, 8] = True
    objects, parts = Objects.of(mask), connected_parts(mask)
    assert objects.count == parts.max() == len(set(zip(objects.owner, objects.values(parts), strict=True)))


def test_diameters_follow_spacing_and_shear() -> None:
    block = np.ones((20, 30, 40), np.uint8)
    assert Objects.of(block).diameters(Geometry(block.shape, (3, 1, 1))) == pytest.approx([math.hypot(60, 29, 39)])
    column, affine = np.ones((4, 1, 1), np.uint8), np.eye(4)
    affine[:2, 0] = 3, 4
    assert Objects.of(column).diameters(Geometry.placed(column.shape, affine)) == pytest.approx([20])
    affine = np.eye(4)
    affine[0, 1] = 1  # so one diagonal of a square is longer than the other
    lengths = [Objects.of(one).diameters(Geometry.placed((4, 4), affine))[0] for one in (np.eye(4), np.eye(4)[::-1])]
    assert lengths == pytest.approx([math.hypot(7, 4), math.hypot(1, 4)])


def test_an_empty_mask_has_no_objects() -> None:
    none = spans()
    assert none.centres().shape == (0, 2)
    assert none.diameters(Geometry((1, 200))).size == match(none, spans((0, 5))).size == 0
    assert match(spans((0, 5)), none).tolist() == [-1]
    assert match_panel([none, none]).shape == (0, 2)


def test_one_large_outline_finds_one_lesion_at_most() -> None:
    lesions = spans((0, 4), (6, 12), (14, 18))
    assert overlaps(spans((0, 20)), lesions).toarray().tolist() == [[0.2, 0.3, 0.2]]
    assert match(spans((0, 20)), lesions).tolist() == [1]
    assert match(spans((0, 60)), lesions).tolist() == [1]
    assert match(spans((0, 61)), lesions).tolist() == [-1]


def test_as_many_match_as_can_and_ranks_come_before_overlap() -> None:
    assert match(spans((3, 17), (18, 20)), spans((0, 6), (8, 20))).tolist() == [0, 1]
    pieces, whole = spans((0, 3), (4, 20)), spans((0, 20))
    assert match(pieces, whole).tolist() == [-1, 0]
    assert match(pieces, whole, ranked=True).tolist() == [0, -1]


def test_ignored_pixels_count_for_nothing() -> None:
    rater = np.zeros((1, 200), np.uint8)
    rater[0, 8:26] = IGNORE
    assert spans((0, 10), (20, 30), (40, 45)).rated_in(rater).sizes.tolist() == [8, 0, 5]


def test_a_panel_is_matched_lesion_by_lesion() -> None:
    panel = [spans((0, 5), (50, 60)), spans((20, 25), (52, 62)), spans(), spans((21, 26), (60, 64), (90, 92))]
    assert match_panel(panel).tolist() == [[0, -1, -1, -1], [1, 1, -1, 1], [-1, 0, -1, 0], [-1, -1, -1, 2]]
