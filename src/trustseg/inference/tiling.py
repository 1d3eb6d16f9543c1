"""Covering an image with overlapping windows whose blending weights sum to one everywhere."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

OVERLAP = 0.25


def _along(side: int, tile: int) -> list[tuple[slice, np.ndarray]]:
    if side <= tile:
        return [(slice(0, side), np.ones(side, np.float32))]
    count = math.ceil((side - tile) / max(tile * (1 - OVERLAP), 1)) + 1
    spans = [slice(start, start + tile) for start in np.linspace(0, side - tile, count).round().astype(int).tolist()]
    bell = np.exp(-0.5 * ((np.arange(tile) - (tile - 1) / 2) / (tile / 8)) ** 2)  # a window knows least at its edge
    total = np.zeros(side)
    for span in spans:
        total[span] += bell
    return [(span, (bell / total[span]).astype(np.float32)) for span in spans]


def tiles(shape: Sequence[int], tile: Sequence[int]) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """Each window and its weights. They are normalised axis by axis, so no image-sized sum of weights is needed."""
    for parts in itertools.product(*map(_along, shape, tile)):
        yield tuple(span for span, _ in parts), reduce(np.multiply.outer, (weights for _, weights in parts))
