"""How far raters agree: Dice between pairs, Krippendorff's alpha, and when one rater is an outlier."""

import math
from dataclasses import dataclass, field

import numpy as np

from trustseg.arrays import IGNORE
from trustseg.metrics.overlap import mean_over_classes, overlaps
from trustseg.metrics.undefined import ratio
from trustseg.votes import vote_counts, voters

# An outlier's mismatch with the others is at least twice theirs, by a margin that is neither small nor chance.
MISMATCH_RATIO = 2.0
MIN_SHORTFALL = 0.05
MIN_STANDARD_ERRORS = 3.0
MIN_CASES = 5


def dice_between(patterns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The (R, R) Dice between raters, from (R, P) patterns of votes and the number of pixels that show each.

    It is NaN on the diagonal, and for two raters who have no rated pixel in common.
    """
    shared, total = overlaps(patterns, patterns, weights=weights)
    rated = (patterns != IGNORE).astype(np.float32)
    dice = np.where(rated @ rated.T > 0, mean_over_classes(2 * shared, total), np.nan)
    np.fill_diagonal(dice, np.nan)
    return dice


def dice_of_pair(first: np.ndarray, second: np.ndarray) -> float:
    shared, total = overlaps(first[None], second[None])
    return float(mean_over_classes(2 * shared, total)[0, 0])


def median_dice(dice: np.ndarray) -> np.ndarray:
    """(R, R) -> (R, 2): each rater's median Dice with the others, and the median of that in a panel without them.

    Medians, so that one rater's error doesn't lower the figures of the rest.
    """
    without = np.array([_medians(np.where(np.arange(len(dice)) == rater, np.nan, dice)) for rater in range(len(dice))])
    np.fill_diagonal(without, np.nan)
    return np.stack([_medians(dice), _medians(without)], axis=1)


def _medians(rows: np.ndarray) -> np.ndarray:
    """The median of each row's defined values. Unlike np.nanmedian, quick on small tables and silent on rows of NaN."""
    ranked = np.sort(rows, axis=1)
    count = (~np.isnan(rows)).sum(axis=1)
    row = np.arange(len(rows))
    return (ranked[row, (count - 1) // 2] + ranked[row, count // 2]) / 2


@dataclass
class Alpha:
    """Krippendorff's alpha for nominal data, with pixels as units. Pixels with fewer than two votes don't count."""

    disagreement: float = 0.0  # the sum of the coincidence matrix off its diagonal
    votes: np.ndarray = field(default_factory=lambda: np.zeros(IGNORE))  # per class

    def add(self, patterns: np.ndarray, weights: np.ndarray, classes: int) -> None:
        """Count (R, P) patterns of votes, each of which stands for `weights` pixels."""
        counts = vote_counts(patterns, classes).astype(float)
        cast = voters(counts)
        self.votes[:classes] += counts @ (weights * (cast > 1))
        self.disagreement += float((cast**2 - (counts**2).sum(axis=0)) / np.maximum(cast - 1, 1) @ weights)

    @property
    def value(self) -> float:
        """1 is perfect agreement and 0 is chance. NaN if only one class was ever chosen."""
        total = self.votes.sum()
        by_chance = float(self.votes @ (total - self.votes))
        return float(1 - (total - 1) * self.disagreement / by_chance) if by_chance else math.nan


@dataclass(slots=True)
class RunningMean:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        if not math.isnan(value):
            self.count += 1
            self.total += value
            self.squares += value**2

    @property
    def value(self) -> float:
        return ratio(self.total, self.count)

    @property
    def standard_error(self) -> float:
        return math.sqrt(ratio(max(self.squares - self.total * self.value, 0), self.count * (self.count - 1)))


def stands_out(shortfall: float, peer_mismatch: float, by_case: RunningMean) -> bool:
    """Whether a rater's `shortfall`, their mismatch beyond the others', is large and, by its cases, no chance."""
    return (
        by_case.count >= MIN_CASES
        and shortfall >= max(MIN_SHORTFALL, (MISMATCH_RATIO - 1) * peer_mismatch)
        and by_case.value > 0
        and by_case.value >= MIN_STANDARD_ERRORS * by_case.standard_error
    )
