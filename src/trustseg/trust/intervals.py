"""90% intervals from the errors that an estimate made on held-out groups."""

from collections.abc import Sequence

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
