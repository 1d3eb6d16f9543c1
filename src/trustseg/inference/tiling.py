"""Covering an image with overlapping windows, and blending their maps by weights that sum to one at every pixel."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from trustseg.arrays import Box
from trustseg.plan.schema import Plan
from trustseg.transforms.resample import resize
from trustseg.trust.calibration import Calibration
from trustseg.trust.maps import for_half_precision

OVERLAP = 0.25
LARGE_IMAGE = 2**22  # pixels; from here on, the maps that aren't in _FULL_PRECISION are held in half precision
_FULL_PRECISION = ("probability", "aleatoric", "epistemic")

_Span = tuple[slice, np.ndarray]


@dataclass(frozen=True)
class Window:
    box: Box  # the part of the image that the network sees
    by_axis: tuple[np.ndarray, ...]  # weights, normalised axis by axis so that no image-sized sum of them is needed

    @property
    def overlaps(self) -> bool:
        return any((weights != 1).any() for weights in self.by_axis)

    @property
    def weights(self) -> np.ndarray:
        return reduce(np.multiply.outer, self.by_axis)

    def padded(self, multiple: Sequence[int]) -> tuple[int, ...]:
        """Return its sides as the network takes them, each rounded up to a multiple."""
        sides = [span.stop - span.start for span in self.box[-len(multiple) :]]
        return tuple(side + -side % step for side, step in zip(sides, multiple, strict=True))


@lru_cache
def _along_axis(side: int, tile: int, growth: float) -> list[_Span]:
    if tile == 1:  # the axis that a volume is sliced along
        return [(slice(start, start + 1), np.ones(1, np.float32)) for start in range(side)]
    if side <= tile * growth:
        return [(slice(0, side), np.ones(side, np.float32))]
    overlap = OVERLAP * tile
    count = math.ceil((side - overlap) / (math.floor(tile * growth) - overlap))
    size = max(tile, math.ceil((side - overlap) / count + overlap))
    spans = [slice(start, start + size) for start in np.linspace(0, side - size, count).round().astype(int).tolist()]
    bell = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / (size / 8)) ** 2)  # a window knows least at its edge
    total = np.zeros(side)
    for span in spans:
        total[span] += bell
    return [(span, (bell / total[span]).astype(np.float32)) for span in spans]


def windows(shape: Sequence[int], tile: Sequence[int], growth: float = 1) -> Iterator[Window]:
    """Yield windows the size of `tile`, or with sides up to `growth` times as long where fewer of them then suffice."""
    by_axis = (_along_axis(side, length, growth) for side, length in zip(shape, tile, strict=True))
    return (Window(*zip(*parts, strict=True)) for parts in itertools.product(*by_axis))


def planned_windows(shape: Sequence[int], plan: Plan) -> Iterator[Window]:
    return windows(shape, plan.input.on_grid(plan.training.tile), plan.training.tile_growth or 1)


class Workspace:
    """Array operations in main memory. `DeviceWorkspace` has the same ones for tensors on a GPU."""

    def zeros(self, shape: Sequence[int], half: bool = False) -> Any:
        return np.zeros(shape, np.float16 if half else np.float32)

    def put(self, values: np.ndarray) -> Any:
        return values

    def from_torch(self, tensor: Any) -> Any:
        return tensor.cpu().numpy()

    def fetch(self, values: Any) -> np.ndarray:
        return values

    def flipped(self, values: Any, axes: tuple[int, ...]) -> Any:
        return np.flip(values, axes)

    def resized(self, values: Any, shape: Sequence[int]) -> Any:
        return resize(values, shape)

    def calibrate(self, maps: dict[str, Any], calibration: Calibration, fused: bool) -> bool:
        """Calibrate the maps in place if that is quicker here than in the assessor, and return whether it did."""
        return False


class Aggregator:
    """Adds up the maps of an image's windows, by weights that sum to one at every pixel."""

    def __init__(self, shape: Sequence[int], tasks: int, workspace: Workspace) -> None:
        self._shape = tuple(shape)
        self._workspace = workspace
        self.totals: list[dict[str, Any]] = [{} for _ in range(tasks)]
        self._moments: list[Any] = []
        self._window_count = 0

    def add(self, window: Window, by_task: Sequence[dict[str, Any]], moments: Sequence[Any]) -> None:
        """Add one window's maps, each a padded (1, C, *spatial), and the moments of its features."""
        sides = [span.stop - span.start for span in window.box]
        weights = self._workspace.put(window.weights) if window.overlaps else None
        for totals, maps in zip(self.totals, by_task, strict=True):
            for name, batch in maps.items():
                padded = batch[0]
                values = (padded if padded.ndim > len(sides) else padded[:, None])[:, *map(slice, sides)]
                if name not in totals:
                    half = name not in _FULL_PRECISION and math.prod(self._shape) > LARGE_IMAGE
                    totals[name] = self._workspace.zeros((len(values), *self._shape), half)
                values = values if weights is None else values * weights
                if totals[name].dtype == np.float16:
                    values = for_half_precision(values)
                if weights is None:
                    totals[name][:, *window.box] = values
                else:
                    totals[name][:, *window.box] += values
        self._moments = self._moments or [self._workspace.zeros(level.shape) for level in moments]
        for total, level in zip(self._moments, moments, strict=True):
            total += level  # in place: an array kept for each tile would stop the allocator's reuse
        self._window_count += 1

    def moments(self) -> list[np.ndarray]:
        return [self._workspace.fetch(total) / self._window_count for total in self._moments]
