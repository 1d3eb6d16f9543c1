"""What each command prints when it is done. What takes long to import is imported late, so that --help is quick."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trustseg
from trustseg.cli.terminal import complain, say
from trustseg.study.problems import count, some
from trustseg.workflows.next_steps import command_line

if TYPE_CHECKING:
    from trustseg.raters.findings import StructureAudit

_LISTED = 5
_COMPARED = ("soft_dice", "dice", "ged", "aurc", "ece_near")


def show_check(result: "trustseg.CheckResult") -> None:
    from trustseg.workflows.studies import log_problems

    inspection = result.inspection
    say(*inspection.overview())
    for structure in result.audits:
        _show_agreement(structure)
    log_problems(inspection)
    if result.report:
        say(f"The problems and the audit of the raters are in {result.report}.")
    errors = len(inspection.errors)
    say(f"{count(errors, 'error')} to fix before training." if errors else "No errors.")


def _show_agreement(structure: "StructureAudit") -> None:
    if not math.isnan(structure.dice + structure.alpha_near):
        say(
            f"Agreement on {structure.name}, over {count(structure.compared, 'case')}: Dice {structure.dice:.3f} "
            f"between raters, Krippendorff's alpha {structure.alpha_near:.3f} near the structure."
        )
    if structure.unanimous_objects < structure.objects:
        objects = count(structure.objects, "separate object")
        say(f"  Of {objects}, {structure.unanimous_objects:,} had a mark from every rater of the case.")
    say(*(f"  {rater.name} stands out: {rater.explanation}" for rater in structure.outliers))
    if structure.annotation_errors:
        masks = [error.file or f"{error.case} ({error.rater})" for error in structure.annotation_errors]
        say(f"  Masks that look like annotation errors: {some(masks)}")


def show_evaluation(result: "trustseg.EvaluateResult") -> None:
    say(result.summary)
    say(f"Open {result.report}. The figures are beside it, in metrics.json and cases.csv.")


def show_calibration(result: "trustseg.CalibrateResult", out: Path) -> None:
    from trustseg.workflows.calibrate import FIGURES
    from trustseg.workflows.messages import by_case_folder, log_promises

    say(f"The Dice on these cases is {result.evaluation.statistics.scores['dice']:.3f}.")
    if len(compared := [row for row in result.rows if not math.isnan(row["before"] + row["after"])]) > 1:
        say(f"  {'':<40}{'before':>8}{'after':>8}")
        say(*(f"  {FIGURES[row['figure']]:<40}{row['before']:>8.3f}{row['after']:>8.3f}" for row in compared))
    say(*(check.caution for check in result.evaluation.checks if check.broken))
    say(f"The new model is in {out}, and its figures in {result.evaluation.report}.")
    say(f"The results by case, which name your patients, are in {by_case_folder(out)}.")
    log_promises(result.model)


def show_predictions(result: "trustseg.PredictResult") -> None:
    rows, failures = result.rows, result.failures
    if rows or not failures:
        say(result.headline)
        first = [row for row in rows[:_LISTED] if row["decision"] == "review"]
        say(*(f"  {row['rank']}. {row['case']}: {row['reason']}" for row in first))
        say(f"Open {result.report}. The list is beside it, in {result.table.name}.")
        say(f"To correct outlines too, run: {command_line('review', result.report.parent).strip()}")
    for fix, alike in itertools.groupby(failures[: 4 * _LISTED], lambda failure: failure["fix"]):
        complain("error", "\n".join([*(failure["cause"] for failure in alike), fix]))
    if failures:
        listed = result.report.with_name("failed.csv")
        complain("error", f"{count(len(failures), 'input')} could not be predicted. See {listed}.")


def show_cohort(result: "trustseg.CohortResult") -> None:
    say(result.summary)
    say(f"Open {result.report}. Beside it are {result.table.name}, cohort.csv and the final masks.")


def show_fusion(result: "trustseg.FuseResult") -> None:
    from trustseg.workflows.studies import log_problems

    log_problems(result.inspection)
    say(*(f"  {row['case']}, {row['structure']}: {row['flags']}" for row in result.flagged[:_LISTED]))
    say(f"{result.headline} See {result.table}.")


def show_comparison(rows: Sequence[Mapping[str, Any]], report: Path) -> None:
    from trustseg.report.glossary import TERMS

    width = max(len(row["method"]) for row in rows)
    say("", " " * width + "".join(f"{TERMS[key].title:>11}" for key in _COMPARED) + f"  on {rows[0]['split']}")
    for row in rows:
        cells = "".join(f"{'–' if math.isnan(row[key]) else format(row[key], '.3f'):>11}" for key in _COMPARED)
        failed = f", {row['failed']} of {row['failed'] + row['seeds']} failed" if row["failed"] else ""
        say(f"{row['method']:<{width}}{cells}  {row['budget']}{failed}")
    say(f"Open {report}. The tables are beside it, in results.csv, results.md and results.tex.")
