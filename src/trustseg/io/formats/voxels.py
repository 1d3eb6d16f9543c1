"""What the formats share: plain arrays in, and streams of compressed voxels out."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from trustseg.arrays import in_c_order
from trustseg.errors import InputError
from trustseg.geometry import Geometry, align, alignment_note
from trustseg.image import Image
from trustseg.io.limits import MAX_CHANNELS, check_size

SLAB_BYTES = 2**24
_LARGE_MAP = 2**24  # values
MILLIMETRES = {
    "m": 1e3, "meter": 1e3, "cm": 10.0, "centimeter": 10.0, "mm": 1.0, "millimeter": 1.0,
    **dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "\\u03bcm", "micron", "micrometer"), 1e-3),
    "nm": 1e-6, "nanometer": 1e-6, "å": 1e-7, "angstrom": 1e-7,
}  # fmt: skip
UNITLESS = "by leaving out the unit of length, which only one of the two states"


def millimetres(unit: str, unknown: float = math.nan) -> float:
    """The length of a unit, however it is spelt."""
    name = unit.strip().lower().replace("metre", "meter")
    return MILLIMETRES.get(name.removesuffix("s") if len(name) > 3 else name, unknown)


def make_image(
    name: Path | str, array: np.ndarray, grid: Geometry, kind: str, notes: tuple[str, ...] = (), header: Any = None
) -> Image:
    """An image from (C, *grid.shape). It is 2D if it has one slice."""
    array = real_numbers(name, array)
    if len(array) > MAX_CHANNELS:
        cause = f"{name} has {len(array)} channels or time points, which is above the limit of {MAX_CHANNELS}."
        raise InputError(cause, "Save only the ones that the model should see.")
    geometry = grid.squeezed()
    return Image(array.reshape(len(array), *geometry.shape), geometry, kind, notes=notes, header=header)


def joined_channels(images: Iterator[Image], names: Sequence[str]) -> Image:
    """The first image with the others' channels added, each brought onto its grid. `names` are for messages."""
    first = next(images)
    arrays, notes = [first.array], first.notes
    for image, name in zip(images, names[1:], strict=True):
        try:
            arrays.append(align(image.array, image.geometry, first.geometry, name, names[0]))
        except InputError as error:
            raise InputError(error.cause, "Resample every channel onto the grid of the first.") from error
        check_size(", ".join(names), (sum(map(len, arrays)), *first.geometry.shape))
        notes += image.notes
        if assumed := alignment_note(image.geometry, first.geometry):
            notes += (f"{Path(name).name}: {assumed}",)
    return replace(first, array=np.concatenate(arrays), notes=tuple(dict.fromkeys(notes)))


def real_numbers(name: Path | str, array: np.ndarray) -> np.ndarray:
    """The array as integers or floats in this machine's byte order. Any other values are refused."""
    if array.dtype.kind not in "biuf":
        cause = f"{name} holds {array.dtype.name} values, not real numbers."
        raise InputError(cause, "Save it as integers or floating point.")
    return array.astype(np.uint8 if array.dtype == bool else array.dtype.newbyteorder("="), copy=False)


def check_axes(name: Path | str, count: int) -> None:
    if count not in (2, 3):
        cause = f"{name} has {count} spatial axes, but an image has 2 or 3."
        raise InputError(cause, "Save one 2D or 3D image a file.")


def as_stored(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return a part of a mask or map as its file holds it: in C order, little-endian, and rounded if the map is large.

    The background's last bits are noise that no compression shrinks. Steps of 2⁻¹⁶ leave most of it out.
    """
    part = in_c_order(part)
    if whole.dtype == np.float32 and whole.size > _LARGE_MAP:
        part = np.rint(part * 2**16) / 2**16
    return part.astype(part.dtype.newbyteorder("<"), copy=False)


def write_deflated(file: BinaryIO, array: np.ndarray, *, gzip: bool, prefix: bytes = b"") -> None:
    """Compress `prefix`, then the array. Only a slab is ever copied.

    ISA-L is ten times as fast as zlib on the noisy last bits of a map, but its bytes can differ between processes.
    Masks are recognised by their files' digests, so they take zlib.
    """
    from isal import isal_zlib

    compressor = (isal_zlib if array.dtype.kind == "f" else zlib).compressobj(1, wbits=31 if gzip else 15)
    file.write(compressor.compress(prefix))
    pending = [array]
    while pending:
        part = pending.pop()
        if part.nbytes <= SLAB_BYTES:
            file.write(compressor.compress(as_stored(part, array).data))
        elif len(part) == 1:
            pending.append(part[0])
        else:
            pending += [part[len(part) // 2 :], part[: len(part) // 2]]
    file.write(compressor.flush())
