"""Helpers for figures that may be undefined (NaN)."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike


def mean_of_defined(values: ArrayLike) -> float:
    numbers = np.asarray(values, float)
    defined = numbers[~np.isnan(numbers)]
    return float(defined.mean()) if defined.size else math.nan


def means_of_defined(values: np.ndarray) -> np.ndarray:
    """Take `mean_of_defined` along the last axis."""
    counts = (~np.isnan(values)).sum(-1)
    return np.nansum(values, -1) / np.where(counts > 0, counts, np.nan)


class Means:
    """Computes `means_of_defined` for resampled indices, quickly enough for a bootstrap."""

    def __init__(self, values: np.ndarray) -> None:
        self._both = np.stack([np.nan_to_num(values), ~np.isnan(values)])

    def __call__(self, drawn: np.ndarray) -> np.ndarray:
        sums, counts = self._both @ np.bincount(drawn, minlength=self._both.shape[-1]).astype(float)
        return sums / np.where(counts > 0, counts, np.nan)


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def group_means(values: Iterable[tuple[str, float]]) -> np.ndarray:
    """Return the mean of each group's defined values, from (group, value) pairs."""
    groups: dict[str, list[float]] = {}
    for group, value in values:
        if not math.isnan(value):
            groups.setdefault(group, []).append(value)
    return np.array([np.mean(members) for members in groups.values()])


def group_weights(groups: Sequence[str]) -> np.ndarray:
    """Return a weight for each entry, such that the weights of every group sum to 1."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return 1 / sizes[group]
