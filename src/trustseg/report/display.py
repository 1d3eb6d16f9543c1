"""Laying an image and its maps out for display: upright slices of bounded size, grey levels, and where to look."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.formats.dicom_series import Layout
from trustseg.report.views import StructureView

MAX_SIDE = 2048  # pixels, for a picture
MAX_VOLUME_SIDE = 640  # pixels, for a volume's slice
MAX_SLICES = 512
MAX_CHANNELS = 8
LOWEST_HU = -1024  # Hounsfield units; anything lower is a CT scanner's padding
LEAST_DOUBT = 0.05  # below this, no region deserves a mark
_COURSES = ("LR", "PA", "IS")  # from where to where each RAS axis runs


class Display:
    """Turns arrays on an image's grid into (..., slices, rows, columns) views. A 2D image has one slice.

    A grid beyond the limits above is thinned by a whole step along each axis, which copies nothing.
    """

    def __init__(self, image: Image, max_side: int = MAX_SIDE) -> None:
        self._geometry, self._header = image.geometry, image.header
        self.is_volume = len(image.geometry.shape) == 3
        self.full_shape = self._geometry.to_display_slices(image.array).shape[-3:]
        side = min(max_side, MAX_VOLUME_SIDE) if self.is_volume else max_side
        limits = (MAX_SLICES, side, side)
        self.steps = tuple(math.ceil(size / limit) for size, limit in zip(self.full_shape, limits, strict=True))
        self.image = self(image.array)[:MAX_CHANNELS]
        self.shape = self.image.shape[1:]
        self.is_colour = not self.is_volume and len(image.array) == 3
        self.is_ct = image.modality == "CT" if image.modality else _holds_hounsfield_units(self.image)
        spacing = image.geometry.display_spacing
        self.has_spacing = spacing is not None
        self.spacing = (1.0, 1.0, 1.0, *map(float, spacing or ()))[-3:]  # of the full grid
        self.pixel = (self.spacing[1] * self.steps[1], self.spacing[2] * self.steps[2])

    def __call__(self, array: np.ndarray) -> np.ndarray:
        return self._geometry.to_display_slices(array)[..., :: self.steps[0], :: self.steps[1], :: self.steps[2]]

    def voxel(self, index: tuple[int, ...]) -> tuple[float, ...]:
        """Return the (slice, row, column) at which an array index is shown."""
        upright = upright_voxel(index, self._geometry)
        return tuple(at / step for at, step in zip(upright, self.steps, strict=True))

    def _origin(self, axis: int) -> tuple[int, bool] | None:
        """Return the image axis behind a displayed axis, and whether it is flipped. None if its length is 1."""
        origin = [None, *self._geometry.display_turn()][axis - 3]
        return origin if self.full_shape[axis] > 1 else None

    def courses(self) -> list[str] | None:
        """Return each displayed axis's anatomical direction, such as "AP", or None if the orientation is unknown."""
        affine = self._geometry.affine
        if affine is None or not (self.is_volume or isinstance(self._header, Layout)):
            return None
        origins = [self._origin(axis) for axis in range(3)]
        runs = np.array([affine[:3, of[0]] * (-1 if of[1] else 1) if of else np.zeros(3) for of in origins])
        cosines = np.abs(runs) / np.maximum(np.linalg.norm(runs, axis=1, keepdims=True), 1e-30)
        nearest = max(itertools.permutations(range(3)), key=lambda order: cosines[:, order].trace())
        return [_COURSES[world][:: -1 if run[world] < 0 else 1] for run, world in zip(runs, nearest, strict=True)]

    def slice_numbers(self, axis: int = 0) -> list[int]:
        """Return the number of each slice of the full grid: DICOM's instance number, or else its index from 1."""
        image_axis, flipped = self._origin(axis) or (None, False)
        numbers = list(range(1, self.full_shape[axis] + 1))
        if image_axis == 0 and self.is_volume and isinstance(layout := self._header, Layout):
            instances = [group[0].order[-2] for group in layout.frames]
            if not layout.filled and len(set(instances)) == len(numbers) and np.isfinite(instances).all():
                numbers = [int(number) for number in instances]
            elif layout.descends:
                numbers.reverse()
        return numbers[::-1] if flipped else numbers

    def slice_label(self, index: int) -> str:
        """Return a label such as "slice 14 of 20" for an index of the thinned grid, or "" in 2D."""
        numbers = self.slice_numbers()
        return f"slice {numbers[index * self.steps[0]]} of {max(numbers)}" if self.is_volume else ""

    def channels(self) -> list[np.ndarray]:
        """The images to choose from: one (slices, rows, columns, 3) in colour, or a (slices, rows, columns) each."""
        return [np.moveaxis(self.image, 0, -1)] if self.is_colour else list(self.image)


def upright_voxel(centre: Sequence[float], grid: Geometry) -> list[int]:
    """Return the (slice, row, column) of the full, upright grid that is nearest to an index of the image's array."""
    at = [round(index) for index in centre]
    voxel = [grid.shape[axis] - 1 - at[axis] if flipped else at[axis] for axis, flipped in grid.display_turn()]
    return [0, *voxel][-3:]


@dataclass(frozen=True)
class IntensityWindow:
    """How an image's values are shown: the window (black, white) to open with, and up to 256 levels to store them."""

    levels: np.ndarray
    limits: tuple[float, float]

    @classmethod
    def measure(cls, channel: np.ndarray, display: Display) -> "IntensityWindow":
        """Choose a channel's window and levels. Half the levels follow the histogram, to keep CT windows smooth."""
        if channel.dtype == np.uint8 and display.is_colour:
            return cls(np.arange(256.0), (0.0, 255.0))
        sample = np.maximum(_sample(channel), LOWEST_HU if display.is_ct else -np.inf)
        least, most = float(sample.min()), float(sample.max())
        low, high = np.quantile(sample, (0.001, 0.999)).tolist()
        if low == high:
            low, high = (least, most) if least < most else (min(least, 0.0), max(least, 0.0) or 1.0)
        if channel.dtype == np.uint8:
            return cls(np.arange(256.0), (low, high))
        by_histogram = np.quantile(sample, np.linspace(0, 1, 128))
        return cls(np.unique(np.concatenate([np.linspace(low, high, 128), by_histogram])), (low, high))

    def codes(self, plane: np.ndarray) -> np.ndarray:
        """Return the index of each pixel's nearest level, as uint8."""
        if plane.dtype == np.uint8:
            return np.ascontiguousarray(plane)
        edges = (self.levels[1:] + self.levels[:-1]) / 2
        return np.searchsorted(edges, np.nan_to_num(plane, nan=self.levels[0])).astype(np.uint8)

    def windowed(self, plane: np.ndarray) -> np.ndarray:
        """The plane as uint8, from black to white across the window."""
        low, high = self.limits
        return quantise(plane.astype(np.float64) - low, high - low, 255)


def _sample(channel: np.ndarray, size: int = 250_000) -> np.ndarray:
    """Sample about `size` finite values from all over a (slices, rows, columns, ...) array."""
    few = channel[:: math.ceil(len(channel) / 24)]
    step = math.ceil(math.sqrt(few.size / size))
    values = few[:, ::step, ::step].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    return values if values.size else np.zeros(1)


def _holds_hounsfield_units(image: np.ndarray) -> bool:
    """Tell whether an image without a modality is CT: by air, or in a close crop by fat, both below zero."""
    if len(image) != 1 or image.dtype.kind not in "if":
        return False
    values = _sample(image[0], 20_000)
    air, fat = (np.mean((low < values) & (values < high)) for low, high in ((-1100, -800), (-200, -30)))
    return bool(air > 0.02 or (fat > 0.02 and not (values % 1).any()))


def quantise(values: np.ndarray, top: float, steps: int) -> np.ndarray:
    """Scale values from 0 to `top` to the whole numbers 0 to `steps`. NaN becomes 0."""
    scaled = np.multiply(values, steps / top, dtype=np.result_type(values, np.float32))
    scaled += 0.5
    return np.fmin(np.fmax(scaled, 0, out=scaled), steps, out=scaled).astype(np.uint8)


@dataclass(frozen=True)
class Doubt:
    """Where a structure is most doubtful, in the display's pixels."""

    by_slice: list[float]
    slice: int  # the slice to open on
    centre: tuple[float, float] | None  # (row, column); None where nothing is doubtful
    radius: float  # in the units of `Display.pixel`


def find_doubt(structure: StructureView, display: Display) -> Doubt:
    """Find the patch, an eighth of the slice wide, with the most aleatoric plus epistemic uncertainty (each 0 to 1).

    With a second reader, it is the patch where the two outlines differ most. Where the case's reason names a place,
    that is marked instead. A mask alone has no doubt, so it opens on its fullest slice.
    """
    from scipy.ndimage import gaussian_filter

    maps = [(display(values), np.float32(top)) for values, top in structure.uncertainties().values()]
    if structure.reader is not None:
        maps = [(display(structure.mask) != display(structure.reader), np.float32(1))]
    if not maps:
        return Doubt([], fullest_slice(display(structure.mask)), None, 0.0)
    slices, rows, columns = display.shape
    radius = max(rows * display.pixel[0], columns * display.pixel[1]) / 16
    block = (math.ceil(rows / 128), math.ceil(columns / 128))
    sigma = [radius / 2.5 / (size * step) for size, step in zip(display.pixel, block, strict=True)]
    peaks, places = [], []
    for index in range(slices):
        parts = [values[index] / top for values, top in maps]
        doubt = np.nan_to_num(np.sum(parts, 0, dtype=np.float32))
        smooth = gaussian_filter(_block_mean(doubt, block), sigma, mode="constant")
        peaks.append(float(smooth.max()))
        places.append(np.unravel_index(smooth.argmax(), smooth.shape))
    best = int(np.argmax(peaks))
    if peaks[best] < LEAST_DOUBT and (structure.reader is None or structure.doubt_at is None):
        return Doubt(peaks, fullest_slice(display(structure.mask)), None, radius)
    if structure.doubt_at is not None:
        depth, down, across = display.voxel(structure.doubt_at)
        return Doubt(peaks, min(round(depth), slices - 1), (down + 0.5, across + 0.5), radius)
    row, column = places[best]
    return Doubt(peaks, best, (float(row + 0.5) * block[0], float(column + 0.5) * block[1]), radius)


def _block_mean(plane: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    for axis, step in enumerate(block):
        if step > 1:
            plane = np.add.reduceat(plane, np.arange(0, plane.shape[axis], step), axis) / step
    return plane


def fullest_slice(marked: np.ndarray) -> int:
    """The slice of (slices, rows, columns) with the most non-zero pixels, or the middle one if there are none."""
    counts = [np.count_nonzero(plane) for plane in marked]
    return int(np.argmax(counts)) if any(counts) else len(counts) // 2
