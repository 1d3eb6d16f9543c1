"""Helpers for figures that may be undefined (NaN)."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike


def mean_of_defined(values: ArrayLike) -> float:
    numbers = np.asarray(values, float)
    defined = numbers[~np.isnan(numbers)]
    return float(defined.mean()) if defined.size else math.nan


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def group_means(values: Iterable[tuple[str, float]]) -> np.ndarray:
    """Of (group, value) pairs. Promises count each group once."""
    groups: dict[str, list[float]] = {}
    for group, value in values:
        if not math.isnan(value):
            groups.setdefault(group, []).append(value)
    return np.array([np.mean(own) for own in groups.values()])
