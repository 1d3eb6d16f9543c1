"""`check`: every problem in a study, and how well its raters agree."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from trustseg.errors import InputError
from trustseg.io.atomic import write_json
from trustseg.io.tables import write_csv
from trustseg.outputs.folder import OutputFolder, output_folder
from trustseg.raters.audit import Auditor
from trustseg.raters.findings import Audit, StructureAudit
from trustseg.runtime.disk_cache import DiskCache
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.checks.inspection import Inspection, inspect
from trustseg.study.in_memory import Data
from trustseg.study.loading import load_case
from trustseg.study.options import DataOptions
from trustseg.study.problems import count, printable
from trustseg.workflows.messages import has_columns
from trustseg.workflows.result import Result, Row, as_table
from trustseg.workflows.studies import files_of
from trustseg.worklist.reviews import sync_corrections

QUICK_CASES = 1000  # without a folder for the full audit, agreement is measured on at most this many
_COLUMNS = ("severity", "kind", "case", "rater", "structure", "cause", "fix", "items")
_FILES = ("problems.csv", "audit.json", "report.html")


@dataclass(frozen=True, eq=False, repr=False)
class CheckResult(Result):
    """From `trustseg.check`. `rows` are the problems, gravest first, as in problems.csv.

    `ok` says that none is an error. With several raters, `agreement` has a row for each structure, and `raters` one
    for each named rater of a structure. With `out`, `annotation_errors` has the masks that look like mistakes.
    """

    inspection: Inspection
    audit: Audit | None  # None with a single rater, or where errors leave nothing to compare
    report: Path | None

    _COLUMNS_SHOWN = ("severity", "kind", "case", "rater", "cause", "fix")

    @property
    def ok(self) -> bool:
        return not self.inspection.errors

    @property
    def audits(self) -> Sequence[StructureAudit]:
        return self.audit.structures if self.audit else ()

    @cached_property
    def rows(self) -> list[Row]:
        return as_table(map(asdict, self.inspection.problems))

    @cached_property
    def agreement(self) -> list[Row]:
        figures = ("cases", "compared", "dice", "alpha", "alpha_near", "objects", "unanimous_objects")
        return as_table({"structure": one.name} | {name: getattr(one, name) for name in figures} for one in self.audits)

    @cached_property
    def raters(self) -> list[Row]:
        return as_table(
            {"structure": audit.name, "rater": rater.name}
            | {name: value for name, value in asdict(rater).items() if name not in ("name", "objects")}
            for audit in self.audits
            for rater in audit.raters
        )

    @cached_property
    def annotation_errors(self) -> list[Row]:
        return as_table(
            {"structure": audit.name} | asdict(error) | {"other_case": error.other_case or ""}
            for audit in self.audits
            for error in audit.annotation_errors
        )

    @cached_property
    def summary(self) -> str:
        lines = ["No errors." if self.ok else f"{count(len(self.inspection.errors), 'error')} to fix before training."]
        lines += self.inspection.overview()
        for audit in self.audits:
            if not math.isnan(audit.dice):
                lines.append(f"Dice between raters of {audit.name}: {audit.dice:.3f}")
            lines += [f"{rater.name} stands out: {rater.explanation}" for rater in audit.outliers]
        if self.annotation_errors:
            lines.append(f"Likely annotation errors: {count(len(self.annotation_errors), 'mask')}.")
        return "\n".join(lines)


def check(data: str | Data, options: DataOptions, out: Path | None = None, progress: Progress = silent) -> CheckResult:
    """Inspect a study and compare its raters on the cases without errors. Errors are returned, not raised.

    With `out`, the audit adds STAPLE and the search for annotation errors, and is written there with a page.
    """
    try:
        sync_corrections(data)
        inspection = inspect(data, options, progress=progress)
    except InputError:
        if out is not None and (out / "report.html").is_file():  # which would go on saying what it found last time
            with (
                suppress(InputError),
                _output_folder(out, [Path(data)] if isinstance(data, str | Path) else []) as output,
            ):
                for name in _FILES:
                    output.remove(out / name)
        raise
    study, cases = inspection.study, _comparable(inspection)
    if out is None:
        if len(cases) > QUICK_CASES:
            cases = [cases[index * len(cases) // QUICK_CASES] for index in range(QUICK_CASES)]
        return CheckResult(inspection, _audit(study, cases, True, progress) if cases else None, None)
    with _output_folder(out, files_of(study)) as output:
        audit = _audit(study, cases, False, progress) if cases else None
        return CheckResult(inspection, audit, output.latest(_write(out, inspection, audit)))


def _output_folder(out: Path, inputs: Iterable[Path]) -> AbstractContextManager[OutputFolder]:
    oldest_columns = _COLUMNS[: _COLUMNS.index("items")]
    recognised = has_columns(out / "problems.csv", oldest_columns) and (out / "audit.json").is_file()
    return output_folder(out, "check", _FILES, inputs=inputs, recognised=recognised)


def _comparable(inspection: Inspection) -> list[Case]:
    faulty = {problem.case for problem in inspection.errors}
    too_large = any(problem.kind in ("too many classes", "too many raters") for problem in inspection.errors)
    if too_large or len(inspection.study.raters) < 2 or not inspection.study.structures:
        return []
    return [case for case in inspection.study.cases if case.name not in faulty]


def _audit(study: CheckedStudy, cases: Sequence[Case], quick: bool, progress: Progress) -> Audit:
    auditor, cache = Auditor(anonymous=study.anonymous, quick=quick), DiskCache.open()
    for done, case in enumerate(cases, 1):
        loaded = load_case(study, case, cache)
        for name, rated in loaded.rated.items():
            if rated.any():
                raters = [rater for rater, present in zip(study.raters, rated, strict=True) if present]
                auditor.add(case.name, name, loaded.drawn[name], raters)
        counting(progress, "Auditing")(done, len(cases))
    audit, by_name = auditor.result(), {case.name: case for case in cases}
    return replace(audit, structures=tuple(_with_files(structure, by_name) for structure in audit.structures))


def _with_files(audit: StructureAudit, cases: Mapping[str, Case]) -> StructureAudit:
    """Say of each annotation error which file to open, which an anonymous rater's slot doesn't."""
    errors = []
    for error in audit.annotation_errors:
        ratings = cases[error.case].ratings
        masks = [rating.mask for rating in ratings if (rating.rater, rating.structure) == (error.rater, audit.name)]
        files = [f"{mask.path} ({mask.annotator})" if mask.annotator else str(mask.path) for mask in masks]
        file = printable(", ".join(files))
        errors.append(replace(error, file=file, explanation=f"{error.explanation} It is in {file}."))
    return replace(audit, annotation_errors=tuple(errors))


def _write(out: Path, inspection: Inspection, audit: Audit | None) -> Path:
    from trustseg.report.check.page import write_audit

    study, problems = inspection.study, inspection.problems
    write_csv(out / "problems.csv", _COLUMNS, map(asdict, problems))
    stored = asdict(audit or Audit((), study.anonymous, quick=False))
    for structure in stored["structures"]:
        structure["slips"] = structure.pop("annotation_errors")  # the key that users' programs read
    write_json(out / "audit.json", stored)
    by_name = {case.name: case for case in study.cases}
    return write_audit(out, audit, problems, lambda name: load_case(study, by_name[name]), study.raters)
