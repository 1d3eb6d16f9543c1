"""Sensitivity and false positives by object. Each rater of a case is the reference in turn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.metrics.undefined import ratio

USUAL_FALSE_POSITIVES = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # a case; where FROC curves are compared


@dataclass(frozen=True)
class Point:
    sensitivity: float
    false_positives: float  # a case
    cases: int

    @classmethod
    def of(cls, counts: np.ndarray) -> "Point":
        """Sum (cases, 3) counts of objects found, false positives, and the objects that the reference marked."""
        found, false, marked = np.reshape(counts, (-1, 3)).sum(0)
        return cls(ratio(found, marked), ratio(false, len(counts)), len(counts))


@dataclass(frozen=True)
class Froc:
    """A FROC curve, with a point for each rank at which a list of objects can be cut, from the shortest list up."""

    false_positives: list[float]
    sensitivity: list[float]

    @classmethod
    def of(cls, ranks: Sequence[np.ndarray], hits: Sequence[np.ndarray], marked: float) -> "Froc":
        """Make the curve from each case's (n,) ranks and (R, n) hits (1, 0 or NaN), of `marked` objects in all."""
        levels, level = np.unique(-np.concatenate(ranks), return_inverse=True)
        false, found = (
            np.bincount(level, np.concatenate([np.mean(case == value, 0) for case in hits]), levels.size).cumsum()
            for value in (0, 1)
        )
        return cls((false / len(ranks)).tolist(), [ratio(count, marked) for count in found])

    def sensitivity_at(self, false_positives: float) -> float:
        """Return the sensitivity of the longest list that has at most this many false positives a case."""
        return [0.0, *self.sensitivity][np.searchsorted(self.false_positives, false_positives + 1e-9)]

    def corners(self) -> "Froc":
        """Return the curve without the points that lie on a level stretch between two others."""
        rises = np.diff(self.sensitivity) != 0
        kept = np.flatnonzero(np.r_[True, rises] | np.r_[rises, True])[: len(self.sensitivity)]
        return Froc([self.false_positives[at] for at in kept], [self.sensitivity[at] for at in kept])
