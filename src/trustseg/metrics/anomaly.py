"""Scores of whether an uncertainty map rises where an image is corrupted, or shows something never seen."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from trustseg.arrays import IGNORE
from trustseg.errors import InputError
from trustseg.metrics.arguments import as_labels
from trustseg.metrics.undefined import ratio


def _map(values: ArrayLike, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != shape:
        raise InputError(f"`{name}` has shape {array.shape}, not {shape}.", "Put both arguments on the same grid.")
    if not (array.size and np.isfinite(array).all() and array.min() >= 0):
        raise InputError(f"`{name}` is empty, or holds NaN or negative values.", "Pass a map such as `epistemic`.")
    return array


def pixel_ratio(spoiled: ArrayLike, clean: ArrayLike) -> float:
    """PR: the sum of a corrupted image's uncertainty map over that of the clean image's. NaN if the latter is 0."""
    after, before = _map(spoiled, "spoiled", np.shape(clean)), _map(clean, "clean", np.shape(clean))
    return ratio(float(after.sum(dtype=float)), float(before.sum(dtype=float)))


def box_ratio(uncertainty: ArrayLike, box: ArrayLike) -> float:
    """BR: the share of a map's sum that lies where `box` is true. A flat map scores the box's share of the area."""
    values = _map(uncertainty, "uncertainty", np.shape(box))
    return ratio(float(values.sum(dtype=float, where=np.asarray(box, bool))), float(values.sum(dtype=float)))


def anomaly_scores(uncertainties: Sequence[ArrayLike], anomalies: Sequence[ArrayLike]) -> tuple[float, float]:
    """AUROC and average precision, over the pixels of all images, of finding the anomalies by uncertainty.

    Each mask is 1 on an anomaly, 0 elsewhere and 255 where ignored. NaN unless both 0 and 1 occur.
    """
    from sklearn.metrics import average_precision_score, roc_auc_score

    masks = [as_labels(mask, "anomalies") for mask in anomalies]
    if not masks or len(masks) != len(uncertainties) or any(((mask > 1) & (mask != IGNORE)).any() for mask in masks):
        raise InputError("`anomalies` needs a mask of 0, 1 and 255 for each map.", "Pass two lists of the same length.")
    pairs = zip(uncertainties, masks, strict=True)
    scores = np.concatenate([_map(values, "uncertainties", mask.shape)[mask != IGNORE] for values, mask in pairs])
    truth = np.concatenate([mask[mask != IGNORE] for mask in masks])
    if truth.all() or not truth.any():
        return math.nan, math.nan
    return float(roc_auc_score(truth, scores)), float(average_precision_score(truth, scores))
