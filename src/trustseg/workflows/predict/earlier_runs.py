"""Recognising the cases of earlier runs: whether each is up to date, and which image keeps which name."""

import hashlib
import itertools
import json
import uuid
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.inference.lesion_list import LESIONS
from trustseg.inference.model import Model
from trustseg.inference.prediction_files import PredictionFiles
from trustseg.io.names import CORRECTIONS, DECISIONS, folded, safe_name, stem, unique_names
from trustseg.io.read import read_image
from trustseg.outputs.folder import OutputFolder
from trustseg.outputs.write_log import FileStatus, digest_of
from trustseg.store.description import description_of
from trustseg.trust.settings import PredictOptions
from trustseg.worklist.records import CaseRecord, absolute, load_case, save_case

Cases = Sequence[tuple[str, ImageRef]]  # each with its name


def options_text(options: PredictOptions) -> str:
    """Spell the options as release 0.1.0 did. Stored digests hold this text, so it must never change."""
    values = (
        f"fusion={options.fusion!r}, flips={options.flips}, max_miss={options.max_miss}, min_dice={options.min_dice!r}"
    )
    return f"('0.1.0', Request({values})){options.measure or ''}"


class RunFingerprint:
    """Digests the model and the options. A case is up to date if they and its image are what they were."""

    def __init__(self, model: Path | Model, options: PredictOptions, outputs: PredictionFiles) -> None:
        self._outputs = outputs
        self._text = options_text(options).encode()
        if outputs.places:
            self._text += b"outputs 5"  # the number changes whenever such files come to be read otherwise
        # A description holds the weights' digest. Nothing says that a model in memory is the same as before.
        identity = uuid.uuid4().bytes if isinstance(model, Model) else description_of(model).read_bytes()
        self._text += identity
        self.model_digest = hashlib.sha256(identity).hexdigest()
        # No digest of formats 1 and 2 holds max_poor, so their cases, which another rule decided, are never up to date.
        self.digest = hashlib.sha256(self._text + f"max_poor={options.max_poor}".encode()).hexdigest()

    def record_fields(self, ref: ImageRef, image: Image) -> dict[str, Any]:
        """Return the fields of a case's record that say what it is made from: the image, the model and the options."""
        key = hashlib.sha256(self._text)
        content = hashlib.sha256()
        for piece in _image_bytes(ref, image):
            key.update(piece)
            content.update(piece)
        for path in self._outputs.paths(ref):
            key.update((digest_of(path) or "").encode())
        for role in self._outputs.roles(ref):
            key.update(json.dumps(role).encode())
        return {
            "key": key.hexdigest(),
            "content": content.hexdigest(),
            "fingerprint": self.digest,
            "image": absolute(ref),
            "input_path": str(ref),
        }

    def has_same_image(self, record: CaseRecord, ref: ImageRef) -> bool:
        """Whether the record was made from an image with this content."""
        with suppress(InputError, OSError), warnings.catch_warnings(action="ignore"):
            fields = self.record_fields(ref, read_image(ref))
            return fields["key"] == record.key or fields["content"] == record.content
        return False


def up_to_date_record(output: OutputFolder, name: str, ref: ImageRef, fingerprint: RunFingerprint) -> CaseRecord | None:
    """Return an earlier run's record of a case, unless its image, its files, the model or the options have changed."""
    record = load_case(output.path, name)
    if not (record and record.key and record.fingerprint == fingerprint.digest):
        return None
    statuses = (output.write_log.status(output.path / file) for file in record.files)
    if any(status not in (FileStatus.WRITTEN, FileStatus.UNVERIFIED) for status in statuses):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            current = replace(record, **fingerprint.record_fields(ref, read_image(ref)))
    except (InputError, MemoryError):  # which is reported when the image is read to be predicted
        return None
    if current.key != record.key:
        return None
    if current != record:  # the image has moved, or was given by another path
        save_case(output.path, current)
    return replace(current, reused=True)


def _image_bytes(ref: ImageRef, image: Image) -> Iterator[bytes | memoryview]:
    yield str((ref.series, image.array.shape)).encode()
    for channel in image.array:
        yield np.ascontiguousarray(channel).data
    for place in ref.slices or ref.paths:
        for path in filter(Path.is_file, sorted(place.glob("[!.]*")) if place.is_dir() else [place]):
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def stable_names(
    cases: Cases, earlier: Mapping[str, CaseRecord], from_manifest: Collection[str], fingerprint: RunFingerprint
) -> Cases:
    """Name the inputs so that each image keeps the name that it has in the folder, and no two images share one.

    An image is an earlier case's if it lies in the same place, or has that case's name and content. A name
    `from_manifest` holds unless another image has it.
    """
    cases = _without_reserved_names(cases, earlier)
    places = [absolute(image) for _, image in cases]
    unclaimed = {folded(name): record for name, record in earlier.items()}
    known = set(unclaimed)
    by_place: dict[ImageRef | None, list[str]] = {}
    for key, record in unclaimed.items():
        by_place.setdefault(record.image, []).append(key)

    def same_name_and_place(name: str, image: ImageRef, place: ImageRef) -> Iterator[str]:
        here = [*by_place.get(place, []), *by_place.get(ImageRef(place.paths), [])]  # a record may not name its series
        return (key for key in here if key == folded(name))

    def same_place(name: str, image: ImageRef, place: ImageRef) -> Iterator[str]:
        return iter(by_place.get(place, []) if name not in from_manifest or folded(name) in known else [])

    def moved(name: str, image: ImageRef, place: ImageRef) -> Iterator[str]:
        plain = name if name in from_manifest else safe_name(stem(place.paths[0]))
        keys = map(folded, (name, plain, *_with_folders(name, place)))
        return (key for key in keys if key in unclaimed and fingerprint.has_same_image(unclaimed[key], image))

    names: dict[int, str] = {}
    for candidates in (same_name_and_place, same_place, moved):
        for index, (name, image) in enumerate(cases):
            if index not in names and (key := next(filter(unclaimed.get, candidates(name, image, places[index])), "")):
                names[index] = unclaimed.pop(key).name
    taken = known | {folded(name) for name, _ in cases}
    for index, (name, _) in enumerate(cases):
        if index not in names and folded(name) in known:
            numbered = (safe_name(f"{name}-{number}") for number in itertools.count(2))
            others = itertools.chain(_with_folders(name, places[index]), numbered)
            names[index] = next(other for other in others if folded(other) not in taken)
            taken.add(folded(names[index]))
    return [(names.get(index, name), image) for index, (name, image) in enumerate(cases)]


def _without_reserved_names(cases: Cases, earlier: Collection[str]) -> Cases:
    """Rename a new case that is called like one of the files beside the cases."""
    reserved = {CORRECTIONS, DECISIONS, LESIONS} - set(map(folded, earlier))
    names = unique_names(f"_{name}" if folded(name) in reserved else name for name, _ in cases)
    return [(name, image) for name, (_, image) in zip(names, cases, strict=True)]


def _with_folders(name: str, place: ImageRef) -> list[str]:
    """Prefix a name with its image's folders: p2-scan, then site-p2-scan."""
    folders = place.paths[0].parent.parts[1:]
    return [safe_name("-".join((*folders[-depth:], name))) for depth in (1, 2) if depth <= len(folders)]
