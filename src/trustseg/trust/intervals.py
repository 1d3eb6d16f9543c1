"""90% intervals and size ranges, from the errors that an estimate made on held-out groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from trustseg.metrics.undefined import group_weights

COVERAGE = 0.9
LEAST_GROUPS = 5  # with fewer there is no interval
ENOUGH_GROUPS = 19  # from here on the errors' own tails are seen, and nothing is assumed of their shape


def error_range(errors: np.ndarray, groups: Sequence[str]) -> tuple[float, float] | None:
    """Return the range that holds a new group's errors nine times in ten. `groups` names the group of each error.

    Each group has the same weight, however many errors it holds, and the new group is taken to lie beyond them all.
    That is hierarchical conformal prediction (Lee, Barber and Willett, 2023), interpolated between the errors.
    """
    count, tail = len(set(groups)), (1 - COVERAGE) / 2
    if count < LEAST_GROUPS:
        return None
    weights = group_weights(groups)
    if count < ENOUGH_GROUPS:
        spread = np.sqrt(np.average(errors**2, weights=weights) * (1 + 1 / count))
        reach = float(scipy.stats.t.isf(tail, count - 1) * spread)
        return -reach, reach

    def end(order: np.ndarray) -> float:
        beyond = np.cumsum(weights[order]) - weights[order]
        return float(np.interp(tail, (1 + beyond) / (count + 1), errors[order]))

    return end(np.argsort(errors)), end(np.argsort(-errors))


@dataclass(frozen=True)
class Size:
    """The size of one class in one case, in pixels, beside the sizes of its plausible outlines."""

    mask: float
    low: float  # nine drawn outlines in ten lie between these, and so does a second reader's size
    high: float

    def _scale(self) -> tuple[float, float, float]:
        """Return the centre, and a unit of error below and above it. Square roots keep 0 within reach."""
        centre, low, high = np.sqrt([self.mask, self.low, self.high]).tolist()
        least = 0.02 * centre + 0.5
        return centre, max(centre - low, 0) + least, max(high - centre, 0) + least

    @property
    def spread(self) -> float:
        """What the width of its range grows with."""
        return sum(self._scale()[1:])

    def error(self, drawn: float) -> float:
        centre, below, above = self._scale()
        off = drawn**0.5 - centre
        return off / (above if off > 0 else below)

    def range(self, errors: tuple[float, float] | None) -> tuple[float, float]:
        """Stretch the plausible outlines' range by the held-out `errors`. It always holds the mask's own size."""
        if errors is None:
            return min(round(self.low), self.mask), max(round(self.high), self.mask)
        centre, below, above = self._scale()
        low = max(centre + min(errors[0], 0) * below, 0)
        high = centre + max(errors[1], 0) * above
        return min(round(low**2), self.mask), max(round(high**2), self.mask)


def fit_size_errors(cases: Sequence[tuple[str, Size, np.ndarray]]) -> tuple[float, float] | None:
    """Fit one class's errors from (group, size, raters' sizes). Cases where nobody has the class are left out."""
    cases = [(group, size, drawn) for group, size, drawn in cases if size.mask or drawn.any()]
    errors = np.array([size.error(one) for _, size, drawn in cases for one in drawn.tolist()])
    return error_range(errors, [group for group, _, drawn in cases for _ in drawn])
