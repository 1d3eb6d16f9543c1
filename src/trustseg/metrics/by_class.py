"""Sensitivity, precision, clDice, volume errors and numbers of parts, for each class of a mask.

A class that neither side has gets no figures, so cases with nothing to find don't improve the means. A band of ignored
pixels can cut a part in two.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from trustseg.arrays import Box
from trustseg.metrics.centre_lines import parts_and_centre_inside
from trustseg.metrics.overlap import for_each_class
from trustseg.metrics.undefined import ratio

_MANY_CLASSES = 30  # with more, a volume's centre lines would take longer than all its other scores
VOLUMES = ("volume", "reference_volume", "volume_error", "absolute_volume_error")  # the scores that have a unit
CLASS_SCORES = (
    "sensitivity",
    "precision",
    "cl_dice",
    *VOLUMES,
    "relative_volume_error",
    "absolute_relative_volume_error",
    "parts",
    "reference_parts",
)


def class_scores(
    mask: np.ndarray,
    reference: np.ndarray,
    classes: Sequence[str],
    voxel_size: float = 1.0,
    boxes: Mapping[int, Box] | None = None,
) -> dict[str, dict[str, float]]:
    """Score, by name, each foreground class that either side holds. `classes` names all K, background first.

    Pixels that `reference` ignores are background in both. A ratio whose denominator is empty is NaN.
    """
    measure = partial(_scores, voxel_size=voxel_size, coarse=mask.ndim == 3 and len(classes) - 1 > _MANY_CLASSES)
    return {classes[label]: scores for label, scores in for_each_class(measure, mask, reference, boxes).items()}


def _scores(mask: np.ndarray, reference: np.ndarray, voxel_size: float, coarse: bool) -> dict[str, float]:
    predicted, drawn, shared = (int(np.count_nonzero(marked)) for marked in (mask, reference, mask & reference))
    parts, centre_precision = parts_and_centre_inside(mask, reference, coarse)
    reference_parts, centre_sensitivity = parts_and_centre_inside(reference, mask, coarse)
    error = predicted - drawn
    return {
        "sensitivity": ratio(shared, drawn),
        "precision": ratio(shared, predicted),
        "cl_dice": 2 * centre_precision * centre_sensitivity / (centre_precision + centre_sensitivity or 1),
        "volume": predicted * voxel_size,
        "reference_volume": drawn * voxel_size,
        "volume_error": error * voxel_size,
        "absolute_volume_error": abs(error) * voxel_size,
        "relative_volume_error": ratio(error, drawn),
        "absolute_relative_volume_error": ratio(abs(error), drawn),
        "parts": parts,
        "reference_parts": reference_parts,
    }
