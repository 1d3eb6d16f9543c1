"""Covering an image with overlapping windows, whose weights sum to one at every pixel."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from trustseg.arrays import Box

OVERLAP = 0.25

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
