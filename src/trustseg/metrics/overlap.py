"""Dice, soft Dice, and overlaps between every pair of two sets of masks."""

import math

import numpy as np
from numpy.typing import ArrayLike

from trustseg.arrays import IGNORE, chunks, flat, marked_by_any, top_class
from trustseg.metrics.arguments import as_pair, as_probability_and_panel
from trustseg.votes import vote_counts, voters

TENTHS = (1, 3, 5, 7, 9)  # the thresholds of soft Dice


def dice(mask: ArrayLike, reference: ArrayLike) -> float:
    """Dice between two (*spatial) masks of class indices, averaged over the foreground classes that either holds.

    Two empty masks score 1, and an empty mask against a marked one 0. Pixels that are 255 in `reference` don't count;
    if all are, the result is NaN.
    """
    predicted, drawn = as_pair(mask, reference)
    if drawn.min() == IGNORE:
        return math.nan
    return float(pairwise_dice(predicted[None], drawn[None])[0, 0])


def soft_dice(probability: ArrayLike, masks: ArrayLike) -> float:
    """Dice between a (K, *spatial) probability and the vote share of (R, *spatial) masks, over five thresholds.

    Both are cut with ≥ at 0.1, 0.3, 0.5, 0.7 and 0.9, and the five Dice scores are averaged. At each threshold, the
    empty-mask rules are those of `dice`. NaN if every pixel is ignored.
    """
    predicted, panel = as_probability_and_panel(probability, masks)
    return float(soft_dices(flat(predicted), flat(panel)[None])[0])


def mean_over_classes(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Average ratios over axis 0, leaving out classes whose denominator is 0. 1 where that leaves none."""
    present = np.count_nonzero(denominator, axis=0)
    summed = (numerator / np.maximum(denominator, 1)).sum(axis=0)
    return np.where(present > 0, summed / np.maximum(present, 1), 1.0)


def overlaps(first: np.ndarray, second: np.ndarray, classes: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """|A ∩ B| and |A| + |B| for each foreground class and pair: (n, *spatial), (m, *spatial) -> two of (K - 1, n, m).

    A pair is compared on the pixels that neither of the two ignores.
    """
    classes = classes or max(top_class(first), top_class(second)) + 1
    first, second = flat(first), flat(second)
    shared, total = np.zeros((2, classes - 1, len(first), len(second)))
    for part in chunks(first.shape[1]):
        marked = np.flatnonzero(marked_by_any(first[:, part]) | marked_by_any(second[:, part]))
        left, right = first[:, part].take(marked, axis=1), second[:, part].take(marked, axis=1)
        left_out, right_out = left == IGNORE, right == IGNORE
        for index in range(1, classes):
            a, b = (left == index).astype(np.float32), (right == index).astype(np.float32)
            shared[index - 1] += a @ b.T
            total[index - 1] += _area_seen(a, right_out) + _area_seen(b, left_out).T
    return shared, total


def _area_seen(marked: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Each mask's area, less the part that each partner ignores."""
    area = marked.sum(axis=1, keepdims=True)
    return area - marked @ ignored.T.astype(np.float32) if ignored.any() else area


def pairwise_dice(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared, total = overlaps(first, second)
    return mean_over_classes(2 * shared, total)


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared, total = overlaps(first, second)
    return mean_over_classes(shared, total - shared)


def soft_dices(probability: np.ndarray, panels: np.ndarray) -> np.ndarray:
    """`soft_dice` of a (K, n) probability with each of (P, R, n) panels. NaN for one that ignores every pixel."""
    panels = panels.swapaxes(0, 1)
    shared, total = np.zeros((2, len(probability) - 1, len(TENTHS), panels.shape[1]))
    rated = np.zeros(panels.shape[1], bool)
    for part in chunks(panels.shape[2]):
        counts = vote_counts(panels[..., part], len(probability))
        cast: np.ndarray = voters(counts).astype(np.int16 if len(panels) < 3000 else np.int32)
        valid = cast > 0
        rated |= valid.any(1)
        tenfold = counts[1:].astype(cast.dtype) * 10
        for column, tenth in enumerate(TENTHS):
            ours = (probability[1:, None, part] >= tenth / 10) & valid
            theirs = (tenfold >= tenth * cast) & valid
            shared[:, column] += _counts(ours & theirs)
            total[:, column] += _counts(ours) + _counts(theirs)
    return np.where(rated, mean_over_classes(2 * shared, total).mean(0), np.nan)


def _counts(marked: np.ndarray) -> np.ndarray:
    """Along the last axis. Many times quicker than NumPy's own count along an axis."""
    return np.reshape([np.count_nonzero(row) for row in marked.reshape(-1, marked.shape[-1])], marked.shape[:-1])
