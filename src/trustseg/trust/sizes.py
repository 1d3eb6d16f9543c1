"""The range of sizes that raters would give: the drawn outlines' range, stretched to fit held-out raters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.trust.intervals import error_range


@dataclass(frozen=True)
class Size:
    """Of one class in one case, in pixels."""

    mask: float
    low: float  # nine drawn outlines in ten lie between these
    high: float

    def _scale(self) -> tuple[float, float, float]:
        """The centre, and a unit of error below and above it. Square roots keep a size of 0 within reach."""
        centre, low, high = np.sqrt([self.mask, self.low, self.high]).tolist()
        least = 0.02 * centre + 0.5
        return centre, max(centre - low, 0) + least, max(high - centre, 0) + least

    def error(self, drawn: float) -> float:
        centre, below, above = self._scale()
        off = drawn**0.5 - centre
        return off / (above if off > 0 else below)

    def range(self, errors: tuple[float, float] | None) -> tuple[float, float]:
        """It always holds the mask's own size."""
        if errors is None:
            return min(round(self.low), self.mask), max(round(self.high), self.mask)
        centre, below, above = self._scale()
        low, high = max(centre + min(errors[0], 0) * below, 0), centre + max(errors[1], 0) * above
        return min(round(low**2), self.mask), max(round(high**2), self.mask)


def fit_size_errors(cases: Sequence[tuple[str, Size, np.ndarray]]) -> tuple[float, float] | None:
    """From each case's group, size and raters' sizes. A class that nobody drew says nothing of sizes."""
    cases = [(group, size, drawn) for group, size, drawn in cases if size.mask or drawn.any()]
    errors = np.array([size.error(one) for _, size, drawn in cases for one in drawn.tolist()])
    return error_range(errors, [group for group, _, drawn in cases for _ in drawn])
