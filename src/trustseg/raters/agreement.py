"""How far raters agree: Dice between pairs, and Krippendorff's alpha."""

import math
from dataclasses import dataclass, field

import numpy as np

from trustseg.arrays import IGNORE, chunks, flat
from trustseg.metrics.overlap import pairwise_dice
from trustseg.votes import vote_counts, voters


def dice_between(masks: np.ndarray) -> np.ndarray:
    """(R, *spatial) -> (R, R). NaN on the diagonal, and for two raters who have no rated pixel in common."""
    dice = pairwise_dice(masks, masks)
    np.fill_diagonal(dice, np.nan)
    if masks.max() == IGNORE:
        for first, second in np.argwhere(np.triu(dice == 1)):
            if np.maximum(masks[first], masks[second]).min() == IGNORE:
                dice[first, second] = dice[second, first] = np.nan
    return dice


def standing(dice: np.ndarray) -> np.ndarray:
    """(R, R) -> (R, 2): each rater's median Dice with the others, and the median of that in a panel without them.

    Medians, so that one rater's error doesn't lower the standing of the rest.
    """
    without = np.array([_medians(np.where(np.arange(len(dice)) == rater, np.nan, dice)) for rater in range(len(dice))])
    np.fill_diagonal(without, np.nan)
    return np.stack([_medians(dice), _medians(without)], axis=1)


def _medians(rows: np.ndarray) -> np.ndarray:
    """Of the defined values in each row. Unlike np.nanmedian, quick on small tables and silent on rows of NaN."""
    ranked, count, row = np.sort(rows, axis=1), (~np.isnan(rows)).sum(axis=1), np.arange(len(rows))
    return (ranked[row, (count - 1) // 2] + ranked[row, count // 2]) / 2


@dataclass
class Alpha:
    """Krippendorff's alpha for nominal data, with pixels as units. Pixels with fewer than two votes don't count."""

    disagreement: float = 0.0  # the sum of the coincidence matrix off its diagonal
    votes: np.ndarray = field(default_factory=lambda: np.zeros(IGNORE))  # per class

    def add(self, masks: np.ndarray, classes: int) -> None:
        panel = flat(masks)
        for part in chunks(panel.shape[1]):
            counts = vote_counts(panel[:, part], classes)
            cast = voters(counts)
            self.votes[:classes] += (counts * (cast > 1)).sum(axis=1)
            split = counts.take(np.flatnonzero(counts.max(axis=0) < cast), axis=1).astype(float)
            total = split.sum(axis=0)
            self.disagreement += float(((total**2 - (split**2).sum(axis=0)) / (total - 1)).sum())

    @property
    def value(self) -> float:
        """1 is perfect agreement and 0 is chance. NaN if only one class was ever chosen."""
        total = self.votes.sum()
        by_chance = float(self.votes @ (total - self.votes))
        return float(1 - (total - 1) * self.disagreement / by_chance) if by_chance else math.nan
