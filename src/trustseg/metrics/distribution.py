"""Scores of whether a model's spread matches the raters': GED, Hungarian-matched IoU and NCC."""

import math

import numpy as np
from numpy.typing import ArrayLike

from trustseg.arrays import IGNORE, chunks, flat, top_class
from trustseg.errors import InputError
from trustseg.metrics.arguments import as_outlines, as_panel
from trustseg.metrics.overlap import pairwise_iou
from trustseg.votes import took_part, vote_counts, voters


def ged(samples: ArrayLike, masks: ArrayLike) -> float:
    """The squared generalised energy distance between (n, *spatial) samples and (R, *spatial) masks. Lower is better.

    The distance is 1 − IoU, and 0 between two empty masks. Each mask is paired with itself too, so the value falls as
    n grows: state n beside it. NaN if every pixel is ignored.
    """
    drawn, panel = _samples_and_panel(samples, masks)
    if not len(panel):
        return math.nan
    n = len(drawn)
    both = np.concatenate([drawn, panel])
    distance = 1 - pairwise_iou(both, both)
    return float(2 * distance[:n, n:].mean() - distance[:n, :n].mean() - distance[n:, n:].mean())


def hm_iou(samples: ArrayLike, masks: ArrayLike) -> float:
    """The mean IoU of the best matching between (n, *spatial) samples and (R, *spatial) masks. Higher is better.

    Every rater takes an equal share of the samples: by assignment if R divides n, otherwise by optimal transport.
    Two empty masks have IoU 1. NaN if every pixel is ignored.
    """
    from scipy import optimize, sparse

    drawn, panel = _samples_and_panel(samples, masks)
    if not len(panel):
        return math.nan
    iou = pairwise_iou(drawn, panel)
    n, raters = iou.shape
    if n % raters == 0:
        repeated = np.tile(iou, n // raters)
        return float(repeated[optimize.linear_sum_assignment(repeated, maximize=True)].mean())
    margins = sparse.vstack(
        [sparse.kron(sparse.eye(n), np.ones((1, raters))), sparse.kron(np.ones((1, n)), sparse.eye(raters))]
    )
    plan = optimize.linprog(-iou.ravel(), A_eq=margins, b_eq=[raters] * n + [n] * raters)
    return float(abs(plan.fun) / (n * raters))


def ncc(uncertainty: ArrayLike, masks: ArrayLike) -> float:
    """Pearson's correlation between a (*spatial) uncertainty map and the variance of (R, *spatial) masks.

    The variance is that of the one-hot votes, summed over classes. Where it is the same everywhere, as when the raters
    agree, there is nothing to find: the result is NaN, to be left out of means. Otherwise a constant map scores 0.
    """
    values = np.asarray(uncertainty)
    panel = flat(as_panel(masks, values.shape, "uncertainty"))
    if not (np.isfinite(values.min()) and np.isfinite(values.max())):
        raise InputError("`uncertainty` holds NaN or infinite values.", "Pass a finite map.")
    values, classes = values.reshape(-1), top_class(panel) + 1
    origin = None
    pixels, sums, products = 0, np.zeros(2), np.zeros((2, 2))
    for part in chunks(len(values)):
        counts = vote_counts(panel[:, part], classes)
        cast = voters(counts)
        variance = 1 - np.square(counts, dtype=np.float64).sum(axis=0) / np.square(np.maximum(cast, 1), dtype=float)
        pairs = np.stack([variance, values[part]])
        if not cast.all():
            pairs = pairs[:, cast > 0]
        if pairs.size:
            # Measured from the first pixel, a constant map has a spread of exactly 0.
            origin = pairs[:, :1].copy() if origin is None else origin
            pairs -= origin
            pixels = pixels + pairs.shape[1]
            sums = sums + pairs.sum(axis=1)
            products = products + pairs @ pairs.T
    spread = products - np.outer(sums, sums) / max(pixels, 1)
    if spread[0, 0] <= 0:
        return math.nan
    if spread[1, 1] <= 0:
        return 0.0
    return float(np.clip(spread[0, 1] / math.sqrt(spread[0, 0] * spread[1, 1]), -1, 1))


def _samples_and_panel(samples: ArrayLike, masks: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Flatten samples and masks to (count, pixels). Drop absent raters, and pixels that are unrated or background."""
    drawn = as_outlines(samples, "samples")
    panel = flat(as_panel(masks, drawn.shape[1:], "samples"))
    drawn = flat(drawn)
    keep = np.flatnonzero((drawn.max(axis=0) | panel.max(axis=0)).astype(bool) & (panel.min(axis=0) != IGNORE))
    if not keep.size:
        return np.zeros((len(drawn), 1), np.uint8), np.zeros((took_part(panel).sum(), 1), np.uint8)
    return drawn.take(keep, axis=1), panel.take(keep, axis=1)[took_part(panel)]
