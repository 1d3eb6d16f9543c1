"""What a predict folder remembers of each case, so that later runs can go on with it and add to it."""

import csv
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.atomic import write_text
from trustseg.io.names import stem, unique_names
from trustseg.outputs.earlier_results import MAPS
from trustseg.outputs.folder import OutputFolder, old_record
from trustseg.outputs.write_log import CHANGED, digest_of
from trustseg.report.review.page import PICTURES
from trustseg.report.views import ReviewRow
from trustseg.review.cases import PredictedStructure, labels_digest, mask_digest, pixels_digest
from trustseg.review.older_cases import derived_structures
from trustseg.review.places import RECORDS, Places

if TYPE_CHECKING:
    from trustseg.inference.prediction import Prediction

REVIEW = "review.csv"

T = TypeVar("T")


@dataclass(frozen=True)
class CaseRecord:
    key: str  # a digest of the image, the model and the options; empty while the files don't belong together
    files: dict[str, int]  # their sizes, by their paths in the output folder
    row: ReviewRow
    urgency: float
    patch_score: float
    format: int = 1  # which has none of the fields below
    image: ImageRef | None = None  # with absolute paths
    given: str = ""  # the image as the user named it
    content: str = ""  # a digest of the image alone
    setting: str = ""  # a digest of the model and the options alone
    masks: tuple[str, ...] = ()  # those of `files` that are masks
    structures: tuple[PredictedStructure, ...] = ()
    pixels: str = ""  # a digest by which a review knows the image in another place
    embedding: tuple[float, ...] = ()  # by which images are told to be alike
    seen: bool = False  # whether the image helped to make the model
    lesions: tuple[dict[str, Any], ...] | None = None  # its rows of lesions.csv; None if no class comes as lesions


FORMAT = 2
_RECORD = TypeAdapter(CaseRecord)


def write_record(path: Path, kind: TypeAdapter[T], content: T) -> str:
    """JSON that gives back every float and file name exactly. Returns that text."""
    plain = kind.dump_python(content, warnings=False)
    text = json.dumps(plain, default=lambda value: str(value) if isinstance(value, Path) else value.item())
    write_text(path, text)
    return text


def read_record(path: Path, kind: TypeAdapter[T]) -> T:
    return kind.validate_python(json.loads(path.read_bytes()))


def load_case_record(out: Path, name: str) -> CaseRecord | None:
    with suppress(OSError, ValueError):
        return read_record(out / RECORDS / f"{name}.json", _RECORD)
    return None


def save_case_record(out: Path, record: CaseRecord) -> CaseRecord:
    """Returns it rounded as a later run will find it."""
    return _RECORD.validate_python(json.loads(write_record(out / RECORDS / f"{record.row.case}.json", _RECORD, record)))


def void_case_record(out: Path, name: str) -> None:
    """Take the case off the list. Its name stays its image's."""
    if record := load_case_record(out, name):
        save_case_record(out, replace(record, key=""))


def case_records(out: Path) -> dict[str, CaseRecord]:
    found = (load_case_record(out, path.stem) for path in sorted((out / RECORDS).glob("[!.]*.json")))
    return {record.row.case: record for record in found if record}


def located(image: ImageRef) -> ImageRef:
    """The same wherever the command is run from."""
    return ImageRef(tuple(path.parent.resolve() / path.name for path in image.paths), image.series)


def masks_among(files: dict[str, int]) -> tuple[str, ...]:
    return tuple(name for name in files if Path(name).name.startswith("mask."))


def with_prediction(
    record: CaseRecord, prediction: "Prediction", content: str, before: CaseRecord | None
) -> CaseRecord:
    """With what a review needs. Where neither the image nor the labels have changed, decisions on them still hold."""
    folders = unique_names(prediction.maps) if len(prediction.maps) > 1 else [""]
    structures = tuple(
        PredictedStructure(name, labels.classes, labels.values, folder, labels_digest(prediction.maps[name].mask))
        for (name, labels), folder in zip(
            ((name, prediction.labels[name]) for name in prediction.maps), folders, strict=True
        )
    )
    digest = mask_digest(content, structures)
    if before and before.content in ("", content) and mask_digest(content, before.structures) == digest:
        digest = before.row.mask_digest
    row = replace(record.row, mask_digest=digest)
    return replace(record, row=row, structures=structures, pixels=pixels_digest(prediction.image))


def with_structures(out: Path, record: CaseRecord) -> tuple[CaseRecord, list[Path]]:
    """An older record with the structures that its files show, and those of its masks that were edited."""
    if record.structures:
        return record, []
    try:
        structures, edited = derived_structures(Places(out), record.row.case, record.files)
    except InputError:  # the case can be decided on, but not corrected
        return replace(record, row=replace(record.row, mask_digest=record.row.mask_digest or record.key[:16])), []
    row = replace(record.row, mask_digest=mask_digest("", structures))
    return replace(record, row=row, structures=structures), edited


def with_image(record: CaseRecord, images: Mapping[str, str]) -> CaseRecord:
    """A record of format 1, with its image from `listed_images`."""
    given = images.get(record.row.case, "")
    paths = [given] if Path(given).exists() else given.split(", ")
    image = located(ImageRef(tuple(map(Path, paths)))) if given else None
    return replace(record, image=image, given=given, masks=masks_among(record.files))


def upgraded_records(output: OutputFolder) -> dict[str, CaseRecord]:
    """The folder's records. Those of format 1 know their files by size, and their images only through the list."""
    out = output.path
    records = case_records(out)
    if old := [record for record in records.values() if record.format < FORMAT]:
        images = listed_images(out / REVIEW)
        for record in old:
            record, edited = with_structures(out, with_image(record, images))
            output.write_log.note(output.command, [(out / path.relative_to(out.resolve()), CHANGED) for path in edited])
            _inherit_files(output, record)
            records[record.row.case] = save_case_record(out, replace(record, format=FORMAT))
    for name in {*old_record(out)[1:]} - {*records, ""}:  # cases that were begun
        output.inherit(path for path in (out / name).rglob("*") if stem(path) in MAPS)
    return records


def _inherit_files(output: OutputFolder, record: CaseRecord) -> None:
    for name, size in record.files.items():
        if (path := output.path / name).is_file() and not output.write_log.entry(path):
            if path.stat().st_size != size:
                output.write_log.note(output.command, [(path, CHANGED)])
            elif path.parent == output.path / PICTURES:  # packed for the page, and of no use in an editor
                output.write_log.note(output.command, [(path, digest_of(path) or "")])
            else:
                output.inherit([path])


def listed_images(table: Path) -> dict[str, str]:
    with suppress(OSError, KeyError, csv.Error), table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {row["case"]: row["image"] or "" for row in csv.DictReader(file)}
    return {}
