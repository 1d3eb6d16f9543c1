"""Judging a label map by margins: how far raters' edges lie from its own.

The odds that a rater chooses a class are taken to fall exponentially with the distance from that class, at a rate that
is calibrated on held-out cases. That is worked out only at sampled pixels, to tell a thin outline from a solid one. It
says nothing of where this mask is wrong, so it is never shown or saved as a probability.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from trustseg.arrays import (
    bounding_box,
    class_boxes,
    class_pixels,
    class_sizes,
    edge_of,
    foreground,
    grown_box,
    marked_by_any,
    points_of,
)
from trustseg.geometry import Geometry
from trustseg.metrics.surface import nearest_distances
from trustseg.runtime.parallel import in_threads
from trustseg.trust.calibration import Calibration, Pixels, sample_pixels
from trustseg.trust.guarantees import LEVELS
from trustseg.trust.maps import LabelMap, Maps

# Distances are in pixels of the grid's finest axis.
_FAR = 64.0  # the distance of a class that is absent or out of reach
_NEGLIGIBLE = 1e-4  # the odds at which a class is out of reach
_CALIBRATION_MARGIN = 8.0
_CALIBRATION_PIXELS = 10_000
_SLAB_PIXELS = 1 << 22  # a distance transform needs about 50 bytes for each


def margin(maps: LabelMap, level: float) -> float:
    """The distance from the mask at which the chance of a rater's mark falls to `level`."""
    return max(float(max(maps.bias[1:], default=0) - special.logit(level)) / maps.scale, 0)


def margin_outline(maps: LabelMap, level: float) -> np.ndarray:
    """(*spatial) bool: the mask with the margin of `level` round it."""
    steps, distance = _steps(maps.grid), margin(maps, level)
    if distance >= _FAR:
        return np.ones(maps.grid.shape, bool)
    outline, reach = np.zeros(maps.grid.shape, bool), (distance / steps).astype(int).tolist()
    outline[maps.box] = marked_by_any(maps.cropped)
    if not any(reach):
        return outline
    grown = outline[grown_box(maps.box, reach, outline.shape)]
    marked = grown.copy()
    thickness = max(_SLAB_PIXELS // marked[0].size, 1)
    for start in range(0, len(marked), thickness):
        first = max(start - reach[0], 0)
        if (slab := marked[first : start + thickness + reach[0]]).any():
            near = ndimage.distance_transform_edt(~slab, steps) <= distance
            grown[start : start + thickness] = near[start - first :][:thickness]
    return outline


def margin_miss_curves(maps: LabelMap, masks: np.ndarray) -> dict[int, np.ndarray]:
    """For each of LEVELS, the share of the raters' marks outside `margin_outline`.

    There is a curve for each class that they marked, and one of all classes together under the key 0.
    """
    marked, steps = marked_by_any(maps.members), _steps(maps.grid)
    outside = [points_of(foreground(mask) & ~marked) for mask in masks]
    labels = np.concatenate([mask[*points.T] for mask, points in zip(masks, outside, strict=True)])
    edge = points_of(edge_of(marked[maps.box]), maps.box)
    distances = nearest_distances(np.concatenate(outside) * steps, edge * steps, _FAR)
    missed = np.stack(
        [np.bincount(labels[distances.clip(max=_FAR) > margin(maps, level)], None, maps.classes) for level in LEVELS], 1
    )
    marks = np.r_[0, sum(class_sizes(mask, maps.classes) for mask in masks)]
    missed[0], marks[0] = missed.sum(0), marks.sum()
    return {label: missed[label] / count for label, count in enumerate(marks) if count}


def sample_label_map(maps: LabelMap, level: float, count: int) -> tuple[Maps, np.ndarray]:
    """Sample about `count` pixels from where the chance of a mark reaches `level`.

    Returns the calibrated maps of those pixels, and how many pixels each stands for.
    """
    # Two classes side by side reach further together than either does alone.
    distance = min(margin(maps, level / 2), _FAR / 2)
    places, weights = _sample_near(maps.members, maps.grid, distance, count, np.random.default_rng(0))
    sample = _maps_at(maps, places, min(margin(maps, _NEGLIGIBLE), _FAR))
    return Calibration(maps.scale, maps.bias).calibrated(sample), weights


def calibration_sample(maps: Maps | LabelMap, masks: np.ndarray, rng: np.random.Generator) -> Pixels:
    """Sample the pixels of one case on which the calibration is fitted. `masks` is (R, *spatial)."""
    if isinstance(maps, Maps):
        return sample_pixels(maps.probability, masks, rng)
    places, weights = _sample_near([*maps.members, *masks], maps.grid, _CALIBRATION_MARGIN, _CALIBRATION_PIXELS, rng)
    drawn = np.stack([mask.flat[places] for mask in masks])
    return sample_pixels(_maps_at(maps, places, _FAR).probability, drawn, rng, weights)


def _steps(grid: Geometry) -> np.ndarray:
    return np.divide(grid.spacing, min(grid.spacing)) if grid.spacing else np.ones(len(grid.shape))


def _sample_near(
    masks: Sequence[np.ndarray], grid: Geometry, distance: float, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample pixels in and near each class, as many for a small class as for a large one, and a few from elsewhere.

    Returns their flat indices, and how many pixels each stands for.
    """
    reach = (distance / _steps(grid)).astype(int)
    boxes, taken = class_boxes(*masks), np.zeros(grid.shape, bool)
    places, weights = [], []
    for label in sorted(boxes, key=lambda label: taken[boxes[label]].size):
        box = grown_box(boxes[label], reach.tolist(), grid.shape)
        marked = np.any([class_pixels(mask, label, box) for mask in masks], 0)
        near = _dilated(marked, reach) & ~taken[box]
        taken[box] |= near
        pool = np.flatnonzero(near)
        chosen = rng.choice(pool, min(math.ceil(count / len(boxes)), pool.size), replace=False)
        indices = [axis + side.start for axis, side in zip(np.unravel_index(chosen, near.shape), box, strict=True)]
        places.append(np.ravel_multi_index(indices, grid.shape))
        weights.append(np.full(chosen.size, pool.size / max(chosen.size, 1)))
    elsewhere = rng.choice(taken.size, min(count // 10, taken.size), replace=False)
    places.append(elsewhere[~taken.flat[elsewhere]])
    weights.append(np.full(places[-1].size, taken.size / elsewhere.size))
    return np.concatenate(places), np.concatenate(weights, dtype=np.float32)


def _dilated(marked: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Grow a bool array in place by `reach` pixels along each axis. SciPy's filters take several times as long."""
    for axis, pixels in enumerate(reach):
        along = np.moveaxis(marked, axis, 0)
        for _ in range(pixels):
            before = along.copy("K")
            along[1:] |= before[:-1]
            along[:-1] |= before[1:]
    return marked


def _maps_at(maps: LabelMap, places: np.ndarray, reach: float) -> Maps:
    """The uncalibrated share of raters expected to choose each class at these flat indices."""
    points = np.stack(np.unravel_index(places, maps.grid.shape), 1)
    shares = [
        special.softmax(-_class_distances(member, maps.classes, points, _steps(maps.grid), reach), 0)
        for member in maps.members
    ]
    return replace(Maps.of(Geometry((places.size,)), *shares), fixed_mask=maps.mask[*points.T])


def _class_distances(mask: np.ndarray, classes: int, points: np.ndarray, steps: np.ndarray, reach: float) -> np.ndarray:
    """(K, n): the distance from each of (n, ndim) points to each class of the mask, the background included."""
    labels, boxes = mask[*points.T], class_boxes(mask)
    distances = np.full((classes, len(points)), _FAR, np.float32)
    if around_all := bounding_box(mask, 1):
        boxes = {0: around_all} | boxes

    def measure(label: int) -> None:
        box, near = boxes[label], labels != label
        for axis, side in zip(points.T, grown_box(box, (reach / steps).astype(int).tolist(), mask.shape), strict=True):
            near &= (side.start <= axis) & (axis < side.stop)
        if near.any():
            edge = points_of(edge_of(class_pixels(mask, label, box)), box)
            distances[label, near] = nearest_distances(points[near] * steps, edge * steps, reach).clip(max=_FAR)

    in_threads(measure, boxes, mask.size)
    distances[labels, np.arange(len(points))] = 0
    return distances
