import numpy as np
import pytest

from trustseg.geometry import Geometry
from trustseg.metrics import hd95, surface_dice
from trustseg.metrics.surface import surface_scores


def box(shape, *sides):
    mask = np.zeros(shape, np.uint8)
    mask[tuple(slice(*side) for side in sides)] = 1
    return mask


@pytest.mark.parametrize(("axis", "expected"), [(0, 1.5), (1, 3), (2, 7.5)])
def test_distances_are_physical_along_each_axis(axis, expected):
    cube = box((20, 20, 20), (4, 12), (4, 12), (4, 12))
    assert hd95(np.roll(cube, 3, axis), cube, spacing=(0.5, 1, 2.5)) == pytest.approx(expected)


def test_surface_dice_counts_edge_pixels_within_the_tolerance():
    short, long = box((3, 20), (1, 2), (0, 10)), box((3, 20), (1, 2), (0, 20))
    assert surface_dice(short, long) == pytest.approx((10 + 12) / 30)
    assert surface_dice(short, long, spacing=(0.7, 0.7)) == pytest.approx((10 + 12) / 30)
    assert surface_dice(short, long, spacing=(1, 2), tolerance=10) == pytest.approx((10 + 15) / 30)


def test_a_missed_structure_is_worse_than_any_outline():
    empty, corner, opposite = np.zeros((3, 4)), box((3, 4), (0, 1), (0, 1)), box((3, 4), (2, 3), (3, 4))
    assert (hd95(empty, empty), surface_dice(empty, empty)) == (0, 1)
    assert (hd95(empty, corner, (2, 2)), surface_dice(empty, corner)) == (10, 0)
    assert hd95(opposite, corner) == pytest.approx(13**0.5)
    assert hd95(corner, corner + 3 * opposite) == pytest.approx((0 + 5) / 2)


def test_a_volume_of_one_slice_scores_as_the_slice():
    small, large = box((30, 30), (10, 20), (10, 20)), box((30, 30), (5, 25), (5, 25))
    assert surface_dice(small[None], large[None], (5, 1, 1)) == surface_dice(small, large) == 0


def test_what_is_predicted_on_ignored_pixels_does_not_count():
    square, blot = box((30, 30), (2, 9), (2, 9)), box((30, 30), (20, 29), (20, 29))
    assert hd95(square + blot, square + 255 * blot) == 0


@pytest.mark.parametrize(("row", "expected"), [(2, 4), (5, 5), (8, 52**0.5)])
def test_distances_follow_the_slant_of_a_tilted_gantry(row, expected):
    grid = Geometry.placed((2, 10, 3), np.array([[0, 0, 1, 0], [3, 1, 0, 0], [4, 0, 0, 0], [0, 0, 0, 1]]))
    below, above = box(grid.shape, (0, 1), (5, 6), (1, 2)), box(grid.shape, (1, 2), (row, row + 1), (1, 2))
    assert surface_scores(above, below, grid.spacing, sheared=grid.steps)[0] == pytest.approx(expected)
    missed = surface_scores(0 * above, below, grid.spacing, sheared=grid.steps)[0]
    assert missed == pytest.approx(np.linalg.norm([3, 2 * 3 + 10, 2 * 4]))
