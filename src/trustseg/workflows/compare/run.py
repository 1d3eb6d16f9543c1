"""`trustseg compare`: score several methods, trained with equal budgets, and other models' outputs on one split."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.io.names import PathLike
from trustseg.metrics.undefined import mean_of_defined
from trustseg.outputs.folder import output_folder
from trustseg.plan.config import validated
from trustseg.plan.presets import Config
from trustseg.report.comparison.page import FILES
from trustseg.runtime.device import choose_device
from trustseg.runtime.progress import Progress, silent
from trustseg.study.cases import CheckedStudy
from trustseg.study.in_memory import Data
from trustseg.study.listing.inputs import names_a_test_split
from trustseg.study.listing.rows import split_name
from trustseg.study.options import DataOptions
from trustseg.study.problems import count
from trustseg.study.splits import make_folds
from trustseg.workflows.compare.folder import RUNS, SETUP, Folder, Scores
from trustseg.workflows.compare.outputs import open_outputs, score_outputs
from trustseg.workflows.compare.results import write_results
from trustseg.workflows.compare.rows import plan_rows, read_rows
from trustseg.workflows.compare.training import RunTrainer
from trustseg.workflows.config import gather_config
from trustseg.workflows.messages import collected_warnings
from trustseg.workflows.result import Result, Row, as_table
from trustseg.workflows.studies import SPLIT_PROBLEMS, files_of, log_problems, read_study

log = logging.getLogger(__name__)

_FILES = (SETUP, RUNS, "results.csv", *FILES)


@dataclass(frozen=True, eq=False, repr=False)
class CompareResult(Result):
    """From `trustseg.compare`. `rows` has each method, as in results.csv."""

    rows: list[Row]
    report: Path

    _COLUMNS_SHOWN = ("method", "soft_dice", "dice", "ged", "aurc", "ece_near", "seeds", "failed", "budget")

    @cached_property
    def summary(self) -> str:
        failed = [f"{row['method']} failed: {row['failure']}" for row in self.rows if row["failed"]]
        return "\n".join([f"{count(len(self.rows), 'method')}, scored on {self.rows[0]['split']}.", *failed])


def compare(
    data: Data,
    methods: str | Sequence[str] | None,
    out: PathLike,
    *,
    predictions: Sequence[Path] = (),
    minutes: float | None = None,
    epochs: int | None = None,
    seeds: int = 1,
    seed: int | None = None,
    folds: int | None = None,
    split: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    preset: str | None = None,
    reading: Mapping[str, Any] | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> CompareResult:
    """Run what `out` still lacks, and write its tables.

    The arguments are those of `trustseg compare`. `reading` holds data options, such as {"raters": "anonymous"}.
    """
    out, place = Path(out).expanduser(), choose_device(device)
    shared = gather_config(preset, config, reading or {}, None, minutes, epochs, seed)
    with collected_warnings() as about_rows:
        rows = [] if methods is None else read_rows(methods, shared)
    if not (rows or predictions):
        raise InputError("There is nothing to compare.", "Give --methods to train, --predictions to score, or both.")
    numbers = _seeds(shared, seeds) if rows else range(0)
    with output_folder(out, "compare", _FILES) as output:
        folder = Folder(output, shared, folds, place.type, rows)
        _check_splitting(folds, split, folder.trains)
        options = validated(DataOptions, shared.get("data", {}))
        with collected_warnings() as about_study:
            study = _checked(data, options, folder, progress)
        output.protect(files_of(study))
        studies = make_folds(study, folds) if folds else [study]
        if split == "all" or not (split or folds or folder.trains or names_a_test_split(data, options)):
            split = "all"
        else:
            split = _scored_split(studies[0], split)
        with collected_warnings() as about_plans:
            plans = plan_rows(rows, shared, studies, place, list(folder.begun())) if rows else []
        folder.begin(study, numbers, plans[0][rows[0].label].training.epochs if rows else None)
        external = {}
        for label, path in folder.add_outputs(predictions).items():
            log.info("Scoring %s.", label)
            with collected_warnings() as about_run:
                external[label], covered = open_outputs(path, study, "all" if folds else split)
                output.protect(external[label].files.paths())
                outputs_scores = score_outputs(external[label], covered, progress)
            folder.save()
            folder.run(label, 0, 0, split).write(outputs_scores, about_run)
        for fold, part in enumerate(studies):
            runner = RunTrainer(part, place, progress)
            for number, row in itertools.product(numbers, rows):
                run = folder.run(row.label, number, fold, split)
                if (scores := run.read()) is None or scores.failure:
                    name = f"{row.label}, seed {number}" + (f", fold {fold + 1} of {folds}" if folds else "")
                    log.info("Running %s.", name)
                    with collected_warnings() as about_run:
                        scores = runner.finish(run, plans[fold][row.label].with_training(seed=number))
                    run.write(scores, about_run)
                    _log_run(name, scores)
        log.info("Writing the tables and figures.")
        results = write_results(folder, studies[0], split, external, place, [*about_rows, *about_study, *about_plans])
        output.sweep(out / "figures")
        return CompareResult(as_table(results), output.latest(out / "report.html"))


def _seeds(shared: Config, seeds: int) -> range:
    first = shared.get("training", {}).get("seed", 0)
    if not 1 <= seeds <= min(1000, 2**32 - first):
        raise InputError(f"--seeds can't be {seeds}.", "Give how many seeds to train with, such as 3.")
    return range(first, first + seeds)


def _check_splitting(folds: int | None, split: str | None, trains: bool) -> None:
    if folds is not None and folds < 2:
        raise InputError(f"--folds can't be {folds}.", "Give 2 or more, such as 5.")
    if split is not None and not split_name(split) and (trains or split != "all"):
        raise InputError(f"There is no split '{split}'.", "Choose test or val. Where no row is trained, all will do.")
    if folds and split is not None and split_name(split) != "test":
        raise InputError("With --folds, each case is scored in the fold that holds it out.", "Drop --split.")


def _checked(data: Data, options: DataOptions, folder: Folder, progress: Progress) -> CheckedStudy:
    folds = folder.folds
    harmless: tuple[str, ...] = ()
    if folds:  # the study's own splits play no part
        harmless = SPLIT_PROBLEMS
    elif not folder.trains:  # nor need there be cases to train on
        harmless = ("splits",)
    inspection = read_study(data, options, progress, harmless)
    sizes, *rest = inspection.overview()
    for line in (f"{sizes.partition(':')[0]}, in {folds} folds" if folds else sizes, *rest):
        log.info("%s", line)
    log_problems(inspection)
    return inspection.study


def _scored_split(study: CheckedStudy, asked: str | None) -> str:
    split = split_name(asked) if asked else "test" if study.split("test") else "val"
    if not (split and study.split(split)):
        cause = f"{study.source} has no cases to score in the split '{asked or 'test'}'."
        raise InputError(cause, "Mark some in a split column, choose another --split, or use --folds.")
    if asked is None and split != "test":
        log.warning(
            "%s has no test split, so val is scored. It also chose the models, which flatters them.", study.source
        )
    return split


def _log_run(name: str, scores: Scores) -> None:
    if scores.failure:
        log.warning("%s failed. %s", name, scores.failure)
    else:
        dice = mean_of_defined([record.soft_dice for record in scores.records])
        log.info("%s: soft Dice %.3f after %s.", name, dice, count(round(scores.steps), "step"))
