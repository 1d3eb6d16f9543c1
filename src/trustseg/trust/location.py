"""Saying in words where an outline is most in doubt, as the review page shows the image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trustseg.geometry import Geometry

_PLACES = ("upper left", "top", "upper right", "left", "middle", "right", "lower left", "bottom", "lower right")
ALL_ROUND = "all round"
_STANDS_OUT = 0.22  # a ninth's share of the doubt; spread evenly round an outline, each has about an eighth
_BETWEEN = 0.14  # the middle third's share, under which two opposite sides stand out


class Location(NamedTuple):
    words: str = ""
    pixel: tuple[int, ...] | None = None  # the array index that the words are about, where the page puts its mark


def labels_to_locate(classes: int) -> range:
    """The key 0 stands for the whole outline. Where that has several classes, each gets a place of its own too."""
    return range(classes if classes > 2 else 1)


def locate(
    grid: Geometry, places: np.ndarray, doubt: np.ndarray, marked: np.ndarray, slice_numbers: Sequence[int] = ()
) -> Location:
    """Find where the doubt is, from some pixels' flat indices, their chance of being wrong, and the mask at them.

    `slice_numbers` are what the page calls a volume's slices, in the order shown. Without them, they count from 1.
    """
    indices, turn = np.unravel_index(places, grid.shape), grid.display_turn()
    weights = doubt.astype(float) ** 2  # so that a wide haze doesn't outweigh a real mistake
    if not weights.any():
        return Location()
    in_slice = ""
    if len(turn) == 3:
        axis, flipped = turn[0]
        worst = int(np.bincount(indices[axis], weights).argmax())
        weights = weights * (indices[axis] == worst)
        marked = marked & (indices[axis] == worst)  # the outline that a reviewer sees there
        in_slice = f"in slice {slice_numbers[-1 - worst if flipped else worst] if slice_numbers else worst + 1}"
    side = ""
    cells = np.zeros((2, len(places)), int)  # each pixel's row and column, with the outline's box cut into 9 by 9
    if marked.any():
        for cell, (axis, flipped) in zip(cells, turn[-2:], strict=True):
            low = indices[axis][marked].min()
            high = indices[axis][marked].max() + 1
            cell[:] = (9 * (indices[axis] + 0.5 - low) / (high - low)).clip(0, 8)
            if flipped:
                cell[:] = 8 - cell
        ninth = 3 * (cells[0] // 3) + cells[1] // 3
        side, named = _side(np.bincount(ninth, weights, 9) / weights.sum())
        weights = weights * np.isin(ninth, named)
    cell = 9 * cells[0] + cells[1]
    peak = np.argmax(weights * (cell == np.bincount(cell, weights).argmax()))
    return Location(f"{side} {in_slice}".strip(), tuple(int(index[peak]) for index in indices))


def _side(shares: np.ndarray) -> tuple[str, list[int]]:
    """Name the ninths that hold most of the doubt, from each one's share. Also returns their numbers."""
    if shares.max() >= _STANDS_OUT:
        return f"at its {_PLACES[shares.argmax()]}", [int(shares.argmax())]
    middles = {"left and right": [1, 4, 7], "top and bottom": [3, 4, 5]}  # little is between them after a shift
    sides = min(middles, key=lambda sides: shares[middles[sides]].sum())
    if shares[middles[sides]].sum() < _BETWEEN:
        return f"at its {sides}", [ninth for ninth in range(9) if ninth not in middles[sides]]
    return ALL_ROUND, list(range(9))
