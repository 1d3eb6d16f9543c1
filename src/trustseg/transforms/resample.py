"""Linear resampling, one axis after another, as products with the narrow band of each axis's matrix."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

_BLOCK = 32  # new pixels in one product: enough to keep BLAS busy, and few enough to leave out most zeros

# From some new and some old pixels of an axis, and its new and old length, to their unnormalised weights.
_Kernel = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]


def resize(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Linear resampling of (C, *spatial) floats, one channel at a time, averaging where an axis shrinks."""
    if array.shape[1:] == tuple(shape):
        return array
    resized = np.empty((len(array), *shape), array.dtype)
    changed = [axis for axis, side in enumerate(shape) if side != array.shape[axis + 1]]
    *first, last = sorted(changed, key=lambda axis: shape[axis] / array.shape[axis + 1])  # keeps the steps small
    for source, target in zip(array, resized, strict=True):
        channel = np.ascontiguousarray(source, np.float32)
        for axis in first:
            step = np.empty((*channel.shape[:axis], shape[axis], *channel.shape[axis + 1 :]), np.float32)
            _resample(channel, step, axis)
            channel = step
        _resample(channel, target, last)
    return resized


def _resample(source: np.ndarray, target: np.ndarray, axis: int) -> None:
    old = source.shape[axis]
    new = target.shape[axis]
    rows = math.prod(source.shape[:axis])
    kernel = _wide_tent if source.ndim == 2 else _box if old >= 2 * new else _tent
    for outputs, inputs, weights in _band(old, new, kernel):
        if axis == source.ndim - 1:
            np.matmul(source.reshape(rows, old)[:, inputs], weights.T, out=target.reshape(rows, new)[:, outputs])
        else:
            np.matmul(weights, source.reshape(rows, old, -1)[:, inputs], out=target.reshape(rows, new, -1)[:, outputs])


@lru_cache(maxsize=32)
def _band(old: int, new: int, kernel: _Kernel) -> list[tuple[slice, slice, np.ndarray]]:
    blocks = []
    for start in range(0, new, _BLOCK):
        stop = min(start + _BLOCK, new)
        low, high = max((start - 1) * old // new - 1, 0), min((stop + 1) * old // new + 2, old)
        weights = kernel(np.arange(start, stop)[:, None], np.arange(low, high), new, old)
        weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        blocks.append((slice(start, stop), slice(low, high), weights))
    return blocks


def _tent(outputs: np.ndarray, inputs: np.ndarray, new: int, old: int, reach: float = 1) -> np.ndarray:
    return (1 - np.abs(inputs + 0.5 - (outputs + 0.5) * old / new) / reach).clip(0)


def _wide_tent(outputs: np.ndarray, inputs: np.ndarray, new: int, old: int) -> np.ndarray:
    return _tent(outputs, inputs, new, old, max(old / new, 1))


def _box(outputs: np.ndarray, inputs: np.ndarray, new: int, old: int) -> np.ndarray:
    """Return the weights of a box filter, in which every old pixel that the new one touches counts alike."""
    return ((inputs + 1) * new > outputs * old) & (inputs * new < (outputs + 1) * old)
