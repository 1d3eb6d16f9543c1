"""Checking the arrays that metrics are given."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trustseg.arrays import IGNORE, foreground, top_class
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


def unambiguous(metric: Callable[..., float]) -> Callable[..., float]:
    """Wrap a public metric to refuse masks of only 0 and 255, which would count as empty, unless `ignore=255`."""
    signature = inspect.signature(metric)
    name = "reference" if "reference" in signature.parameters else "masks"

    @functools.wraps(metric)
    def checked(*arguments: Any, ignore: int | None = None, **options: Any) -> float:
        if ignore not in (None, IGNORE):
            raise InputError(f"`ignore` is {ignore}, but only 255 marks ignored pixels.", "Set those pixels to 255.")
        score = metric(*arguments, **options)  # first, since it checks the shapes
        drawn = signature.bind(*arguments, **options).arguments[name]
        masks = [as_labels(np.atleast_1d(mask), name) for mask in ([drawn] if name == "reference" else drawn)]
        two_valued = any(mask.min() == 0 and mask.max() == IGNORE for mask in masks)
        if ignore is None and two_valued and not any(foreground(mask).any() for mask in masks):
            raise InputError(
                f"`{name}` holds only 0 and 255. Since 255 marks ignored pixels, it would be scored as empty.",
                f"For masks stored as 0/255, pass `{name} > 0`. If those pixels are to be ignored, add `ignore=255`.",
            )
        return score

    keyword = inspect.Parameter("ignore", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=int | None)
    checked.__module__ = "trustseg.metrics"  # where pickle finds it, for worker processes
    vars(checked)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), keyword])
    return checked
