"""90% intervals from the errors that an estimate made on held-out groups."""

import numpy as np
import scipy

COVERAGE = 0.9
LEAST_GROUPS = 5  # with fewer there is no interval
ENOUGH_GROUPS = 19  # from here on the errors' own tails are seen, and nothing is assumed of their shape


def error_range(errors: np.ndarray, groups: int) -> tuple[float, float] | None:
    """A group's cases err together, so few groups can't show the tails however many cases they hold."""
    if groups < LEAST_GROUPS:
        return None
    tail = (1 - COVERAGE) / 2
    if groups < ENOUGH_GROUPS:
        reach = float(scipy.stats.t.isf(tail, groups - 1) * np.sqrt(np.mean(errors**2) * (1 + 1 / groups)))
        return -reach, reach
    low, high = np.quantile(errors, [tail, 1 - tail], method="weibull")
    return float(low), float(high)
