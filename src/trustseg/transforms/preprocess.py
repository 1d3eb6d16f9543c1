"""Resampling images to the network's grid, which has a canonical orientation, and maps back to the image's grid."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from trustseg.arrays import bounding_box, intensity_moments
from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image, check_values, matched_channels
from trustseg.io.limits import MAX_VOXELS
from trustseg.plan.schema import InputPlan, within_slices
from trustseg.transforms.resample import resize

POSITION_CHANNELS = 2
_MOST_ENLARGED = 6  # a wrong unit gives 10 or more, less what scans differ by
_FARTHEST = 1000.0  # standard deviations; keeps a hot pixel within half precision


def resize_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Give each pixel of (R, *spatial) labels, at the new shape, the label that covers most of it."""
    if labels.shape[1:] == tuple(shape):
        return labels
    resized = np.zeros((len(labels), *shape), labels.dtype)
    # Halving makes ties along every edge. Deciding them by a checkerboard keeps structures at their size.
    tie = (np.asarray(sum(np.indices(shape, np.int16, sparse=True)), np.float32) % 2 - 0.5) * 1e-3
    for source, target in zip(labels, resized, strict=True):
        best = np.zeros(shape, np.float32)
        for value in np.flatnonzero(np.bincount(source.ravel())):
            cover = resize((source == value)[None].astype(np.float32), shape)[0]
            box = bounding_box(cover)
            if box is not None:
                target[box][cover[box] > best[box] + tie[box] * (best[box] > 0)] = value
                np.maximum(best[box], cover[box], out=best[box])
    return resized


def prepare(image: Image, plan: InputPlan) -> np.ndarray:
    """Check an image, resample it to the network's grid and normalise it. Return (C, *spatial) float32."""
    name = image.source or "The array"
    if len(image.geometry.shape) != plan.ndim:
        cause = f"{name} is {len(image.geometry.shape)}D, but the model is {plan.ndim}D."
        raise InputError(cause, f"Give {plan.ndim}D images, or train a model on images like this one.")
    shape = plan.working_shape(image.geometry)
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        cause = f"{name} would be {'×'.join(map(str, shape))} at the model's resolution, which is past the limit."
        raise InputError(cause, "Check the spacing in its header and its units, or crop it.")
    spacing = within_slices(image.geometry.canonical().spacing or (), plan.slices)
    if (
        plan.spacing
        and spacing
        and not plan.size
        and (times := np.divide(spacing, plan.spacing).min()) > _MOST_ENLARGED
    ):
        cause = f"{name} has a spacing {times:.0f} times the model's or more, along every axis."
        raise InputError(cause, "Its header probably gives the wrong unit. Set the spacing there in millimetres.")
    check_values(image)
    picture = plan.normalisation == "fixed" or image.array.dtype == np.uint8
    array = matched_channels(image, plan.channels, picture, plan.slices or 0)
    if plan.clip:
        np.clip(array, *plan.clip, out=array)
    array = resize(array, shape)
    means, deviations = np.resize(plan.mean, len(array)), np.resize(plan.std, len(array))
    for channel, mean, deviation in zip(array, means, deviations, strict=True):
        if plan.normalisation == "per-image":
            mean, deviation = intensity_moments(channel)
        channel -= mean
        channel /= deviation
    return np.clip(array, -_FARTHEST, _FARTHEST, out=array)


def position_channels(shape: Sequence[int], start: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """Return two channels (2, *size), coarse and fine, of each pixel's distance from the centre of the image."""
    squares = [
        ((np.arange(first, first + length, dtype=np.float32) - (side - 1) / 2) / (max(shape) / 2)) ** 2
        for side, first, length in zip(shape, start, size, strict=True)
    ]
    distance = np.sqrt(reduce(np.add.outer, squares))
    return np.array([2 * distance - 1, 3 * np.exp(-10 * distance)], np.float32)


def window(array: np.ndarray, start: Sequence[int], size: Sequence[int], fill: float = 0) -> np.ndarray:
    """Copy a box out of (C, *spatial), with `fill` where it reaches outside."""
    box = np.full((len(array), *size), fill, array.dtype)
    inside, within = [slice(None)], [slice(None)]
    for side, first, length in zip(array.shape[1:], start, size, strict=True):
        low = max(first, 0)
        high = max(low, min(first + length, side))
        inside.append(slice(low, high))
        within.append(slice(low - first, high - first))
    box[tuple(within)] = array[tuple(inside)]
    return box


def network_input(image: np.ndarray, start: Sequence[int], size: Sequence[int], plan: InputPlan) -> np.ndarray:
    """Cut a window from a prepared image, with its context slices and position channels. `start` includes any slice."""
    corner = (start[0] - plan.context, *start[1:])
    ndim = len(size)
    box = window(image, corner, plan.on_grid(size, 2 * plan.context + 1))
    box = box.astype(np.float32, copy=False).reshape(-1, *size)
    return np.concatenate([box, position_channels(image.shape[-ndim:], start[-ndim:], size)]) if plan.position else box


def restore(array: np.ndarray, geometry: Geometry, slices: int | None = None, shape: Sequence[int] = ()) -> np.ndarray:
    """Resample (C, *spatial) floats from the network's grid to the image's, or to another canonical `shape` of it."""
    shape = shape or geometry.canonical().shape
    axis = slices or 0
    return geometry.from_canonical(np.moveaxis(resize(array, (shape[axis], *within_slices(shape, axis))), 1, 1 + axis))
