"""Every score of one structure in one case."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trustseg.arrays import IGNORE, Box, bounding_box, class_boxes, enclosing_box, foreground_area, marked_by_any
from trustseg.metrics.by_class import CLASS_SCORES, class_scores
from trustseg.metrics.calibration import CalibrationBins, calibration_bins
from trustseg.metrics.confidence import confidence_mi, top_label_ece
from trustseg.metrics.distribution import ged, hm_iou, ncc
from trustseg.metrics.overlap import class_overlaps, dice, mean_dice, soft_dice, soft_dice_of_mask
from trustseg.metrics.surface import surface_scores
from trustseg.metrics.undefined import mean_of_defined, ratio
from trustseg.votes import majority, took_part

GED_SAMPLES = 50
HM_IOU_SAMPLES = 16  # raised to the next multiple of the number of raters

# n -> (n, *spatial). A generator of n outlines works too, so that a volume's samples are never all in memory.
DrawOutlines = Callable[[int], Iterable[np.ndarray]]


@dataclass(frozen=True, slots=True)
class RaterScore:
    """The scores of the model against one named rater, in one case. Areas count pixels."""

    dice: float  # the model's mask against this rater's
    predicted_dice: float  # the outline predicted for this rater against the one drawn
    left_out_dice: float  # this rater against the majority of the others
    model_left_out_dice: float  # the model against that same majority
    drawn_area: float
    predicted_area: float


@dataclass(frozen=True, slots=True)
class CaseScore:
    """The scores of one structure in one case. NaN is undefined, and left out of means. Tied votes are foreground."""

    dice: float = math.nan  # against the majority, like hd95 and surface_dice
    soft_dice: float = math.nan
    ged: float = math.nan
    hm_iou: float = math.nan
    ncc: float = math.nan
    hd95: float = math.nan
    surface_dice: float = math.nan
    ece_top: float = math.nan
    mi: float = math.nan
    left_out_rater_dice: float = math.nan  # each rater against the majority of the others, averaged
    left_out_model_dice: float = math.nan  # the model against those same majorities
    calibration: CalibrationBins = field(default_factory=CalibrationBins)
    calibration_near: CalibrationBins = field(default_factory=CalibrationBins)
    class_dice: dict[str, float] = field(default_factory=dict)  # foreground classes; NaN where neither side has one
    raters: dict[str, RaterScore] = field(default_factory=dict)  # empty for anonymous raters
    hd95_unit: str = ""  # "mm", "px" or "voxels"; empty in older comparisons
    by_class: dict[str, dict[str, float]] = field(default_factory=dict)  # the classes that either side has
    volume_unit: str = ""  # "mm²", "mm³", "px" or "voxels"; like `by_class`, empty in older comparisons
    nested_soft_dice: float = math.nan  # of the nested outlines, where `soft_dice` is of the probability

    def of_class(self, name: str, key: str) -> float:
        """Return one class's Dice, or one of its CLASS_SCORES."""
        return self.class_dice[name] if key == "dice" else self.by_class.get(name, {}).get(key, math.nan)

    def over_classes(self, key: str) -> float:
        """The mean of one of CLASS_SCORES, over the classes that have it."""
        defined = [scores[key] for scores in self.by_class.values() if not math.isnan(scores[key])]
        return sum(defined) / len(defined) if defined else math.nan

    def columns(self) -> dict[str, float | None]:
        """This case's cells in cases.csv; None where undefined."""
        cells = {name: getattr(self, name) for name in CASE_MEANS}
        cells |= {"ece": self.calibration.ece, "ece_near": self.calibration_near.ece}
        cells |= {key: self.over_classes(key) for key in CLASS_SCORES}
        if len(self.class_dice) > 1:
            keys = ("dice", *CLASS_SCORES)  # a class named "error" must not take the column volume_error
            by_class = ((f"{key}_{name}", self.of_class(name, key)) for key in keys for name in self.class_dice)
            cells |= {f"{column}_" if column in cells else column: value for column, value in by_class}
        return {name: None if math.isnan(value) else value for name, value in cells.items()}


CASE_MEANS = (
    "dice",
    "soft_dice",
    "ged",
    "hm_iou",
    "ncc",
    "hd95",
    "surface_dice",
    "ece_top",
    "mi",
    "left_out_rater_dice",
    "left_out_model_dice",
    "nested_soft_dice",
)


def score_case(
    *,
    mask: np.ndarray,
    masks: np.ndarray,
    raters: Sequence[str],
    classes: Sequence[str],
    probability: np.ndarray | None = None,
    aleatoric: np.ndarray | None = None,
    samples: DrawOutlines | None = None,
    predicted_raters: Mapping[str, np.ndarray] | None = None,
    spacing: Sequence[float] | None = None,
    sheared: np.ndarray | None = None,
    voxel_size: float | None = None,
    nested: np.ndarray | None = None,
) -> CaseScore:
    """Score a prediction against the (R, *spatial) `masks` of `raters`. `classes` names all K, background first.

    Without `predicted_raters`, which may be empty, no rater gets scores. If no pixel was rated, every score is NaN.
    A mask without a probability gets the scores of overlap and distance alone. `nested` is like `probability`: the
    share of raters that the nested outlines give each pixel.
    """
    present = took_part(masks)
    if not present.any():
        return CaseScore(class_dice=dict.fromkeys(classes[1:], math.nan))
    if not present.all():
        masks, raters = masks[present], [name for name, kept in zip(raters, present, strict=True) if kept]
    consensus = majority(masks, len(classes))
    boxes = class_boxes(mask, consensus)
    counts = class_overlaps(mask, consensus, len(classes), boxes)
    distance, surface = surface_scores(mask, consensus, spacing, sheared=sheared, boxes=boxes)
    left_out = leave_one_out(mask, masks, len(classes))
    pixels, physical = ("px", "mm²") if mask.ndim == 2 else ("voxels", "mm³")
    score = CaseScore(
        dice=mean_dice(counts),
        hd95=distance,
        hd95_unit="mm" if spacing is not None else pixels,
        surface_dice=surface,
        left_out_rater_dice=mean_of_defined(left_out[:, 0]),
        left_out_model_dice=mean_of_defined(left_out[:, 1]),
        class_dice=_class_dice(counts, classes),
        by_class=class_scores(mask, consensus, classes, voxel_size or 1.0, boxes),
        volume_unit=physical if voxel_size else pixels,
        raters={
            name: _rater_score(mask, predicted_raters.get(name), drawn, pair)
            for name, drawn, pair in zip(raters, masks, left_out, strict=True)
            if predicted_raters is not None
        },
    )
    if probability is None or aleatoric is None or samples is None:
        return replace(score, soft_dice=score.dice if len(masks) == 1 else soft_dice_of_mask(mask, masks))
    anchor = _anchor(masks)
    return replace(
        score,
        soft_dice=soft_dice(probability, masks),
        nested_soft_dice=math.nan if nested is None else soft_dice(nested, masks),
        ged=ged(*_cropped(samples(GED_SAMPLES), masks, anchor)),
        hm_iou=hm_iou(*_cropped(samples(math.ceil(HM_IOU_SAMPLES / len(masks)) * len(masks)), masks, anchor)),
        ncc=ncc(aleatoric, masks),
        ece_top=top_label_ece(probability, masks),
        mi=confidence_mi(probability, masks),
        calibration=calibration_bins(probability, masks),
        calibration_near=calibration_bins(probability, masks, near=True),
    )


def leave_one_out(mask: np.ndarray, masks: np.ndarray, classes: int) -> np.ndarray:
    """Return (R, 2): each rater's Dice against the majority of the others, and the model's on the same pixels."""
    scores = np.full((len(masks), 2), np.nan)
    if len(masks) > 1:
        box = enclosing_box(_anchor(masks), bounding_box(mask))
        mask, masks = mask[box], masks[:, *box]
        for rater, drawn in enumerate(masks):
            others = majority(np.delete(masks, rater, 0), classes)
            others[drawn == IGNORE] = IGNORE
            scores[rater] = [mean_dice(class_overlaps(outline, others, classes)) for outline in (drawn, mask)]
    return scores


def _class_dice(counts: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    shared, predicted, drawn = counts
    return {name: ratio(2 * shared[at], predicted[at] + drawn[at]) for at, name in enumerate(classes[1:])}


def _rater_score(mask: np.ndarray, predicted: np.ndarray | None, drawn: np.ndarray, left_out: np.ndarray) -> RaterScore:
    return RaterScore(
        dice=dice(mask, drawn),
        predicted_dice=math.nan if predicted is None else dice(predicted, drawn),
        left_out_dice=float(left_out[0]),
        model_left_out_dice=float(left_out[1]),
        drawn_area=float(foreground_area(drawn)),
        predicted_area=math.nan if predicted is None else float(np.count_nonzero((predicted != 0) & (drawn != IGNORE))),
    )


def _cropped(outlines: Iterable[np.ndarray], masks: np.ndarray, anchor: Box) -> tuple[np.ndarray, np.ndarray]:
    """Stack the outlines, and return them with the masks. From a generator, both are cropped around `anchor`."""
    if isinstance(outlines, np.ndarray):
        return outlines, masks
    pieces = []
    for outline in outlines:
        crop = enclosing_box(anchor, bounding_box(outline))
        pieces.append((crop, outline[crop].astype(np.uint8)))
    box = enclosing_box(*(crop for crop, _ in pieces))
    stack = np.zeros((len(pieces), *masks[0][box].shape), np.uint8)
    for target, (crop, piece) in zip(stack, pieces, strict=True):
        target[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(crop, box, strict=True))] = piece
    return stack, masks[:, *box]


def _anchor(masks: np.ndarray) -> Box:
    """Return a box that holds all that the raters marked, and at least one rated pixel of each."""
    marked = marked_by_any(masks)
    for mask in masks:
        if not (marked & (mask != IGNORE)).any():
            marked.flat[mask.argmin()] = True
    return enclosing_box(bounding_box(marked))
