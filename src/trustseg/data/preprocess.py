"""From an image's own grid to the network's, and back. The network's grid is canonical in orientation."""

from collections.abc import Sequence

import numpy as np

from trustseg.data.plan import InputPlan
from trustseg.data.resample import resize
from trustseg.errors import InputError
from trustseg.io.geometry import Geometry
from trustseg.io.image import Image
from trustseg.io.limits import MAX_VOXELS
from trustseg.metrics.arrays import bounding_box

POSITION_CHANNELS = 2
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MOST_ENLARGED = 6  # a wrong unit gives 10 or more, less what scans differ by
_LARGEST_VALUE = 1e15  # no instrument gives more, and sums of squares would overflow
_FARTHEST = 1000.0  # standard deviations; keeps a hot pixel within half precision


def working_shape(geometry: Geometry, plan: InputPlan) -> tuple[int, ...]:
    canonical = geometry.canonical()
    if plan.size:
        return plan.size
    if plan.spacing and canonical.spacing:
        factors = np.divide(canonical.spacing, plan.spacing)
    else:
        factors = np.full(plan.ndim, plan.longest / max(canonical.shape) if plan.longest else plan.scale)
    return tuple(max(1, round(side * factor)) for side, factor in zip(canonical.shape, factors, strict=True))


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


def matched_channels(image: Image, channels: int, picture: bool = False) -> np.ndarray:
    """The image as float32 in canonical orientation. In a `picture`, grey and RGB stand in for each other."""
    array = np.array(image.geometry.to_canonical(image.array), np.float32, order="C")
    if len(array) == channels:
        return array
    if picture and (len(array), channels, array.ndim) == (1, 3, 3):
        return np.repeat(array, 3, 0)
    if picture and (len(array), channels, array.ndim) == (3, 1, 3):
        return np.tensordot(_LUMA, array, 1)[None]
    raise InputError(
        f"{image.source or 'The array'} has {len(array)} channel(s), but the model takes {channels}.",
        "Give images with the channels that the model was trained on, in the same order.",
    )


def check_values(image: Image) -> None:
    """Refuse values that no image can hold, such as the -3.4e38 that marks missing data."""
    lowest, highest = float(image.array.min()), float(image.array.max())
    if not -_LARGEST_VALUE <= lowest <= highest <= _LARGEST_VALUE:
        worst = max(lowest, highest, key=abs)
        what = f"the impossible value {worst:.3g}" if np.isfinite(worst) else "NaN or infinite values"
        raise InputError(
            f"{image.source or 'The array'} holds {what}.",
            "Replace such values, for instance by the background value.",
        )


def prepare(image: Image, plan: InputPlan) -> np.ndarray:
    """The normalised image on the network's grid, (C, *spatial) float32."""
    name = image.source or "The array"
    if len(image.geometry.shape) != plan.ndim:
        raise InputError(
            f"{name} is {len(image.geometry.shape)}D, but the model is {plan.ndim}D.",
            f"Give {plan.ndim}D images, or train a model on images like this one.",
        )
    shape = working_shape(image.geometry, plan)
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise InputError(
            f"{name} would be {'×'.join(map(str, shape))} at the model's resolution, which is past the limit.",
            "Check the spacing in its header and its units, or crop it.",
        )
    spacing = image.geometry.canonical().spacing
    if (
        plan.spacing
        and spacing
        and not plan.size
        and (times := np.divide(spacing, plan.spacing).min()) > _MOST_ENLARGED
    ):
        raise InputError(
            f"{name} has a spacing {times:.0f} times the model's or more, along every axis.",
            "Its header probably gives the wrong unit. Set the spacing there in millimetres.",
        )
    check_values(image)
    array = matched_channels(image, plan.channels, plan.normalisation == "fixed" or image.array.dtype == np.uint8)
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


def intensity_moments(channel: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation, leaving out the exact zeros that surround a masked scan."""
    values = channel[channel != 0]
    if values.size < 2 or values.min() == values.max():
        values = channel
    return float(values.mean()), float(values.std()) or 1.0


def position_channels(shape: Sequence[int], start: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """Distance from the centre of an image of `shape`, coarse and fine, over a window: (2, *size)."""
    offsets = [
        (np.arange(first, first + length, dtype=np.float32) - (side - 1) / 2) / (max(shape) / 2)
        for side, first, length in zip(shape, start, size, strict=True)
    ]
    distance = np.sqrt(sum(axis**2 for axis in np.meshgrid(*offsets, indexing="ij", sparse=True)))
    return np.stack([2 * distance - 1, 3 * np.exp(-10 * distance)]).astype(np.float32)


def window(array: np.ndarray, start: Sequence[int], size: Sequence[int], fill: float = 0) -> np.ndarray:
    """A copy of a box of (C, *spatial), holding `fill` where it reaches outside."""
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
    """A window of a prepared image with the channels that the network takes."""
    box = window(image, start, size).astype(np.float32, copy=False)
    return np.concatenate([box, position_channels(image.shape[1:], start, size)]) if plan.position else box


def restore(array: np.ndarray, geometry: Geometry) -> np.ndarray:
    """(C, *spatial) floats from the network's grid back to the image's own."""
    return geometry.from_canonical(resize(array, geometry.canonical().shape))
