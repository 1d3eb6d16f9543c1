"""How a prediction turned out against the raters, in every term that the trust estimates or promises."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from trustseg.metrics.overlap import soft_dice
from trustseg.metrics.scoring import leave_one_out
from trustseg.metrics.undefined import mean_of_defined
from trustseg.trust.guarantees import miss_curve
from trustseg.trust.lesion_marks import Marks
from trustseg.trust.maps import Maps
from trustseg.trust.quality_features import mask_scores
from trustseg.votes import vote_counts, winner


@dataclass(frozen=True)
class ObservedScores:
    """Of one structure in one case."""

    scores: dict[str, float]  # by the keys of `QualityFeatures.dice_features`; "left-out" only with several raters
    empty_scores: dict[str, float]  # what a prediction of nothing would have scored
    rater_dice: float  # a left-out rater's against the others
    sizes: np.ndarray  # (K − 1, R): each rater's pixels of each class
    misses: np.ndarray | None  # the outer outline's, at each level; None without marks
    lesions: dict[int, Marks] = field(default_factory=dict)  # by class


def observed_scores(maps: Maps, masks: np.ndarray, lesion_classes: Iterable[int] = ()) -> ObservedScores:
    """`masks` is (R, *spatial), and each holds a rated pixel."""
    classes, counts = len(maps.probability), vote_counts(masks, len(maps.probability))
    consensus, blank = winner(counts)[None], np.zeros_like(maps.mask)
    nothing = np.broadcast_to(np.eye(classes, 1, dtype=np.float32), (classes, blank.size))
    scores, empty = (
        {key: float(own[0]) for key, own in mask_scores(mask, consensus, classes).items()}
        | {"soft": soft_dice(probability, masks)}
        for mask, probability in ((maps.mask, maps.probability), (blank, nothing.reshape(maps.probability.shape)))
    )
    rater, model = map(mean_of_defined, leave_one_out(maps.mask, masks, counts).T)
    if not math.isnan(model):
        scores["left-out"], empty["left-out"] = model, empty["mask"]
    sizes = np.array([[np.count_nonzero(mask == label) for mask in masks] for label in range(1, classes)])
    lesions = {label: Marks.of(maps, masks, label) for label in lesion_classes}
    return ObservedScores(scores, empty, rater, sizes, miss_curve(maps.probability, masks), lesions)
