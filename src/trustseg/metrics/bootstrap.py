"""Confidence intervals that respect groups, such as the slices of one patient. Private."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np


def bootstrap_intervals(
    statistics: Callable[[np.ndarray], Mapping[str, float]], groups: Sequence[str], repeats: int = 1000, seed: int = 0
) -> dict[str, tuple[float, float]]:
    """95% percentile intervals of whatever `statistics(case indices)` returns, redrawing whole groups.

    One group says nothing about the next, so it gives no intervals. Nor does a statistic that is always NaN.
    """
    names, group = np.unique(np.asarray(groups), return_inverse=True)
    if len(names) < 2:
        return {}
    random, cases = np.random.default_rng(seed), np.arange(len(group))
    draws = []
    for _ in range(repeats):
        times = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        draws.append(statistics(np.repeat(cases, times[group])))
    intervals = {}
    for name in draws[0]:
        values = np.array([draw[name] for draw in draws])
        if np.isfinite(values).any():
            low, high = np.percentile(values[np.isfinite(values)], [2.5, 97.5])
            intervals[name] = (float(low), float(high))
    return intervals
