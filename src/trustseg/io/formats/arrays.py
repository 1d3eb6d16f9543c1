"""NumPy files, and arrays that users pass in. Their axes stay in the order given.

Three axes without names, here or in a TIFF, may be a volume or a 2D image with channels. The mask or the model decides.
"""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.formats.voxels import check_axes, make_image
from trustseg.io.limits import DEFLATE_RATIO, check_size

Form = tuple[int, int]  # how many spatial axes, and how many channels

VOLUME: Form = (3, 1)
FEW_CHANNELS = 4  # an axis this short is more likely the channels
_MOST_CHANNELS = 64  # an axis that is longer is one of space
_PICTURE_CHANNELS = (1, 3, 4)


def read(path: Path, *, form: Form | None = None) -> Image:
    return from_stored(read_array(path), path, form)


def from_stored(array: np.ndarray, path: Path | str, form: Form | None) -> Image:
    shape = array.shape
    usually = array.ndim == 4 or (array.ndim == 3 and min(shape[0], shape[-1]) <= FEW_CHANNELS)
    channels, notes = choose(shape, form, usually)
    if channels:
        array = np.moveaxis(array, -1, 0) if channels_last(shape) else array
    else:
        check_axes(path, array.ndim)
        array = array[None]
    return make_image(path, array, Geometry(array.shape[1:], columns_first=None), "numpy", notes)


def possible_forms(path: Path) -> list[Form]:
    return forms_of(read_array(path).shape)


def read_array(path: Path, keys: tuple[str, ...] = ("image", "img", "data")) -> np.ndarray:
    """The array of a .npy file; or from a .npz its only array, or the first of `keys`. Never unpickles."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return _load(path, file, path.stat().st_size)
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        name = names[0] if len(names) == 1 else next((key for key in keys if key in names), None)
        if name is None:
            cause = f"{path} holds several arrays: {', '.join(names[:8])}."
            raise InputError(cause, f'Name the one to read "{keys[0]}".')
        member = archive.getinfo(f"{name}.npy")
        with archive.open(member) as packed:
            return _load(path, packed, min(member.file_size, path.stat().st_size * DEFLATE_RATIO))


def from_array(array: np.ndarray, ndim: int, channels: int) -> Image:
    """An image for a model of `ndim` spatial axes and `channels` channels. They may come first, last or not at all.

    Grey and colour pictures are both accepted by models of either kind; the caller converts between them.
    """
    check_size("The array", array.shape)
    layouts = [array[None]] if array.ndim == ndim else []
    if array.ndim == ndim + 1:
        layouts = sorted([array, np.moveaxis(array, -1, 0)], key=lambda layout: len(layout) != channels)
    for layout in layouts:
        if len(layout) == channels or {len(layout), channels} <= set(_PICTURE_CHANNELS):
            geometry = Geometry(layout.shape[1:], columns_first=None)
            return Image(make_image("The array", layout, geometry, "array").array.reshape(layout.shape), geometry)
    axes = "height, width" if ndim == 2 else "x, y, z"
    shapes = [f"({channels}, {axes})", f"({axes}, {channels})"]
    if channels == 1:
        shapes.insert(0, f"({axes})")
    cause = f"The array has the shape {array.shape}, but the model takes {ndim}D images of {channels} channel(s)."
    raise InputError(cause, f"Pass one image at a time, shaped {' or '.join(shapes)}.")


def _load(path: Path, file: IO[bytes], capacity: int) -> np.ndarray:
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled Python objects, which are never loaded.", "Save a numeric array.")
    check_size(path, shape, dtype.itemsize, capacity=capacity - file.tell())
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def forms_of(shape: tuple[int, ...]) -> list[Form]:
    """The forms that an array may have, in the order in which to try its mask. Empty if there is no doubt.

    Three planes of a mask would also pass for colours, so a volume is tried first, unless colours would come last.
    """
    if len(shape) != 3 or not 1 < (count := min(shape[0], shape[2])) <= _MOST_CHANNELS:
        return []
    return [(2, count), VOLUME] if channels_last(shape) and count <= FEW_CHANNELS else [VOLUME, (2, count)]


def channels_last(shape: tuple[int, ...]) -> bool:
    return shape[-1] <= shape[0]


def choose(shape: tuple[int, ...], wanted: Form | None, usually_channels: bool) -> tuple[bool, tuple[str, ...]]:
    """Whether the shorter of the outer axes is the channels, and a note unless the array is plainly a volume."""
    channels = wanted != VOLUME if wanted in forms_of(shape) else usually_channels
    length = min(shape[0], shape[-1])
    taken = "the channels, not for slices" if channels else "slices, not for channels"
    note = f"It doesn't name its axes. Its axis of length {length} was taken for {taken}."
    return channels, (note,) if length > 1 and (channels or usually_channels) else ()
