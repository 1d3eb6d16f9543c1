"""What a predict folder stores about its cases and its list, and the digests that identify a mask or an image."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field, TypeAdapter

from trustseg.arrays import in_c_order
from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.io.atomic import write_text
from trustseg.report.views import ReviewRow
from trustseg.study.problems import count

FORMAT = 3
RECORDS = ".trustseg-cases"  # CASE.json, CASE.npz with the model's outlines, and the three files below
LIST_RECORD = ".list.json"
FAILURES_RECORD = ".failed.json"
NAMES_RECORD = ".names.json"  # what decisions.csv and corrections/ are called, if cases have their names
REVIEW_TABLE = "review.csv"
FAILED_TABLE = "failed.csv"
PAGE = "report.html"
MANIFEST = "manifest.csv"  # under corrections/
RETURNED = "It was accepted, but too many accepted cases failed their spot checks."  # as a row's reason
_SHIFTED = "It shows no warning signs, but its batch as a whole is unlike the calibration cases."

T = TypeVar("T")


@dataclass(frozen=True)
class PredictedStructure:
    name: str
    classes: tuple[str, ...]
    values: tuple[int, ...]  # the value that stands for each class in its mask files
    folder: str  # within the case's folder; empty for a model's only structure
    digest: str  # of the model's labels


@dataclass(frozen=True)
class BatchAlarm:
    """Marks the cases of a batch that was unlike the calibration cases. None of them is accepted."""

    first_case: str  # tells the batch from others
    caution: str


@dataclass(frozen=True, kw_only=True)
class CaseRecord:
    """One predicted case. A digest that is not known is empty."""

    key: str  # a digest of the image, the model and the options; empty while the case is being written, or has failed
    files: dict[str, int]  # their sizes, by their paths in the folder
    row: ReviewRow
    urgency: float
    patch_score: float
    agreement: float | None = None  # of its masks with the second reader
    structures: tuple[PredictedStructure, ...] = ()
    lesions: tuple[dict[str, Any], ...] | None = None  # its rows of lesions.csv; None if no class comes as lesions
    image: ImageRef | None = None  # with absolute paths
    input_path: Annotated[str, Field(alias="given")] = ""  # the image as the user named it
    content: str = ""  # a digest of the image's files and pixels
    pixels: str = ""  # the image's `pixels_digest`
    fingerprint: Annotated[str, Field(alias="setting")] = ""  # a digest of the model and the options
    notes: tuple[str, ...] = ()  # what the image's reader had to say
    is_seen: bool = False  # whether its image helped to make the model
    batch_alarm: BatchAlarm | None = None
    reused: bool = False  # true only in memory, when a run finds the case up to date
    format: int = FORMAT

    @property
    def name(self) -> str:
        return self.row.case

    @property
    def is_accepted(self) -> bool:
        return self.row.decision == "accept" and not self.batch_alarm

    @property
    def masks(self) -> list[str]:
        return [name for name in self.files if Path(name).name.startswith("mask.")]

    def may_have_pixels(self, digest: str) -> bool:
        """Whether an image with this `pixels_digest` may be the case's. Any may be, if the record has no digest."""
        return self.pixels in ("", digest)

    def has_folder(self, root: Path) -> bool:
        """False once a user has deleted the case's folder, which takes it off the list. Moving its mask doesn't."""
        return (root / self.name).is_dir()


@dataclass(frozen=True)
class Failure:
    """An input that could not be predicted."""

    case: str
    image: ImageRef
    cause: str
    fix: str

    def as_row(self) -> dict[str, Any]:
        return {"case": self.case, "image": str(self.image), "cause": self.cause, "fix": self.fix}


@dataclass(frozen=True)
class Promise:
    """At most `max_poor` of all cases are accepted though their Dice, in this measure, is below `min_dice`."""

    measure: str
    dice_name: str  # the measure in words
    min_dice: float
    max_poor: float


@dataclass(frozen=True)
class SpotCheckOutcome:
    """What the spot checks say of a promise."""

    promise: Promise
    cases: tuple[str, ...]  # on which it was tested
    checked: int  # how many of them are finished
    accepted: int  # how many of those the model had accepted
    poor: tuple[str, ...]  # the accepted ones that needed a correction below the floor
    has_failed: bool

    @property
    def text(self) -> str:
        checks = count(self.checked, "spot check")
        if not self.accepted:
            return f"The promise about accepted cases was not tested, as none of them was among the {checks}."
        verdict = "The promise failed" if self.has_failed else "The spot checks did not refute the promise"
        return (
            f"{verdict}: {self.accepted:,} of {checks} had been accepted, and in {len(self.poor):,} of those the "
            f"{self.promise.dice_name} against the reviewer's mask was below {self.promise.min_dice:g}. That was "
            f"promised for at most {100 * self.promise.max_poor:g} in 100 of all cases."
        )

    @property
    def warning(self) -> str:
        return f"{self.text} So the accepted cases are back on the list to review."


@dataclass(frozen=True)
class ListRecord:
    """What the last finished run said of the list as a whole."""

    order: tuple[str, ...] = ()
    overruled: dict[str, ReviewRow] = field(default_factory=dict)  # rows that the list gives otherwise than the record
    groups: dict[str, str] = field(default_factory=dict)  # by case, as a manifest gave them
    promises: tuple[str, ...] = ()
    failures: tuple[tuple[str, str], ...] = ()
    model: str = "model"
    cautions: tuple[str, ...] = ()
    measure: str = "soft Dice"
    added: tuple[str, ...] = ()  # the cases of the latest run that added any to an earlier list
    fingerprint: str = ""  # of the model and the options
    model_digest: str = ""  # of the model alone; empty if some cases were predicted otherwise
    promise: Promise | None = None  # about the accepted cases
    failed: SpotCheckOutcome | None = None  # while the spot checks refute that promise
    spot_checks: dict[str, int] = field(default_factory=dict)  # the drawn cases, with their patients' places
    learned: tuple[str, ...] = ()  # cases of patients whose review the model has learned from; never spot checks
    spot_checks_wanted: int | None = None  # the number of cases that a run last asked for
    size_errors: dict[str, dict[str, tuple[float, ...]]] = field(default_factory=dict)  # see `Assessor.patient_errors`
    lesion_classes: tuple[str, ...] = ()  # by the sizes' labels

    @property
    def all_cautions(self) -> tuple[str, ...]:
        return (self.failed.warning, *self.cautions) if self.failed else self.cautions

    def group_of(self, case: str) -> str:
        """Return a case's patient. A case that was given none is a patient by itself."""
        return self.groups.get(case, case)

    def drawable(self, cases: Iterable[str]) -> dict[str, str]:
        """Return the patient of each of these cases that may be a spot check."""
        learned = set(self.learned)
        return {case: self.group_of(case) for case in cases if case not in learned}

    def listed(self, case: CaseRecord) -> CaseRecord:
        """Return a case with the decision that the list gives it, and its place among the spot checks."""
        row = case.row
        if (other := self.overruled.get(case.name)) and other.mask_digest == row.mask_digest:
            row = replace(row, decision=other.decision, reason=other.reason)
        if case.batch_alarm and row.decision == "accept":
            row = replace(row, decision="review", reason=_SHIFTED)
        if self.failed and row.decision == "accept":
            row = replace(row, decision="review", reason=RETURNED)
        if case.name in self.spot_checks:
            row = replace(row, spot_check=self.spot_checks[case.name])
        return case if row is case.row else replace(case, row=row)


def was_accepted(row: ReviewRow) -> bool:
    """Whether the model accepted a listed case, even if it has since returned to review."""
    return row.decision == "accept" or row.reason == RETURNED


CASE_JSON = TypeAdapter(CaseRecord)
LIST_JSON = TypeAdapter(ListRecord)


def write_record(path: Path, kind: TypeAdapter[T], content: T) -> str:
    """Write JSON that gives back every float and file name exactly, and return its text."""
    plain = kind.dump_python(content, warnings=False, by_alias=True)
    text = json.dumps(plain, default=lambda value: str(value) if isinstance(value, Path) else value.item())
    write_text(path, text)
    return text


def read_record(path: Path, kind: TypeAdapter[T]) -> T:
    return kind.validate_python(json.loads(path.read_bytes()))


def load_case(folder: Path, name: str) -> CaseRecord | None:
    with suppress(OSError, ValueError, InputError):
        if (record := read_record(inside(folder, RECORDS, f"{name}.json"), CASE_JSON)).name == name:
            return record
    return None


def save_case(folder: Path, record: CaseRecord) -> CaseRecord:
    """Write a case's record, and return it as a later run will read it."""
    text = write_record(folder / RECORDS / f"{record.name}.json", CASE_JSON, record)
    return CASE_JSON.validate_python(json.loads(text))


def load_list(folder: Path) -> ListRecord:
    with suppress(OSError, ValueError):
        return read_record(inside(folder, RECORDS, LIST_RECORD), LIST_JSON)
    return ListRecord()


def is_inside(folder: Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def inside(folder: Path, *parts: str | Path) -> Path:
    """Join a path, and refuse it if a link leads it out of the folder."""
    if not is_inside(folder, path := folder.joinpath(*parts)):
        raise InputError(f"{path} leads out of {folder}.", "Put the file or folder itself in the link's place.")
    return path


def absolute(image: ImageRef) -> ImageRef:
    """Return the image's place, spelt the same wherever the command is run from."""
    return ImageRef(tuple(path.parent.resolve() / path.name for path in image.paths), image.series)


def labels_digest(labels: np.ndarray) -> str:
    """Digest class indices on the file's own grid, so that it doesn't matter how a program saved them."""
    plain = labels.squeeze().astype(np.uint8, copy=False)
    digest = hashlib.sha256(str(plain.shape).encode())
    digest.update(in_c_order(plain).data)
    return digest.hexdigest()[:16]


def mask_digest(content: str, structures: Iterable[PredictedStructure]) -> str:
    """Digest a case's masks and its image's `content`. A reviewer's decision is about the masks with this digest."""
    return hashlib.sha256(str((content, [structure.digest for structure in structures])).encode()).hexdigest()[:16]


def pixels_digest(image: Image) -> str:
    """Digest a sample of the pixels as they are displayed, which identifies a scan in any place and format."""
    upright = image.geometry.to_display(image.array)
    sample = upright[(slice(None), *(slice(None, None, 1 + side // 128) for side in upright.shape[1:]))]
    return hashlib.sha256(str(upright.shape).encode() + sample.astype("<f4").tobytes()).hexdigest()[:16]
