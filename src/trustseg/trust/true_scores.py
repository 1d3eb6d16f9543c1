"""How a prediction turned out against the raters, in every term that the trust estimates or promises."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from trustseg.arrays import class_sizes
from trustseg.metrics.overlap import class_overlaps, soft_dice, soft_dice_of_mask
from trustseg.metrics.scoring import leave_one_out
from trustseg.metrics.undefined import mean_of_defined
from trustseg.trust.guarantees import miss_curves
from trustseg.trust.lesion_marks import Marks
from trustseg.trust.maps import LabelMap, Maps
from trustseg.trust.margins import margin_miss_curves
from trustseg.trust.quality_features import dice_by_measure
from trustseg.votes import majority


@dataclass(frozen=True)
class ObservedScores:
    """Of one structure in one case."""

    scores: dict[str, float]  # by the keys of `QualityFeatures.dice_features`; "left-out" only with several raters
    empty_scores: dict[str, float]  # what a prediction of nothing would have scored
    rater_dice: float  # a left-out rater's against the others
    sizes: np.ndarray  # (K − 1, R): each rater's pixels of each class
    misses: dict[int, np.ndarray]  # the outer outline's at each level, by marked class; 0 for all together
    lesions: dict[int, Marks] = field(default_factory=dict)  # by class


def observed_scores(maps: Maps | LabelMap, masks: np.ndarray, lesion_classes: Iterable[int] = ()) -> ObservedScores:
    """`masks` is (R, *spatial), and each holds a rated pixel."""
    shared, predicted, drawn = class_overlaps(maps.mask, majority(masks, maps.classes), maps.classes)
    scores = {key: float(dice) for key, dice in dice_by_measure(shared, predicted + drawn).items()}
    empty = {key: float(dice) for key, dice in dice_by_measure(0 * shared, drawn).items()}
    empty["soft"] = soft_dice_of_mask(np.zeros_like(masks[0]), masks)
    if isinstance(maps, LabelMap):
        scores["soft"], misses = soft_dice_of_mask(maps.mask, masks), margin_miss_curves(maps, masks)
    else:
        scores["soft"], misses = soft_dice(maps.probability, masks), miss_curves(maps.probability, masks)
    rater, model = map(mean_of_defined, leave_one_out(maps.mask, masks, maps.classes).T)
    if not math.isnan(model):
        scores["left-out"], empty["left-out"] = model, empty["mask"]
    sizes = np.stack([class_sizes(mask, maps.classes) for mask in masks], 1)
    lesions = {label: Marks.of(maps, masks, label) for label in lesion_classes}
    return ObservedScores(scores, empty, rater, sizes, misses, lesions)
