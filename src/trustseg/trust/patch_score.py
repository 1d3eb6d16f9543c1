"""The TMS paper's score for a whole case."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

from trustseg.trust.maps import LabelMap, Maps


def patch_score(uncertainty: np.ndarray, sides: Sequence[int], more: np.ndarray | float = 0.0) -> float:
    """The highest mean over any window with these sides that fits in the (*spatial) map. Short axes count whole.

    `more` is added to the map. Their sum is then filtered in place, so a large scan needs room for only one copy.
    """
    uncertainty = uncertainty + more
    for axis, (side, length) in enumerate(zip(sides, uncertainty.shape, strict=True)):
        size = min(side, length)
        whole = (slice(None),) * axis + (slice(size // 2, length - (size - 1) // 2),)
        uncertainty = ndimage.uniform_filter1d(uncertainty, size, axis, uncertainty)[whole]
    return float(uncertainty.max())


def case_patch_score(structures: Iterable[Maps | LabelMap], sides: Sequence[int]) -> float:
    """Of aleatoric + epistemic, in the structure where it is highest. NaN for maps that lack either."""
    known = (
        patch_score(own.aleatoric, sides, own.epistemic)
        for own in structures
        if own.aleatoric is not None and own.epistemic is not None
    )
    return max(known, default=math.nan)
