"""Keeping the files under corrections/ in step with the journal, without replacing one that a person saved."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import PIL.Image

from trustseg.errors import InputError
from trustseg.io.write import Provenance, write_mask
from trustseg.outputs.write_log import digest_of
from trustseg.review.cases import PredictedStructure
from trustseg.review.changes import Change
from trustseg.review.editor import Editor
from trustseg.review.history import OUTSIDE, READ, SAVE, START, History, Step
from trustseg.review.journal import now
from trustseg.review.outside_labels import read_labels
from trustseg.review.places import Places, put_in_place, set_aside, stamp
from trustseg.study.options import is_colour

ENDINGS = (".nii.gz", ".nrrd", ".mha", ".png", ".tif", ".npy", ".dcm")  # of a DICOM mask, a study takes the NIfTI file


def file_digest(path: Path) -> str | None:
    return _digest(path, stamp(path))


@lru_cache(maxsize=2**16)
def _digest(path: Path, _: object) -> str | None:
    return digest_of(path)


def masks_in(places: Places, folder: Path) -> dict[str, str]:
    """The digests of the mask files there, by name. Masks that were set aside don't count."""
    names = {f"mask{ending}" for ending in ENDINGS}
    found = [path for path in folder.glob("*") if path.name in names or is_segmentation(path)]
    return {path.name: digest for path in found if places.holds(path) and (digest := file_digest(path))}


def is_segmentation(path: Path) -> bool:
    return path.name.lower().endswith(".seg.nrrd") and not path.name.startswith(".")


def is_saved(history: History, structure: PredictedStructure, present: dict[str, str], wanted: bool) -> bool:
    """Whether the files that are `present` are those that the journal calls for."""
    if not wanted:
        return not (history.save and history.save.files)
    save = history.save
    if not (history.start and save and save.files) or history.unsaved or save.values != structure.values:
        return False
    return save.files.items() <= present.items()


def take_up(editor: Editor, index: int, path: Path) -> None:
    """Make a file under corrections/ that another program saved the present mask. Unsaved strokes stay on top of it."""
    structure, digest = editor.scan.case.structures[index], file_digest(path) or ""
    labels = editor.scan.shown(read_labels(path, editor.scan.image, structure)[0])
    with editor.held():
        history = editor.history(index)
        for step in history.unsaved if history.start else ():
            if step.op != START:
                Change.decode(step.change).apply(labels)
        take_labels(editor, index, labels)
        editor.journal.append(Step(op=READ, structure=structure.name, time=now(), files={path.name: digest}))


def take_labels(editor: Editor, index: int, labels: np.ndarray) -> None:
    """As an edit that can be undone."""
    with editor.held():
        if not np.array_equal(editor.labels(index), labels):
            editor.edit(index, OUTSIDE, lambda present: Change.between(present, labels))


def save(editor: Editor, index: int, warn: Callable[[InputError], None]) -> None:
    """Write the present mask. Edits go on meanwhile, and then wait for the next save."""
    scan = editor.scan
    structure = scan.case.structures[index]
    folder = scan.places.correction(editor.reviewer, scan.case, structure)
    with editor.held():
        editor.begin(index)
        labels, revision = editor.labels(index).copy(), editor.revision
    provenance = Provenance("corrected", structure.name, editor.reviewer)
    with scan.places.scratch() as scratch, warnings.catch_warnings(action="ignore"):
        try:
            write_mask(
                scratch, "mask", scan.on_grid(labels), scan.image, structure.classes, structure.values, provenance
            )
        except InputError as error:  # a DICOM SEG can't be made, but the NIfTI file is there
            warn(error)
        if (picture := scratch / "mask.png").exists() and _palette_misleads(structure):
            with PIL.Image.open(picture) as opened:
                values = np.asarray(opened)
            PIL.Image.fromarray(values).save(picture)
        files = {path.name: digest_of(path) or "" for path in scratch.glob("mask.*")}
        with editor.held():
            history = editor.history(index)
            if editor.revision != revision or not files:
                return
            editor.journal.append(
                Step(op=SAVE, structure=structure.name, time=now(), files=files, values=structure.values)
            )
            for name, digest in files.items():
                target = scan.places.inside(folder, name)
                if target.exists() and not _may_go(target, history, digest):
                    if _holds(editor, index, target, labels):
                        files = files | {name: file_digest(target) or ""}
                        step = Step(op=SAVE, structure=structure.name, time=now(), values=structure.values)
                        editor.journal.append(step.model_copy(update={"files": files, "theirs": True}))
                        continue
                    set_aside(target)
                put_in_place(scratch / name, target)


def withdraw(places: Places, folder: Path, history: History) -> None:
    """Remove a mask that is neither corrected nor accepted any more. A correction of an earlier image is kept."""
    for name in history.save.files if history.save else ():
        if (path := places.inside(folder, name)).exists() and not is_segmentation(path):
            if _may_go(path, history):
                path.unlink()
            else:
                set_aside(path)
    with suppress(OSError):  # unless they hold more
        for empty in (folder, *folder.parents[: len(folder.relative_to(places.corrections).parts) - 1]):
            empty.rmdir()


def _palette_misleads(structure: PredictedStructure) -> bool:
    """A study reads white alone as 255, and reads a palette's colours where its classes are named by colours."""
    is_white = len(structure.values) == 2 and structure.values[1] not in (1, 255)
    return is_white or any(map(is_colour, structure.classes))


def _may_go(path: Path, history: History, new: str = "") -> bool:
    return file_digest(path) in {new, *history.ours}


def _holds(editor: Editor, index: int, path: Path, labels: np.ndarray) -> bool:
    """Whether a person's file already is what would be written in its place."""
    with suppress(InputError):
        found, plain = read_labels(path, editor.scan.image, editor.scan.case.structures[index])
        return (plain or path.suffix == ".dcm") and np.array_equal(editor.scan.shown(found), labels)
    return False
