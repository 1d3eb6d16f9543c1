"""Noticing that someone saved over a model's mask, or put a Slicer segmentation beside it."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import BaseModel

from trustseg.errors import InputError
from trustseg.outputs.write_log import UNKNOWN, WriteLog
from trustseg.review.cases import PredictedCase, labels_digest
from trustseg.review.editor import Editor
from trustseg.review.journal import Journal
from trustseg.review.mask_files import ENDINGS, file_digest, is_segmentation, take_labels
from trustseg.review.outside_labels import read_labels, read_segments
from trustseg.review.places import Places, stamp
from trustseg.review.written_maps import WrittenMaps, as_indices

_MASK = re.compile(rf"mask(\.new(-\d+)?)?({'|'.join(map(re.escape, (*ENDINGS, '.nii')))})")


class Seen(BaseModel):
    """A file as it was last read. It is a correction once, and not again when the model's mask changes."""

    path: str
    digest: str
    labels: dict[str, str]  # their digests, by structure
    reviewer: str  # whose correction it became


class OutsideEdits:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._journal = Journal(places.state("outside.jsonl"), Seen)
        self._ledger: WriteLog | None = None
        self._the_models: set[tuple[Path, str]] = set()

    def changed(self, case: PredictedCase) -> Iterator[tuple[Path, int | None]]:
        """The files to read, oldest first, each with its structure. None stands for all of them."""
        folders: dict[str, int | None] = {"": None} | {each.folder: index for index, each in enumerate(case.structures)}
        found = [
            (path, index)
            for folder, index in folders.items()
            for path in self._places.inside(case.name, folder).glob("*")
            if (is_segmentation(path) or (index is not None and _MASK.fullmatch(path.name)))
            and self._places.holds(path)
        ]
        for path, index in sorted(found, key=lambda each: (stamp(each[0]) or (0,))[-1]):
            if not (digest := file_digest(path)) or (path, digest) in self._the_models:
                continue
            if (seen := self._seen(path)) and seen.digest == digest:
                continue
            if self._is_in_ledger(path, digest) or (not seen and self._is_a_releases(case, index, path)):
                self._the_models.add((path, digest))
            else:
                yield path, index

    def take_up(self, path: Path, index: int | None, reviewer: str, editor_of: Callable[[str], Editor]) -> None:
        """A file stays the work of the reviewer for whom it was first read."""
        with self._places.lock("outside"):
            seen, digest = self._seen(path), file_digest(path) or ""
            if seen and seen.digest == digest:
                return
            editor = editor_of(seen.reviewer if seen and seen.reviewer else reviewer)
            image, structures = editor.scan.image, editor.scan.case.structures
            found: dict[int, np.ndarray] = (
                read_segments(path, image, structures)
                if index is None
                else {index: read_labels(path, image, structures[index])[0]}
            )
            digests, owner = {}, seen.reviewer if seen else ""
            for number, labels in found.items():
                structure = structures[number]
                digests[structure.name] = labels_digest(labels)
                before = seen.labels.get(structure.name) if seen else None
                if digests[structure.name] != before and (owner or digests[structure.name] != structure.digest):
                    take_labels(editor, number, editor.scan.shown(labels))
                    owner = editor.reviewer
            self._journal.append(Seen(path=self._name(path), digest=digest, labels=digests, reviewer=owner))

    def _seen(self, path: Path) -> Seen | None:
        name = self._name(path)
        return next((seen for seen in reversed(self._journal.entries()) if seen.path == name), None)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._places.folder).as_posix()

    def _is_in_ledger(self, path: Path, digest: str) -> bool:
        """`predict` notes a file before it puts it in place, so a ledger read after the file knows of it."""
        for fresh in (False, True):
            if fresh or self._ledger is None:
                self._ledger = WriteLog(self._places.folder)
            if (entry := self._ledger.entry(path)) and digest in entry.digests:
                return True
        return False

    def _is_a_releases(self, case: PredictedCase, index: int | None, path: Path) -> bool:
        """An older release kept no ledger. Its own files are told without their image, which may be far away."""
        entry = self._ledger and self._ledger.entry(path)
        if index is None or (entry and UNKNOWN not in entry.digests):
            return False
        structure = case.structures[index]
        maps = WrittenMaps(self._places, case.files, str(PurePosixPath(case.name, structure.folder)))
        with suppress(InputError):
            if path == maps.path("mask"):
                mask = maps.read("mask")
                labels = as_indices(mask, structure.values)
                return np.count_nonzero(labels) == np.count_nonzero(mask) and labels_digest(labels) == structure.digest
        return False
