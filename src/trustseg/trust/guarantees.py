"""Promises that are calibrated on groups of cases that did not choose the model.

Both count a future group as one more calibration group, and assume the worst of it. The outer outline's misses only
grow with the level, so conformal risk control (Angelopoulos et al., 2024) bounds their mean. A stricter threshold for
accepting need not give a better mean Dice, so each is tested, as in Learn then Test (Angelopoulos et al., 2021).
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.arrays import foreground
from trustseg.metrics.undefined import group_weights
from trustseg.trust.gaffke import gaffke_p_value

LEVELS = np.concatenate([[0], np.geomspace(1e-5, 0.02, 34)[:-1], np.arange(1, 26) / 50])
CONFIDENCE = 0.9
# Thresholds for accepting, as a share of the way from the target to 1. The best of many would often be a lucky one.
_STEPS = (0.0, 0.25)
_RISK = (1 - CONFIDENCE) / len(_STEPS)
MOST_GROUPS = 1000  # that are worth naming as needed
_LEAST_TO_FORETELL = 3
_OFFERS = tuple(twentieths / 20 for twentieths in range(19, 9, -1))


def miss_curves(probability: np.ndarray, masks: np.ndarray) -> dict[int, np.ndarray]:
    """For each of LEVELS, return the share of the raters' marks with a lower foreground probability.

    There is a curve for each class that they marked, and one of all classes together under the key 0.
    """
    counts = np.zeros((len(probability), len(LEVELS) + 1))  # marks by class, and by how many levels they reach
    for mask in masks:
        marked = foreground(mask)
        chances = (1 - probability[0][marked]).clip(0)
        reached = np.searchsorted(LEVELS.astype(chances.dtype), chances, side="right")
        cells = np.ravel_multi_index((mask[marked], reached), counts.shape)
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    counts[0] = counts.sum(0)
    return {label: row.cumsum()[:-1] / row.sum() for label, row in enumerate(counts) if row.any()}


def outer_outline(probability: np.ndarray, level: float) -> np.ndarray:
    return (1 - probability[0]).clip(0) >= np.float32(level)


@dataclass(frozen=True)
class RiskCurve:
    """The share of marks that was missed at each of LEVELS, averaged within each group and then over groups."""

    groups: int = 0
    curve: tuple[float, ...] = ()

    @classmethod
    def of(cls, curves: Sequence[np.ndarray], groups: Sequence[str]) -> "RiskCurve":
        if not len(curves):
            return cls()
        return cls(len(set(groups)), tuple(np.average(curves, 0, group_weights(groups)).tolist()))

    def level(self, max_miss: float) -> float | None:
        """Return the highest level that keeps the promise, or None with too few groups."""
        if self.groups < groups_for_outline(max_miss):
            return None
        kept = (self.groups * np.array(self.curve) + 1) / (self.groups + 1) <= max_miss + 1e-12
        return float(LEVELS[kept].max(initial=0))


def groups_for_outline(max_miss: float) -> int:
    return math.ceil(1 / max_miss - 1 - 1e-9)


@dataclass(frozen=True)
class CalibrationScores:
    """The expected and the true Dice of calibration cases that nothing else sends to review."""

    groups: int = 0
    group: tuple[int, ...] = ()
    expected: tuple[float, ...] = ()
    dice: tuple[float, ...] = ()
    cases: int = 0  # with those that something else sends to review

    @property
    def typical(self) -> float:
        return float(np.median(self.expected)) if self.expected else 0.5

    def share_from(self, threshold: float) -> float:
        return sum(expected >= threshold for expected in self.expected) / max(self.cases, len(self.expected), 1)

    def groups_needed(self, min_dice: float) -> int | None:
        """About how many calibration groups would keep the promise, if they scored like these. None if no number."""
        needed = []
        for step in _STEPS:
            means = self._group_means(min_dice + step * (1 - min_dice))
            if means.size >= _LEAST_TO_FORETELL and means.mean() > min_dice:

                def passes(groups: int, means: np.ndarray = means) -> bool:
                    count = max(groups * means.size // self.groups, 1)
                    stretched = np.sort(means)[((np.arange(count) + 0.5) * means.size / count).astype(int)]
                    return gaffke_p_value(stretched, min_dice) <= _RISK

                needed.append(bisect_left(range(MOST_GROUPS + 1), True, self.groups + 1, key=passes))
        return min(needed, default=None)

    def accept_from(self, min_dice: float) -> float | None:
        """The lowest expected Dice that keeps the promise; None if there is none.

        None is below `min_dice`: good cases could carry a poor one, and nobody wants that.
        """
        for step in _STEPS:
            threshold = min_dice + step * (1 - min_dice)
            means = self._group_means(threshold)
            if means.size and means.mean() > min_dice and gaffke_p_value(means, min_dice) <= _RISK:
                return threshold
        return None

    def most_promised(self, below: float) -> float | None:
        """The highest mean Dice that can be offered instead. The offers share the risk, as the best is picked."""
        for dice in _OFFERS:
            threshold = self.accept_from(dice) if dice < below else None
            if threshold is not None and gaffke_p_value(self._group_means(threshold), dice) <= _RISK / len(_OFFERS):
                return dice
        return None

    def _group_means(self, threshold: float) -> np.ndarray:
        """The mean Dice of the accepted cases, for each group that has any."""
        accepted = np.array(self.expected) >= threshold
        group = np.unique(np.array(self.group)[accepted], return_inverse=True)[1]
        return np.bincount(group, np.array(self.dice)[accepted]) / np.bincount(group)


def groups_for_accepting(min_dice: float) -> int:
    """Fewer could be luck even if all were perfect."""
    return math.ceil(math.log(_RISK) / math.log(min_dice))
