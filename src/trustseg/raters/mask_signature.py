"""A mask in about 150 bytes, so that it can be compared with masks of other cases after its pixels are gone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trustseg.arrays import bounding_box, index_on_grid

CELLS = 1024


@dataclass(frozen=True, slots=True)
class Signature:
    start: tuple[int, ...]  # the bounding box
    size: tuple[int, ...]
    area: int
    bits: bytes  # the mask, sampled on a grid that spans the box


def signature_of(marked: np.ndarray) -> Signature | None:
    """The signature of a (*spatial) bool mask; None for an empty one."""
    box = bounding_box(marked)
    if box is None:
        return None
    inside, side = marked[box], _side(marked.ndim)
    grid = inside[np.ix_(*(index_on_grid(np.arange(side), side, size) for size in inside.shape))]
    return Signature(tuple(s.start for s in box), inside.shape, int(inside.sum()), np.packbits(grid).tobytes())


class SignatureIndex:
    """Signatures from images of one shape."""

    def __init__(self, cases: Mapping[str, Signature]) -> None:
        self._names, signatures = list(cases), cases.values()
        self._start = np.array([signature.start for signature in signatures])
        self._size = np.array([signature.size for signature in signatures])
        self._area = np.array([signature.area for signature in signatures])
        self._bits = np.stack([np.frombuffer(signature.bits, np.uint8) for signature in signatures])

    def dice(self, query: Signature) -> dict[str, float]:
        """An estimate of the query's Dice with each case, except those whose box or area keeps it under a half."""
        start, size, side = np.array(query.start), np.array(query.size), _side(len(query.size))
        common = np.minimum(self._start + self._size, start + size) - np.maximum(self._start, start)
        most = np.minimum(np.maximum(common, 0).prod(axis=1), np.minimum(self._area, query.area))
        possible = np.flatnonzero(4 * most >= self._area + query.area)
        grid = np.unpackbits(np.frombuffer(query.bits, np.uint8), count=side ** len(size)).reshape((side,) * len(size))
        cells = np.argwhere(grid)
        dice = np.zeros(len(self._area))
        if cells.size:
            for members in np.array_split(possible, len(possible) // 256 + 1):
                covered = self._covers(members, start, size, cells, side).mean(axis=1) * query.area
                dice[members] = 2 * np.minimum(covered, most[members]) / (self._area[members] + query.area)
        return {self._names[member]: float(dice[member]) for member in possible}

    def _covers(
        self, members: np.ndarray, start: np.ndarray, size: np.ndarray, cells: np.ndarray, side: int
    ) -> np.ndarray:
        """(members, cells) bool: does the member mark the pixel at the centre of the query's cell?"""
        index = np.zeros((len(members), len(cells)), np.int32)
        inside = np.ones(index.shape, bool)
        for axis in range(len(size)):
            centres = start[axis] + (np.arange(side) + 0.5) * size[axis] / side
            theirs = np.floor((centres - self._start[members, axis, None]) * side / self._size[members, axis, None])
            inside &= ((theirs >= 0) & (theirs < side))[:, cells[:, axis]]
            index = index * side + theirs.clip(0, side - 1).astype(np.int32)[:, cells[:, axis]]
        return inside & np.take_along_axis(np.unpackbits(self._bits[members], axis=1), index, axis=1).view(bool)


def _side(axes: int) -> int:
    return round(CELLS ** (1 / axes))
