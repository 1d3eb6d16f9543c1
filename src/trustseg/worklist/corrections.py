"""The folder corrections/: keeping each reviewer's mask files in step with their journal, and listing them."""

import hashlib
import json
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.names import folded, stem
from trustseg.io.predictions.placement import is_same_grid
from trustseg.io.read import read_image
from trustseg.io.tables import encode_csv
from trustseg.io.write import Provenance, write_mask
from trustseg.metrics.overlap import dice
from trustseg.outputs.write_log import digest_of
from trustseg.study.cases import CORRECTED, Structure
from trustseg.study.options import is_colour
from trustseg.worklist.case_review import CaseReview
from trustseg.worklist.changes import Change
from trustseg.worklist.edits import OUTSIDE, READ, RENAMED, RESTORED, SAVE, START, Editor, History, Step, all_histories
from trustseg.worklist.folder import Worklist
from trustseg.worklist.mask_files import has_usual_name, read_correction, read_labels, with_class
from trustseg.worklist.outside_edits import cached_digest, may_be_mask, saved_at
from trustseg.worklist.records import MANIFEST, CaseRecord, PredictedStructure, inside, is_inside, labels_digest
from trustseg.worklist.scan import displayed

log = logging.getLogger(__name__)

ACCEPTED_BY_REVIEWER = "accepted by reviewer"
ACCEPTED_AUTOMATICALLY = "accepted automatically"
NOT_REVIEWED = "not reviewed"
EXCLUDED = "excluded"
STATUSES = (CORRECTED, ACCEPTED_BY_REVIEWER, ACCEPTED_AUTOMATICALLY, NOT_REVIEWED, EXCLUDED)  # of a case
# The files that trustseg saves. Of a DICOM mask's two, a study takes the first.
MASK_NAMES = ("mask.nii.gz", "mask.nrrd", "mask.mha", "mask.png", "mask.tif", "mask.npy", "mask.dcm")
_COLUMNS = ("case", "group", "image", "series", "rater", "structure", "mask", "origin", "classes")
_OPTIONAL = ("group", "series")
_SAME_CLASS_DICE = 0.5  # two models' classes of different names that overlap this much are one class, renamed


@dataclass(frozen=True)
class FinalMask:
    """A mask file that a reviewer has finished, or the model's where nobody has."""

    reviewer: str  # empty for the model's
    structure: Structure
    path: Path
    origin: str  # CORRECTED or ACCEPTED; empty for the model's


def mask_folder(worklist: Worklist, reviewer: str, case: CaseRecord, subfolder: str) -> Path:
    return inside(worklist.path, worklist.corrections, reviewer, case.name, subfolder)


def masks_in(worklist: Worklist, folder: Path) -> dict[str, str]:
    """Return the digests of the mask files in a folder, by name, the oldest first."""
    found = sorted(filter(may_be_mask, folder.glob("*")), key=lambda path: (saved_at(path), path.name))
    return {path.name: digest for path in found if is_inside(worklist.path, path) and (digest := cached_digest(path))}


def misplaced_masks(worklist: Worklist, reviewer: str, case: CaseRecord, steps: Sequence[Step]) -> list[Path]:
    """List a case's masks that lie in no structure's folder, except those that were read for an earlier model."""
    top = mask_folder(worklist, reviewer, case, "")
    own = {folded(one.folder) for one in case.structures} | {folded(step.folder) for step in steps if step.folder}
    others = [top / name for name in ("", *(path.name for path in top.glob("[!.]*/"))) if folded(name) not in own]
    return [
        folder / name
        for folder in others
        for name, digest in masks_in(worklist, folder).items()
        if not any(step.files.get(name) == digest for step in steps)
    ]


def is_known(worklist: Worklist, histories: Sequence[History], path: Path, digest: str) -> bool:
    """Whether the journal holds this file, or held it before a save that a kill may have cut off.

    Once that save has taken the file's place, a person's earlier file can only be there because they put it back.
    """
    return any(
        one.known.get(path.name) == digest
        or (
            one.known_before.get(path.name) == digest
            and not (worklist.last_written(path) == one.known[path.name] and worklist.is_edited(path))
        )
        for one in histories
    )


def current_save(worklist: Worklist, review: CaseReview, index: int) -> Step | None:
    """The last save of a structure's mask, if its files are still there and hold the mask with all its edits."""
    history = review.histories[index]
    structure = review.case.structures[index]
    save = history.save
    if not (history.start and save and save.files) or history.unsaved or save.values != structure.values:
        return None
    present = masks_in(worklist, mask_folder(worklist, review.reviewer, review.case, structure.folder))
    return save if save.files.items() <= present.items() else None


def save_step(structure: PredictedStructure, pixels: str, files: dict[str, str], origin: str) -> Step:
    return Step(
        op=SAVE,
        structure=structure.name,
        classes=structure.classes,
        values=structure.values,
        folder=structure.folder,
        pixels=pixels,
        files=files,
        origin=origin,
    )


def save_mask(editor: Editor, index: int, labels: np.ndarray, revision: int, origin: str) -> None:
    """Write the labels of that revision as the reviewer's mask files. If an edit comes meanwhile, they are not used."""
    scan = editor.scan
    worklist = scan.worklist
    structure = scan.case.structures[index]
    folder = mask_folder(worklist, editor.reviewer, scan.case, structure.folder)
    is_corrected = editor.history(index).corrected
    provenance = Provenance("corrected" if is_corrected else "accepted", structure.name, editor.reviewer)
    with worklist.scratch() as scratch, warnings.catch_warnings(action="ignore"):
        try:
            on_grid = scan.on_grid(labels)
            write_mask(scratch, "mask", on_grid, scan.image, structure.classes, structure.values, provenance)
        except InputError as error:  # a DICOM SEG can't be made, but the NIfTI file is there
            log.warning("%s", error)
        if (picture := scratch / "mask.png").exists() and _palette_misleads(structure):
            with PIL.Image.open(picture) as opened:
                values = np.asarray(opened)
            PIL.Image.fromarray(values).save(picture)
        new = {path.name: digest_of(path) or "" for path in scratch.glob("mask.*")}
        with editor.locked():
            if editor.revision != revision or not new:
                return
            history = editor.history(index)
            present = masks_in(worklist, folder)
            theirs = {
                name: present[name]
                for name in new
                if _person_saved(editor, index, folder / name, scratch / name, labels)
            }
            editor.journal.append(save_step(structure, scan.pixels, new | theirs, origin))
            for name in new.keys() - theirs.keys():
                keep = present.get(name) not in history.replaceable
                worklist.place(scratch / name, inside(worklist.path, folder, name), keep)


def _palette_misleads(structure: PredictedStructure) -> bool:
    """A study reads white alone as 255, and reads a palette's colours where its classes are named by colours."""
    is_white = len(structure.values) == 2 and structure.values[1] not in (1, 255)
    return is_white or any(map(is_colour, structure.classes))


def _person_saved(editor: Editor, index: int, path: Path, new: Path, labels: np.ndarray) -> bool:
    """Whether a person's file already holds what the `new` one does, with its voxels in the same order."""
    scan = editor.scan
    if is_inside(scan.worklist.path, path) and scan.worklist.is_edited(path):
        with suppress(InputError):
            found, plain = read_labels(path, scan.image, scan.case.structures[index])
            if plain and path.suffix != ".dcm" and scan.image.geometry.affine is not None:
                plain = is_same_grid(read_image(path).geometry, read_image(new))
            return (plain or path.suffix == ".dcm") and np.array_equal(displayed(found, scan.image), labels)
    return False


def withdraw_mask(worklist: Worklist, review: CaseReview, index: int) -> None:
    """Remove a mask that is neither corrected nor accepted any more. One of another image or model is set aside."""
    history = review.histories[index]
    folder = mask_folder(worklist, review.reviewer, review.case, review.case.structures[index].folder)
    for name in history.save.files if history.save else ():
        path = inside(worklist.path, folder, name)
        worklist.remove(path, keep=cached_digest(path) not in history.replaceable)
    with suppress(OSError):  # unless they hold more
        for empty in (folder, *folder.parents[: len(folder.relative_to(worklist.corrections).parts) - 1]):
            empty.rmdir()


def import_mask(editor: Editor, index: int, path: Path | None) -> None:
    """Make a file under corrections/ the reviewer's mask. Strokes that no file holds yet stay on top of it.

    That is for a file that another program saved, and for the last saved one, if any, when the journal is damaged.
    """
    scan = editor.scan
    structure = scan.case.structures[index]
    history = editor.history(index)
    labels, only = read_correction(path, scan, index) if path else (scan.on_grid(scan.model(index)), 0)
    is_stray = path and not (only or has_usual_name(path) or path.name in history.known)  # it may be a backup
    if path and is_stray and (history.corrected or len(masks_in(scan.worklist, path.parent)) > 1):
        fix = f"If it is the right one, name it mask{path.name.removeprefix(stem(path))}. Otherwise move it away."
        raise InputError(f"{path} is not read, as {editor.reviewer} has another mask of the case.", fix)
    files = {path.name: cached_digest(path) or ""} if path else {}
    labels = displayed(labels, scan.image)
    with editor.locked():
        history = editor.history(index)
        if path and only:
            labels = with_class(editor, index, labels, only, {one.name: one for one in path.parent.glob("*")})
        for step in history.unsaved if history.start or history.damaged else ():
            if step.op != START and (step.op != OUTSIDE or history.damaged):  # or else it is an older file's
                Change.decode(step.change).apply(labels)
        is_new = path and not is_known(scan.worklist, [history], path, files[path.name])
        editor.ensure_started(index)
        editor.set_labels(index, labels, OUTSIDE if is_new or history.is_from_outside else RESTORED)
        editor.journal.append(Step(op=READ, structure=structure.name, files=files))


def carry_over(editor: Editor, index: int, old: History) -> bool:
    """Save a reviewer's mask under the new names of its classes. Returns False if it is a mask of something else."""
    scan = editor.scan
    structure = scan.case.structures[index]
    assert old.start and old.save
    before = History(old.start).replay(scan.shape)
    labels = old.replay(scan.shape)
    if (lookup := _matching_classes(old.start, before, labels, structure, scan.model(index))) is None:
        return False
    before = lookup[before]
    labels = lookup[labels]
    with editor.locked():
        editor.start(index, before, labels_digest(scan.on_grid(before)))
        if old.corrected:
            op = OUTSIDE if old.is_from_outside else RESTORED
            change = Change.between(before, labels).encode()
            voxel = scan.image.geometry.voxel_size or 1
            step = Step(op=op, structure=structure.name, change=change, corrected=True, voxel_size=voxel)
            editor.journal.append(step)
        save_mask(editor, index, labels, editor.revision, old.save.origin)
        if old.start.structure != structure.name:
            editor.journal.append(Step(op=RENAMED, structure=old.start.structure))
    return True


def _matching_classes(
    start: Step, before: np.ndarray, labels: np.ndarray, structure: PredictedStructure, model: np.ndarray
) -> np.ndarray | None:
    """Return the new index of each old class: the one of its name, or else the one that lies where it lay.

    `before` and `model` are the old and the new model's labels, and `labels` the reviewer's. None if a class has none.
    """
    if len(start.classes) != len(structure.classes):  # the mask would claim that the case has none of a new class
        return None
    lookup = np.zeros(len(start.classes), np.uint8)
    for old, name in enumerate(start.classes[1:], 1):
        new = structure.classes.index(name) if name in structure.classes else old
        if name not in structure.classes and structure.classes[new] in start.classes:
            return None
        if name not in structure.classes or start.structure != structure.name:
            predicted = model == new
            if max(dice(before == old, predicted), dice(labels == old, predicted)) < _SAME_CLASS_DICE:
                return None
        lookup[old] = new
    return lookup


def finished_masks(worklist: Worklist, reviewer: str, case: CaseRecord, steps: Sequence[Step]) -> Iterator[FinalMask]:
    """Yield the finished masks that a reviewer's journal has saved for the case's image, whatever model came later."""
    for history in all_histories(steps).values():
        save = history.save
        if save and save.origin and case.may_have_pixels(save.pixels):
            name = next(name for name in MASK_NAMES if name in save.files)
            path = mask_folder(worklist, reviewer, case, save.folder) / name
            if cached_digest(path) == save.files[name]:
                yield FinalMask(reviewer, Structure(save.structure, save.classes, save.values), path, save.origin)


def write_manifest(worklist: Worklist, masks: Iterable[tuple[CaseRecord, ImageRef, FinalMask]]) -> None:
    """List the masks as a study. A manifest that a person edited stays until there is something else to list."""
    groups = worklist.list_record().groups
    rows = [
        {
            "case": case.name,
            "group": groups.get(case.name, ""),
            "image": "|".join(_portable(worklist, path) for path in image.paths),
            "series": image.series or "",
            "rater": mask.reviewer,
            "structure": mask.structure.name,
            "mask": mask.path.relative_to(worklist.corrections).as_posix(),
            "origin": mask.origin,
            "classes": json.dumps(
                dict(zip(mask.structure.classes, mask.structure.values, strict=True)), ensure_ascii=False
            ),
        }
        for case, image, mask in masks
    ]
    rows.sort(key=lambda row: (row["case"], row["rater"]))
    columns = [name for name in _COLUMNS if name not in _OPTIONAL or any(row[name] for row in rows)]
    content = encode_csv([columns, *([row[name] for name in columns] for row in rows)])
    digest = hashlib.sha256(content).hexdigest()
    path = inside(worklist.path, worklist.corrections, MANIFEST)
    if not rows:
        if path.exists() and worklist.last_written(path):
            worklist.remove(path)
        return
    is_due = digest != (worklist.last_written(path) if worklist.is_edited(path) else digest_of(path))
    if is_due and (aside := worklist.write(path, content)):
        log.warning("%s was edited, and there is more to list. It is kept as %s.", path, aside.name)


def _portable(worklist: Worklist, image: Path) -> str:
    """Spell a path as relative if it lies beside the predict folder, as the two are likely to be moved together."""
    if image.is_relative_to(worklist.path.parent):
        return Path(os.path.relpath(image, worklist.corrections.resolve())).as_posix()
    return str(image)
