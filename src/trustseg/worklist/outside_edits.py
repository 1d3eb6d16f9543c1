"""Masks that people saved with other programs: noticing them beside the model's, and importing them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from trustseg.errors import InputError
from trustseg.io.find import IMAGE_ENDINGS
from trustseg.io.names import stem
from trustseg.outputs.write_log import WriteLog, digest_of, file_version
from trustseg.worklist.edits import READ, Editor, Step
from trustseg.worklist.folder import Worklist
from trustseg.worklist.journal import Journal
from trustseg.worklist.mask_files import (
    class_named,
    has_usual_name,
    is_segmentation,
    read_correction,
    read_segments,
    with_class,
)
from trustseg.worklist.records import CaseRecord, inside, is_inside, labels_digest
from trustseg.worklist.scan import displayed

_NO_MASK = re.compile(r"^\.|\.earlier(-\d+)?\.")  # hidden, or set aside
_LIKE_A_MASK = re.compile("mask|seg|label|correct|edit|fix", re.IGNORECASE)


class ImportedFile(BaseModel):
    """A file as it was last read. It is a correction once, and not again when the model's mask changes."""

    path: str
    digest: str
    labels: dict[str, str]  # their digests, by structure
    reviewer: str  # whose correction it became; empty if it held just the model's labels


class OutsideEdits:
    """Finds the masks that were saved over a model's, or as a Slicer segmentation beside it, and imports them."""

    def __init__(self, worklist: Worklist) -> None:
        self._worklist = worklist
        self._journal = Journal(worklist.state("outside.jsonl"), ImportedFile)
        self._write_log = WriteLog(worklist.path)

    def changed_files(self, case: CaseRecord) -> Iterator[tuple[Path, int | None]]:
        """Yield the files to import, oldest first, each with its structure's index. None stands for all structures."""
        root = self._worklist.path
        folders: dict[str, int | None] = {"": None} | {each.folder: index for index, each in enumerate(case.structures)}
        found = [
            (path, index)
            for folder, index in folders.items()
            for path in inside(root, case.name, folder).glob("*")
            if (is_segmentation(path) if index is None else may_be_edit(path) or _names_class(path, case, index))
            if may_be_mask(path) and is_inside(root, path)
        ]
        for path, index in sorted(found, key=lambda each: saved_at(each[0])):
            if (digest := cached_digest(path)) and not self._is_models(path, digest):
                last = self._last_import(path)
                if not (last and last.digest == digest):
                    yield path, index

    def import_file(self, path: Path, index: int | None, editor: Editor) -> bool:
        """Make the file's new labels the editor's mask. Returns whether it had any."""
        with self._worklist.lock("outside"):
            last = self._last_import(path)
            digest = cached_digest(path) or ""
            if last and last.digest == digest:  # another process was quicker
                return False
            image = editor.scan.image
            structures = editor.scan.case.structures
            if index is None:
                found, only = read_segments(path, image, structures), 0
            else:
                labels, only = read_correction(path, editor.scan, index)
                found = {index: labels}
            imported = ImportedFile(path=self._write_log.name(path), digest=digest, labels={}, reviewer="")
            imported.reviewer = last.reviewer if last else ""
            is_correction = False
            for number, labels in found.items():
                structure = structures[number]
                new = imported.labels[structure.name] = labels_digest(labels)
                is_repeat = last is not None and last.labels.get(structure.name) == new
                if not is_repeat and (imported.reviewer or new != structure.digest):
                    if not has_usual_name(path):  # it may as well be a copy of an earlier model's mask
                        folder = self._worklist.corrections / "YOUR-NAME" / editor.scan.case.name / structure.folder
                        raise InputError(f"{path} is not read there.", f"If it is a correction, move it to {folder}.")
                    with editor.locked():
                        shown = displayed(labels, image)
                        if only:
                            beside = {self._write_log.name(one): one for one in path.parent.glob("*")}
                            shown = with_class(editor, number, shown, only, beside)
                        editor.set_labels(number, shown)
                        editor.journal.append(Step(op=READ, structure=structure.name, files={imported.path: digest}))
                    imported.reviewer = editor.reviewer
                    is_correction = True
            self._journal.append(imported)
            return is_correction

    def _last_import(self, path: Path) -> ImportedFile | None:
        name = self._write_log.name(path)
        return next((entry for entry in reversed(self._journal.entries()) if entry.path == name), None)

    def _is_models(self, path: Path, digest: str) -> bool:
        """`predict` logs a file before it puts it in place, so a log that is read after the file knows of it."""
        entry = self._write_log.entry(path)
        if not (entry and digest in entry.digests):
            self._write_log.refresh()
            entry = self._write_log.entry(path)
        return entry is not None and digest in entry.digests


def may_be_mask(path: Path) -> bool:
    return path.name.lower().endswith((*IMAGE_ENDINGS, ".hdr")) and not _NO_MASK.search(path.name)


def may_be_edit(path: Path) -> bool:
    """Whether a file beside the model's maps may be a person's mask."""
    return bool(_LIKE_A_MASK.search(path.name)) and may_be_mask(path)


def _names_class(path: Path, case: CaseRecord, index: int) -> bool:
    return bool(class_named(stem(path), case.structures[index]))


def saved_at(path: Path) -> int:
    return (file_version(path) or (0,))[-1]


def cached_digest(path: Path) -> str | None:
    """Return a file's digest, without reading it again while it is unchanged."""
    return _digest_of_version(path, file_version(path))


@lru_cache(maxsize=2**16)
def _digest_of_version(path: Path, _: object) -> str | None:
    return digest_of(path)
