"""Conformal risk control (Angelopoulos et al., 2024) over groups of cases that did not choose the model.

Both rules count a future group as one more calibration group, and assume the worst of it. For the outer outline, whose
misses only grow with the level, exchangeable groups make that a proof. For accepting cases they don't, as a stricter
threshold need not give a better mean: that rule also needs the expected Dice to single out cases well above the target.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from trustseg.metrics.arrays import foreground

LEVELS = np.concatenate([[0], np.geomspace(1e-5, 0.02, 34)[:-1], np.arange(1, 26) / 50])
_CONFIDENCE = 0.95


def miss_curve(probability: np.ndarray, masks: np.ndarray) -> np.ndarray | None:
    """For each of LEVELS, the share of the raters' marks with a lower foreground probability. None if no marks."""
    marked = np.sort(np.concatenate([1 - probability[0][foreground(mask)] for mask in masks]).clip(0))
    return np.searchsorted(marked, LEVELS.astype(marked.dtype)) / marked.size if marked.size else None


def outer_outline(probability: np.ndarray, level: float) -> np.ndarray:
    return (1 - probability[0]).clip(0) >= np.float32(level)


@dataclass(frozen=True)
class Misses:
    """How much the outer outline missed at each of LEVELS, averaged within each group and then over groups."""

    groups: int = 0
    curve: tuple[float, ...] = ()

    @classmethod
    def of(cls, curves: Sequence[np.ndarray], groups: Sequence[str]) -> "Misses":
        if not len(curves):
            return cls()
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        return cls(len(sizes), tuple(np.average(curves, 0, 1 / sizes[group]).tolist()))

    def level(self, max_miss: float) -> float | None:
        """The tightest level that keeps the promise; None with too few groups."""
        if self.groups < groups_for_outline(max_miss):
            return None
        kept = (self.groups * np.array(self.curve) + 1) / (self.groups + 1) <= max_miss + 1e-12
        return float(LEVELS[kept].max(initial=0))


def groups_for_outline(max_miss: float) -> int:
    return math.ceil(1 / max_miss - 1 - 1e-9)


@dataclass(frozen=True)
class Results:
    """The expected and the true soft Dice of calibration cases that nothing else sends to review."""

    groups: int = 0
    group: tuple[int, ...] = ()
    expected: tuple[float, ...] = ()
    dice: tuple[float, ...] = ()

    def threshold(self, min_dice: float) -> float | None:
        """The lowest expected Dice that keeps the promise; None if there is none.

        Each group adds the surplus of its accepted cases' mean Dice over `min_dice`. Together they must make up for
        one more group that scores 0, and stand out from their own scatter.
        """
        if self.groups < groups_for_accepting(min_dice):
            return None
        sums, counts = np.zeros((2, max(self.group, default=0) + 1))
        order, lowest = np.argsort(self.expected)[::-1], None
        for place, index in enumerate(order):
            sums[self.group[index]] += self.dice[index] - min_dice
            counts[self.group[index]] += 1
            tied = place + 1 < len(order) and self.expected[order[place + 1]] == self.expected[index]
            if not tied and _is_safe(sums[counts > 0] / counts[counts > 0], min_dice):
                lowest = self.expected[index]
        return lowest

    def accept_from(self, min_dice: float) -> float | None:
        """The threshold, but never below `min_dice`: good cases could carry a poor one, and nobody wants that."""
        threshold = self.threshold(min_dice)
        return None if threshold is None else max(threshold, min_dice)


def _is_safe(surpluses: np.ndarray, min_dice: float) -> bool:
    """The second test is Student's, one-sided. It makes a threshold rarer where no cases are really that good."""
    count = len(surpluses)
    if count < 2 or surpluses.sum() < min_dice - 1e-9:
        return False
    return bool(surpluses.mean() >= special.stdtrit(count - 1, _CONFIDENCE) * surpluses.std(ddof=1) / math.sqrt(count))


def groups_for_accepting(min_dice: float) -> int:
    """Fewer could not make up for a bad group even if all were perfect, or would say too little about the order."""
    return max(math.ceil(min_dice / (1 - min_dice) - 1e-9), 9)
