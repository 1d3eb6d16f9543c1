"""Checking and cutting up the arrays that metrics are given. Private."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from trustseg.errors import InputError

IGNORE = 255  # the class index of a pixel that takes no part in losses or metrics
CHUNK = 1 << 18  # pixels handled at once: bounds memory, and keeps float32 sums of ones exact

Box = tuple[slice, ...]


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


def flat(stack: np.ndarray) -> np.ndarray:
    """(n, *spatial) -> (n, pixels)."""
    return stack.reshape(len(stack), -1)


def foreground(labels: np.ndarray) -> np.ndarray:
    return (labels != 0) & (labels != IGNORE)


def marked_by_any(masks: np.ndarray) -> np.ndarray:
    """(R, *spatial) -> (*spatial) bool: where at least one mask holds a foreground class."""
    marked = foreground(masks[0])
    for mask in masks[1:]:
        marked |= foreground(mask)
    return marked


def top_class(labels: np.ndarray) -> int:
    """The highest class index in use."""
    top = int(labels.max(initial=0))
    return top if top != IGNORE else int(labels.max(initial=0, where=labels != IGNORE))


def bounding_box(marked: np.ndarray, margin: int = 0) -> Box | None:
    """The smallest box around the non-zero pixels, grown by `margin` within the image. None if there are none."""
    box = []
    for axis, size in enumerate(marked.shape):
        others = tuple(other for other in range(marked.ndim) if other != axis)
        hits = np.flatnonzero(marked.any(axis=others))
        if not hits.size:
            return None
        box.append(slice(max(int(hits[0]) - margin, 0), min(int(hits[-1]) + 1 + margin, size)))
    return tuple(box)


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
    """Predicted class indices. Refuses 255, so that a 0/255 picture is not scored as an empty mask."""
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
