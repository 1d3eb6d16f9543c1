"""Distances between outlines, between edge pixels as MONAI defines them."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

from trustseg.arrays import IGNORE, Box, edge_of, points_of
from trustseg.errors import InputError
from trustseg.metrics.arguments import as_pair
from trustseg.metrics.overlap import for_each_class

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
    boxes: Mapping[int, Box] | None = None,
) -> tuple[float, float]:
    """Measure HD95 and surface Dice together.

    `sheared` is `Geometry.steps`, where the axes are not square. `boxes` are the two masks' `class_boxes`, if known.
    """
    predicted, drawn = as_pair(mask, reference)
    steps = np.ones(drawn.ndim) if spacing is None else np.asarray(spacing, float)
    if steps.shape != (drawn.ndim,) or not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError(f"`spacing` is {spacing}.", f"Pass {drawn.ndim} positive numbers, one per axis of the mask.")
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"`tolerance` is {tolerance}.", "Pass a distance of 0 or more.")
    if drawn.min() == IGNORE:
        return math.nan, math.nan
    if drawn.size > 1 and 1 in drawn.shape:  # in a volume of one slice, every voxel would lie on the surface
        long = np.array(drawn.shape) > 1
        steps, predicted, drawn = steps[long], predicted.squeeze(), drawn.squeeze()
        sheared = None if sheared is None else sheared[long]
        boxes = None
    reach = (TOLERANCE * steps.min() if tolerance is None else tolerance) * (1 + 1e-6)  # a pixel at the limit counts
    axes = np.diag(steps) if sheared is None else sheared

    def measure(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
        if not (ours.any() and theirs.any()):
            return _diagonal(drawn.shape, axes), 0.0
        both = _edge_distances(ours, theirs, axes)
        return max(float(np.percentile(way, 95)) for way in both), float(np.mean(np.concatenate(both) <= reach))

    scores = list(for_each_class(measure, predicted, drawn, boxes).values())
    distance, share = np.mean(scores or [(0.0, 1.0)], axis=0)
    return float(distance), float(share)


def _diagonal(shape: tuple[int, ...], axes: np.ndarray) -> float:
    """The length of the image's longest diagonal, so that no outline scores worse."""
    return max(math.hypot(*corner @ axes) for corner in itertools.product(*((size, -size) for size in shape)))


def _edge_distances(first: np.ndarray, second: np.ndarray, axes: np.ndarray) -> list[np.ndarray]:
    """Return the distance from each edge pixel to the nearest one of the other mask, in both directions."""
    edges, distances = (edge_of(first), edge_of(second)), []
    for edge, other in (edges, edges[::-1]):
        apart = nearest_distances(points_of(edge & ~other) @ axes, points_of(other) @ axes)
        distances.append(np.r_[np.zeros(np.count_nonzero(edge & other)), apart])
    return distances


def nearest_distances(points: np.ndarray, targets: np.ndarray, limit: float = math.inf) -> np.ndarray:
    """The distance from each of (n, ndim) points to the nearest target. Infinite where none is within `limit`."""
    tree = scipy.spatial.KDTree(targets, leafsize=32, balanced_tree=False, compact_nodes=False)
    return tree.query(points, distance_upper_bound=limit)[0]
