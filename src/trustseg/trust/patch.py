"""The TMS paper's score for a whole case."""

import numpy as np
from scipy import ndimage


def patch_score(uncertainty: np.ndarray, side: int) -> float:
    """The highest mean over any window of `side` pixels that fits in the (*spatial) map. Short axes count whole."""
    for axis, length in enumerate(uncertainty.shape):
        size = min(side, length)
        whole = (slice(None),) * axis + (slice(size // 2, length - (size - 1) // 2),)
        uncertainty = ndimage.uniform_filter1d(uncertainty, size, axis)[whole]
    return float(uncertainty.max())
