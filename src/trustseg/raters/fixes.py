"""The ways to fix an annotation error within its own case."""

import math
from collections.abc import Iterator

import numpy as np

from trustseg.arrays import IGNORE, bounding_box, foreground

MIN_SHIFT = 3  # pixels
SEARCH_PIXELS = 1 << 18  # a larger structure's shift is sought on a coarser grid


def fixes(mask: np.ndarray, others: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each error that we know: its kind, how to undo it, and the mask with it undone."""
    for axis in range(mask.ndim):
        how = ("top to bottom", "left to right")[axis] if mask.ndim == 2 else f"along axis {axis}"
        yield "flipped", f"flipped {how}", np.flip(mask, axis)
        for other in range(axis + 1, mask.ndim):
            plane = "" if mask.ndim == 2 else f" in the plane of axes {axis} and {other}"
            yield "rotated", f"turned by 180°{plane}", np.flip(mask, (axis, other))
            if mask.shape[axis] == mask.shape[other]:
                yield "flipped", f"transposed{plane}", mask.swapaxes(axis, other)
                yield "rotated", f"turned by 90° anticlockwise{plane}", np.rot90(mask, 1, (axis, other))
                yield "rotated", f"turned by 90° clockwise{plane}", np.rot90(mask, -1, (axis, other))
    yield "inverted", "foreground and background are exchanged", np.where(mask == IGNORE, mask, mask == 0)
    offset = _best_offset(mask, others)
    if np.abs(offset).max() >= MIN_SHIFT:
        yield "shifted", f"moved {_in_words(offset)}", _moved(mask, offset)


def _best_offset(mask: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The move that makes the two foregrounds overlap most, by cross-correlation; of equal ones, the shortest."""
    from scipy import signal

    moving, fixed = foreground(mask), foreground(others)
    box = bounding_box(moving | fixed) or ()
    step = math.ceil((moving[box].size / SEARCH_PIXELS) ** (1 / mask.ndim))
    coarse = tuple(slice(side.start, side.stop, step) for side in box)
    overlap = signal.correlate(fixed[coarse].astype(float), moving[coarse].astype(float), method="fft")
    offsets = np.argwhere(overlap > overlap.max() - 0.5) - np.array(moving[coarse].shape) + 1
    return step * offsets[np.square(offsets).sum(axis=1).argmin()]


def _moved(mask: np.ndarray, offset: np.ndarray) -> np.ndarray:
    def window(steps: np.ndarray) -> tuple[slice, ...]:
        return tuple(slice(max(step, 0), size + min(step, 0)) for step, size in zip(steps, mask.shape, strict=True))

    moved = np.zeros_like(mask)
    moved[window(offset)] = mask[window(-offset)]
    return moved


def _in_words(offset: np.ndarray) -> str:
    if len(offset) != 2:
        return f"by {tuple(offset.tolist())} voxels"
    ways = zip(offset.tolist(), (("up", "down"), ("left", "right")), strict=True)
    return " and ".join(f"{abs(step)} px {words[step > 0]}" for step, words in ways if step)
