"""Outlines for the slices between two others, by blending the signed distances to those two's outlines."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from trustseg.arrays import class_boxes, enclosing_box


def interpolate(first: np.ndarray, last: np.ndarray, shares: np.ndarray, pixel: Sequence[float]) -> np.ndarray:
    """Return (shares, rows, columns) labels, each that share of the way from the plane `first` to the plane `last`.

    A class that only one plane holds tapers towards the other. Classes that touch in both leave no gap between them.
    """
    labels = np.zeros((len(shares), *first.shape), np.uint8)
    boxes = class_boxes(first, last)
    depths = np.full(labels.shape, -np.inf, np.float32)
    for value, box in boxes.items():
        depth = _blended_depth(first[box] == value, last[box] == value, shares, pixel)
        labels[:, *box][depth > depths[:, *box]] = value
        np.maximum(depths[:, *box], depth, out=depths[:, *box])
    inside = depths > 0
    if len(boxes) > 1:
        box = enclosing_box(*boxes.values())
        inside[:, *box] |= _blended_depth(first[box] > 0, last[box] > 0, shares, pixel) > 0
    return labels * inside


def _blended_depth(first: np.ndarray, last: np.ndarray, shares: np.ndarray, pixel: Sequence[float]) -> np.ndarray:
    """Two rings are blended by their outer and inner outlines, since thin ones that don't overlap would vanish."""
    solids = [ndimage.binary_fill_holes(inside) for inside in (first, last)]
    holes = [solids[0] & ~first, solids[1] & ~last]
    if all(hole.any() for hole in holes):
        return np.minimum(_blend(solids, shares, pixel), -_blend(holes, shares, pixel))
    return _blend([first, last], shares, pixel)


def _blend(ends: list[np.ndarray], shares: np.ndarray, pixel: Sequence[float]) -> np.ndarray:
    depths = [_signed_distance(inside, pixel) for inside in ends if inside.any()]
    if len(depths) == 1:
        depths.insert(int(ends[0].any()), depths[0] - depths[0].max())
    weights = shares.astype(np.float32)[:, None, None]
    return (1 - weights) * depths[0] + weights * depths[1]


def _signed_distance(inside: np.ndarray, pixel: Sequence[float]) -> np.ndarray:
    """Each pixel's distance from the outline, positive inside."""
    padded = np.pad(inside, 1)
    distance = ndimage.distance_transform_edt(padded, pixel) - ndimage.distance_transform_edt(~padded, pixel)
    return distance[1:-1, 1:-1].astype(np.float32)
