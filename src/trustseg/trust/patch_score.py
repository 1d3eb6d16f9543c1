"""The TMS paper's score for a whole case."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage


def patch_score(uncertainty: np.ndarray, sides: Sequence[int]) -> float:
    """The highest mean over any window with these sides that fits in the (*spatial) map. Short axes count whole."""
    for axis, (side, length) in enumerate(zip(sides, uncertainty.shape, strict=True)):
        size = min(side, length)
        whole = (slice(None),) * axis + (slice(size // 2, length - (size - 1) // 2),)
        uncertainty = ndimage.uniform_filter1d(uncertainty, size, axis)[whole]
    return float(uncertainty.max())
