"""What each score is called on a page, and what it means."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from trustseg.metrics.by_class import VOLUMES
from trustseg.metrics.summary import Record


class Term(NamedTuple):
    title: str
    meaning: str
    digits: int = 3


TERMS = {
    "dice": Term("Dice", "Overlap with the raters' majority. 1 is best."),
    "soft_dice": Term("Soft Dice", "Overlap of the probability with the raters' votes. 1 is best."),
    "nested_soft_dice": Term(
        "Soft Dice, nested outlines", "The same for the outlines that at least 1, 2, … raters would mark. 1 is best."
    ),
    "surface_dice": Term("Surface Dice", "Share of the boundary that lies close to the majority's. 1 is best."),
    "hd95": Term(
        "HD95",
        "Distance from the majority's boundary, without the worst 5%. A structure that only one side has counts as the "
        "image's diagonal, and two empty masks as 0. 0 is best.",
        1,
    ),
    "sensitivity": Term("Sensitivity", "Share of the majority's mask that the model marks (recall). 1 is best."),
    "precision": Term("Precision", "Share of the model's mask that the majority marks. 1 is best."),
    "cl_dice": Term(
        "clDice", "How well each mask covers the other's centre lines. For vessels and the like. 1 is best."
    ),
    "reference_volume": Term(
        "Volume, raters", "The mean volume of a class in the majority's mask, or its area in 2D.", 1
    ),
    "volume_error": Term("Volume error", "The model's volume minus the majority's. Above 0 is too large.", 1),
    "absolute_volume_error": Term("Absolute volume error", "The same without its sign. 0 is best.", 1),
    "relative_volume_error": Term(
        "Relative volume error", "As a share of the majority's volume: 0.1 is 10% too large."
    ),
    "absolute_relative_volume_error": Term("Absolute relative volume error", "The same without its sign. 0 is best."),
    "parts": Term("Parts, model", "Separate pieces of a class in the model's mask.", 2),
    "reference_parts": Term("Parts, raters", "Separate pieces of a class in the majority's mask.", 2),
    "ged": Term("GED", "How far the plausible outlines are from the raters' outlines. 0 is best."),
    "hm_iou": Term("HM-IoU", "Overlap of plausible outlines, each paired with a rater's. 1 is best."),
    "ncc": Term("NCC", "Whether the disagreement map lights up where raters differ. 1 is best."),
    "ece_near": Term("ECE, near", "Calibration error: probability against vote share, near the structure. 0 is best."),
    "ece": Term("ECE", "Calibration error over the whole image, flattered by empty background. 0 is best.", 4),
    "ece_top": Term("ECE, top", "The gap between the top class's probability and being right. 0 is best.", 4),
    "mi": Term("MI", "How much confidence tells of being right. 1 is best."),
    "aurc": Term("AURC", "Area under the risk-coverage curve: the error of the cases accepted unseen. 0 is best."),
    "nested_aurc": Term(
        "AURC, nested outlines", "The same order of cases, judged by those outlines' error. 0 is best."
    ),
    "aucref": Term("AUCref", "Area under the referral curve: the soft Dice of the cases left. Higher is better."),
    "aucref_normalised": Term("AUCref, normalised", "Mean height of the referral curve. 1 is best."),
    "pr": Term("PR", "How many times the model's doubt grows when an image is corrupted. A flat map scores 1.", 2),
    "br": Term("BR", "The share of the model's doubt that lies in a corrupted box. 1 is best."),
    "reward": Term("Reward", "What tuning raises. It is a logarithm, so 0.01 is a change of about 1%."),
    "seconds_per_image": Term("s per image", "Seconds to predict one image, without reading it.", 4),
}


def decimals(key: str, *values: float, least: int = 0) -> int:
    """Return a score's decimals. Lengths and sizes get enough for two figures of the largest value, as microns need."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    needed = 1 - math.floor(math.log10(max(sizes))) if sizes and key in ("hd95", *VOLUMES) else 0
    return max(TERMS[key].digits, least, needed)


def hd95_units(records: Iterable[Record]) -> list[str]:
    """Return the units of the records' HD95: several if only some images have a spacing, none for older records."""
    return sorted({score.hd95_unit for record in records for score in record.scores.values()} - {""})


def volume_units(records: Iterable[Record]) -> list[str]:
    return sorted({score.volume_unit for record in records for score in record.scores.values()} - {""})


def title(key: str, records: Iterable[Record]) -> str:
    if key in VOLUMES and (units := volume_units(records)):
        return f"{TERMS[key].title} ({' or '.join(units)})"
    unit = f" ({' or '.join(hd95_units(records) or ['mm', 'px'])})" if key == "hd95" else ""
    return TERMS[key].title + unit
