"""Helpers for figures that may be undefined (NaN)."""

import math

import numpy as np
from numpy.typing import ArrayLike


def mean_of_defined(values: ArrayLike) -> float:
    numbers = np.asarray(values, float)
    defined = numbers[~np.isnan(numbers)]
    return float(defined.mean()) if defined.size else math.nan


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan
