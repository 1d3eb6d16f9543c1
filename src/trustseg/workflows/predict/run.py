"""`trustseg predict`: maps for every input, a review list and a page to work through it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.inference.lesion_list import LESIONS
from trustseg.inference.model import Model
from trustseg.io.atomic import guarded_by, remove_leftovers
from trustseg.io.names import safe_name, stem
from trustseg.io.tables import write_csv
from trustseg.outputs.earlier_results import MAPS
from trustseg.outputs.folder import OutputFolder, output_folder
from trustseg.report.review.page import PICTURES, ReviewPages
from trustseg.runtime.launch import current_launch
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.study.listing.inputs import find_inputs, manifest_rows
from trustseg.study.problems import count, some
from trustseg.trust.settings import MEASURES, Request
from trustseg.workflows.messages import full_disk_explained
from trustseg.workflows.predict.case_names import stable_names
from trustseg.workflows.predict.cases import CaseWork
from trustseg.workflows.predict.distributed import Cases, follow, lead
from trustseg.workflows.predict.failures import FAILED, Failure, list_failures
from trustseg.workflows.predict.finishing import Done
from trustseg.workflows.predict.finishing import Result as CaseOutcome
from trustseg.workflows.predict.lesions import write_lesions
from trustseg.workflows.predict.outline_next import write_outline_next
from trustseg.workflows.predict.records import (
    RECORDS,
    REVIEW,
    CaseRecord,
    save_case_record,
    upgraded_records,
    void_case_record,
)
from trustseg.workflows.predict.setting import Setting
from trustseg.workflows.predict.worklist import finish_list, keep_up_review
from trustseg.workflows.rated_cases import Subject, reading_outputs
from trustseg.workflows.result import Result, Row, as_table

log = logging.getLogger(__name__)

_PAGE = "report.html"
_OUTDATED = "It was predicted with another model or other options, so the promises of this list don't cover it."

_MORE_ROOM = "Free some space, and run the same command again. Finished cases are kept."
_COLUMNS = (
    *("rank", "case", "decision", "reason", "expected_dice", "expected_dice_low", "expected_dice_high"),
    *("novelty", "unfamiliar", "patch_score"),
)


@dataclass(frozen=True, eq=False, repr=False)
class PredictResult(Result):
    """From `trustseg.predict`. `rows` is the review list, most urgent first, as in review.csv.

    `failures` has a row for each input that could not be predicted, and `promises` the guarantees in words.
    """

    rows: list[Row]
    failures: list[Row]
    promises: tuple[str, ...]
    report: Path
    table: Path  # review.csv

    _COLUMNS_SHOWN = ("rank", "case", "decision", "expected_dice", "novelty", "reason")

    @property
    def headline(self) -> str:
        review = sum(row["decision"] == "review" for row in self.rows)
        return f"{count(len(self.rows), 'case')}: {review:,} to review, {len(self.rows) - review:,} accepted."

    @cached_property
    def summary(self) -> str:
        headline = self.headline
        if self.failures:
            headline += f" {count(len(self.failures), 'input')} could not be predicted: see failures."
        return "\n".join([headline, *self.promises])


def predict(
    folder: Path | Model,
    inputs: Sequence[Path],
    out: Path,
    request: Request,
    *,
    predictions: Sequence[str | Path] = (),
    split: str | None = None,
    fill_gaps: bool = False,
    device: str | None = None,
    progress: Progress = silent,
) -> PredictResult:
    """A bad file doesn't stop the rest: it is returned, and listed in failed.csv.

    Cases of earlier runs stay on the list. Under torchrun, only the first process returns rows and failures.
    """
    subject, launch = Subject.open(folder, predictions, device), current_launch()
    if subject.model is None:
        raise InputError(
            f"{folder} is not a model folder.",
            "For another model's outputs, make a checker with trustseg calibrate, and give them as --predictions.",
        )
    model = subject.model
    if not predictions:
        if model.source.files and not model.files.places:
            raise InputError(f"{folder} checks another model's outputs, and has no network.", "Add --predictions DIR.")
        model.thresholds(request)  # a bad request is refused before any work
    found = _found(model, inputs, split, fill_gaps) if launch.leads or predictions else []
    if predictions:
        model = reading_outputs(model, predictions, found)
    thresholds, setting, listed = (
        model.thresholds(request),
        Setting(folder, request, model.files),
        manifest_rows(inputs),
    )
    promises, read = (
        thresholds.promises,
        [*inputs, *model.files.paths(), *(row.mask.path for row in listed if row.mask)],
    )
    read += [path for row in listed if row.image for path in row.image.paths]

    def share(cases: Cases) -> Iterator[CaseOutcome]:
        with guarded_by(out, helper := OutputFolder(out, "predict").for_worker()):
            helper.protect(read)
            yield from CaseWork(model, setting, helper)(cases)

    if not launch.leads:
        follow(launch, out, share)
        return PredictResult([], [], promises, out / _PAGE, out / REVIEW)
    with (
        full_disk_explained(out, _MORE_ROOM),
        output_folder(out, "predict", (REVIEW, FAILED, _PAGE), inputs=read) as output,
    ):
        earlier = upgraded_records(output)
        keep_up_review(out)
        ReviewPages(out).remember()
        cases = stable_names(found, earlier, {safe_name(row.case) for row in listed}, setting.is_of)
        _prepare(output, [name for name, _ in cases], earlier, setting)
        results = lead(launch, out, cases, CaseWork(model, setting, output), counting(progress, "Predicting"))
        order = {name: index for index, (name, _) in enumerate(cases)}
        failures = sorted((one for one in results if isinstance(one, Failure)), key=lambda one: order[one.case])
        for failure in failures:
            void_case_record(out, failure.case)
        entries = [one for one in results if isinstance(one, Done)]
        _log_notes(entries)
        others = [record for name, record in earlier.items() if name not in order]
        batch, cautions = _unless_shifted(model, entries, out)
        records = _ranked(batch, others, setting, out)
        cells = _write_list(out, records)
        write_lesions(output, records)
        rows, unread = [record.row for record in records], list_failures(out, failures, (image for _, image in cases))
        failed = [(failure.case, failure.without_folders()) for failure in unread]
        texts = promises, failed, subject.name, cautions, MEASURES[thresholds.measure]
        report = ReviewPages(out).finish(rows, *texts)
        finish_list(out, records, listed, *texts)
        current = [record for record in records if record.setting == setting.digest]
        write_outline_next(out, current, keep_up_review(out, quiet=False))
        written = output.latest(report), output.latest(out / REVIEW)
        failure_rows = [vars(failure) | {"image": str(failure.image)} for failure in failures]
        return PredictResult(as_table(cells), failure_rows, (*cautions, *promises), *written)


def _found(model: Model, inputs: Sequence[Path], split: str | None, fill_gaps: bool) -> Cases:
    channels = model.form[1] if model.form else 1
    if not (found := find_inputs(inputs, split, channels=channels, fill_gaps=fill_gaps or model.reading.fill_gaps)):
        raise InputError(f"There are no images in {', '.join(map(str, inputs))}.", "Give files, folders or a manifest.")
    return [(name, replace(image, form=model.form)) for name, image in found]


def _unless_shifted(model: Model, entries: list[Done], out: Path) -> tuple[list[CaseRecord], list[str]]:
    """The records, and cautions. Of a batch that is unlike the calibration cases as a whole, none stays accepted.

    The new cases are a batch too, or those of earlier runs would hide them.
    """
    batch = [entry.record for entry in entries]
    for judged in (range(len(batch)), [index for index, entry in enumerate(entries) if not entry.earlier]):
        novelties = [batch[index].row.novelty for index in judged]
        if lapse := model.assessor.batch_lapse(novelties, model.settings.false_alarms):
            break
    else:
        return batch, []
    reason, caution = lapse
    for index in judged:
        if (record := batch[index]).row.decision == "accept":
            row = replace(record.row, decision="review", reason=reason)
            batch[index] = save_case_record(out, replace(record, row=row))
    return batch, [caution]


def _prepare(output: OutputFolder, names: list[str], earlier: Mapping[str, CaseRecord], setting: Setting) -> None:
    out = output.path
    output.refuse_files(out / name for name in (PICTURES, *names))
    for name in names:
        maps = [path for path in (out / name).rglob("*") if stem(path) in MAPS] if name not in earlier else []
        if not any(map(output.wrote, maps)):
            output.refuse_others(maps, "prediction")
    for name in (RECORDS, PICTURES):
        remove_leftovers(out / name)
    if any(earlier[name].setting != setting.digest for name in names if name in earlier):
        for name in (
            REVIEW,
            LESIONS,
            _PAGE,
        ):  # an interrupted run would leave them describing maps that it has replaced
            output.remove(out / name)


def _ranked(records: list[CaseRecord], others: list[CaseRecord], setting: Setting, out: Path) -> list[CaseRecord]:
    """This run's cases with the folder's `others`, most in need of review first.

    The promises are those of this model and these options, so a case that was predicted otherwise is never accepted.
    """
    others = [record for record in others if any((out / name).exists() for name in record.masks)]
    if unfinished := [record.row.case for record in others if not record.key]:
        log.warning("Not listed, because their last prediction did not finish: %s.", some(unfinished))
    records, outdated = list(records), []
    for record in (record for record in others if record.key):
        if not setting.made(record):
            outdated.append(replace(record, row=replace(record.row, decision="review", reason=_OUTDATED)))
        else:
            records.append(record if record.setting else save_case_record(out, replace(record, setting=setting.digest)))
    if len(others) > len(unfinished):
        log.info("The list also holds %s from earlier runs.", count(len(others) - len(unfinished), "case"))
    if outdated:
        log.warning(
            "Listed for review, as predicted with another model or other options: %s. Give their images again to "
            "bring them up to date.",
            some(record.row.case for record in outdated),
        )
    records.sort(key=lambda record: (-record.urgency, record.row.case))
    flagged = sum(record.row.decision == "review" for record in records)
    return [*records[:flagged], *outdated, *records[flagged:]]


def _log_notes(entries: list[Done]) -> None:
    for entry in entries:
        for note in entry.notes:
            log.info("%s: %s", entry.record.row.case, note)
    if kept := sum(entry.earlier for entry in entries):
        log.info("Kept %s from an earlier run.", count(kept, "case"))


def _write_list(out: Path, records: list[CaseRecord]) -> list[dict[str, Any]]:
    rows = [_cells(rank, record) for rank, record in enumerate(records, start=1)]
    write_csv(out / REVIEW, list(dict.fromkeys(column for row in rows for column in row)) or _COLUMNS, rows)
    return rows


def _cells(rank: int, record: CaseRecord) -> dict[str, Any]:
    row = record.row
    scores = [round(score, 4) for score in (row.expected_dice, *row.expected_dice_range, row.novelty)]
    values = (rank, row.case, row.decision, row.reason, *scores, row.unfamiliar, round(record.patch_score, 4))
    cells: dict[str, Any] = dict(zip(_COLUMNS, values, strict=True))
    several = len(row.expected_mask_dice) > 1
    others = {f"{label}_" * several + "expected_mask_dice": round(dice, 4) for label, dice in row.expected_mask_dice}
    for size in row.sizes:
        prefix = f"{size.label}_size" if len(row.sizes) > 1 else "size"
        for suffix, value in (("", size.value), ("_low", size.low), ("_high", size.high)):
            cells[prefix + suffix] = round(value, 4)
    return cells | {"size_unit": row.sizes[0].unit, "image": record.given, "mask": "; ".join(record.masks)} | others
