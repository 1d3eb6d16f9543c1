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
def _overlapping(side: int, tile: int) -> list[_Span]:
    if side <= tile or tile == 1:
        return _abutting(side, tile)
    count = math.ceil((side - tile) / max(tile * (1 - OVERLAP), 1)) + 1
    spans = [slice(start, start + tile) for start in np.linspace(0, side - tile, count).round().astype(int).tolist()]
    bell = np.exp(-0.5 * ((np.arange(tile) - (tile - 1) / 2) / (tile / 8)) ** 2)  # a window knows least at its edge
    total = np.zeros(side)
    for span in spans:
        total[span] += bell
    return [(span, (bell / total[span]).astype(np.float32)) for span in spans]


def _abutting(side: int, tile: int) -> list[_Span]:
    ends = np.linspace(0, side, math.ceil(side / tile) + 1).round().astype(int).tolist()
    return [(slice(*pair), np.ones(pair[1] - pair[0], np.float32)) for pair in itertools.pairwise(ends)]


def windows(shape: Sequence[int], tile: Sequence[int]) -> Iterator[Window]:
    return (Window(*zip(*parts, strict=True)) for parts in itertools.product(*map(_overlapping, shape, tile)))
