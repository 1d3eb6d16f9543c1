"""Checking the arrays that metrics are given."""

import numpy as np
from numpy.typing import ArrayLike

from trustseg.arrays import IGNORE, top_class
from trustseg.errors import InputError


def as_labels(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.size == 0 or array.ndim == 0:
        raise InputError(f"`{name}` has shape {array.shape}, so it holds no mask.", "Pass an array of class indices.")
    if array.dtype in (np.uint8, np.bool_):
        return array.view(np.uint8)
    with np.errstate(invalid="ignore"):
        labels = array.astype(np.uint8)
    if not np.array_equal(labels, array):
        raise InputError(
            f"`{name}` holds values that are not whole numbers from 0 to 255.",
            "Pass class indices, with 255 for ignored pixels. Threshold a probability map first.",
        )
    return labels


def as_outlines(values: ArrayLike, name: str) -> np.ndarray:
    """Check predicted class indices. Refuse 255, so that a 0/255 picture is not scored as an empty mask."""
    labels = as_labels(values, name)
    if labels.max() == IGNORE:
        raise InputError(
            f"`{name}` holds 255, which marks ignored pixels and belongs only in the raters' masks.",
            "Pass class indices. For masks stored as 0/255, pass `mask > 0`.",
        )
    return labels


def as_pair(mask: ArrayLike, reference: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    predicted, drawn = as_outlines(mask, "mask"), as_labels(reference, "reference")
    if predicted.shape != drawn.shape:
        raise InputError(
            f"`mask` has shape {predicted.shape}, but `reference` has {drawn.shape}.", "Put both on the same grid."
        )
    return predicted, drawn


def as_panel(masks: ArrayLike, spatial: tuple[int, ...], beside: str) -> np.ndarray:
    panel = as_labels(masks, "masks")
    if panel.shape[1:] != spatial or not spatial:
        raise InputError(
            f"`masks` has shape {panel.shape}, but `{beside}` lies on a grid of {spatial}.",
            "Pass masks as (raters, *spatial), probability as (classes, *spatial) and samples as (n, *spatial).",
        )
    return panel


def as_probability_and_panel(probability: ArrayLike, masks: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    array = np.asarray(probability)
    panel = as_panel(masks, array.shape[1:], "probability")
    needed = max(top_class(panel) + 1, 2)
    if len(array) < needed:
        raise InputError(
            f"`probability` has {len(array)} channel(s), but the masks need {needed}.",
            "Pass one channel per class, background first; for two classes, np.stack([1 - p, p]).",
        )
    if not (array.min() >= -1e-3 and array.max() <= 1 + 1e-3):
        raise InputError("`probability` holds NaN or values outside 0 to 1.", "Pass probabilities, not logits.")
    return array, panel
