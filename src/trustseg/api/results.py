"""What the public functions return."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from trustseg.study.problems import count

if TYPE_CHECKING:
    from trustseg.inference.model import Model
    from trustseg.workflows import calibrate, check, export, fuse
    from trustseg.workflows.evaluate.results import Evaluation
    from trustseg.workflows.predict import run

Row = dict[str, Any]

_ROWS_SHOWN = 12


def _table(rows: Iterable[Mapping[str, Any]]) -> list[Row]:
    """Every row has every column. What is missing is NaN, so that a column of numbers stays one."""
    rows = list(rows)
    columns = dict.fromkeys(column for row in rows for column in row)
    return [{column: _cell(row.get(column)) for column in columns} for row in rows]


def _cell(value: Any) -> Any:
    return math.nan if value is None else value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """`rows` go straight into `pandas.DataFrame`. `summary` says the outcome in a few lines, and `report` is the page
    that was written, if any."""

    rows: list[Row]
    summary: str
    report: Path | None
    _details: Any = field(kw_only=True, default=None)  # the workflow's own result, from which a command prints

    _COLUMNS_SHOWN: ClassVar[tuple[str, ...]] = ()  # all, if none is named

    def __str__(self) -> str:
        return self.summary

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {count(len(self.rows), 'row')}: {self.summary.splitlines()[0]}>"

    def _repr_html_(self) -> str:
        from trustseg.report.rendering import render_page

        rows = [{key: row[key] for key in self._COLUMNS_SHOWN or row if key in row} for row in self.rows[:_ROWS_SHOWN]]
        lines = [*self.summary.splitlines(), *([f"The report is {self.report}."] if self.report else [])]
        return render_page("result.html", lines=lines, rows=rows, more=len(self.rows) - len(rows))


@dataclass(frozen=True, eq=False, repr=False)
class CheckResult(Result):
    """From `trustseg.check`. `rows` are the problems, gravest first, as in problems.csv.

    `ok` says that none is an error. With several raters, `agreement` has a row for each structure, and `raters` one
    for each named rater of a structure. With `out`, `annotation_errors` has the masks that look like mistakes.
    """

    ok: bool
    agreement: list[Row]
    raters: list[Row]
    annotation_errors: list[Row]

    _COLUMNS_SHOWN = ("severity", "kind", "case", "rater", "cause", "fix")

    @classmethod
    def _of(cls, found: "check.CheckResult") -> "CheckResult":
        inspection, parts = found.inspection, found.audit.structures if found.audit else ()
        figures = ("cases", "compared", "dice", "alpha", "alpha_near", "objects", "unanimous_objects")
        agreement = [{"structure": part.name} | {name: getattr(part, name) for name in figures} for part in parts]
        raters = [
            {"structure": part.name, "rater": rater.name}
            | {name: value for name, value in asdict(rater).items() if name not in ("name", "objects")}
            for part in parts
            for rater in part.raters
        ]
        slips = [
            {"structure": part.name} | asdict(slip) | {"other_case": slip.other_case or ""}
            for part in parts
            for slip in part.slips
        ]
        errors = len(inspection.errors)
        lines = [
            f"{count(errors, 'error')} to fix before training." if errors else "No errors.",
            *inspection.overview(),
            *(f"Dice between raters of {part.name}: {part.dice:.3f}" for part in parts if not math.isnan(part.dice)),
            *(f"{rater.name} stands out: {rater.explanation}" for part in parts for rater in part.outliers),
            *([f"Likely annotation errors: {count(len(slips), 'mask')}."] if slips else []),
        ]
        rows, tables = _table(map(asdict, inspection.problems)), map(_table, (agreement, raters, slips))
        return cls(rows, "\n".join(lines), found.report, not errors, *tables, _details=found)


@dataclass(frozen=True, eq=False, repr=False)
class EvaluateResult(Result):
    """From `trustseg.evaluate`. `rows` has each case and structure, as in cases.csv, and `metrics` is metrics.json."""

    metrics: dict[str, Any]

    _COLUMNS_SHOWN = ("rank", "case", "structure", "dice", "soft_dice", "expected_dice", "novelty", "decision")

    @classmethod
    def _of(cls, found: "Evaluation", kept: bool) -> "EvaluateResult":
        scores = (f"{name} {part.scores['dice']:.3f}" for name, part in found.summary.structures.items())
        lines = [
            found.verdict.headline,
            *found.verdict.cautions,
            f"Dice on {count(found.summary.cases, 'case')} ({found.split}): {', '.join(scores)}.",
            *map(str, found.checks),
        ]
        return cls(_table(found.rows), "\n".join(lines), found.report if kept else None, found.metrics, _details=found)


@dataclass(frozen=True, eq=False, repr=False)
class CalibrateResult(Result):
    """From `trustseg.calibrate`. `model` is the new model, and `rows` has each figure before and after.

    `evaluation` scores every case with the trust that the other groups give.
    """

    model: "Model"
    evaluation: EvaluateResult

    @classmethod
    def _of(cls, found: "calibrate.Calibrated", kept: bool) -> "CalibrateResult":
        evaluation, summary = EvaluateResult._of(found.evaluation, kept), found.evaluation.summary
        headline = f"Calibrated on {count(summary.cases, 'case')}, whose Dice is {summary.scores['dice']:.3f}."
        text = "\n".join([headline, *found.model.promises()])
        return cls(_table(found.rows), text, evaluation.report, found.model, evaluation, _details=found)


@dataclass(frozen=True, eq=False, repr=False)
class PredictResult(Result):
    """From `trustseg.predict`. `rows` is the review list, most urgent first, as in review.csv.

    `failures` has a row for each input that could not be predicted, and `promises` the guarantees in words.
    """

    failures: list[Row]
    promises: tuple[str, ...]

    _COLUMNS_SHOWN = ("rank", "case", "decision", "expected_dice", "novelty", "reason")

    @classmethod
    def _of(cls, found: "run.PredictResult") -> "PredictResult":
        failures = [vars(failure) | {"image": str(failure.image)} for failure in found.failures]
        cases, review = len(found.rows), sum(row.decision == "review" for row in found.rows)
        headline = f"{count(cases, 'case')}: {review:,} to review, {cases - review:,} accepted."
        headline += f" {count(len(failures), 'input')} could not be predicted: see failures." * bool(failures)
        text = "\n".join([headline, *found.promises])
        return cls(_table(found.cells), text, found.report, failures, found.promises, _details=found)


@dataclass(frozen=True, eq=False, repr=False)
class FuseResult(Result):
    """From `trustseg.fuse`. `rows` has each fused mask, as in fusion.csv, with its path within `folder`."""

    folder: Path

    @classmethod
    def _of(cls, found: "fuse.FuseResult") -> "FuseResult":
        headline = f"Wrote {count(len(found.masks), 'mask')}, {len(found.flagged):,} of them flagged."
        text = "\n".join([headline, *(f"{severity}: {text}" for severity, text in found.inspection.summary())])
        return cls(_table(map(asdict, found.masks)), text, None, found.table.parent, _details=found)


@dataclass(frozen=True, eq=False, repr=False)
class CompareResult(Result):
    """From `trustseg.compare`. `rows` has each method, as in results.csv."""

    _COLUMNS_SHOWN = ("method", "soft_dice", "dice", "ged", "aurc", "ece_near", "seeds", "failed", "budget")

    @classmethod
    def _of(cls, rows: list[Row], out: Path) -> "CompareResult":
        failed = [f"{row['method']} failed: {row['failure']}" for row in rows if row["failed"]]
        text = "\n".join([f"{count(len(rows), 'method')}, scored on {rows[0]['split']}.", *failed])
        return cls(_table(rows), text, out / "report.html")


@dataclass(frozen=True, eq=False, repr=False)
class ExportResult(Result):
    """From `trustseg.export`. `graph` is the ONNX file, and `difference` the largest between its maps and torch's."""

    graph: Path
    difference: float

    @classmethod
    def _of(cls, found: "export.ExportResult") -> "ExportResult":
        text = f"Wrote {found.graph}. At two sizes, its maps were within {found.difference:.0e} of the model's."
        row = {"graph": str(found.graph), "bytes": found.graph.stat().st_size, "difference": found.difference}
        return cls(_table([row]), text, None, found.graph, found.difference)
