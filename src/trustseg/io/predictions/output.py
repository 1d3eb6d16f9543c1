"""One output of another model as it is stored, before its numbers are given a meaning."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trustseg.arrays import Box, bounding_box
from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.formats.arrays import read_array
from trustseg.io.formats.voxels import real_numbers
from trustseg.io.limits import MAX_CLASSES
from trustseg.io.masks.mask import RawMask
from trustseg.io.masks.plain import read_picture_mask
from trustseg.io.masks.read import segment_names
from trustseg.io.masks.values import colour_key, from_channels, from_numbers, from_palette, runs
from trustseg.io.read import format_module, read_image
from trustseg.io.sniff import PICTURES, TITLES, identify, reading

ROUNDING = 0.01  # how far half precision, or NIfTI's scaling into 16 bits, moves a value or a sum
_ARRAY_NAMES = ("probabilities", "softmax", "probability", "logits", "mask", "label", "labels", "seg", "segmentation")
_RINGING = 96  # grey levels by which lossy compression may move black and white


@dataclass(frozen=True)
class Contents:
    """The facts about one output from which its folder's coding is settled."""

    values: frozenset[str] = frozenset()  # its whole numbers or colours, unless there are too many shades to list
    low: float = 0
    high: float = 0
    is_float: bool = False
    graded: bool = False  # it holds fractions, or whole numbers that fade into each other like grey levels


@dataclass(frozen=True)
class Output:
    """The numbers of one file, or of one array that a function returned."""

    path: Path
    array: np.ndarray  # (C, *grid.shape), or only the part in `box`. Without a grid, its axes are as stored
    grid: Geometry | None = None  # None where only the image can tell which axis holds the channels
    box: Box | None = None  # a volume of one channel is cut down to what is not 0
    names: Mapping[int, str] = field(default_factory=dict)  # of its values, where the file lists them
    colour: bool = False  # its values are colours, packed as 0xRRGGBB
    palette: Mapping[int, int] | None = None
    is_float: bool = False  # as stored: floats that are all whole are kept as integers
    columns_first: bool | None = None  # the axis order of an array without a grid, as in `Geometry`

    @classmethod
    def of(cls, path: Path, array: np.ndarray, grid: Geometry | None = None) -> "Output":
        """Refuse what are no real numbers, and turn floats that stand for labels into integers."""
        array = real_numbers(path, array)
        is_float = array.dtype.kind == "f"
        return cls(path, _as_labels(array, path) if is_float else array, grid, is_float=is_float)

    def whole(self) -> np.ndarray:
        """Return `array` with the background round its `box` put back."""
        if self.box is None or self.grid is None:
            return self.array
        whole = np.zeros_like(self.array[0], shape=self.grid.shape)
        whole[self.box] = self.array[0]
        return whole[None]

    @cached_property
    def values(self) -> list[int]:
        """The whole numbers that occur, in order."""
        found = {0} if self.box else set()
        return sorted(found.union(*(np.unique(values).tolist() for values, _ in runs(self.array))))

    @cached_property
    def lowest(self) -> float:
        return float(self.array.min())

    def keys(self, by_colour: bool = False) -> list[str]:
        """Spell each of `values` as a study's codebook does. `by_colour` reads a palette's colours, not its indices."""
        if by_colour and self.palette:
            return [colour_key(self.palette.get(value, 0)) for value in self.values]
        return [colour_key(value) if self.colour else str(value) for value in self.values]

    def contents(self, by_colour: bool = False) -> Contents:
        if self.array.dtype.kind == "f":
            return Contents(frozenset(), self.lowest, float(self.array.max()), True, True)
        graded = len(self.values) > 2 and not self.names and _fades(self.array)
        keys = () if graded and len(self.values) > MAX_CLASSES else self.keys(by_colour)
        high = 255 if self.colour else self.values[-1]
        return Contents(frozenset(keys), self.values[0], high, self.is_float, graded)


@dataclass(frozen=True)
class Segments:
    """A file of named segments, such as a DICOM SEG. Only its image can say where they lie."""

    path: Path
    names: tuple[str, ...]


def read_output(path: Path, ndim: int | None = None) -> Output | Segments:
    """Open one file, or raise InputError. `ndim` is the number of spatial axes of its image, if that is known."""
    if (names := segment_names(path)) is not None:
        return Segments(path, tuple(names))
    kind = identify(path)
    with reading(path, TITLES[kind]), warnings.catch_warnings(action="ignore"):
        if kind in PICTURES:
            return _from_picture(read_picture_mask(path, kind), path)
        if kind == "numpy":
            return Output.of(path, read_array(path, _ARRAY_NAMES))
        if kind == "tiff":
            return _from_tiff(format_module(kind).read(path, indices=True), path, ndim)
        stored = read_image(path)
        output = Output.of(path, stored.array, stored.geometry)
        if kind == "nifti":
            output = replace(output, names=format_module(kind).label_names(path))
    if len(output.array) > 1:
        return output
    box = bounding_box(output.array[0], margin=1) or tuple(slice(0, 1) for _ in stored.geometry.shape)
    marked = output.array[0][box]
    return output if marked.size == output.array.size else replace(output, array=marked.copy("K")[None], box=box)


class OutputCache:
    """Keeps opened volumes while they fit, so that settling a folder's coding and reading it decode each once."""

    _ROOM = 2**29  # bytes
    _LARGE = 2**20  # voxels: a smaller file is decoded again in no time

    def __init__(self) -> None:
        self._outputs: dict[Path, Output] = {}
        self._used = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy for a worker process starts empty."""
        return OutputCache, ()

    def read(self, path: Path, ndim: int | None = None) -> Output | Segments:
        if path in self._outputs:
            return self._outputs[path]
        output = read_output(path, ndim)
        if isinstance(output, Segments) or output.grid is None:
            return output
        if np.prod(output.grid.shape) >= self._LARGE and self._used + output.array.nbytes <= self._ROOM:
            self._outputs[path] = output
            self._used += output.array.nbytes
        return output


def _as_labels(array: np.ndarray, path: Path) -> np.ndarray:
    """Return floats as integers if they stand for labels. A confident map is near 0 and 1 too, but in many shades."""
    low, high = array.min(), array.max()
    if not np.isfinite([low, high]).all():
        raise InputError(f"{path} holds NaN or infinite values.", "Predict this case again, in full precision.")
    shades_by_slab = (np.any((values != low) & (values != high)) for values, _ in runs(array))
    if low != high and high < 1.5 and (high < 0.5 or any(shades_by_slab)):
        return array
    return from_numbers(array, path).array


def _fades(array: np.ndarray) -> bool:
    """Tell grey levels from labels: along a line, a level is a step of a ramp up or down, or a pixel of noise."""
    values, lengths = max(runs(array), key=lambda slab: len(slab[0]))
    before, level, after = values[:-2], values[1:-1], values[2:]
    rising, falling = (before < level) & (level < after), (before > level) & (level > after)
    noise = (lengths[1:-1] == 1) & ((before != 0) | (after != 0))
    _, numbers = np.unique(level, return_inverse=True)
    shares = np.bincount(numbers, rising | falling | noise) / np.bincount(numbers)
    both_ways = 4 * min(rising.sum(), falling.sum()) >= max(rising.sum(), falling.sum())  # numbered tiles only rise
    return bool(len(shares) > 2 and np.median(shares[1:-1]) > 0.7 and both_ways)


def _from_picture(mask: RawMask, path: Path) -> Output:
    array = mask.array
    if mask.lossy and not mask.colour and not ((array > _RINGING) & (array < 255 - _RINGING)).any():
        array = np.where(array > 127, np.uint8(255), np.uint8(0))
    return replace(Output.of(path, array[None], Geometry(array.shape)), colour=mask.colour, palette=mask.palette)


def _from_tiff(stored: Image, path: Path, ndim: int | None) -> Output:
    """A TIFF's pages may be slices or classes, and three channels of 8 bits are a picture's colours."""
    array = stored.array
    if stored.header is not None:
        return _from_picture(from_palette(array[0], stored.header, path), path)
    opaque = len(array) == 4 and array[3].min() == 255
    if ndim != 3 and array.ndim == 3 and array.dtype == np.uint8 and (len(array) == 3 or opaque) and array.max() > 1:
        return _from_picture(from_channels(array[:3], None, path), path)
    return replace(Output.of(path, array), columns_first=False)
