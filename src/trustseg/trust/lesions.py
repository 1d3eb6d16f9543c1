"""What is fitted to one class's candidates: their chances, the ranges of their sizes, and the guarantee by lesion.

A lower level only adds candidates to the list, and they are matched in their order. So a patient's share of missed
objects only grows with the level, and conformal risk control bounds its mean, as it does for the outer outline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy
from scipy import special

from trustseg.metrics.undefined import group_weights
from trustseg.trust.candidates import Candidates
from trustseg.trust.guarantees import RiskCurve
from trustseg.trust.intervals import LEAST_GROUPS, error_range
from trustseg.trust.lesion_marks import Marks

_USUAL_LEVEL = 0.1  # where a list that promises nothing is cut
_SUREST = 1e-3  # peaks nearer to 0 or 1 are not told apart
_PULL = 1.0  # towards a chance that equals the peak; it weighs about as much as a few candidates
_LEAST_UNIT = 0.2  # of error in a logarithm, where the narrow or wide outline is the usual one

Grouped = Sequence[tuple[str, Marks]]  # each case's group and marks


@dataclass(frozen=True)
class LesionFit:
    """The chances, ranges and risk curve of one lesion class. Unfitted, it knows and promises nothing."""

    misses: RiskCurve = field(default_factory=RiskCurve)
    chance: tuple[float, float] | None = None  # the slope and the offset from a peak's logit to the chance's
    size_errors: tuple[float, float] | None = None
    diameter_errors: tuple[float, float] | None = None

    @classmethod
    def fit(cls, choose: Grouped, kept: Grouped) -> "LesionFit":
        """Fit to the cases that chose the model and those that were kept apart. Only `kept` backs the guarantee."""
        cases = [*choose, *kept]
        if not any(marks.marked.any() for _, marks in cases):
            return cls()
        curves = [(curve, group) for group, marks in kept if (curve := marks.misses) is not None]
        misses = RiskCurve.of([curve for curve, _ in curves], [group for _, group in curves])
        errors = np.concatenate([_errors(marks).reshape(-1, 2) for _, marks in cases])
        groups = np.repeat([group for group, _ in cases], [marks.hits.size for _, marks in cases])
        drawn = np.isfinite(errors).all(1)
        size_errors, diameter_errors = (error_range(column, groups[drawn].tolist()) for column in errors[drawn].T)
        return cls(misses, _fit_chance(cases), size_errors, diameter_errors)

    def level(self, max_miss: float) -> float | None:
        """Return the highest level that keeps the promise. None if even the longest list can't."""
        return self.misses.level(max_miss) if self.least_promised <= max_miss + 1e-12 else None

    @property
    def least_promised(self) -> float:
        """The share of misses that the longest list can be held to."""
        groups = self.misses.groups
        return (groups * self.misses.curve[0] + 1) / (groups + 1) if groups else 1.0

    def chances(self, found: Candidates) -> np.ndarray:
        """Return the chance that a rater would mark each candidate, or NaN where that is not known."""
        slope, offset = self.chance or (math.nan, math.nan)
        return special.expit(slope * _logits(found.peaks) + offset)

    def ranges(self, found: Candidates) -> np.ndarray:
        """(2, n, 2): the low and the high `extents` that raters would draw, or NaN. They hold the reported ones."""
        low, high = np.array([errors or (math.nan, math.nan) for errors in (self.size_errors, self.diameter_errors)]).T
        centre, below, above = _scale(found)
        least, most = np.exp([centre + low.clip(max=0) * below, centre + high.clip(min=0) * above])
        return np.stack([np.minimum(least, found.reported), np.maximum(most, found.reported)])


@dataclass(frozen=True)
class Listing:
    """How one class's lesions are listed in one case."""

    fit: LesionFit
    promised: float | None  # the level that keeps the promise
    class_range: tuple[float, float] | None = None  # in pixels: the size range of the class as a whole

    @property
    def level(self) -> float:
        return _USUAL_LEVEL if self.promised is None else self.promised

    def ranges(self, found: Candidates) -> np.ndarray:
        """Return `LesionFit.ranges`. A mask's only lesion is its whole class, so it takes that class's size range."""
        ranges = self.fit.ranges(found)
        if self.class_range and found.in_mask.sum() == 1:
            ranges[:, found.in_mask.argmax(), 0] = np.multiply(self.class_range, found.grid.voxel_size or 1)
        return ranges

    def without_figures(self) -> "Listing":
        """Drop the chances and ranges, for a case that the held-out ones say nothing about."""
        return Listing(LesionFit(), self.promised)


def _logits(peaks: np.ndarray) -> np.ndarray:
    return special.logit(peaks.clip(_SUREST, 1 - _SUREST))


def _scale(found: Candidates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In logarithms: the usual outline's extents, and a unit of error below and above them."""
    narrow, centre, wide = np.log([found.narrow, found.usual, found.wide])
    return centre, centre - narrow + _LEAST_UNIT, wide - centre + _LEAST_UNIT


def _errors(marks: Marks) -> np.ndarray:
    centre, below, above = _scale(marks.found)
    off = np.log(marks.drawn) - centre
    return off / np.where(off > 0, above, below)


def _fit_chance(cases: Grouped) -> tuple[float, float] | None:
    """Platt scaling of the peak, to the share of raters who marked each candidate. Each group counts once."""
    if len({group for group, marks in cases if np.isfinite(marks.found.peaks).any()}) < LEAST_GROUPS:
        return None
    shares = group_weights([group for group, _ in cases])
    columns = (
        np.broadcast_arrays(marks.found.peaks, marks.hits, share / len(marks.hits))
        for (_, marks), share in zip(cases, shares, strict=True)
    )
    table = np.concatenate([np.reshape(column, (3, -1)) for column in columns], 1)
    peaks, hits, weights = table[:, np.isfinite(table).all(0)]
    features, start = np.stack([_logits(peaks), np.ones(peaks.size)]), np.array([1.0, 0.0])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits, moved = parameters @ features, parameters - start
        loss = weights @ (np.logaddexp(0, logits) - hits * logits) + _PULL * moved @ moved / 2
        return loss, features @ (weights * (special.expit(logits) - hits)) + _PULL * moved

    slope, offset = scipy.optimize.minimize(objective, start, jac=True, bounds=[(0, None), (None, None)]).x.tolist()
    return slope, offset
