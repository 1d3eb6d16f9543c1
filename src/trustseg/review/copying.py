"""Copying a volume into another order in memory. NumPy alone misses the cache at every voxel, which takes seconds."""

import numpy as np


def copy_into(target: np.ndarray, source: np.ndarray) -> np.ndarray:
    fastest = {int(np.abs(array.strides).argmin()) for array in (target, source) if array.ndim == 3}
    if len(fastest) == 2:
        (across,) = {0, 1, 2} - fastest
        for into, plane in zip(np.moveaxis(target, across, 0), np.moveaxis(source, across, 0), strict=True):
            into[...] = plane.copy(order="K")
    else:
        target[...] = source
    return target


def contiguous(labels: np.ndarray) -> np.ndarray:
    """A uint8 copy in C order."""
    return copy_into(np.empty(labels.shape, np.uint8), labels)
