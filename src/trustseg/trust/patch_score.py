"""The TMS paper's score for a whole case."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

from trustseg.trust.maps import Maps


def patch_score(uncertainty: np.ndarray, sides: Sequence[int]) -> float:
    """The highest mean over any window with these sides that fits in the (*spatial) map. Short axes count whole."""
    for axis, (side, length) in enumerate(zip(sides, uncertainty.shape, strict=True)):
        size = min(side, length)
        whole = (slice(None),) * axis + (slice(size // 2, length - (size - 1) // 2),)
        uncertainty = ndimage.uniform_filter1d(uncertainty, size, axis)[whole]
    return float(uncertainty.max())


def case_patch_score(structures: Iterable[Maps], sides: Sequence[int]) -> float:
    """Of aleatoric + epistemic, in the structure where it is highest. NaN for maps that lack either."""
    known = (
        own.aleatoric + own.epistemic for own in structures if own.aleatoric is not None and own.epistemic is not None
    )
    return max((patch_score(uncertainty, sides) for uncertainty in known), default=math.nan)
