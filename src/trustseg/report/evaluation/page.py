"""The evaluation page: a verdict, then the evidence for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trustseg.metrics.summary import Curve, Record, Summary
from trustseg.report.charts import Axis, Chart, Line
from trustseg.report.display import Display, fullest_slice
from trustseg.report.evaluation.lesions import LesionScores
from trustseg.report.evaluation.promises import PromiseCheck
from trustseg.report.evaluation.verdict import FEW_GROUPS, Acceptance, Verdict, judge
from trustseg.report.glossary import TERMS, Term, decimals, title
from trustseg.report.palette import class_colour, rater_colour
from trustseg.report.pictures import PICTURE_SIDE, Scene, Stroke, differing
from trustseg.report.rendering import known, write_page
from trustseg.report.views import CaseView, StructureView

RANKED_SHOWN = 500

_ORDERS = (
    ("model", "The model", "main"),
    ("patch_score", "Patch score", "second"),
    ("random", "Random", "baseline"),
    ("perfect", "Best possible", "ideal"),
)
_SHAPE = ("sensitivity", "precision", "cl_dice", "parts", "reference_parts")
_VOLUME = (
    "reference_volume", "volume_error", "absolute_volume_error",
    "relative_volume_error", "absolute_relative_volume_error",
)  # fmt: skip
_BY_CLASS = (("dice", *_SHAPE), _VOLUME)  # a table for each
_SCORES = (
    "dice", "soft_dice", "nested_soft_dice", "surface_dice", "hd95", *_SHAPE, *_VOLUME,
    "ged", "hm_iou", "ncc", "ece_near", "ece", "aurc", "nested_aurc", "aucref_normalised", "pr", "br",
)  # fmt: skip


@dataclass(frozen=True)
class Comparison:
    """One structure of one case: the model's outline, and the raters' on the same picture."""

    case: str
    structure: str
    scene: Scene
    model: list[Stroke]
    raters: list[Stroke]
    key: list[tuple[str, str]]  # (label, colour)


def write_evaluation(
    out: Path,
    summary: Summary,
    worst: Iterable[CaseView],
    card: Mapping[str, Mapping[str, str]],
    limits: Sequence[str],
    records: Sequence[Record] = (),
    *,
    verdict: Verdict | None = None,
    promises: Sequence[str] = (),
    checks: Sequence[PromiseCheck] = (),
    measure: str = "soft Dice",
    reference: str | None = None,
    lesions: Mapping[str, LesionScores] | None = None,
    by_case: bool = True,
    acceptance: Acceptance | None = None,
    page_name: str = "Evaluation",
    is_checker: bool = False,
) -> Path:
    """Write out/report.html. `worst` need their references; `records`, those summarised, are ranked if `by_case`."""
    colours: dict[str, str] = {}

    def rows(keys: Sequence[str]) -> list[tuple[str, str, Term]]:
        return [(key, title(key, records), TERMS[key]) for key in keys if known(summary.scores.get(key))]

    return write_page(
        out,
        "evaluation.html",
        summary=summary,
        verdict=verdict or judge(summary, records, checks),
        decimals=decimals,
        few_groups=FEW_GROUPS,
        acceptance=acceptance,
        page_name=page_name,
        is_checker=is_checker,
        promises=promises,
        checks=checks,
        measure=measure,
        lesions=lesions,
        referral=_by_order(
            summary.referral, "Share of cases reviewed", f"{measure[0].upper()}{measure[1:]} of the rest"
        ),
        risk=_by_order(summary.risk_coverage, "Share of cases accepted unseen", f"Their error (1 − {measure})"),
        reliability=_reliability(summary),
        reference=reference,
        scores=rows(_SCORES),
        by_class=[shown for keys in _BY_CLASS if (shown := rows(keys))],
        unestimated=sum(not known(record.expected_dice) for record in records),
        worst=[_compare(view, structure, colours) for view in worst for structure in view.structures],
        records={record.case: record for record in records},
        ranked=sorted(records, key=lambda record: -record.ranking)[:RANKED_SHOWN] if by_case else [],
        card=card,
        limits=limits,
    )


def _by_order(curves: Mapping[str, Curve], x: str, y: str) -> Chart | None:
    lines = [Line(label, *curves[key], style) for key, label, style in _ORDERS if key in curves]
    return Chart(lines, Axis(x, (0, 1), percent=True), Axis(y)) if lines else None


def _reliability(summary: Summary) -> Chart:
    kinds = (("ece_near", "The model", "main"), ("ece_near_before", "Before calibration", "second"))
    lines = [
        Line(label, summary.reliability[key].predicted, summary.reliability[key].observed, style, dots=True)
        for key, label, style in kinds
        if key in summary.reliability
    ]
    return Chart(
        [*lines, Line("Perfect", (0, 1), (0, 1), "ideal")],
        Axis("The model's probability", (0, 1), percent=True),
        Axis("How often raters marked the point", (0, 1), percent=True),
    )


def _compare(view: CaseView, structure: StructureView, colours: dict[str, str]) -> Comparison:
    """Picture the model's and raters' outlines where they differ most. `colours` keeps each rater's for the page."""
    display = Display(view.image, PICTURE_SIDE)
    mask = display(structure.mask)
    drawn = {name: display(indices) for name, indices in structure.references}
    wrong = differing(mask, drawn.values())
    index = fullest_slice(wrong if wrong.any() else mask)
    planes = {name: labels[index] for name, labels in drawn.items()}
    scene = Scene(display, index, [mask[index], *planes.values()])
    model = scene.paths(mask[index])
    if len(structure.classes) == 2:
        for name in planes:
            colours.setdefault(name, rater_colour(len(colours)))
        raters = [stroke for name, plane in planes.items() for stroke in scene.strokes(plane, colours[name])]
        key = [(_rater_label(name, plane), colours[name]) for name, plane in planes.items()]
    else:
        paths = [item for plane in planes.values() for item in scene.paths(plane).items()]
        raters = [Stroke(path, class_colour(value - 1), len(planes) == 1) for value, path in paths]
        key = [(structure.classes[value], class_colour(value - 1)) for value in sorted({*model, *dict(paths)})]
    strokes = [Stroke(path, class_colour(value - 1), bold=True) for value, path in model.items()]
    return Comparison(view.name, structure.name, scene, strokes, raters, key)


def _rater_label(name: str, plane: np.ndarray) -> str:
    return ("rater " if name.isdigit() else "") + name + ("" if (plane == 1).any() else ": nothing")
