"""How a prediction turned out against the raters, in every term that the assessor estimates or promises."""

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
    """The scores that one structure of one case got against its raters."""

    scores: dict[str, float]  # by the keys of `QualityFeatures.dice_features`; "left-out" only with several raters
    empty_scores: dict[str, float]  # what a prediction of nothing would have scored
    rater_dice: float  # a left-out rater's against the others
    sizes: np.ndarray  # (K − 1, R): each rater's pixels of each class
    misses: dict[int, np.ndarray]  # the outer outline's at each level, by marked class; 0 for all together
    lesions: dict[int, Marks] = field(default_factory=dict)  # by class


def observed_scores(
    maps: Maps | LabelMap, masks: np.ndarray, lesion_classes: Iterable[int] = (), outer: bool = True
) -> ObservedScores:
    """Score a prediction against (R, *spatial) masks, each of which holds a rated pixel.

    Without `outer`, the misses of the outer outline are not measured.
    """
    mask, classes = maps.mask, maps.classes
    shared, predicted, drawn = class_overlaps(mask, majority(masks, classes), classes)
    scores = {key: float(dice) for key, dice in dice_by_measure(shared, predicted + drawn).items()}
    empty = {key: float(dice) for key, dice in dice_by_measure(0 * shared, drawn).items()}
    if len(masks) == 1:  # one rater's share of the votes is a mask too, so every threshold gives the plain Dice
        empty["soft"], sizes = empty["mask"], drawn[:, None].astype(int)
    else:
        empty["soft"] = soft_dice_of_mask(np.zeros_like(mask), masks)
        sizes = np.stack([class_sizes(one, classes) for one in masks], 1)
    if isinstance(maps, LabelMap):
        scores["soft"] = scores["mask"] if len(masks) == 1 else soft_dice_of_mask(mask, masks)
        misses = margin_miss_curves(maps, masks) if outer else {}
    else:
        scores["soft"] = soft_dice(maps.probability, masks)
        misses = miss_curves(maps.probability, masks) if outer else {}
    rater, model = map(mean_of_defined, leave_one_out(mask, masks, classes).T)
    if not math.isnan(model):
        scores["left-out"], empty["left-out"] = model, empty["mask"]
    lesions = {label: Marks.of(maps, masks, label) for label in lesion_classes}
    return ObservedScores(scores, empty, rater, sizes, misses, lesions)
