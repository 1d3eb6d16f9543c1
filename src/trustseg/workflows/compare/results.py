"""From the stored runs of a comparison to its tables and figures."""

import itertools
import logging
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.io.masks.segments import quoted
from trustseg.io.tables import write_csv
from trustseg.metrics.paired import MethodSummary, differences, summarise_method
from trustseg.report.comparison.page import write_comparison
from trustseg.report.comparison.plots import caption
from trustseg.report.comparison.tables import result_rows
from trustseg.report.evaluation.verdict import FEW_GROUPS
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.problems import count
from trustseg.workflows.compare.examples import galleries
from trustseg.workflows.compare.folder import RUNS, Folder, Scores

log = logging.getLogger(__name__)


def write_results(
    folder: Folder,
    study: CheckedStudy,
    split: str,
    external: Mapping[str, Model],
    device: torch.device,
    warnings: Sequence[str],
) -> list[dict[str, Any]]:
    """Write the tables, figures and page, and return the rows of results.csv.

    With folds, `study` is the first of them. `external` reads the outputs of the rows that were just scored.
    """
    pictured = [case for case in study.cases if split in ("all", case.split)]
    cases = list(study.cases) if folder.folds else pictured
    stored = {
        label: {seed: [run.read() for run in runs] for seed, runs in folder.runs(label, split).items()}
        for label in folder.labels
    }
    external_labels = list(filter(folder.is_external, stored))
    for label in external_labels:  # scores of all cases hold those of each split
        stored[label][0][0] = stored[label][0][0] or folder.run(label, 0, 0, "all").read()
    outputs = {label: scores for label in external_labels if (scores := stored[label][0][0])}
    cases, cautions = _shared_cases(cases, outputs, folder)
    names = {case.name for case in cases}
    summaries = [row for label, runs in stored.items() if (row := _summary(label, runs, names, label in outputs))]
    rows = result_rows(summaries, folder.budget, split)
    write_csv(folder.path / "results.csv", list(rows[0]), rows)
    groups = len({case.group for case in cases})
    where = "all splits" if split == "all" else f"the {split} split"
    where = f"each held out once in {folder.folds} folds" if folder.folds else where
    setting = [
        f"Scored on {count(len(cases), 'case')} in {count(groups, 'group')} of {Path(study.source).name}: {where}."
    ]
    if folder.trains:
        setting.append(f"Each run had {folder.budget}, and an ensemble that much for each member.")
    if outputs:
        setting.append(
            f"The saved outputs of {', '.join(outputs)} are scored as they are, without calibration. "
            "That is fair only if their models never saw these cases."
        )
    if folder.trains and split != "test":
        cautions.append(f"The {split} cases helped to make these models, which flatters them.")
    if groups < FEW_GROUPS:
        cautions.append(f"With fewer than {FEW_GROUPS} groups, the intervals come out too narrow.")
    cautions += [*warnings, *_warnings_of_runs(folder, [row.label for row in summaries], split)]
    shown = [
        (caption(row, 28), folder.run(row.label, min(row.records), 0, split), external.get(row.label))
        for row in summaries
        if row.records
    ]
    pictures = galleries(study, pictured, shown, device)
    write_comparison(folder.path, summaries, differences(summaries), pictures, setting, cautions)
    return rows


def _shared_cases(cases: list[Case], outputs: Mapping[str, Scores], folder: Folder) -> tuple[list[Case], list[str]]:
    """Return the cases that every folder of outputs has, and a caution for each folder that lacks some."""
    shared, cautions = cases, []
    for label, scores in outputs.items():
        scored = {record.case for record in scores.records}
        shared = [case for case in shared if case.name in scored]
        if lacking := [case.name for case in cases if case.name not in scored]:
            cautions.append(
                f"{label} has no output for {len(lacking)} of {count(len(cases), 'case')} ({quoted(lacking, 3)}). "
                "They are left out of every row, which flatters it if those are the cases that it failed on."
            )
            log.warning("%s", cautions[-1])
    if not shared:
        raise InputError(
            f"No case has an output in all of {quoted(list(outputs))}.",
            f"Run those models on the same cases, or remove a row's folder from {folder.path / RUNS}.",
        )
    return shared, cautions


def _warnings_of_runs(folder: Folder, shown: Sequence[str], split: str) -> list[str]:
    """Each warning once, after the rows that gave it."""
    labels: dict[str, dict[str, None]] = {}
    for label in shown:
        for run in itertools.chain(*folder.runs(label, split).values()):
            for warning in run.warnings():
                labels.setdefault(warning, {})[label] = None
    return [f"{', '.join(names)}: {warning}" for warning, names in labels.items()]


def _summary(
    label: str, by_seed: Mapping[int, Sequence[Scores | None]], cases: Set[str], external: bool
) -> MethodSummary | None:
    """Summarise a row on these cases, if it has a finished or failed seed. A seed's folds are pooled."""
    finished, failures, trained, members = {}, {}, [], 1
    for seed, stored in by_seed.items():
        runs = [scores for scores in stored if scores]
        members = runs[0].members if runs else members
        if failed := [scores.failure for scores in runs if scores.failure]:
            failures[seed] = failed[0]
        elif len(runs) == len(stored):
            finished[seed] = [record for scores in runs for record in scores.records if record.case in cases]
            trained += [(scores.steps / members, scores.minutes / members) for scores in runs]
    if not (finished or failures):
        return None
    return replace(summarise_method(label, finished, failures, trained, members), external=external)
