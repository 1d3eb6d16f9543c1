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
from trustseg.io.names import stem
from trustseg.io.tables import write_csv
from trustseg.outputs.earlier_results import MAPS
from trustseg.outputs.folder import OutputFolder, output_folder
from trustseg.report.review.page import PICTURES, ReviewPages
from trustseg.report.views import LesionView, ReviewRow
from trustseg.worklist.folder import Worklist
from trustseg.worklist.maps import storing_outlines
from trustseg.worklist.promise_check import PromiseChecker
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
    SpotCheckOutcome,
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
from trustseg.worklist.spot_checks import draw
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
    with suppress(InputError):  # a link that leads out of the folder, which `review` reports
        Reviews(Worklist(folder), quiet=True).sync()
    if any(record.fingerprint != fingerprint for record in again):
        for name in (REVIEW_TABLE, LESIONS, PAGE):  # they describe maps that are about to be replaced
            output.remove(folder / name)


def _unlist_case(folder: Path, name: str) -> CaseRecord | None:
    """Take a case off the list, and return its record. Its name, its files and the reviewers' work on it stay."""
    if record := load_case(folder, name):
        save_case(folder, replace(record, key=""))
    return record


def write_case(
    output: OutputFolder, name: str, prediction: Prediction, record_fields: Mapping[str, Any], is_seen: bool
) -> CaseRecord:
    """Write a case's maps, its pictures, and last its record. `record_fields` are those about its input.

    Until then the case is off the list, so that no record describes a mix of two runs' files.
    """
    folder = output.path / name
    content = record_fields["content"]
    before = _unlist_case(output.path, name)
    if before and before.content not in ("", content):
        warning = f"{record_fields['input_path']} has changed since case {name} was predicted: its maps are replaced."
        output.tell(folder, warning)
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
    record = CaseRecord(
        files={output.write_log.name(path): path.stat().st_size for path in (*output.written_in(folder), *pictures)},
        row=_row(name, prediction, digest),
        urgency=prediction.urgency,
        patch_score=prediction.patch_score,
        agreement=prediction.assessment.agreement,
        structures=structures,
        lesions=lesions,
        pixels=pixels_digest(prediction.image),
        notes=prediction.image.notes,
        is_seen=is_seen,
        batch_alarm=before.batch_alarm if before and before.fingerprint == record_fields["fingerprint"] else None,
        **record_fields,
    )
    return save_case(output.path, record)


def _structures(prediction: Prediction) -> tuple[PredictedStructure, ...]:
    structures = []
    for name, folder in prediction.sub_folders.items():
        labels, digest = prediction.labels[name], labels_digest(prediction.maps[name].mask)
        structures.append(PredictedStructure(name, labels.classes, labels.values, folder, digest))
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
        size_error=prediction.size_error,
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
        _unlist_case(output.path, failure.case)
    if listed:
        write_record(record, _FAILURES_JSON, listed)
        rows = [failure.as_row() for _, failure in listed]
        write_csv(output.path / FAILED_TABLE, list(rows[0]), rows)
    else:
        record.unlink(missing_ok=True)
        output.remove(output.path / FAILED_TABLE)
    return tuple((failure.case, _without_folders(failure)) for _, failure in listed)


def _without_folders(failure: Failure) -> str:
    """Word a failure without its folders, which are often named after patients: the page may be sent on."""
    text = f"{failure.cause} {failure.fix}"
    for path in failure.image.paths:
        text = text.replace(str(path), path.name)
    return text


def write_lists(
    output: OutputFolder, records: Sequence[CaseRecord], about: ListRecord
) -> tuple[list[dict[str, Any]], ListRecord]:
    """Draw the spot checks, bring the reviewers' tables up to date, and write review.csv, lesions.csv and the page.

    `about` is what this run says of the list. Returns the rows of review.csv, and `about` as it was written.
    """
    folder = output.path
    worklist = Worklist(folder)
    before, stored = load_list(folder), worklist.records()
    overruled = {}
    for row in (record.row for record in records):
        if (case := stored.get(row.case)) and (case.row.decision, case.row.reason) != (row.decision, row.reason):
            overruled[row.case] = row
    order = tuple(record.name for record in records)
    groups = dict(sorted((before.groups | about.groups).items()))
    added = tuple(sorted(set(order) - set(before.order or order))) or before.added
    about = replace(about, order=order, overruled=overruled, groups=groups, added=added)
    about = _with_spot_checks(worklist, records, about, before)
    write_record(folder / RECORDS / LIST_RECORD, LIST_JSON, about)
    with suppress(InputError):  # a link that leads out of the folder, which `review` reports
        reviews = Reviews(worklist)
        reviews.sync()
        about = replace(about, failed=_failure(PromiseChecker(reviews).check()))
    return _write_tables(output, records, about), about


def _with_spot_checks(
    worklist: Worklist, records: Sequence[CaseRecord], about: ListRecord, before: ListRecord
) -> ListRecord:
    """Add to the earlier draw. Asking for no spot checks withdraws it, unless a reviewer has begun on it.

    A model errs less where it has learned from the review, so those patients give way to the next ones.
    """
    reviewed: set[str] = set()
    with suppress(InputError):
        reviewed.update(name for _, name in Reviews(worklist).worked_on())
    # With the same model as before, a case that it has seen was in its study before the review.
    is_same_model = about.model_digest and about.model_digest == before.model_digest
    suspects = set(before.learned) if is_same_model else reviewed
    patients = {about.group_of(case.name) for case in records if case.is_seen and case.name in suspects}
    about = replace(about, learned=tuple(name for name in about.order if about.group_of(name) in patients))
    earlier = {name: before.spot_checks[name] for name in about.drawable(before.spot_checks)}
    wanted = about.spot_checks_wanted
    if wanted == 0 and reviewed.isdisjoint(earlier):
        earlier = {}
    drawn = draw(about.drawable(about.order), earlier, before.spot_checks_wanted if wanted is None else wanted)
    kept = wanted or before.spot_checks_wanted
    return replace(about, spot_checks=earlier | drawn, spot_checks_wanted=kept, failed=before.failed)


def enforce_promise(checker: PromiseChecker) -> SpotCheckOutcome | None:
    """Test the promise on the spot checks. While it fails, the folder's lists send the accepted cases to review.

    A folder that can't be written, or that `predict` is writing, stays as it is. That run tests the promise itself.
    """
    worklist, check = checker.reviews.worklist, checker.check()
    if _failure(check) != worklist.list_record().failed:
        with suppress(InputError, OSError), writing_to(worklist.path, ()) as output:
            stored = worklist.records()
            records = [stored[name] for name in worklist.cases()]
            _write_tables(output, records, replace(worklist.list_record(), failed=_failure(checker.check())))
    return check


def _failure(check: SpotCheckOutcome | None) -> SpotCheckOutcome | None:
    return check if check and check.has_failed else None


def _write_tables(output: OutputFolder, records: Sequence[CaseRecord], about: ListRecord) -> list[dict[str, Any]]:
    folder = output.path
    records = [about.listed(record) for record in records]
    table = [_cells(rank, record, about) for rank, record in enumerate(records, start=1)]
    columns = dict.fromkeys([*_FIRST_COLUMNS, *(column for row in table for column in row)])
    write_csv(folder / REVIEW_TABLE, list(columns), table)
    _write_lesions(output, records)
    rows = [record.row for record in records]
    ReviewPages(folder).finish(
        rows, about.promises, about.failures, about.model, about.all_cautions, about.measure, about.added
    )
    write_record(folder / RECORDS / LIST_RECORD, LIST_JSON, about)
    return table


def size_column(row: ReviewRow, label: str) -> str:
    return f"{label}_size" if len(row.sizes) > 1 else "size"


def _cells(rank: int, record: CaseRecord, about: ListRecord) -> dict[str, Any]:
    row = record.row
    scores = [round(score, 4) for score in (row.expected_dice, *row.expected_dice_range, row.novelty)]
    values = (rank, row.case, row.decision, row.reason, *scores, row.unfamiliar, round(record.patch_score, 4))
    cells: dict[str, Any] = dict(zip(_FIRST_COLUMNS, values, strict=True))
    for size in row.sizes:
        column = size_column(row, size.label)
        cells |= {column: size.value, f"{column}_low": size.low, f"{column}_high": size.high}
    cells |= {"size_unit": row.sizes[0].unit, "image": record.input_path, "mask": "; ".join(record.masks)}
    for label, dice in row.expected_mask_dice:
        column = f"{label}_expected_mask_dice" if len(row.expected_mask_dice) > 1 else "expected_mask_dice"
        cells[column] = round(dice, 4)
    cells["expected_size_error"] = row.size_error
    return cells | {"group": about.group_of(row.case), "spot_check": bool(row.spot_check)}


def _write_lesions(output: OutputFolder, records: Sequence[CaseRecord]) -> None:
    if all(record.lesions is None for record in records):
        output.remove(output.path / LESIONS)
        return
    columns = ["case"]
    for field in fields(LesionView):
        columns += PLACE_COLUMNS if field.name == "centre" else [field.name]
    rows = (cells | {"case": record.name} for record in records for cells in record.lesions or ())
    write_csv(output.path / LESIONS, columns, rows)
