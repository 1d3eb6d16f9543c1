"""Predicting case after case into a folder. Each leaves a record, by which a later run knows that it is done."""

import hashlib
import uuid
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trustseg import __version__
from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.inference.lesion_list import lesion_cells
from trustseg.inference.model import Model
from trustseg.inference.prediction import Prediction
from trustseg.inference.predictions_source import PredictionFiles
from trustseg.inference.source import maps_of
from trustseg.io.atomic import remove_leftovers
from trustseg.io.read import read_image
from trustseg.outputs.file_digests import Status, digest_of
from trustseg.outputs.owner import Owner
from trustseg.report.review.page import ReviewPages
from trustseg.report.views import ReviewRow
from trustseg.review.outlines import keeping_outlines
from trustseg.runtime.memory import memory_explained
from trustseg.store.description import DESCRIPTION, EXPORT_DESCRIPTION, is_export
from trustseg.study.cases import as_identity
from trustseg.study.checks.survey import fingerprint
from trustseg.trust.selection import embedding
from trustseg.trust.settings import Request
from trustseg.workflows.predict.failures import Failure
from trustseg.workflows.predict.records import (
    FORMAT,
    RECORDS,
    CaseRecord,
    load_case_record,
    located,
    masks_among,
    save_case_record,
    void_case_record,
    with_prediction,
)

_MORE_MEMORY = "Crop it, or use a machine with more memory."


@dataclass(frozen=True)
class Done:
    record: CaseRecord
    notes: tuple[str, ...]  # the reader's
    earlier: bool = False  # whether an earlier run made it


Result = Done | Failure


class Setting:
    """The model and the options. A case is finished if they and its image are what they were."""

    def __init__(self, folder: Path | Model, request: Request, files: PredictionFiles) -> None:
        self._text = (repr((__version__, request)) + (request.measure or "") + "given" * bool(files.places)).encode()
        self._files = files
        if isinstance(folder, Model):  # nothing says that one in memory is the same as before
            self._text += uuid.uuid4().bytes
        else:  # the description holds the weights' digest
            self._text += (folder / (EXPORT_DESCRIPTION if is_export(folder) else DESCRIPTION)).read_bytes()
        self.request, self.digest = request, hashlib.sha256(self._text).hexdigest()

    def digests(self, source: ImageRef, image: Image) -> tuple[str, str]:
        """A record's `key` and `content`. Pixels count too, since a header may keep those in a file of any name."""
        key, content = hashlib.sha256(self._text), hashlib.sha256()
        for piece in _pieces(source, image):
            key.update(piece)
            content.update(piece)
        for path in self._files.paths(source):
            key.update((digest_of(path) or "").encode())
        return key.hexdigest(), content.hexdigest()

    def is_of(self, record: CaseRecord, source: ImageRef) -> bool:
        """Whether the record was made from an image with this content."""
        with suppress(InputError, OSError), warnings.catch_warnings(action="ignore"):
            key, content = self.digests(source, read_image(source))
            return key == record.key or content == record.content
        return False

    def made(self, record: CaseRecord) -> bool:
        """An upgraded record has only its key to tell, and that takes its image."""
        if record.setting or record.image is None:
            return record.setting == self.digest
        return self.is_of(record, record.image)


def _pieces(source: ImageRef, image: Image) -> Iterator[bytes | memoryview]:
    yield repr((source.series, image.array.shape)).encode()
    for plane in image.array:
        yield np.ascontiguousarray(plane).data
    for given in source.slices or source.paths:
        for path in filter(Path.is_file, sorted(given.glob("[!.]*")) if given.is_dir() else [given]):
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


class CaseWork:
    """One case is written in the background while the next is read and predicted, so at most two are in memory."""

    def __init__(self, model: Model, setting: Setting, owner: Owner) -> None:
        self._model, self._setting, self._owner, self._out = model, setting, owner, owner.folder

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

    def _begin(self, name: str, source: ImageRef) -> Result | tuple[str, str, Prediction, tuple[float, ...]]:
        record = load_case_record(self._out, name)
        try:
            with memory_explained(str(source), _MORE_MEMORY):
                image = read_image(source)
                key, content = self._setting.digests(source, image)
                if record and record.key == key and all(map(self._is_intact, record.files)):
                    if (current := self._described(record, source, content)) != record:
                        save_case_record(self._out, current)
                    return Done(current, image.notes, earlier=True)
                if record and record.content not in ("", content):
                    self._owner.tell(
                        self._out / name,
                        f"{source} has changed since case {name} was predicted: its maps are replaced.",
                    )
                request = self._setting.request
                maps = maps_of(self._model.source_for(request), image)
                image = replace(image, notes=image.notes + maps.notes)
                likeness = embedding(self._model.trust.references, maps.summaries)
                return key, content, self._model.assess(image, maps, request, spent=True), likeness
        except InputError as error:
            return Failure(name, source, error.cause, error.fix)

    def _is_intact(self, name: str) -> bool:
        return self._owner.ledger.status(self._out / name) in (Status.WRITTEN, Status.UNVERIFIED)

    def _described(self, record: CaseRecord, source: ImageRef, content: str) -> CaseRecord:
        image, setting = located(source), self._setting.digest
        return replace(record, format=FORMAT, image=image, given=str(source), content=content, setting=setting)

    def _write(
        self, name: str, source: ImageRef, key: str, content: str, prediction: Prediction, likeness: tuple[float, ...]
    ) -> Result:
        """The old record is voided first and the new one comes last, so that none vouches for a mix of two runs."""
        folder = self._out / name
        before = load_case_record(self._out, name)
        void_case_record(self._out, name)
        for part in (folder, *folder.glob("*/")):
            remove_leftovers(part)
        try:
            with memory_explained(str(source), _MORE_MEMORY):
                prediction.write(folder)
                self._owner.sweep(folder)
                with keeping_outlines(self._out / RECORDS / f"{name}.npz", prediction.view(name)) as view:
                    pictures = map(self._owner.latest, ReviewPages(self._out).add(view))
                paths = (*self._owner.written_in(folder), *pictures)
                files = {self._owner.ledger.name(path): path.stat().st_size for path in paths}
                scores = _row(name, prediction), prediction.urgency, prediction.patch_score
                seen = as_identity(fingerprint(prediction.image) or b"") in self._model.seen
                record = CaseRecord(key, files, *scores, masks=masks_among(files), embedding=likeness, seen=seen)
                record = with_prediction(record, prediction, content, before)
                if prediction.lists_lesions:
                    rows = (lesion_cells(lesion, prediction.image.geometry) for lesion in prediction.lesions)
                    record = replace(record, lesions=tuple(rows))
        except InputError as error:
            return Failure(name, source, error.cause, error.fix)
        return Done(save_case_record(self._out, self._described(record, source, content)), prediction.image.notes)


def _row(name: str, one: Prediction) -> ReviewRow:
    scores = one.expected_dice, one.expected_dice_range, one.novelty, one.unfamiliar
    return ReviewRow(
        name,
        one.decision,
        one.reason,
        *scores,
        tuple(one.sizes.values()),
        expected_mask_dice=tuple(one.expected_mask_dice.items()),
        structure=one.assessment.decision.structure,
    )
