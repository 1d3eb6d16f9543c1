"""Where an array's voxels lie in space."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Geometry:
    """The grid of a 2D or 3D array. Everything is in the order of the array's own spatial axes."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None  # millimetres, where known
    affine: np.ndarray | None = None  # 4×4, from array index (padded with 0 in 2D) to RAS millimetres, where known
