"""Masks that people saved with other programs: noticing them beside the model's, and reading them as its classes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from trustseg.arrays import IGNORE, class_boxes
from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io.find import IMAGE_ENDINGS
from trustseg.io.formats.picture import class_colour
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import stem
from trustseg.io.predictions.names import organ_key
from trustseg.io.read import format_module
from trustseg.io.sniff import reading, sniff
from trustseg.outputs.write_log import WriteLog, digest_of, file_version
from trustseg.study.cases import Codebook
from trustseg.study.labels.values import Layer, read_layers, to_classes
from trustseg.study.options import DataOptions, label_key
from trustseg.study.problems import some
from trustseg.worklist.edits import Editor
from trustseg.worklist.folder import Worklist
from trustseg.worklist.journal import Journal
from trustseg.worklist.records import CaseRecord, PredictedStructure, inside, is_inside, labels_digest
from trustseg.worklist.scan import Scan, displayed

_USUAL_STEM = re.compile(r"mask(\.new(-\d+)?)?", re.IGNORECASE)
_NO_MASK = re.compile(r"^\.|\.earlier(-\d+)?\.")  # hidden, or set aside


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
            if may_be_edit(path) and (index is not None or _is_segmentation(path)) and is_inside(root, path)
        ]
        for path, index in sorted(found, key=lambda each: (file_version(each[0]) or (0,))[-1]):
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
                    editor.set_labels(number, displayed(labels, image), only=only)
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
    return (path.name.lower().startswith("mask") or _is_segmentation(path)) and may_be_mask(path)


def has_usual_name(path: Path) -> bool:
    """Whether a file is named as the model's mask is, with any ending, or is a segmentation of Slicer's."""
    return bool(_USUAL_STEM.fullmatch(stem(path))) or _is_segmentation(path)


def _is_segmentation(path: Path) -> bool:
    return path.name.lower().endswith(".seg.nrrd")


def cached_digest(path: Path) -> str | None:
    """Return a file's digest, without reading it again while it is unchanged."""
    return _digest_of_version(path, file_version(path))


@lru_cache(maxsize=2**16)
def _digest_of_version(path: Path, _: object) -> str | None:
    return digest_of(path)


def read_correction(path: Path, scan: Scan, index: int) -> tuple[np.ndarray, int]:
    """Return class indices on the image's grid, and the one class that the file corrects, or 0 for all of them.

    A file with a single mark, such as pancreas.nii.gz, is not taken to say that the other classes are absent.
    """
    structure = scan.case.structures[index]
    if len(structure.classes) > 2 and not _USUAL_STEM.fullmatch(stem(path)):
        marks = set().union(*(layer.keys() for layer in _layers(path, scan.image))) - {"0"}
        if len(marks) <= 1 and (only := _class_named(stem(path), structure)):
            alone = replace(structure, classes=("background", structure.classes[only]), values=(0, 1))
            return read_labels(path, scan.image, alone)[0] * np.uint8(only), only
        if len(marks) == 1 and len(class_boxes(scan.model(index))) > 1:
            ending = path.name.removeprefix(stem(path))
            raise InputError(
                f"{path} is not read, as it marks one class where the model found several.",
                f"Name it after that class, as {structure.classes[-1]}{ending}, or mask{ending} to erase the others.",
            )
    return read_labels(path, scan.image, structure)[0], 0


def _class_named(name: str, structure: PredictedStructure) -> int:
    """The index of the class of this name, however it is spelt, or 0."""
    return next((index for index, own in enumerate(structure.classes) if organ_key(own) == organ_key(name)), 0)


def _layers(path: Path, image: Image) -> Iterator[Layer]:
    """A NIfTI file's own table of labels names its values, as in a model's output that was corrected."""
    with reading(path, "a mask"):
        names = format_module("nifti").label_names(path) if sniff(path) == "nifti" else {}
    for layer in read_layers(MaskRef(path), image, DataOptions()):
        yield replace(layer, mask=replace(layer.mask, names=names)) if names else layer


def read_labels(path: Path, image: Image, structure: PredictedStructure) -> tuple[np.ndarray, bool]:
    """Return class indices on the image's grid, and whether the file holds just the values that a study expects."""
    labels = np.zeros(image.geometry.shape, np.uint8)
    expected = {str(value): index for index, value in enumerate(structure.values)}
    expected |= {"255": 1} if structure.values == (0, 1) else {}
    plain = True
    for layer in _layers(path, image):
        book = _codebook(path, layer, structure)
        np.maximum(labels, _classes(path, layer, book), out=labels)
        plain &= list(map(expected.get, layer.keys())) == [book.classes[key] for key in layer.keys(book.by_colour)]
    return labels, plain


def read_segments(path: Path, image: Image, structures: Sequence[PredictedStructure]) -> dict[int, np.ndarray]:
    """Read one segmentation of a whole case as the labels of each structure that it names, by their indices."""
    found: dict[int, np.ndarray] = {}
    for layer in read_layers(MaskRef(path), image, DataOptions()):
        unknown = set(layer.keys()) - {"0"}
        named = set(map(label_key, (layer.mask.names or {}).values()))
        for index, structure in enumerate(structures):
            if names := {name: number for name, number in _names(structure).items() if number and name in named}:
                labels = _classes(path, layer, Codebook(names, others=0))
                found[index] = np.maximum(found.get(index, labels), labels)
                unknown -= set(names)
        if unknown:
            raise InputError(
                f"{path} holds the segment {some(sorted(unknown))}, which is none of the model's structures.",
                f"Name its segments {some(structure.name for structure in structures)}, or save it beside one's mask.",
            )
    return found


def _classes(path: Path, layer: Layer, book: Codebook) -> np.ndarray:
    labels = to_classes(layer, book, MaskRef(path))
    labels[labels == IGNORE] = 0
    return labels


def _names(structure: PredictedStructure) -> dict[str, int]:
    alone = {label_key(structure.name): 1} if len(structure.classes) == 2 else {}
    return alone | {label_key(name): index for index, name in enumerate(structure.classes)}


def _codebook(path: Path, layer: Layer, structure: PredictedStructure) -> Codebook:
    """Match classes by the colours of the model's PNG, as paint programs renumber palettes; else by name or value."""
    count = len(structure.classes)
    colours = {label_key("#{:02x}{:02x}{:02x}".format(*class_colour(index))): index for index in range(count)}
    if (layer.mask.palette or layer.mask.colour) and set(layer.keys(by_colour=True)) <= set(colours):
        return Codebook(colours, by_colour=True)
    values = {str(value): index for index, value in enumerate(structure.values)}
    classes = values | _names(structure)
    drawn = [key for key in layer.keys(by_colour=False) if classes.get(key) != 0]
    for key in (key for key in drawn if key not in classes):
        number = re.search(r"(?:^|[ _-])(\d+)$", key) if layer.mask.names else None  # as in Slicer's Segment_2
        if named := _class_named(key, structure):
            classes[key] = named
        elif count == 2 and (len(drawn) == 1 or key in ("1", "255") or number):
            classes[key] = 1
        elif number and number[1] in values:
            classes[key] = values[number[1]]
        else:
            listed = (f"{name}={value}" for name, value in zip(structure.classes, structure.values, strict=True))
            raise InputError(
                f"{path} holds {key}, which is no class of {structure.name}.",
                f"Use only these names or values: {some(listed, 20)}.",
            )
    return Codebook(classes)
