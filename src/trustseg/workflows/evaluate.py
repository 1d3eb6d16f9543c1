"""`trustseg evaluate`: score a model against raters."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.data.checks import inspect
from trustseg.data.config import options_as_trained
from trustseg.data.listing import split_name
from trustseg.data.loading import load_case
from trustseg.data.options import DataOptions
from trustseg.data.sources import list_data
from trustseg.data.study import Case, LoadedCase, Study, identities
from trustseg.errors import InputError
from trustseg.inference.memory import memory_explained
from trustseg.inference.opening import open_predictor
from trustseg.inference.outcome import CaseOutcome
from trustseg.inference.predictor import Predictor, Request
from trustseg.inference.stress import stress
from trustseg.io.atomic import write_json
from trustseg.io.image import Image
from trustseg.io.tables import write_csv
from trustseg.metrics.arrays import foreground
from trustseg.metrics.calibration import calibration_bins
from trustseg.metrics.plain import mean_of_defined
from trustseg.metrics.scoring import score_case
from trustseg.metrics.summary import Record, Summary, summarise
from trustseg.progress import Progress, counting, silent
from trustseg.report.evaluation import write_evaluation
from trustseg.report.glossary import hd95_units
from trustseg.report.promises import PromiseCheck, check_promise, group_means
from trustseg.report.verdict import Verdict, judge
from trustseg.report.views import CaseView
from trustseg.store.owner import owned
from trustseg.workflows.card import limits, model_card
from trustseg.workflows.output import files_of, log_problems

log = logging.getLogger(__name__)

_WORST_SHOWN = 8
_VALUES_SHOWN = 3e8  # in the maps of the worst cases, which are all in memory together
_FILES = ("metrics.json", "cases.csv", "report.html")


@dataclass(frozen=True)
class EvaluateResult:
    summary: Summary
    split: str
    report: Path
    verdict: Verdict
    hd95_unit: str


@dataclass(frozen=True)
class Scored:
    record: Record
    decision: str
    novelty: float
    unfamiliar: bool
    missed: dict[str, float]  # the share of raters' marks outside the outer outline
    seen: bool
    expected_dice: dict[str, float]  # by structure


def evaluate(
    model: Path,
    data: Path | None,
    reading: Mapping[str, Any],
    out: Path,
    request: Request,
    *,
    split: str | None = None,
    corruptions: bool = False,
    device: str | None = None,
    progress: Progress = silent,
) -> EvaluateResult:
    """Masks are read as they were for training, except where `reading` gives other data options."""
    predictor = open_predictor(model, device)
    promises = predictor.terms(request).promises
    options = options_as_trained(predictor.engine.plan, reading)
    with owned(out, "evaluate", _FILES) as owner, memory_explained("evaluating", "Use a machine with more memory."):
        study, split = _held_out(predictor, data, options, split, progress)
        owner.protect(files_of(study))
        scored, count = [], counting(progress, "Evaluating")
        for done, case in enumerate(study.cases, start=1):
            scored.append(score(predictor, request, study, load_case(study, case), done - 1 if corruptions else None))
            count(done, len(study.cases))
        records, seen = [case.record for case in scored], sum(case.seen for case in scored)
        if seen:
            log.warning("%d of these %d images were used to make the model, which flatters it.", seen, len(scored))
        summary, checks = summarise(records), _check_promises(predictor, request, scored)
        verdict = judge(summary, records, checks, seen, sum(case.unfamiliar for case in scored))
        unit = " or ".join(hd95_units(records))
        facts = {"hd95_unit": unit, "split": split, "seen_cases": seen}
        write_json(out / "metrics.json", summary.to_json() | facts | _decisions(scored))
        _write_cases(out / "cases.csv", scored)
        card = model_card(predictor, request, model.resolve().name, Path(study.source).name, split)
        worst = _worst(predictor, request, study, records)
        report = write_evaluation(
            out, summary, worst, card, limits(predictor), records, verdict=verdict, promises=promises, checks=checks
        )
        return EvaluateResult(summary, split, owner.latest(report), verdict, unit)


def _held_out(
    predictor: Predictor, data: Path | None, options: DataOptions, split: str | None, progress: Progress
) -> tuple[Study, str]:
    """By default the test split, where the data name one; else every group that the model has seen nothing of."""
    if split is None and any(split_name(row.split) == "test" for row in list_data(data, options).rows):
        split = "test"
    structures = [task.structure for task in predictor.engine.tasks]
    only = None if split == "all" else split
    inspection = inspect(data, options, structures=structures, split=only, progress=counting(progress, "Checking"))
    if only is None:  # the splits that were made up play no part
        problems = tuple(problem for problem in inspection.problems if problem.kind != "splits")
        inspection = replace(inspection, problems=problems)
    inspection.raise_errors()
    log_problems(inspection)
    study = inspection.study
    if split is not None:
        return study, split
    met = {case.group for case in study.cases if identities([case]) & predictor.seen}
    if not (cases := tuple(case for case in study.cases if case.group not in met)):
        raise InputError(
            f"Every group in {study.source} was used to make the model.",
            "Evaluate on other cases, or add --split all to score these all the same.",
        )
    return replace(study, cases=cases), "unseen" if met else "all"


def _panels(study: Study, loaded: LoadedCase) -> dict[str, tuple[list[str], np.ndarray]]:
    """For each structure that was rated, who rated it and their masks."""
    return {
        name: ([rater for rater, did in zip(study.raters, rated, strict=True) if did], loaded.drawn[name])
        for name, rated in loaded.rated.items()
        if rated.any()
    }


def score(predictor: Predictor, request: Request, study: Study, loaded: LoadedCase, spoil: int | None = None) -> Scored:
    """With `spoil`, a count of the cases before this one, PR and BR are measured too."""
    started = time.perf_counter()
    outcome, case = predictor.predict(loaded.image, request), loaded.case
    measures = {"seconds_per_image": time.perf_counter() - started}
    if spoil is not None:
        measures |= stress(partial(epistemic_map, predictor, request, loaded.image), loaded.image.array, spoil)
    scores, before, near_before, missed = {}, {}, {}, {}
    for name, (raters, masks) in _panels(study, loaded).items():
        part, calibration = outcome.parts[name], predictor.trust.structures[name].calibration
        probability = part.maps["probability"]
        scores[name] = score_case(
            probability=probability,
            mask=part.mask,
            aleatoric=part.maps["aleatoric"][0],
            samples=part.samples,
            masks=masks,
            raters=raters,
            predicted_raters={} if study.anonymous else part.raters,
            classes=part.task.structure.classes,
            spacing=loaded.image.geometry.spacing,
        )
        raw = calibration.inverse().apply(probability) if predictor.own_fusion(request) else probability
        before[name], near_before[name] = calibration_bins(raw, masks), calibration_bins(raw, masks, near=True)
        if part.outer is not None and (marks := foreground(masks)).any():
            missed[name] = float(np.count_nonzero(marks & ~part.outer) / np.count_nonzero(marks))
    # Without an estimate the range is 0 to 1, which would count as covering the case.
    likely = (np.nan, np.nan) if np.isnan(outcome.expected_dice) else outcome.expected_dice_range
    estimates = outcome.patch_score, outcome.expected_dice, likely
    record = Record(case.name, case.group, scores, outcome.urgency, *estimates, before, near_before, measures)
    seen = bool(identities([case]) & predictor.seen)
    expected = {name: part.expected_dice for name, part in outcome.parts.items()}
    return Scored(record, outcome.verdict.decision, outcome.novelty, outcome.unfamiliar, missed, seen, expected)


def epistemic_map(predictor: Predictor, request: Request, image: Image, array: np.ndarray) -> np.ndarray:
    """Of the image with other values in it, as a mean over the structures."""
    result = predictor.engine.run(replace(image, array=array), request.fusion, request.flips)
    return np.mean([maps["epistemic"][0] for maps in result.maps], 0)


def _accepted(scored: list[Scored]) -> list[tuple[str, float]]:
    return [(case.record.group, case.record.soft_dice) for case in scored if case.decision == "accept"]


def _decisions(scored: list[Scored]) -> dict[str, float]:
    """How the promises held, counted by group as they are made."""
    pairs = {
        "accepted_soft_dice": _accepted(scored),
        "outer_missed": [(case.record.group, share) for case in scored for share in case.missed.values()],
        "unfamiliar_share": [(case.record.group, float(case.unfamiliar)) for case in scored],
    }
    means = {key: mean_of_defined(group_means(values)) for key, values in pairs.items()}
    return {"accepted_share": len(_accepted(scored)) / len(scored)} | means


def _check_promises(predictor: Predictor, request: Request, scored: list[Scored]) -> list[PromiseCheck]:
    terms, plan, checks = predictor.terms(request), predictor.engine.plan.trust, []
    for name, level in terms.outer_levels.items():
        if level is not None:
            missed = [(case.record.group, case.missed[name]) for case in scored if name in case.missed]
            subject = f"Share of the raters' marks outside the outer outline of {name}"
            checks.append(check_promise(subject, missed, request.max_miss or plan.max_miss, at_most=True))
    if terms.accept_from is not None:
        accepted = _accepted(scored)
        subject = f"Mean soft Dice of the accepted cases ({len(accepted):,} of {len(scored):,})"
        checks.append(check_promise(subject, accepted, request.min_dice or plan.min_dice, at_most=False))
    return checks


def _write_cases(path: Path, scored: list[Scored]) -> None:
    rows: list[dict[str, Any]] = []
    for rank, case in enumerate(sorted(scored, key=lambda case: -case.record.ranking), start=1):
        record = case.record
        for name, score in record.scores.items():
            cells = {"rank": rank, "case": record.case, "group": record.group, "structure": name} | score.columns()
            cells |= {"expected_dice": case.expected_dice[name], "novelty": case.novelty}
            cells |= {"decision": case.decision, "patch_score": record.patch_score}
            cells |= {"outer_missed": case.missed.get(name), "case_expected_dice": record.expected_dice}
            rows.append(cells | {"hd95_unit": score.hd95_unit})
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(path, columns, ([row.get(column) for column in columns] for row in rows))


def _worst(predictor: Predictor, request: Request, study: Study, records: list[Record]) -> list[CaseView]:
    """Predicted again, since keeping every case's maps would take too much memory."""
    cases: dict[str, Case] = {case.name: case for case in study.cases}
    views: list[CaseView] = []
    values, each = 0, sum((len(task.raters) + 2) * task.classes for task in predictor.engine.tasks)
    for record in sorted((r for r in records if not np.isnan(r.soft_dice)), key=lambda r: r.soft_dice)[:_WORST_SHOWN]:
        loaded = load_case(study, cases[record.case])
        values += each * loaded.image.array[0].size
        if views and values > _VALUES_SHOWN:
            break
        views.append(_view(predictor.predict(loaded.image, request), study, loaded))
    return views


def _view(outcome: CaseOutcome, study: Study, loaded: LoadedCase) -> CaseView:
    panels = _panels(study, loaded).items()
    structures = tuple(outcome.parts[name].view(list(zip(*panel, strict=True))) for name, panel in panels)
    return CaseView(loaded.case.name, loaded.image, structures)
