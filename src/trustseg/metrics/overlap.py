"""Dice, soft Dice, and overlaps between every pair of two sets of masks."""

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from trustseg.arrays import IGNORE, Box, chunks, class_boxes, class_pixels, flat, marked_by_any, top_class
from trustseg.metrics.arguments import as_pair, as_probability_and_panel
from trustseg.runtime.parallel import in_threads

T = TypeVar("T")

TENTHS = (1, 3, 5, 7, 9)  # the thresholds of soft Dice


def dice(mask: ArrayLike, reference: ArrayLike) -> float:
    """Dice between two (*spatial) masks of class indices, averaged over the foreground classes that either holds.

    Two empty masks score 1, and an empty mask against a marked one 0. Pixels that are 255 in `reference` don't count;
    if all are, the result is NaN.
    """
    predicted, drawn = as_pair(mask, reference)
    if drawn.min() == IGNORE:
        return math.nan
    return mean_dice(class_overlaps(predicted, drawn, IGNORE))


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


def for_each_class(
    measure: Callable[[np.ndarray, np.ndarray], T],
    mask: np.ndarray,
    reference: np.ndarray,
    boxes: Mapping[int, Box] | None = None,
) -> dict[int, T]:
    """Measure each class that either mask holds, from its pixels in both, cropped to their bounding box.

    Pixels that `reference` ignores are background in both. `boxes` are the two masks' `class_boxes`, if known.
    """
    boxes = class_boxes(mask, reference) if boxes is None else boxes

    def of_class(label: int) -> T | None:
        box = boxes[label]
        predicted = class_pixels(mask, label, box) & ~class_pixels(reference, IGNORE, box)
        drawn = class_pixels(reference, label, box)
        return measure(predicted, drawn) if predicted.any() or drawn.any() else None

    results = zip(boxes, in_threads(of_class, boxes, mask.size), strict=True)
    return {label: result for label, result in results if result is not None}


def class_overlaps(
    mask: np.ndarray, reference: np.ndarray, classes: int, boxes: Mapping[int, Box] | None = None
) -> np.ndarray:
    """Count each foreground class's pixels in both masks, in `mask` and in `reference`: (3, K − 1)."""

    def count(predicted: np.ndarray, drawn: np.ndarray) -> list[int]:
        return [int(np.count_nonzero(marked)) for marked in (predicted & drawn, predicted, drawn)]

    counts = np.zeros((3, classes - 1))
    for label, column in for_each_class(count, mask, reference, boxes).items():
        counts[:, label - 1] = column
    return counts


def mean_dice(counts: np.ndarray) -> float:
    """The mean Dice of the classes that either mask holds, from their `class_overlaps`. Two empty masks score 1."""
    shared, predicted, drawn = counts
    return float(mean_over_classes(2 * shared, predicted + drawn))


def overlaps(
    first: np.ndarray, second: np.ndarray, classes: int | None = None, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Count |A ∩ B| and |A| + |B| by foreground class and pair: (n, *spatial), (m, *spatial) -> two (K − 1, n, m).

    A pair is compared on the pixels that neither of the two ignores. `weights` says how much each pixel counts.
    """
    classes = classes or max(top_class(first), top_class(second)) + 1
    first, second = flat(first), flat(second)
    shared, total = np.zeros((2, classes - 1, len(first), len(second)))
    for part in chunks(first.shape[1]):
        marked = np.flatnonzero(marked_by_any(first[:, part]) | marked_by_any(second[:, part]))
        left, right = first[:, part].take(marked, axis=1), second[:, part].take(marked, axis=1)
        left_out, right_out = left == IGNORE, right == IGNORE
        weight = np.float32(1) if weights is None else weights[part][marked]
        for index in range(1, classes):
            in_right = right == index
            a, b = (left == index) * weight, in_right * weight
            shared[index - 1] += a @ in_right.T.astype(np.float32)
            total[index - 1] += _area_seen(a, right_out) + _area_seen(b, left_out).T
    return shared, total


def _area_seen(marked: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Return each mask's area, less the part that each mask of the other set ignores."""
    area = marked.sum(axis=1, keepdims=True)
    return area - marked @ ignored.T.astype(np.float32) if ignored.any() else area


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared, total = overlaps(first, second)
    return mean_over_classes(shared, total - shared)


def soft_dices(probability: np.ndarray, panels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the `soft_dice` of a (K, n) probability with each of (P, R, n) panels; NaN if one ignores every pixel."""
    labels = range(1, len(probability))
    sums = np.array([_soft_overlaps(probability[label], panels, label, weights) for label in labels])
    rated = panels.min((1, 2)) != IGNORE
    return np.where(rated, mean_over_classes(2 * sums[:, 0], sums[:, 1]).mean(0), np.nan)


def soft_dice_of_mask(mask: np.ndarray, masks: np.ndarray) -> float:
    """`soft_dice` for a (*spatial) mask, which passes every threshold where it holds a class."""
    sums = np.zeros((IGNORE, 2, len(TENTHS), 1))
    for label, box in class_boxes(mask, *masks).items():
        predicted = class_pixels(mask, label, box).ravel().view(np.uint8)
        sums[label] = _soft_overlaps(predicted, flat(masks[:, *box])[None], label)
    return float(mean_over_classes(2 * sums[:, 0], sums[:, 1]).mean())


def _soft_overlaps(
    probability: np.ndarray, panels: np.ndarray, label: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Count |A ∩ B| and |A| + |B|, (2, thresholds, P), of a class's (n,) probability with (P, R, n) panels."""
    sums = np.zeros((2, len(TENTHS), len(panels)))
    dtype = np.int16 if panels.shape[1] < 3000 else np.int32  # it must hold ten times the votes
    for part in chunks(panels.shape[2]):
        cast = (panels[..., part] != IGNORE).sum(1, dtype)
        tenfold = 10 * (panels[..., part] == label).sum(1, dtype)
        rated = cast > 0
        weight = None if weights is None else weights[part]
        for column, tenth in enumerate(TENTHS):
            predicted = (probability[part] >= tenth / 10) & rated
            drawn = (tenfold >= tenth * cast) & rated
            sums[:, column] += areas(predicted & drawn, weight), areas(predicted, weight) + areas(drawn, weight)
    return sums


def areas(marked: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Count the marked pixels in each row of (rows, n) bool, or sum their weights."""
    return np.array([np.count_nonzero(row) for row in marked]) if weights is None else marked @ weights
