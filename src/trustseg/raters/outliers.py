"""When a rater is unlike the others."""

import math
from dataclasses import dataclass

from trustseg.metrics.undefined import ratio

# An outlier's mismatch with the others is at least twice theirs, by a margin that is neither small nor chance.
MISMATCH_RATIO = 2.0
MIN_SHORTFALL = 0.05
MIN_STANDARD_ERRORS = 3.0
MIN_CASES = 5


@dataclass(slots=True)
class RunningMean:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        if not math.isnan(value):
            self.count, self.total, self.squares = self.count + 1, self.total + value, self.squares + value**2

    @property
    def value(self) -> float:
        return ratio(self.total, self.count)

    @property
    def standard_error(self) -> float:
        return math.sqrt(ratio(max(self.squares - self.total * self.value, 0), self.count * (self.count - 1)))


def stands_out(shortfall: float, peer_mismatch: float, by_case: RunningMean) -> bool:
    """`shortfall` is the rater's mismatch beyond the others'. `by_case` holds it case by case, to rule out chance."""
    return (
        by_case.count >= MIN_CASES
        and shortfall >= max(MIN_SHORTFALL, (MISMATCH_RATIO - 1) * peer_mismatch)
        and by_case.value > 0
        and by_case.value >= MIN_STANDARD_ERRORS * by_case.standard_error
    )
