"""How far raters agree: Dice between pairs, and Krippendorff's alpha."""

import math
from dataclasses import dataclass, field

import numpy as np

from trustseg.metrics.arrays import IGNORE, chunks, flat
from trustseg.metrics.overlap import pairwise_dice
from trustseg.metrics.votes import vote_counts, voters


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
    """(R, R) -> (R, 2): each rater's median Dice with the others, and the median among the others."""
    first, second = np.nonzero(np.triu(~np.isnan(dice)))
    order = np.argsort(dice[first, second])
    first, second = first[order], second[order]
    ranked = dice[first, second]
    involved = [(first == rater) | (second == rater) for rater in range(len(dice))]
    return np.array([(_middle(ranked[own]), _middle(ranked[~own])) for own in involved])


def _middle(ranked: np.ndarray) -> float:
    return float(ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2 if ranked.size else math.nan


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
