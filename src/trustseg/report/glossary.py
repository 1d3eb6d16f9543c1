"""What each score is called on a page, and what it means."""

from collections.abc import Iterable
from typing import NamedTuple

from trustseg.metrics.summary import Record


class Term(NamedTuple):
    title: str
    meaning: str
    digits: int = 3


TERMS = {
    "dice": Term("Dice", "Overlap with the raters' majority. 1 is best."),
    "soft_dice": Term("Soft Dice", "Overlap of the probability with the raters' votes. 1 is best."),
    "surface_dice": Term("Surface Dice", "Share of the boundary that lies close to the majority's. 1 is best."),
    "hd95": Term(
        "HD95",
        "Distance from the majority's boundary, without the worst 5%. A structure that only one side has counts as the "
        "image's diagonal. 0 is best.",
        1,
    ),
    "ged": Term("GED", "How far the plausible outlines are from the raters' outlines. 0 is best."),
    "hm_iou": Term("HM-IoU", "Overlap of plausible outlines, each paired with a rater's. 1 is best."),
    "ncc": Term("NCC", "Whether the disagreement map lights up where raters differ. 1 is best."),
    "ece_near": Term("ECE, near", "Calibration error: probability against vote share, near the structure. 0 is best."),
    "ece": Term("ECE", "Calibration error over the whole image, flattered by empty background. 0 is best.", 4),
    "ece_top": Term("ECE, top", "The gap between the top class's probability and being right. 0 is best.", 4),
    "mi": Term("MI", "How much confidence tells of being right. 1 is best."),
    "aurc": Term("AURC", "Area under the risk-coverage curve: the error of the cases accepted unseen. 0 is best."),
    "aucref": Term("AUCref", "Area under the referral curve: the soft Dice of the cases left. Higher is better."),
    "aucref_normalised": Term("AUCref, normalised", "Mean height of the referral curve. 1 is best."),
    "pr": Term("PR", "How many times the model's doubt grows when an image is corrupted. A flat map scores 1.", 2),
    "br": Term("BR", "The share of the model's doubt that lies in a corrupted box. 1 is best."),
    "reward": Term("Reward", "What tuning raises. It is a logarithm, so 0.01 is a change of about 1%."),
    "seconds_per_image": Term("s per image", "Seconds to predict one image, without reading it.", 4),
}


def hd95_units(records: Iterable[Record]) -> list[str]:
    """More than one if only some images have a spacing. None for records that were stored without it."""
    return sorted({score.hd95_unit for record in records for score in record.scores.values()} - {""})


def title(key: str, records: Iterable[Record]) -> str:
    unit = f" ({' or '.join(hd95_units(records) or ['mm', 'px'])})" if key == "hd95" else ""
    return TERMS[key].title + unit
