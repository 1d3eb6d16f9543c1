"""Predicting case after case into a folder. Each leaves a record, by which a later run knows that it is done."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter

from trustseg import __version__
from trustseg.errors import InputError
from trustseg.inference.description import DESCRIPTION, EXPORT_DESCRIPTION, is_export
from trustseg.inference.memory import memory_explained
from trustseg.inference.outcome import CaseOutcome
from trustseg.inference.predictor import Predictor, Request
from trustseg.inference.runner import Runner
from trustseg.io.atomic import write_text
from trustseg.io.image import Image, ImageRef
from trustseg.io.names import stem
from trustseg.io.read import read_image
from trustseg.report.review import ReviewPages
from trustseg.report.views import ReviewRow
from trustseg.workflows.output import remove_leftovers

MAPS = ("mask", "probability", "aleatoric", "epistemic", "outer")
RECORDS = ".trustseg-cases"
_MORE_MEMORY = "Crop it, or use a machine with more memory."

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    case: str
    image: ImageRef
    cause: str
    fix: str


@dataclass(frozen=True)
class Record:
    key: str  # a digest of the image, the model and the options
    files: dict[str, int]  # their sizes, by their paths in the output folder
    row: ReviewRow
    urgency: float
    patch_score: float


@dataclass(frozen=True)
class Done:
    record: Record
    image: ImageRef
    notes: tuple[str, ...]  # the reader's
    earlier: bool = False  # whether an earlier run made it


Result = Done | Failure

_RECORD = TypeAdapter(Record)


def write_record(path: Path, kind: TypeAdapter[T], content: T) -> None:
    """JSON that gives back every float and file name exactly."""
    plain = kind.dump_python(content, warnings=False)
    write_text(path, json.dumps(plain, default=lambda value: str(value) if isinstance(value, Path) else value.item()))


def read_record(path: Path, kind: TypeAdapter[T]) -> T:
    return kind.validate_python(json.loads(path.read_bytes()))


class CaseWork:
    """One case is written in the background while the next is read and predicted, so at most two are in memory."""

    def __init__(self, model: Path, predictor: Predictor[Runner], request: Request, out: Path) -> None:
        self._predictor, self._request, self._out = predictor, request, out
        description = model / (EXPORT_DESCRIPTION if is_export(model) else DESCRIPTION)  # with the weights' digest
        self._setting = repr((__version__, request)).encode() + description.read_bytes()

    def __call__(self, cases: Iterable[tuple[str, ImageRef]]) -> Iterator[Result]:
        # Readers and writers each silence their library, and in two threads they would undo each other's filters.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as writer:
            writing: list[Future[Result]] = []
            for name, source in cases:
                begun = self._begin(name, source)
                if isinstance(begun, Failure) and writing:  # the case before it may have held the memory it needs
                    wait(writing)
                    begun = self._begin(name, source)
                if writing:
                    yield writing.pop().result()
                if isinstance(begun, tuple):
                    writing.append(writer.submit(self._write, name, source, *begun))
                else:
                    yield begun
                del begun
            if writing:
                yield writing.pop().result()

    def _begin(self, name: str, source: ImageRef) -> Result | tuple[str, CaseOutcome]:
        try:
            with memory_explained(str(source), _MORE_MEMORY):
                image = read_image(source)
                key = self._key(source, image)
                if record := self._finished(name, key):
                    return Done(record, source, image.notes, earlier=True)
                return key, self._predictor.predict(image, self._request)
        except InputError as error:
            return Failure(name, source, error.cause, error.fix)

    def _key(self, source: ImageRef, image: Image) -> str:
        """Of the files and of the pixels too, since a header may keep those in a file of any name."""
        digest = hashlib.sha256(self._setting + repr((source.series, image.array.shape)).encode())
        for plane in image.array:
            digest.update(np.ascontiguousarray(plane).data)
        for given in source.slices or source.paths:
            for path in filter(Path.is_file, sorted(given.glob("[!.]*")) if given.is_dir() else [given]):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def _record_of(self, name: str) -> Path:
        return self._out / RECORDS / f"{name}.json"

    def _finished(self, name: str, key: str) -> Record | None:
        with suppress(OSError, ValueError):
            record = read_record(self._record_of(name), _RECORD)
            if record.key == key and record.files == self._sizes(self._out / path for path in record.files):
                return record
        return None

    def _sizes(self, paths: Iterable[Path]) -> dict[str, int]:
        return {path.relative_to(self._out).as_posix(): path.stat().st_size for path in paths}

    def _write(self, name: str, source: ImageRef, key: str, outcome: CaseOutcome) -> Result:
        """The old record goes first and the new one comes last, so that none vouches for a mix of two runs."""
        folder, path = self._out / name, self._record_of(name)
        path.unlink(missing_ok=True)
        for part in (folder, *folder.glob("*/")):
            remove_leftovers(part)
        try:
            with memory_explained(str(source), _MORE_MEMORY):
                outcome.save(folder)
                pictures = ReviewPages(self._out).add(outcome.view(name))
                files = self._sizes([*(file for file in folder.rglob("*.*") if stem(file) in MAPS), *pictures])
                record = Record(key, files, outcome.row(name), outcome.urgency, outcome.patch_score)
        except InputError as error:
            return Failure(name, source, error.cause, error.fix)
        write_record(path, _RECORD, record)
        return Done(read_record(path, _RECORD), source, outcome.image.notes)  # rounded as a later run will round it
