"""Distances between outlines, between edge pixels as MONAI defines them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from trustseg.arrays import IGNORE, bounding_box, top_class
from trustseg.errors import InputError
from trustseg.metrics.arguments import as_pair

TOLERANCE = 2  # the default for surface Dice, in pixels of the finest axis


def hd95(mask: ArrayLike, reference: ArrayLike, spacing: Sequence[float] | None = None) -> float:
    """The 95th-percentile Hausdorff distance between two (*spatial) masks, in the unit of `spacing`, else in pixels.

    The larger of the two directions, averaged over the foreground classes that either mask holds. A class that only
    one holds scores the image's diagonal; two empty masks score 0. Pixels that are 255 in `reference` are background
    in both; if all are, the result is NaN.
    """
    return surface_scores(mask, reference, spacing)[0]


def surface_dice(
    mask: ArrayLike, reference: ArrayLike, spacing: Sequence[float] | None = None, tolerance: float | None = None
) -> float:
    """The share of both outlines that lies within `tolerance` of the other, for two (*spatial) masks.

    `tolerance` is in the unit of `spacing`, and is two pixels of the finest axis by default. A class that only one mask
    holds scores 0; two empty masks score 1. Classes and ignored pixels are treated as in `hd95`.
    """
    return surface_scores(mask, reference, spacing, tolerance)[1]


def surface_scores(
    mask: ArrayLike,
    reference: ArrayLike,
    spacing: Sequence[float] | None = None,
    tolerance: float | None = None,
    sheared: np.ndarray | None = None,
) -> tuple[float, float]:
    """HD95 and surface Dice from one measurement. `sheared` is `Geometry.steps`, where the axes are not square."""
    predicted, drawn = as_pair(mask, reference)
    steps = np.ones(drawn.ndim) if spacing is None else np.asarray(spacing, float)
    if steps.shape != (drawn.ndim,) or not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError(f"`spacing` is {spacing}.", f"Pass {drawn.ndim} positive numbers, one per axis of the mask.")
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"`tolerance` is {tolerance}.", "Pass a distance of 0 or more.")
    if drawn.min() == IGNORE:
        return math.nan, math.nan
    if drawn.size > 1:  # in a volume of one slice, every voxel would lie on the surface
        long = np.array(drawn.shape) > 1
        steps, predicted, drawn = steps[long], predicted.squeeze(), drawn.squeeze()
        sheared = None if sheared is None else sheared[long]
    reach = (TOLERANCE * steps.min() if tolerance is None else tolerance) * (1 + 1e-6)  # a pixel at the limit counts
    rated = drawn != IGNORE
    scores: list[tuple[float, float]] = []
    for index in range(1, max(top_class(predicted), top_class(drawn)) + 1):
        ours, theirs = (predicted == index) & rated, drawn == index
        if ours.any() and theirs.any():
            both = _distances(ours, theirs, steps, sheared)
            scores.append((max(np.percentile(way, 95) for way in both), float(np.mean(np.concatenate(both) <= reach))))
        elif ours.any() or theirs.any():
            scores.append((_diagonal(drawn.shape, steps, sheared), 0.0))
    distance, share = np.mean(scores or [(0.0, 1.0)], axis=0)
    return float(distance), float(share)


def _diagonal(shape: tuple[int, ...], spacing: np.ndarray, sheared: np.ndarray | None) -> float:
    """The longest, so that no outline scores worse."""
    if sheared is None:
        return math.hypot(*spacing * shape)
    return max(math.hypot(*corner @ sheared) for corner in itertools.product(*((size, -size) for size in shape)))


def _distances(
    first: np.ndarray, second: np.ndarray, spacing: np.ndarray, sheared: np.ndarray | None
) -> list[np.ndarray]:
    """From each edge pixel to the nearest one of the other mask, in both directions."""
    box = bounding_box(first | second)
    edges = [mask[box] ^ ndimage.binary_erosion(mask[box]) for mask in (first, second)]
    if sheared is not None:  # a distance transform knows only square axes
        from scipy.spatial import KDTree

        points = [np.argwhere(edge) @ sheared for edge in edges]
        return [KDTree(other).query(own)[0] for own, other in (points, points[::-1])]
    return [ndimage.distance_transform_edt(~other, spacing)[own] for own, other in (edges, edges[::-1])]
