"""The digests by which a later run knows that a case is done."""

import hashlib
import uuid
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from trustseg import __version__
from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.inference.model import Model
from trustseg.inference.prediction_files import PredictionFiles
from trustseg.io.read import read_image
from trustseg.outputs.write_log import digest_of
from trustseg.store.description import DESCRIPTION, EXPORT_DESCRIPTION, is_export
from trustseg.trust.settings import Request
from trustseg.workflows.predict.records import (
    CaseRecord,
)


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
