"""The FGRM paper's two scores of whether a model is confident where it is right: top-label ECE and MI."""

import math

import numpy as np
from numpy.typing import ArrayLike

from trustseg.arrays import IGNORE, chunks, flat
from trustseg.metrics.arguments import as_probability_and_panel

BINS = 5
_LEVELS = 256
_KERNEL_WIDTH = 0.4  # in levels
_REACH = 2  # levels; beyond, the kernel's weight is below 1e-8


def _confidence_and_accuracy(probability: ArrayLike, masks: ArrayLike) -> np.ndarray:
    """Return (2, rated pixels): the top class's probability, and that class's share of the votes."""
    predicted, panel = map(flat, as_probability_and_panel(probability, masks))
    parts = []
    for part in chunks(panel.shape[1]):
        values, drawn = predicted[:, part], panel[:, part]
        cast, agreeing = (drawn != IGNORE).sum(0), (drawn == values.argmax(0)).sum(0)
        parts.append(np.stack([values.max(0), agreeing / np.maximum(cast, 1)], dtype=np.float32)[:, cast > 0])
    return np.concatenate(parts, 1)


def top_label_ece(probability: ArrayLike, masks: ArrayLike) -> float:
    """Calibration error of the top class's probability against the share of raters who chose that class.

    (K, *spatial) and (R, *spatial), in five equal bins that include their upper edge. NaN if no pixel is rated.
    """
    confidence, right = _confidence_and_accuracy(probability, masks)
    index = np.searchsorted(np.arange(1, BINS, dtype=np.float32) / BINS, confidence)
    return float(np.abs(np.bincount(index, confidence - right, BINS)).sum() / (len(confidence) or math.nan))


def confidence_mi(probability: ArrayLike, masks: ArrayLike) -> float:
    """Normalised mutual information 2 I / (H + H) between "a rater agrees" and the top class's probability.

    Both are scaled to 0 … 255 and binned softly, as in the FGRM code. NaN if no pixel is rated.
    """
    confidence, right = _confidence_and_accuracy(probability, masks)
    if not len(confidence):
        return math.nan
    by_outcome = np.zeros((2, _LEVELS + 2 * _REACH))
    for part in chunks(len(confidence)):
        level = confidence[part].clip(0, 1) * np.float32(_LEVELS - 1)
        nearest = np.rint(level)
        for offset in range(-_REACH, _REACH + 1):
            index = nearest.astype(np.intp) + offset + _REACH
            weight = _kernel(nearest + offset - level)
            by_outcome += [np.bincount(index, weight * w, by_outcome.shape[1]) for w in (1 - right[part], right[part])]
    # Wrong and right lie at the two ends of their scale, where each spills over into its neighbours alike.
    spill = _kernel(np.arange(_REACH + 1, dtype=np.float32))
    joint = (by_outcome[:, None, _REACH:-_REACH] * spill[:, None]).reshape(-1, _LEVELS)
    apart = _entropy(joint.sum(0)) + _entropy(joint.sum(1))
    return max(0.0, 2 * (apart - _entropy(joint)) / apart)


def _kernel(distance: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.square(distance / _KERNEL_WIDTH))


def _entropy(weights: np.ndarray) -> float:
    shares = weights[weights > 0] / weights.sum()
    return float(-(shares * np.log(shares)).sum())
