"""Masks that are just an array of values: pictures, TIFF, NumPy and volumes."""

from pathlib import Path

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.formats import arrays, picture
from trustseg.io.formats.voxels import real_numbers
from trustseg.io.held import HeldMask, as_array, placed_image
from trustseg.io.masks.mask import RawMask
from trustseg.io.masks.values import channels_error, from_channels, from_palette
from trustseg.io.read import format_module, read_image
from trustseg.io.sniff import PICTURES

_ARRAY_NAMES = ("mask", "label", "labels", "seg", "segmentation")


def read_plain(path: Path, kind: str, image: Image) -> tuple[RawMask, Geometry]:
    """The mask on its own grid, and that grid."""
    if kind in PICTURES:
        mask = read_picture_mask(path, kind)
        return mask, Geometry(mask.array.shape)
    if kind == "numpy":
        channels, grid = _laid_out(arrays.read_array(path, _ARRAY_NAMES), image, path)
        return _from_stack(channels, path), grid
    if kind == "tiff":
        stored = format_module(kind).read(path, indices=True, form=(len(image.geometry.shape), 1))
        if stored.header is not None:
            return from_palette(stored.array[0], stored.header, path), stored.geometry
    else:
        stored = read_image(path)
    return _from_stack(stored.array, path), stored.geometry


def read_held_mask(ref: HeldMask, image: Image) -> tuple[RawMask, Geometry]:
    value, name = ref.held.fetch(), ref.held.name
    if stored := placed_image(value, name):
        return _from_stack(stored.array, ref.path), stored.geometry
    array, axes = as_array(value, name), len(image.geometry.shape)
    channels, grid = _laid_out(array, image, ref.path)
    colours = len(channels) in (3, 4) and array.shape[-1] == len(channels) and channels.max() > 1
    if len(grid.shape) > axes or (len(channels) > 1 and not colours):
        cause = f"{name} has the shape {array.shape}, but a mask has one label for each pixel of its image."
        raise InputError(cause, "Give several raters' masks as a list, and one-hot channels as their argmax.")
    return _from_stack(channels, ref.path), grid


def read_picture_mask(path: Path, kind: str) -> RawMask:
    stored = picture.read_picture(path, kind)
    if stored.palette is None:
        return from_channels(stored.array, stored.alpha, path, stored.lossy)
    return from_palette(stored.array[0], stored.palette, path)


def _laid_out(array: np.ndarray, image: Image, path: Path) -> tuple[np.ndarray, Geometry]:
    """Put an array's channels first. It doesn't name its axes, but its image says how many are spatial."""
    spatial = len(image.geometry.shape)
    array = array.squeeze() if array.ndim > spatial else array
    if array.ndim == spatial + 1:
        array = array if sorted(array.shape[1:]) == sorted(image.geometry.shape) else np.moveaxis(array, -1, 0)
    else:
        array = array[None]
    return real_numbers(path, array), Geometry(array.shape[1:], columns_first=None)


def _from_stack(channels: np.ndarray, path: Path) -> RawMask:
    """Make a mask of channels that are colours, perhaps with opacity. A 0/1 mask in each channel is refused."""
    if len(channels) > 1 and (channels[1:] != channels[0]).any() and channels.max() == 1:
        raise channels_error(path, len(channels))
    if len(channels) == 4 and channels.dtype == np.uint8:
        return from_channels(channels[:3], channels[3], path)
    return from_channels(channels, None, path)
