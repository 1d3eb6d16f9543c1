"""Promises that are calibrated on groups of cases that did not choose the model.

The outer outline's misses only grow with its level, and the poor cases that are accepted only grow as the threshold
falls. So conformal risk control (Angelopoulos et al., 2024) bounds the mean of both.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.arrays import by_slabs, foreground
from trustseg.metrics.undefined import group_weights

LEVELS = np.concatenate([[0], np.geomspace(1e-5, 0.02, 34)[:-1], np.arange(1, 26) / 50])


def within_bound(risk: np.ndarray, groups: int, bound: float) -> np.ndarray:
    """Tell where the groups' mean loss stays within `bound`, even with one more group that has the worst loss, 1."""
    return (groups * risk + 1) / (groups + 1) <= bound + 1e-12


def groups_needed(bound: float) -> int:
    """Return the fewest calibration groups with which a risk of at most `bound` can be promised."""
    return math.ceil(1 / bound - 1 - 1e-9)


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
    return by_slabs(lambda slab: (1 - slab[0]).clip(0) >= np.float32(level), probability, bool)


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
        if self.groups < groups_needed(max_miss):
            return None
        return float(LEVELS[within_bound(np.array(self.curve), self.groups, max_miss)].max(initial=0))


@dataclass(frozen=True)
class CalibrationScores:
    """The expected and the true Dice of calibration cases that nothing else sends to review.

    `groups`, `cases` and `group_sizes` count the other cases too. Where an older format lacks a count, the cases that
    are listed stand in for it, which can only overstate the risk.
    """

    groups: int = 0
    group: tuple[int, ...] = ()
    expected: tuple[float, ...] = ()
    dice: tuple[float, ...] = ()
    cases: int = 0  # format 1 lacks it
    group_sizes: tuple[int, ...] = ()  # formats 1 and 2 lack them

    @property
    def typical(self) -> float:
        return float(np.median(self.expected)) if self.expected else 0.5

    def accept_from(self, min_dice: float, max_poor: float, as_groups: int = 0) -> float | None:
        """Return the lowest expected Dice from which at most `max_poor` of all cases are accepted though poor.

        A case is poor if its Dice is below `min_dice`, and none is accepted that is expected to be. The bound is proven
        for the mean over groups. The plain share of cases must keep it too, since large groups may be the hard ones.
        Returns None with too few groups. `as_groups` takes these scores as a sample of that many groups.
        """
        if (groups := as_groups or self.groups) < groups_needed(max_poor):
            return None
        expected, group = np.array(self.expected), np.array(self.group, int)
        sizes = np.array(self.group_sizes) if self.group_sizes else np.bincount(group)
        poor = np.flatnonzero((np.array(self.dice) < min_dice) & (expected >= min_dice))
        poor = poor[np.argsort(-expected[poor])]  # in the order in which a falling threshold lets them through
        by_group = np.cumsum(1 / sizes[group[poor]]) / self.groups
        by_case = np.arange(1, poor.size + 1) / max(self.cases, expected.size)
        too_many = poor[~within_bound(np.maximum(by_group, by_case), groups, max_poor)]
        return math.nextafter(expected[too_many[0]], math.inf) if too_many.size else min_dice
