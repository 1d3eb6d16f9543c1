"""The files of an evaluation: metrics.json, cases.csv and the page."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from trustseg.inference.model import Model
from trustseg.inference.predictions_source import MASK_ONLY_NOTE
from trustseg.io.atomic import write_json
from trustseg.io.names import unique_names
from trustseg.io.tables import write_csv
from trustseg.metrics.summary import Summary, summarise
from trustseg.metrics.undefined import mean_of_defined
from trustseg.report.evaluation.lesions import LesionScores
from trustseg.report.evaluation.page import write_evaluation
from trustseg.report.evaluation.promises import PromiseCheck
from trustseg.report.evaluation.verdict import FEW_GROUPS, Verdict, against_one, judge
from trustseg.report.glossary import TERMS, decimals, hd95_units, volume_units
from trustseg.strict_json import plain
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.problems import count, some
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.evaluate.lesions import check_lesion_promises, lesion_cases, score_lesions, write_lesion_table
from trustseg.workflows.evaluate.model_card import limits, model_card
from trustseg.workflows.evaluate.promises import (
    acceptance_of,
    check_promises,
    how_they_held,
    outer_missed,
    sizes_covered,
)
from trustseg.workflows.evaluate.scoring import Scored, expectation, worst_cases
from trustseg.workflows.result import Result, Row, as_table

FILES = ("metrics.json", "cases.csv", "report.html")
_REVIEWED = (
    "The masks of {} come from a review, where they began as a model's outline. They flatter that model, and they are "
    "no fair sample of its cases."
)
_MISSING = "Every figure leaves out {} without a prediction: {}. If the model failed there, that flatters it."
_PRINTED_SCORES = (
    "dice", "soft_dice", "nested_soft_dice", "sensitivity", "precision", "ged", "hm_iou", "ncc", "aurc", "ece_near",
    "hd95",
)  # fmt: skip


@dataclass(frozen=True)
class ReferenceRater:
    """The one rater that the cases were scored against, in place of the panel.

    The promises are about all the raters that the model was calibrated on. One who draws wider than the others can
    fall outside a promise that holds, so no promise is called kept or broken.
    """

    name: str
    skipped: int  # cases that hold no mask of theirs


@dataclass(frozen=True, eq=False, repr=False)
class EvaluateResult(Result):
    """From `trustseg.evaluate`. `rows` has each case and structure, as in cases.csv, and `metrics` is metrics.json."""

    metrics: dict[str, Any]
    rows: list[Row]
    report: Path | None
    statistics: Summary
    verdict: Verdict
    checks: list[PromiseCheck]
    lesions: dict[str, LesionScores] = field(default_factory=dict)  # by class

    _COLUMNS_SHOWN = ("rank", "case", "structure", "dice", "soft_dice", "expected_dice", "novelty", "decision")

    @cached_property
    def summary(self) -> str:
        statistics = self.statistics
        intervals = ", with 95% intervals by group" if statistics.groups >= FEW_GROUPS else ""
        weakest = self.verdict.lead[-1]
        headline, answer = f"{self.verdict.headline}.", f" {weakest.question}: {weakest.answer}."
        is_said = f"a {weakest.question} of {weakest.answer} " in headline
        broken = {check.caution for check in self.checks if check.broken}  # which are listed below
        lines = [
            headline if is_said else headline + answer,
            *(one for one in self.verdict.cautions if one not in broken),
        ]
        lines.append(f"{count(statistics.cases, 'case')} ({self.metrics['split']}){intervals}:")
        for name, structure in statistics.structures.items():
            lines.append(name if structure.cases == statistics.cases else f"{name} ({count(structure.cases, 'case')})")
            labels = {key: TERMS[key].title for key in _PRINTED_SCORES if not math.isnan(structure.scores[key])}
            width = max(map(len, labels.values()), default=0)
            for key, label in labels.items():
                digits = decimals(key, structure.scores[key], least=3)
                line = f"  {label:<{width}} {structure.scores[key]:.{digits}f}"
                if key == "hd95":
                    line += f" {self.metrics['hd95_unit']}"
                if intervals and key in structure.intervals:
                    line += " ({:.{d}f} to {:.{d}f})".format(*structure.intervals[key], d=digits)
                lines.append(line)
        for label, scores in self.lesions.items():
            for title, point in (("mask", scores.mask), ("list", scores.listed)) if scores.marked else ():
                false = f"{point.false_positives:.2f} false positives a case"
                lines.append(
                    f"By lesion ({label}), the {title} has a sensitivity of {point.sensitivity:.3f} with {false}."
                )
        lines += map(str, self.checks)
        if "pr" in statistics.scores:
            lines.append(
                "On corrupted images: PR {pr:.2f}, BR {br:.2f} (a flat map: {br_flat:.2f}).".format(**statistics.scores)
            )
        return "\n".join(lines)


def write_results(
    out: Path | None,
    model: Model,
    request: PredictOptions,
    study: CheckedStudy,
    scored: Sequence[Scored],
    titles: tuple[str, str],
    model_of: Callable[[Case], Model] | None = None,
    reference: ReferenceRater | None = None,
    summary_to: Path | None = None,
    missing: Sequence[str] = (),
    shifted: str | None = None,
) -> EvaluateResult:
    """`titles` name the model and the split. `model_of` gives the model that scored a case, if that varies.
    Without `out`, nothing is written.

    `summary_to` is a second folder, for the metrics and a page with no picture, case name or path. It names the pages.
    `missing` names the cases that had no prediction, and `shifted` is the alarm on the cases as a batch.
    """
    records = [case.record for case in scored]
    thresholds = model.thresholds(request)
    cautions = [_MISSING.format(count(len(missing), "case"), some(missing))] if missing else []
    if shifted and thresholds.accept_from is not None:
        scored = [case.to_review(shifted) if case.accepted else case for case in scored]
        thresholds = replace(thresholds, accept_from=None, acceptance=shifted)
        cautions.append(shifted)
    name, split = titles
    seen, unfamiliar = sum(case.seen for case in scored), sum(case.assessment.unfamiliar for case in scored)
    summary, measure = summarise(records), thresholds.dice_name
    checks = check_promises(scored, model.source.structures, model.assessor, thresholds)
    by_class = lesion_cases(model.source.structures, scored)
    lesions = {label: score_lesions(cases) for label, cases in by_class.items()}
    checks += check_lesion_promises(by_class, thresholds.max_miss)
    if reference:
        checks = [replace(check, judged=False) for check in checks]
    acceptance = acceptance_of(scored, thresholds)
    verdict = judge(summary, records, checks, seen, unfamiliar, measure, acceptance)
    unit = " or ".join(hd95_units(records))
    rater, skipped = None, 0
    if reference:  # a mask whose every pixel is ignored is a skipped case too
        rater, skipped = reference.name, reference.skipped + len(records) - summary.cases
        verdict = against_one(verdict, rater, skipped, fitted=bool(model.assessor.references))
    if model.mask_only:
        cautions.append(MASK_ONLY_NOTE)
    verdict = replace(verdict, cautions=(*cautions, *verdict.cautions))
    names = {record.case for record in records}
    if reviewed := sum(case.reviewed for case in study.cases if case.name in names):
        verdict = replace(verdict, cautions=(*verdict.cautions, _REVIEWED.format(count(reviewed, "case"))))
    facts = {"hd95_unit": unit, "split": split, "seen_cases": seen, "measure": thresholds.measure}
    facts |= {"volume_unit": " or ".join(volume_units(records)), "reference": rater, "reference_skipped": skipped}
    metrics = summary.to_json() | facts | {"missing_predictions": len(missing)} | how_they_held(scored, thresholds)
    rows = _rows(study, model, scored)
    if reference:
        rows = [row | {"reference": rater} for row in rows]
    metrics["promises"] = [check.to_json() for check in checks]
    metrics["lesions"] = {label: asdict(scores) for label, scores in lesions.items()}
    result = EvaluateResult(plain(metrics), as_table(rows), None, summary, verdict, checks, lesions)
    if out is None:
        return result
    write_lesion_table(out, by_class)
    write_json(out / "metrics.json", metrics)
    write_csv(out / "cases.csv", list(dict.fromkeys(column for row in rows for column in row)), rows)
    write_page = partial(
        write_evaluation,
        limits=limits(model),
        records=records,
        verdict=verdict,
        promises=thresholds.promises,
        checks=checks,
        measure=measure,
        reference=rater,
        lesions=lesions,
        acceptance=acceptance,
        page_name=summary_to.name.capitalize() if summary_to else "Evaluation",
        is_checker=not model.plan,
    )
    worst = worst_cases(model_of or (lambda case: model), request, study, scored)
    report = write_page(out, summary, worst, model_card(model, request, name, Path(study.source).name, split))
    if summary_to:
        write_json(summary_to / "metrics.json", metrics)
        report = write_page(summary_to, summary, [], model_card(model, request, "this one", None, split), by_case=False)
    return replace(result, report=report)


def _rows(study: CheckedStudy, model: Model, scored: Sequence[Scored]) -> list[dict[str, Any]]:
    """`review_case` is the name that `predict` gives the case, which has to be safe as a folder's."""
    images = {case.name: str(case.image) for case in study.cases}
    folders, rows = dict(zip(images, unique_names(images), strict=True)), []
    classes = {structure.name: structure.classes for structure in model.source.structures}
    for rank, case in enumerate(sorted(scored, key=lambda case: -case.record.ranking), start=1):
        record, assessment = case.record, case.assessment
        expected, low, high = expectation(assessment, assessment.estimates)
        for name, score in record.scores.items():
            estimate = assessment.estimates[name]
            cells = {"rank": rank, "case": record.case, "group": record.group, "structure": name} | score.columns()
            cells |= {"expected_dice": estimate.dice, "novelty": assessment.novelty}
            cells |= {"decision": assessment.decision.action, "patch_score": record.patch_score}
            cells |= {"outer_missed": outer_missed(case, name), "case_expected_dice": expected}
            cells |= {"hd95_unit": score.hd95_unit, "expected_mask_dice": estimate.all_dice.get("mask")}
            by_class = ((classes[name][int(key)], value) for key, value in estimate.all_dice.items() if key.isdecimal())
            cells |= {f"expected_dice_{label}": value for label, value in by_class}
            cells |= {"case_expected_dice_low": low, "case_expected_dice_high": high}
            cells |= {"volume_unit": score.volume_unit}
            covered = [sizes_covered(case, name, label) for label in range(1, len(classes[name]))]
            cells |= {"sizes_covered": mean_of_defined(covered), "reason": assessment.decision.reason}
            if len(covered) > 1:
                for label, title in enumerate(classes[name][1:], start=1):
                    cells[f"outer_missed_{title}"] = outer_missed(case, name, label)
                    cells[f"sizes_covered_{title}"] = covered[label - 1]
            rows.append(plain(cells | {"review_case": folders[record.case], "image": images[record.case]}))
    return rows
