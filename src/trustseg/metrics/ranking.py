"""Scores of whether a review order puts the bad cases first: AURC, AUCref and their curves."""

import numpy as np
from numpy.typing import ArrayLike

from trustseg.errors import InputError


def aurc(risks: ArrayLike, scores: ArrayLike) -> float:
    """The area under the risk-coverage curve, from (cases,) risks such as 1 − Dice. Lower is better.

    Cases are removed one at a time, highest score first, and the mean risk of the rest is integrated from coverage 1/n
    to 1. A constant risk r gives r (n − 1) / n. Tied cases share their risks, so input order is irrelevant.
    """
    return _area(*risk_coverage_curve(risks, scores))


def aucref(quality: ArrayLike, scores: ArrayLike, normalised: bool = False) -> float:
    """The area under the referral curve, from (cases,) qualities such as soft Dice. Higher is better.

    Cases are referred one at a time, highest score first, until 95% are gone, and the mean quality of the rest is
    integrated. That area cannot exceed 0.95; `normalised` divides it by the width covered. Ties are as in `aurc`.
    """
    referred, kept = referral_curve(quality, scores)
    steps = 19 * len(kept) // 20
    area = _area(referred[: steps + 1], kept[: steps + 1])
    if not normalised:
        return area
    return area / float(referred[steps]) if steps else float(kept[0])


def risk_coverage_curve(risks: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The share of cases kept, from 1/n up to 1, and their mean risk."""
    ordered = in_review_order(risks, scores)[::-1]
    kept = np.arange(1, len(ordered) + 1)
    return kept / len(ordered), np.cumsum(ordered) / kept


def referral_curve(quality: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The share of cases referred, from 0 up to 1 − 1/n, and the mean quality of the rest."""
    coverage, kept = risk_coverage_curve(quality, scores)
    return 1 - coverage[::-1], kept[::-1]


def share_caught(bad: ArrayLike, scores: ArrayLike, reviewed: float) -> float:
    """The share of the bad cases met by reviewing a share of all cases. A random order gives `reviewed` on average."""
    found = np.concatenate([[0], np.cumsum(in_review_order(bad, scores))])
    cases = len(found) - 1
    return float(np.interp(reviewed * cases, np.arange(cases + 1), found) / found[-1]) if found[-1] else np.nan


def in_review_order(values: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """Sort `values` by falling score, and average them within each tie."""
    numbers, keys = np.asarray(values, float), np.asarray(scores, float)
    if numbers.ndim != 1 or numbers.shape != keys.shape or not numbers.size:
        raise InputError(
            f"The values have shape {numbers.shape} and the scores {keys.shape}.",
            "Pass one value and one score per case, for at least one case.",
        )
    if not np.isfinite(numbers).all() or np.isnan(keys).any():
        raise InputError("The values or the scores hold NaN.", "Leave those cases out.")
    _, tie, sizes = np.unique(-keys, return_inverse=True, return_counts=True)
    return np.repeat(np.bincount(tie, numbers) / sizes, sizes)


def _area(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.sum(np.diff(x) * (y[1:] + y[:-1]) / 2))
