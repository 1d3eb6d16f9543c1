"""From the stored runs of a comparison to its tables and figures."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from trustseg.io.tables import write_csv
from trustseg.metrics.paired import MethodSummary, differences, summarise_method
from trustseg.report.comparison.page import write_comparison
from trustseg.report.comparison.plots import caption
from trustseg.report.comparison.tables import result_rows
from trustseg.report.evaluation.verdict import FEW_GROUPS
from trustseg.study.cases import Study
from trustseg.study.problems import count
from trustseg.workflows.compare.examples import galleries
from trustseg.workflows.compare.folder import Folder


def write_results(
    folder: Folder, study: Study, split: str, budget: str, device: torch.device, warnings: Sequence[str]
) -> list[dict[str, Any]]:
    """With folds, `study` is the first of them. Returns the rows of results.csv."""
    summaries = _collect(folder, split)
    rows = result_rows(summaries, budget, split)
    write_csv(folder.path / "results.csv", list(rows[0]), rows)
    cases = study.cases if folder.folds else study.split(split)
    groups = len({case.group for case in cases})
    where = f"each held out once in {folder.folds} folds" if folder.folds else f"the {split} split"
    setting = [
        f"Scored on {count(len(cases), 'case')} in {count(groups, 'group')} of {Path(study.source).name}: {where}.",
        f"Each run had {budget}, and an ensemble that much for each member.",
    ]
    cautions = [f"The {split} cases helped to make these models, which flatters them."] if split != "test" else []
    if groups < FEW_GROUPS:
        cautions.append(f"With fewer than {FEW_GROUPS} groups, the intervals come out too narrow.")
    cautions += [*warnings, *_warnings_of_runs(folder, split)]
    shown = [(caption(row, 28), folder.run(row.label, min(row.records), 0, split)) for row in summaries if row.records]
    pictures = galleries(study, split, shown, device)
    write_comparison(folder.path, summaries, differences(summaries), pictures, setting, cautions)
    return rows


def _warnings_of_runs(folder: Folder, split: str) -> list[str]:
    """Each warning once, after the rows that gave it."""
    labels: dict[str, dict[str, None]] = {}
    for label, seed, fold in itertools.product(folder.labels, folder.seeds, range(folder.folds or 1)):
        for warning in folder.run(label, seed, fold, split).warnings():
            labels.setdefault(warning, {})[label] = None
    return [f"{', '.join(names)}: {warning}" for warning, names in labels.items()]


def _collect(folder: Folder, split: str) -> list[MethodSummary]:
    """Every row that has a finished or failed seed, asked for now or earlier. A seed's folds are pooled."""
    summaries = []
    for label in folder.labels:
        finished, failures, trained, members = {}, {}, [], 1
        for seed in folder.seeds:
            stored = [folder.run(label, seed, fold, split).read() for fold in range(folder.folds or 1)]
            runs = [scores for scores in stored if scores]
            members = runs[0].members if runs else members
            if failed := [scores.failure for scores in runs if scores.failure]:
                failures[seed] = failed[0]
            elif len(runs) == len(stored):
                finished[seed] = [record for scores in runs for record in scores.records]
                trained += [(scores.steps / members, scores.minutes / members) for scores in runs]
        if finished or failures:
            summaries.append(summarise_method(label, finished, failures, trained, members))
    return summaries
