"""Writing a predict folder: each case's files and record, and then the lists and the page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.inference.lesion_list import LESIONS, PLACE_COLUMNS, lesion_cells
from trustseg.inference.prediction import Prediction
from trustseg.io.atomic import remove_leftovers
from trustseg.io.names import stem, unique_names
from trustseg.io.tables import write_csv
from trustseg.outputs.earlier_results import MAPS
from trustseg.outputs.folder import OutputFolder, output_folder
from trustseg.outputs.write_log import FileStatus
from trustseg.report.review.page import PICTURES, ReviewPages
from trustseg.report.views import LesionView, ReviewRow
from trustseg.worklist.folder import Worklist
from trustseg.worklist.maps import storing_outlines
from trustseg.worklist.records import (
    FAILED_TABLE,
    FAILURES_RECORD,
    LIST_JSON,
    LIST_RECORD,
    PAGE,
    RECORDS,
    REVIEW_TABLE,
    CaseRecord,
    Failure,
    ListRecord,
    PredictedStructure,
    absolute,
    labels_digest,
    load_case,
    load_list,
    mask_digest,
    pixels_digest,
    read_record,
    save_case,
    write_record,
)
from trustseg.worklist.reviews import Reviews
from trustseg.worklist.upgrade import mark_format, upgrade_folder

_FAILURES_JSON = TypeAdapter(list[tuple[ImageRef, Failure]])  # each with its image's absolute paths
_FIRST_COLUMNS = ["rank", "case", "decision", "reason", "expected_dice", "expected_dice_low", "expected_dice_high"]
_FIRST_COLUMNS += ["novelty", "unfamiliar", "patch_score"]


@contextmanager
def writing_to(folder: Path, inputs: Iterable[Path]) -> Iterator[OutputFolder]:
    """Make or upgrade a predict folder, and lock it for one run. None of the `inputs` will be replaced."""
    upgrade_folder(folder)
    with output_folder(folder, "predict", (REVIEW_TABLE, FAILED_TABLE, PAGE), inputs=inputs) as output:
        mark_format(folder)
        yield output


def earlier_cases(folder: Path) -> dict[str, CaseRecord]:
    """Read the record of every case that the folder knows, by name."""
    return Worklist(folder).records()


def prepare(
    output: OutputFolder, cases: Mapping[str, ImageRef], earlier: Mapping[str, CaseRecord], fingerprint: str
) -> None:
    """Make the folder ready for these cases, or refuse if they would be written among other people's maps.

    The reviewers' masks are saved before any of the model's is replaced, on their images wherever those lie now.
    """
    folder = output.path
    output.refuse_files(folder / name for name in (PICTURES, *cases))
    for name in cases.keys() - earlier.keys():
        maps = [path for path in (folder / name).rglob("*") if stem(path) in MAPS]
        if not any(map(output.wrote, maps)):
            output.refuse_others(maps, "prediction")
    remove_leftovers(folder / RECORDS)
    remove_leftovers(folder / PICTURES)
    again = [earlier[name] for name in cases if name in earlier]
    for record in again:
        if record.image != (image := absolute(cases[record.name])):
            save_case(folder, replace(record, image=image))
    _sync_reviews(folder, quiet=True)
    if any(record.fingerprint != fingerprint for record in again):
        for name in (REVIEW_TABLE, LESIONS, PAGE):  # they describe maps that are about to be replaced
            output.remove(folder / name)


def _sync_reviews(folder: Path, quiet: bool) -> None:
    with suppress(InputError):  # a link that leads out of the folder, which `review` reports
        Reviews(Worklist(folder), quiet).sync()


def is_intact(output: OutputFolder, record: CaseRecord) -> bool:
    """Whether all of a case's files are as they were written."""
    statuses = (output.write_log.status(output.path / name) for name in record.files)
    return all(status in (FileStatus.WRITTEN, FileStatus.UNVERIFIED) for status in statuses)


def unlist_case(folder: Path, name: str) -> None:
    """Take a case off the list. Its name, its files and the reviewers' work on it stay."""
    if record := load_case(folder, name):
        save_case(folder, replace(record, key=""))


def write_case(output: OutputFolder, name: str, prediction: Prediction, content: str) -> CaseRecord:
    """Write a case's maps and pictures, and return its record, which the caller saves last.

    Until then the case is off the list, so that no record describes a mix of two runs' files.
    """
    folder = output.path / name
    before = load_case(output.path, name)
    unlist_case(output.path, name)
    existed = folder.exists()
    if existed:
        for part in (folder, *folder.glob("*/")):
            remove_leftovers(part)
    prediction.write(folder)
    if existed:
        output.sweep(folder)
    with storing_outlines(output.path, prediction.view(name)) as view:
        pictures = [output.latest(path) for path in ReviewPages(output.path).add(view)]

    structures = _structures(prediction)
    digest = mask_digest(content, structures)
    if before and before.content in ("", content) and mask_digest(content, before.structures) == digest:
        digest = before.row.mask_digest  # the same image and labels, so decisions on them still hold
    lesions = None
    if prediction.lists_lesions:
        lesions = tuple(lesion_cells(lesion, prediction.image.geometry) for lesion in prediction.lesions)
    return CaseRecord(
        key="",
        files={output.write_log.name(path): path.stat().st_size for path in (*output.written_in(folder), *pictures)},
        row=_row(name, prediction, digest),
        urgency=prediction.urgency,
        patch_score=prediction.patch_score,
        agreement=prediction.assessment.agreement,
        structures=structures,
        lesions=lesions,
        pixels=pixels_digest(prediction.image),
        notes=prediction.image.notes,
    )


def _structures(prediction: Prediction) -> tuple[PredictedStructure, ...]:
    folders = unique_names(prediction.maps) if len(prediction.maps) > 1 else [""]
    structures = []
    for (name, maps), folder in zip(prediction.maps.items(), folders, strict=True):
        labels = prediction.labels[name]
        structures.append(PredictedStructure(name, labels.classes, labels.values, folder, labels_digest(maps.mask)))
    return tuple(structures)


def _row(name: str, prediction: Prediction, digest: str) -> ReviewRow:
    return ReviewRow(
        case=name,
        decision=prediction.decision,
        reason=prediction.reason,
        expected_dice=prediction.expected_dice,
        expected_dice_range=prediction.expected_dice_range,
        novelty=prediction.novelty,
        unfamiliar=prediction.unfamiliar,
        sizes=tuple(prediction.sizes.values()),
        expected_mask_dice=tuple(prediction.expected_mask_dice.items()),
        structure=prediction.assessment.decision.structure,
        mask_digest=digest,
        fault=prediction.assessment.fault,
    )


def write_failures(
    output: OutputFolder, failures: Sequence[Failure], tried: Iterable[ImageRef]
) -> tuple[tuple[str, str], ...]:
    """Write failed.csv, where an input stays until it is `tried` again or is gone. Returns each case and its cause."""
    record = output.path / RECORDS / FAILURES_RECORD
    listed = [(absolute(failure.image), failure) for failure in failures]
    retried = set(map(absolute, tried))
    with suppress(OSError, ValueError):
        for image, failure in read_record(record, _FAILURES_JSON):
            if image not in retried and any(map(Path.exists, image.paths)):
                listed.append((image, failure))
    for failure in failures:
        unlist_case(output.path, failure.case)
    if listed:
        write_record(record, _FAILURES_JSON, listed)
        rows = [failure.as_row() for _, failure in listed]
        write_csv(output.path / FAILED_TABLE, list(rows[0]), rows)
    else:
        record.unlink(missing_ok=True)
        output.remove(output.path / FAILED_TABLE)
    return tuple((failure.case, _without_folders(failure)) for _, failure in listed)


def _without_folders(failure: Failure) -> str:
    """The page may be sent on, and folders are often named after patients."""
    text = f"{failure.cause} {failure.fix}"
    for path in failure.image.paths:
        text = text.replace(str(path), path.name)
    return text


def write_lists(
    output: OutputFolder,
    records: Sequence[CaseRecord],
    *,
    failures: tuple[tuple[str, str], ...],
    groups: dict[str, str],
    promises: tuple[str, ...],
    cautions: tuple[str, ...],
    model: str,
    measure: str,
) -> list[dict[str, Any]]:
    """Write review.csv, lesions.csv and the page, and update the reviewers' tables. Returns the rows of review.csv."""
    folder = output.path
    table = [_cells(rank, record) for rank, record in enumerate(records, start=1)]
    columns = dict.fromkeys([*_FIRST_COLUMNS, *(column for row in table for column in row)])
    write_csv(folder / REVIEW_TABLE, list(columns), table)
    _write_lesions(output, records)
    rows = [record.row for record in records]
    ReviewPages(folder).finish(rows, promises, failures, model, cautions, measure)

    overruled = {}
    for row in rows:
        stored = load_case(folder, row.case)
        if stored and (stored.row.decision, stored.row.reason) != (row.decision, row.reason):
            overruled[row.case] = row
    groups = dict(sorted((load_list(folder).groups | groups).items()))
    order = tuple(row.case for row in rows)
    about = ListRecord(order, overruled, groups, promises, failures, model, cautions, measure)
    write_record(folder / RECORDS / LIST_RECORD, LIST_JSON, about)
    _sync_reviews(folder, quiet=False)
    return table


def _cells(rank: int, record: CaseRecord) -> dict[str, Any]:
    row = record.row
    scores = [round(score, 4) for score in (row.expected_dice, *row.expected_dice_range, row.novelty)]
    values = (rank, row.case, row.decision, row.reason, *scores, row.unfamiliar, round(record.patch_score, 4))
    cells: dict[str, Any] = dict(zip(_FIRST_COLUMNS, values, strict=True))
    for size in row.sizes:
        column = f"{size.label}_size" if len(row.sizes) > 1 else "size"
        cells[column] = round(size.value, 4)
        cells[f"{column}_low"] = round(size.low, 4)
        cells[f"{column}_high"] = round(size.high, 4)
    cells |= {"size_unit": row.sizes[0].unit, "image": record.input_path, "mask": "; ".join(record.masks)}
    for label, dice in row.expected_mask_dice:
        column = f"{label}_expected_mask_dice" if len(row.expected_mask_dice) > 1 else "expected_mask_dice"
        cells[column] = round(dice, 4)
    return cells


def _write_lesions(output: OutputFolder, records: Sequence[CaseRecord]) -> None:
    if all(record.lesions is None for record in records):
        output.remove(output.path / LESIONS)
        return
    columns = ["case"]
    for field in fields(LesionView):
        columns += PLACE_COLUMNS if field.name == "centre" else [field.name]
    rows = (cells | {"case": record.name} for record in records for cells in record.lesions or ())
    write_csv(output.path / LESIONS, columns, rows)
