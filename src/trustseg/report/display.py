"""How an image and its maps are laid out for looking at: upright slices of bounded size, grey levels, and doubt."""

import math
from dataclasses import dataclass

import numpy as np

from trustseg.image import Image
from trustseg.report.views import StructureView

MAX_SIDE = 2048  # pixels, for a picture
MAX_VOLUME_SIDE = 640  # pixels, for a volume's slice
MAX_SLICES = 512
MAX_CHANNELS = 8
AIR = -1024  # Hounsfield units; anything lower is a CT scanner's padding
LEAST_DOUBT = 0.05  # below this, no region deserves a mark


class Display:
    """Turns arrays on an image's grid into (..., slices, rows, columns) views. A 2D image has one slice.

    A grid beyond the limits above is thinned by a whole step along each axis, which copies nothing.
    """

    def __init__(self, image: Image, max_side: int = MAX_SIDE) -> None:
        self._geometry = image.geometry
        self.is_volume = len(image.geometry.shape) == 3
        self.full_shape = self._upright(image.array).shape[-3:]
        side = min(max_side, MAX_VOLUME_SIDE) if self.is_volume else max_side
        limits = (MAX_SLICES, side, side)
        self.steps = tuple(math.ceil(size / limit) for size, limit in zip(self.full_shape, limits, strict=True))
        self.image = self(image.array)[:MAX_CHANNELS]
        self.shape = self.image.shape[1:]
        self.is_colour = not self.is_volume and len(image.array) == 3
        self.is_ct = image.modality == "CT"
        spacing = image.geometry.display_spacing
        self.has_spacing = spacing is not None
        height, width = spacing[-2:] if spacing is not None else (1.0, 1.0)
        self.pixel = (float(height) * self.steps[1], float(width) * self.steps[2])

    def __call__(self, array: np.ndarray) -> np.ndarray:
        return self._upright(array)[..., :: self.steps[0], :: self.steps[1], :: self.steps[2]]

    def _upright(self, array: np.ndarray) -> np.ndarray:
        upright = self._geometry.to_display(array)
        return upright if self.is_volume else upright[..., None, :, :]

    def channels(self) -> list[np.ndarray]:
        """The images to choose from: one (slices, rows, columns, 3) in colour, or a (slices, rows, columns) each."""
        return [np.moveaxis(self.image, 0, -1)] if self.is_colour else list(self.image)


@dataclass(frozen=True)
class Tones:
    """At most 256 values that stand for an image's own, and the window (black, white) to open it with."""

    levels: np.ndarray
    window: tuple[float, float]

    @classmethod
    def measure(cls, channel: np.ndarray, display: Display) -> "Tones":
        """Half the levels are evenly spaced and half follow the histogram, so that a narrow CT window stays smooth."""
        if channel.dtype == np.uint8 and display.is_colour:
            return cls(np.arange(256.0), (0.0, 255.0))
        sample = np.maximum(_sample(channel), AIR if display.is_ct else -np.inf)
        least, most = float(sample.min()), float(sample.max())
        low, high = np.quantile(sample, (0.001, 0.999)).tolist()
        if low == high:
            low, high = (least, most) if least < most else (min(least, 0.0), max(least, 0.0) or 1.0)
        if channel.dtype == np.uint8:
            return cls(np.arange(256.0), (low, high))
        by_histogram = np.quantile(sample, np.linspace(0, 1, 128))
        return cls(np.unique(np.concatenate([np.linspace(low, high, 128), by_histogram])), (low, high))

    def codes(self, plane: np.ndarray) -> np.ndarray:
        """The index of the nearest level, as uint8."""
        if plane.dtype == np.uint8:
            return np.ascontiguousarray(plane)
        edges = (self.levels[1:] + self.levels[:-1]) / 2
        return np.searchsorted(edges, np.nan_to_num(plane, nan=self.levels[0])).astype(np.uint8)

    def windowed(self, plane: np.ndarray) -> np.ndarray:
        """The plane as uint8, from black to white across the window."""
        low, high = self.window
        return quantise(plane.astype(np.float64) - low, high - low, 255)


def _sample(channel: np.ndarray, size: int = 250_000) -> np.ndarray:
    """Finite values from all over a (slices, rows, columns, ...) array."""
    few = channel[:: math.ceil(len(channel) / 24)]
    step = math.ceil(math.sqrt(few.size / size))
    values = few[:, ::step, ::step].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    return values if values.size else np.zeros(1)


def quantise(values: np.ndarray, top: float, steps: int) -> np.ndarray:
    """0 to `top` as the whole numbers 0 to `steps`. NaN becomes 0."""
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
    """Find the patch, an eighth of the slice wide, with the most aleatoric plus epistemic uncertainty (each 0 to 1)."""
    from scipy.ndimage import gaussian_filter

    aleatoric, epistemic = display(structure.aleatoric), display(structure.epistemic)
    slices, rows, columns = display.shape
    radius = max(rows * display.pixel[0], columns * display.pixel[1]) / 16
    block = (math.ceil(rows / 128), math.ceil(columns / 128))
    sigma = [radius / 2.5 / (size * step) for size, step in zip(display.pixel, block, strict=True)]
    peaks, places = [], []
    for index in range(slices):
        doubt = np.nan_to_num(aleatoric[index] / np.float32(math.log(len(structure.classes))) + epistemic[index])
        smooth = gaussian_filter(_block_mean(doubt, block), sigma, mode="constant")
        peaks.append(float(smooth.max()))
        places.append(np.unravel_index(smooth.argmax(), smooth.shape))
    best = int(np.argmax(peaks))
    if peaks[best] < LEAST_DOUBT:
        return Doubt(peaks, fullest_slice(display(structure.mask)), None, radius)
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
