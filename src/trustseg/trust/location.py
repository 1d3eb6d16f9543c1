"""Saying in words where an outline is most in doubt, as the review page shows the image."""

import numpy as np

from trustseg.geometry import Geometry

_PLACES = (
    *("upper left", "top", "upper right"),
    *("left", "middle", "right"),
    *("lower left", "bottom", "lower right"),
)
ALL_ROUND = "all round"
_STANDS_OUT = 0.22  # a ninth's share of the doubt; spread evenly round an outline, each has about an eighth
_BETWEEN = 0.14  # the middle third's share, under which two opposite sides stand out


def locate(grid: Geometry, places: np.ndarray, doubt: np.ndarray, marked: np.ndarray) -> str:
    """From some pixels' flat indices, their chance of being wrong, and whether the mask has them."""
    indices, turn, words = np.unravel_index(places, grid.shape), grid.display_turn(), ""
    weights = doubt.astype(float) ** 2  # so that a wide haze doesn't outweigh a real mistake
    if len(turn) == 3:
        if not weights.any():
            return ""
        slices = indices[turn[0][0]]
        worst = int(np.bincount(slices, weights).argmax())
        weights, words = weights * (slices == worst), f" in slice {worst + 1}"
        marked = marked & (slices == worst)  # the outline that a reviewer sees there
    if not (marked.any() and weights.any()):
        return words.strip()
    thirds = []
    for axis, flipped in turn[-2:]:
        inside = indices[axis].compress(marked)
        low, high = inside.min(), inside.max() + 1
        third = (3 * (np.arange(grid.shape[axis]) + 0.5 - low) / (high - low)).clip(0, 2).astype(int)
        thirds.append((2 - third if flipped else third).take(indices[axis]))
    shares = np.bincount(3 * thirds[0] + thirds[1], weights, 9) / weights.sum()
    if shares.max() >= _STANDS_OUT:
        return f"at its {_PLACES[shares.argmax()]}{words}"
    between = {"left and right": shares[1::3].sum(), "top and bottom": shares[3:6].sum()}  # as after a shift
    sides = min(between, key=between.__getitem__)
    return (f"at its {sides}" if between[sides] < _BETWEEN else ALL_ROUND) + words
