"""Probability maps in any format: telling them from masks, finding their channels, and checking them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import Geometry, describe_size
from trustseg.image import Image
from trustseg.io.formats.arrays import read_array
from trustseg.io.masks.mask import RawMask
from trustseg.io.masks.placement import image_name, is_cropped, onto_image
from trustseg.io.read import read_image
from trustseg.io.sniff import PICTURES, TITLES, reading, sniff

_ARRAY_NAMES = ("probabilities", "softmax", "probability", "mask", "label", "labels", "seg", "segmentation")
_ROUNDING = 0.01  # how far half precision, or NIfTI's scaling, moves a value or a sum


def read_numbers(path: Path) -> np.ndarray:
    with reading(path, TITLES["numpy"]):
        array = read_array(path, _ARRAY_NAMES)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {array.dtype.name} values, not real numbers.", "Save it as floating point.")
    return array


def read_channels(path: Path, image: Image) -> tuple[np.ndarray, Geometry] | None:
    """(C, *spatial) as stored, and their grid. None for formats that only hold masks."""
    kind = sniff(path)
    if kind is None or kind == "dicom" or kind in PICTURES:
        return None
    if kind == "nrrd":
        from trustseg.io.masks import slicer  # on demand, like every format's library

        with reading(path, TITLES[kind]):
            if slicer.names(path) is not None:
                return None
    if kind == "numpy":
        channels = _channels_first(read_numbers(path), image, path)
        return channels, Geometry(channels.shape[1:], columns_first=None)
    stored = read_image(path)
    if kind == "tiff" and len(stored.array) == 1 and len(stored.geometry.shape) > len(image.geometry.shape):
        channels = _channels_first(stored.array, image, path)  # a page for each class
        return channels, Geometry(channels.shape[1:])
    return stored.array, stored.geometry


def is_label_map(channels: np.ndarray) -> bool:
    """Whether they hold labels or colours. A confident map is near 0 and 1 too, but in many shades."""
    if channels.dtype.kind != "f":
        return len(channels) == 1 or channels.max() > 1 or bool((channels == channels[0]).all())
    if len(channels) > 1 or not np.isfinite(channels).all() or np.abs(channels - np.rint(channels)).max() > _ROUNDING:
        return False
    shades = np.unique(channels)
    return len(shades) == len(np.unique(np.rint(shades)))


def placed(channels: np.ndarray, grid: Geometry, image: Image, path: Path, notes: list[str]) -> np.ndarray:
    """(C, *the image's shape), float32."""
    if is_cropped(grid, image):  # nothing says how sure the model was of the rest
        raise _size_error(f"{path} is {describe_size(grid)}", image)
    maps = [onto_image(RawMask(channel), grid, image, path) for channel in channels]
    notes += [f"{path}: {note}" for note in maps[0].notes]
    return np.stack([each.array for each in maps], dtype=np.float32)


def check_range(channels: np.ndarray, path: Path) -> None:
    if not np.isfinite(channels).all():
        raise InputError(f"{path} holds NaN or infinite values.", "Predict this case again, in full precision.")
    low, high = float(channels.min()), float(channels.max())
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise InputError(
            f"{path} holds values from {low:.4g} to {high:.4g}, so it is neither a mask nor probabilities.",
            "If they are logits, apply softmax or sigmoid before saving. Otherwise scale them to lie from 0 to 1.",
        )


def of_classes(channels: np.ndarray, classes: Sequence[str], path: Path) -> np.ndarray:
    """(K, *spatial) that sum to 1, from a channel for each class, or for each but the background."""
    if len(channels) not in (len(classes), len(classes) - 1):
        raise InputError(
            f"{path} has {len(channels)} channel(s), but there are {len(classes)} classes: {', '.join(classes)}.",
            "Save a channel for each class in that order, with or without the background.",
        )
    channels = channels.clip(0, 1)
    if len(channels) < len(classes):
        channels = np.concatenate([(1 - channels.sum(0, keepdims=True)).clip(0), channels])
    total = channels.sum(0)
    worst = float(total.flat[np.abs(total - 1).argmax()])
    if abs(worst - 1) > 2 * _ROUNDING:
        raise InputError(
            f"The probabilities in {path} sum to {worst:.3g} at some pixels, not to 1.",
            "Save the output of a softmax. If the classes may overlap, save each as a structure of its own.",
        )
    channels /= total
    return channels


def _channels_first(array: np.ndarray, image: Image, path: Path) -> np.ndarray:
    """A bare array doesn't say which axis holds the classes, but the other axes have the image's sides."""
    shape, sides = array.shape, tuple(side for side in image.geometry.shape if side > 1)
    array = np.atleast_1d(array.squeeze())
    layouts = [
        each for each in (array[None], array, np.moveaxis(array, -1, 0)) if sorted(each.shape[1:]) == sorted(sides)
    ]
    if not layouts:
        raise _size_error(f"{path} has the shape {shape}", image)
    return min(layouts, key=lambda each: each.shape[1:] != sides)


def _size_error(found: str, image: Image) -> InputError:
    return InputError(
        f"{found}, but its image {image_name(image)} is {describe_size(image.geometry)}.",
        "Save it at the image's size. The classes are the first or last axis of an array, and the fourth of a NIfTI.",
    )
