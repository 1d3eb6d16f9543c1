"""Confidence intervals that respect groups, such as the slices of one patient."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import special

_TAIL = 0.025
_DRAWS_PER_GROUP = 10  # with fewer, the groups are so many that studentising adds only time
# A draw that lacks the one unusual group has next to no error, and dividing by it would make the interval absurd.
# With this floor, one unusual group in n gives about the exact binomial bound of 5/n.
_LEAST_RELATIVE_ERROR = 0.25


def bootstrap_intervals(
    statistics: Callable[[np.ndarray], Mapping[str, float]], groups: Sequence[str], repeats: int = 1000
) -> dict[str, tuple[float, float]]:
    """Return a 95% bootstrap interval for each value of `statistics(case indices)`, resampling whole groups.

    Plain percentiles cover about 90% with ten groups, and less of skewed scores such as Dice. So each interval spans
    two: the percentile interval, expanded as Student's t expands a normal one, and the studentised one.

    One group says nothing about the next, so it gives no intervals. Nor does a statistic that only one group defines.
    """
    names, group = np.unique(np.asarray(groups), return_inverse=True)
    if (count := len(names)) < 2:
        return {}
    random, cases = np.random.default_rng(0), np.arange(len(group))
    keys = list(whole := statistics(cases))

    def table(weights: np.ndarray) -> np.ndarray:
        """Compute (statistics, rows) from (rows, groups) counts of how often each group is drawn."""
        distinct, place = np.unique(weights, axis=0, return_inverse=True)  # a few groups give few distinct draws
        rows = (statistics(np.repeat(cases, times[group])) for times in distinct)
        return np.array([[row[key] for key in keys] for row in rows], float)[place.ravel()].T

    weights = np.empty((repeats, count), np.uint8)  # a byte each, as a study may have many thousand groups
    for times in weights:
        times[:] = np.bincount(random.integers(count, size=count), minlength=count)
    tail = special.ndtr(math.sqrt(count / (count - 1)) * special.stdtrit(count - 1, _TAIL))
    draws, few = table(weights), count * _DRAWS_PER_GROUP <= repeats
    if few:
        left_out, alone = table(1 - np.eye(count, dtype=int)), table(np.eye(count, dtype=int))
    intervals = {}
    for index, key in enumerate(keys):
        defined = np.isfinite(draws[index])
        if not defined.all() and weights[defined].all(0).any():  # it is NaN in every draw that lacks a certain group
            continue
        values = draws[index, defined]
        ends = np.quantile(values, [tail, 1 - tail]).tolist()
        if few:  # kept within values that the statistic has taken, so that a Dice stays between 0 and 1
            seen = [*values, *alone[index, np.isfinite(alone[index])]]
            studentised = _studentised(whole[key], values, weights[defined], left_out[index])
            ends += studentised.clip(min(seen), max(seen)).tolist()
        intervals[key] = (min(ends), max(ends))
    return intervals


def share_interval(shares: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """Return the exact 95% interval of the mean of the groups' shares, which lie between 0 and 1.

    It is Clopper and Pearson's, on the effective number of groups (Korn and Graubard, 1998). That is their number where
    each share is 0 or 1, and higher where the shares vary less.
    """
    weights = np.full(len(shares), 1 / len(shares)) if weights is None else weights / weights.sum()
    mean, effective = float(np.clip(weights @ shares, 0, 1)), 1 / np.sum(weights**2)
    if 1e-9 < mean < 1 - 1e-9:
        spread = weights @ (shares - mean) ** 2 / (mean * (1 - mean))  # 1 where each share is 0 or 1
        # One more group is taken to be all or nothing, so that a few which happen to agree don't look certain.
        student = special.ndtri(_TAIL) / special.stdtrit(max(effective - 1, 1), _TAIL)
        effective = max(effective, student**2 * (effective + 1) / (spread + 1 / effective))
    hits, misses = mean * effective, (1 - mean) * effective
    low = special.betaincinv(hits, misses + 1, _TAIL) if mean > 1e-9 else 0.0
    high = special.betaincinv(hits + 1, misses, 1 - _TAIL) if mean < 1 - 1e-9 else 1.0
    return float(low), float(high)


def _studentised(estimate: float, draws: np.ndarray, weights: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """Return the ends of the bootstrap-t interval, if it has any. A draw's error comes from its groups' jackknife."""
    if not np.isfinite(left_out).all() or (spread := left_out.std()) < 1e-12:
        return np.empty(0)
    influence, shares = (left_out - left_out.mean()) / spread, weights / len(left_out)
    relative_error = np.sqrt(np.maximum(shares @ influence**2 - (shares @ influence) ** 2, _LEAST_RELATIVE_ERROR**2))
    return estimate - np.quantile((draws - estimate) / relative_error, [_TAIL, 1 - _TAIL])
