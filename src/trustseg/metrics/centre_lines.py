"""The centre lines of a mask's parts, on which clDice is measured."""

import logging
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import ndimage

from trustseg.arrays import connected_parts, edge_of

log = logging.getLogger(__name__)

# Thinning takes a pass for each layer of pixels, so a large and solid part is thinned on a coarser grid.
_LARGE = 100_000  # pixels
_SOLID = 0.9  # the share of a part's pixels that don't lie on its edge
_LARGE_IF_COARSE, _SOLID_IF_COARSE = 5_000, 0.7


def parts_and_centre_inside(marked: np.ndarray, other: np.ndarray, coarse: bool = False) -> tuple[int, float]:
    """Count the connected parts of a bool array, and measure the share of their centre lines that lies in `other`.

    The share is 0 for an empty array, and NaN where scikit-image is missing. With `coarse`, smaller parts too are
    thinned on a coarser grid.
    """
    parts = connected_parts(marked)
    boxes = ndimage.find_objects(parts)
    if (skeletonize := _skeletonize()) is None:
        return len(boxes), np.nan
    inside = length = 0
    for number, box in enumerate(boxes, start=1):
        part, beside, step = parts[box] == number, other[box], 1
        while _is_bulky(part, coarse):
            halved = (slice(None, None, 2),) * part.ndim
            part, beside, step = part[halved], beside[halved], 2 * step
        line = _centre_line(part, skeletonize)
        inside += step * int(np.count_nonzero(line & beside))
        length += step * int(np.count_nonzero(line))
    return len(boxes), inside / max(length, 1)


def _is_bulky(part: np.ndarray, coarse: bool) -> bool:
    large, solid = (_LARGE_IF_COARSE, _SOLID_IF_COARSE) if coarse else (_LARGE, _SOLID)
    size = np.count_nonzero(part)
    return bool(size > large and size - np.count_nonzero(edge_of(part.squeeze())) >= solid * size)


def _centre_line(part: np.ndarray, skeletonize: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Skeletonise a part. One that lies in a single slice is thinned in 2D, however it is stored."""
    if (squeezed := part.squeeze()).ndim < 2:
        return part
    line = skeletonize(squeezed)
    if not line.any():  # thinning in 3D eats some shapes of even width whole
        depth = ndimage.distance_transform_cdt(np.pad(squeezed, 1))[(slice(1, -1),) * squeezed.ndim]
        line = depth == depth.max()
    return line.reshape(part.shape)


@cache
def _skeletonize() -> Callable[[np.ndarray], np.ndarray] | None:
    try:
        from skimage.morphology import skeletonize
    except ModuleNotFoundError:  # as in an installation that is meant for exports
        log.warning("clDice is left out, since it needs scikit-image. Run: pip install scikit-image")
        return None
    return skeletonize
