"""`trustseg evaluate`: score a model against raters."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.io.atomic import write_json
from trustseg.io.tables import write_csv
from trustseg.metrics.summary import Summary, summarise
from trustseg.metrics.undefined import mean_of_defined
from trustseg.outputs.owner import owned
from trustseg.plan.config import options_as_trained
from trustseg.report.evaluation.page import write_evaluation
from trustseg.report.evaluation.promises import PromiseCheck, check_promise, group_means
from trustseg.report.evaluation.verdict import Verdict, judge
from trustseg.report.glossary import hd95_units
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.store.loading import open_model
from trustseg.study.cases import Study, identities
from trustseg.study.checks.inspection import inspect
from trustseg.study.listing.inputs import list_data
from trustseg.study.listing.rows import split_name
from trustseg.study.options import DataOptions
from trustseg.trust.settings import Request
from trustseg.workflows.evaluate.model_card import limits, model_card
from trustseg.workflows.evaluate.scoring import Scored, score_cases, worst_cases
from trustseg.workflows.messages import files_of, log_problems

log = logging.getLogger(__name__)

_FILES = ("metrics.json", "cases.csv", "report.html")


@dataclass(frozen=True)
class EvaluateResult:
    summary: Summary
    split: str
    report: Path
    verdict: Verdict
    hd95_unit: str


def evaluate(
    folder: Path | Model,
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
    model = folder if isinstance(folder, Model) else open_model(folder, device)
    name = "model" if isinstance(folder, Model) else folder.resolve().name
    promises = model.terms(request).promises
    options = options_as_trained(model.reading, reading)
    with owned(out, "evaluate", _FILES) as owner, memory_explained("evaluating", "Use a machine with more memory."):
        study, split = _held_out(model, data, options, split, progress)
        owner.protect(files_of(study))
        scored, count = [], counting(progress, "Evaluating")
        for case in score_cases(model, request, study, study.cases, corruptions):
            scored.append(case)
            count(len(scored), len(study.cases))
        records, seen = [case.record for case in scored], sum(case.seen for case in scored)
        if seen:
            log.warning("%d of these %d images were used to make the model, which flatters it.", seen, len(scored))
        summary, checks = summarise(records), _check_promises(model, request, scored)
        verdict = judge(summary, records, checks, seen, sum(case.unfamiliar for case in scored))
        unit = " or ".join(hd95_units(records))
        facts = {"hd95_unit": unit, "split": split, "seen_cases": seen}
        write_json(out / "metrics.json", summary.to_json() | facts | _decisions(scored))
        _write_cases(out / "cases.csv", scored)
        card = model_card(model, request, name, Path(study.source).name, split)
        worst = worst_cases(model, request, study, records)
        report = write_evaluation(
            out, summary, worst, card, limits(model), records, verdict=verdict, promises=promises, checks=checks
        )
        return EvaluateResult(summary, split, owner.latest(report), verdict, unit)


def _held_out(
    model: Model, data: Path | None, options: DataOptions, split: str | None, progress: Progress
) -> tuple[Study, str]:
    """By default the test split, where the data name one; else every group that the model has seen nothing of."""
    if split is None and any(split_name(row.split) == "test" for row in list_data(data, options).rows):
        split = "test"
    structures = model.source.structures
    only = None if split == "all" else split
    inspection = inspect(data, options, structures=structures, split=only, progress=progress)
    if only is None:  # the splits that were made up play no part
        problems = tuple(problem for problem in inspection.problems if problem.kind != "splits")
        inspection = replace(inspection, problems=problems)
    inspection.raise_errors()
    log_problems(inspection)
    study = inspection.study
    if split is not None:
        return study, split
    met = {case.group for case in study.cases if identities([case]) & model.seen}
    if not (cases := tuple(case for case in study.cases if case.group not in met)):
        raise InputError(
            f"Every group in {study.source} was used to make the model.",
            "Evaluate on other cases, or add --split all to score these all the same.",
        )
    return replace(study, cases=cases), "unseen" if met else "all"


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


def _check_promises(model: Model, request: Request, scored: list[Scored]) -> list[PromiseCheck]:
    terms, plan, checks = model.terms(request), model.settings, []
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
