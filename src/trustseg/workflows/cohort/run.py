"""`trustseg cohort`, from the folder of `predict` to the tables and the page."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trustseg.errors import InputError
from trustseg.inference.lesion_list import LESIONS
from trustseg.io.tables import write_csv
from trustseg.outputs.folder import OutputFolder, output_folder
from trustseg.report.cohort.page import ClassView, write_cohort_page
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.study.problems import some
from trustseg.workflows.cohort import wording
from trustseg.workflows.cohort.joining import Joined, join_table
from trustseg.workflows.cohort.means import COLUMNS, EVERYONE, Basis, by_class, mean_rows
from trustseg.workflows.cohort.measuring import LESION_COLUMNS, MASKS, Measurement, Measurer
from trustseg.workflows.messages import full_disk_explained
from trustseg.workflows.result import Result, Row, as_table
from trustseg.worklist.folder import Worklist
from trustseg.worklist.promise_check import PromiseChecker
from trustseg.worklist.records import PAGE, ListRecord, was_accepted
from trustseg.worklist.reviews import Reviews, explained
from trustseg.worklist.writing import enforce_promise, size_column

log = logging.getLogger(__name__)

MEASUREMENTS, MEANS = "measurements.csv", "cohort.csv"
_FIRST_COLUMNS = ("case", "group", "status", "reviewer")
_LAST_COLUMNS = ("size_unit", "mask", "spot_check", "remark")


@dataclass(frozen=True, eq=False, repr=False)
class CohortResult(Result):
    """From `trustseg.cohort`. `rows` are those of measurements.csv, `means` of cohort.csv and `lesions` of lesions.csv.

    `methods` is the paragraph for a paper, and `promise_failed` whether the spot checks refuted the model's promise.
    """

    rows: list[Row]
    means: list[Row]
    lesions: list[Row]
    methods: str
    promise_failed: bool
    summary: str
    report: Path
    table: Path  # measurements.csv


def cohort(
    folder: Path, out: Path, join: Path | None = None, by: str | None = None, progress: Progress = silent
) -> CohortResult:
    """Measure the final masks of a predict folder, and estimate each class's mean, or each subset's `by` a column."""
    # Bring the review's files up to date, and read the user's table before any long work.
    reviews = _synced(folder)
    worklist = reviews.worklist
    about = worklist.list_record()
    groups = {name: about.group_of(name) for name in sorted(worklist.cases())}
    sizes = (size_column(case.row, size.label) for case in worklist.cases().values() for size in case.row.sizes)
    columns = [*_FIRST_COLUMNS, *dict.fromkeys(sizes), *_LAST_COLUMNS]
    joined = join_table(join, groups, columns) if join else Joined()
    subsets = dict.fromkeys(groups, EVERYONE) if by is None else joined.subsets(by)

    check = enforce_promise(PromiseChecker(reviews))
    about = replace(about, failed=check if check and check.has_failed else None)
    stored = worklist.records()
    unfinished = {name for name, case in stored.items() if not case.key and case.has_folder(worklist.path)}
    unfinished -= {name for name, _ in about.failures}  # which forgets an input that has been deleted
    about = replace(about, failures=(*about.failures, *((name, "") for name in sorted(unfinished))))
    records = [about.listed(stored[name]) for name in worklist.cases()]
    with (
        full_disk_explained(out, "Free some space, and run the same command again."),
        output_folder(out, "cohort", (MEASUREMENTS, MEANS, PAGE), inputs=[join] if join else []) as output,
    ):
        output.refuse_files([out / MASKS])
        measurer = Measurer(reviews, records, out)
        report_progress = counting(progress, "Measuring")
        cases: list[Measurement] = []
        for record in records:
            one = measurer.measure(record)
            one.subset = subsets.get(record.name, "")
            if record.name not in about.groups:
                one.group = joined.patients.get(record.name, one.group)
            cases.append(one)
            report_progress(len(cases), len(records))
        output.sweep(out / MASKS)

        basis = Basis.of(cases, about)
        means = list(mean_rows(cases, basis, set(about.learned)))
        by_name = sorted(cases, key=lambda one: one.case.name)
        columns += joined.columns
        rows = [_cells(one, columns, joined, output) for one in by_name]
        write_csv(out / MEASUREMENTS, columns, rows)
        write_csv(out / MEANS, COLUMNS, means)
        lesions = _write_lesions(output, by_name)

        cautions = [*joined.notes, *wording.cautions(cases, by, check, about)]
        for caution in cautions:
            log.warning("%s", caution)
        headline = f"{wording.patients_of(cases)}: {wording.statuses_of(cases)}."
        notes = [wording.correction_text(cases, means, basis), *wording.advice(cases, means, basis)]
        methods = wording.methods_text(cases, means, basis, about, check)
        write_cohort_page(
            out,
            list(_class_views(cases)),
            means=means,
            flow=_flow(cases, about),
            headline=wording.patients_of([one for one in cases if one.sizes]),
            cautions=[*about.all_cautions, *reviews.problems, *cautions],
            notes=notes,
            promise=check.text if check and check.accepted and not check.has_failed else "",
            methods=methods,
        )
        failure = [about.failed.warning] if about.failed else []
        return CohortResult(
            rows=as_table(rows),
            means=as_table(means),
            lesions=as_table(lesions),
            methods=methods,
            promise_failed=bool(about.failed),
            summary="\n".join([headline, *failure, *(f"  {line}" for line in wording.mean_lines(means)), *notes]),
            report=output.latest(out / PAGE),
            table=output.latest(out / MEASUREMENTS),
        )


def _synced(folder: Path) -> Reviews:
    reviews = Reviews(Worklist(folder))
    if not reviews.worklist.cases():
        raise InputError(f"{folder} holds no predicted case.", "Run predict with this folder as its --out.")
    try:
        reviews.sync()
    except OSError as error:  # as in a folder that is read-only
        log.warning("%s is read as it was last written: %s", folder, explained(error))
    reviews.warn_of_unfinished()
    reviews.warn_of_unread_rows()
    return reviews


def _cells(one: Measurement, columns: Sequence[str], joined: Joined, output: OutputFolder) -> Row:
    masks = (output.write_log.name(output.latest(output.path / mask)) for mask in one.masks)
    cells: Row = dict.fromkeys(columns)
    cells |= {"case": one.case.name, "group": one.group, "status": one.status, "reviewer": "; ".join(one.reviewers)}
    cells |= {size_column(one.case.row, label): size for label, size in one.sizes.items()}
    cells |= {"size_unit": one.unit, "mask": "; ".join(masks), "spot_check": bool(one.case.row.spot_check)}
    cells["remark"] = one.reason
    if one.is_disputed:
        cells["remark"] = "The reviewers' masks differ, so this is their majority."
    elif one.flagged_by:
        cells["remark"] = f"It awaits a correction, says {some(one.flagged_by)}, so this is the model's mask."
    return cells | joined.cells.get(one.case.name, {})


def _write_lesions(output: OutputFolder, cases: Sequence[Measurement]) -> list[Row]:
    rows = [
        {"case": one.case.name, "group": one.group, "status": one.status} | {key: lesion[key] for key in LESION_COLUMNS}
        for one in cases
        for lesion in one.lesions
    ]
    if all(one.case.lesions is None for one in cases):
        output.remove(output.path / LESIONS)
    else:
        write_csv(output.path / LESIONS, ("case", "group", "status", *LESION_COLUMNS), rows)
    return rows


def _flow(cases: Sequence[Measurement], about: ListRecord) -> dict[str, object]:
    """Count the cases that went each way, for the page's flow chart."""
    return {
        "predicted": wording.patients_of(cases),
        "failed": len(about.failures),
        "listed": sum(not was_accepted(one.case.row) for one in cases),
        "accepted": sum(was_accepted(one.case.row) for one in cases),
        "drawn": sum(bool(one.case.row.spot_check) for one in cases),
        "statuses": wording.status_counts(cases),
        "reasons": wording.exclusion_reasons(cases),
    }


def _class_views(cases: Sequence[Measurement]) -> Iterator[ClassView]:
    for (label, unit), members in by_class(cases).items():
        view = ClassView(label, unit, {}, [])
        for one in members:
            if one.subset:
                view.sizes.setdefault(one.subset, []).append(one.sizes[label])
            if one.case.row.spot_check and label in one.checked_classes:
                view.spot_checks.append((one.model_sizes[label], one.sizes[label]))
        if view.sizes:
            yield view
