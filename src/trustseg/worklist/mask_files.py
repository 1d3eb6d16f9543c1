"""Reading a mask that a person saved with another program as the classes of a predicted structure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from trustseg.arrays import IGNORE, class_boxes
from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io.formats.picture import class_colour
from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.read import segment_names
from trustseg.io.names import stem
from trustseg.io.predictions.names import organ_key
from trustseg.io.read import format_module
from trustseg.io.sniff import reading, sniff
from trustseg.outputs.write_log import digest_of
from trustseg.study.cases import Codebook
from trustseg.study.labels.values import Layer, read_layers, to_classes
from trustseg.study.options import DataOptions, label_key
from trustseg.study.problems import some
from trustseg.worklist.changes import Change
from trustseg.worklist.edits import Editor
from trustseg.worklist.records import PredictedStructure
from trustseg.worklist.scan import Scan, displayed

_USUAL_STEM = re.compile(r"mask(\.new(-\d+)?)?", re.IGNORECASE)
_SEGMENT_NUMBER = re.compile(r"(?:^|[ _-])(\d+)$")  # as in Slicer's Segment_2
_HEADERS = (".hdr", ".mhd", ".nhdr")  # which stay the same when a mask is saved again


def has_usual_name(path: Path) -> bool:
    """Whether a file is named as the model's mask is, with any ending, or is a segmentation of Slicer's."""
    return bool(_USUAL_STEM.fullmatch(stem(path))) or is_segmentation(path)


def is_segmentation(path: Path) -> bool:
    return path.name.lower().endswith(".seg.nrrd")


def read_correction(path: Path, scan: Scan, index: int) -> tuple[np.ndarray, int]:
    """Return class indices on the image's grid, and the one class that the file corrects, or 0 for all of them.

    A file that lacks a class may have been meant to erase it or to leave it. So only its name can tell.
    """
    structure, ending = scan.case.structures[index], path.name.removeprefix(stem(path))
    if ending.lower() in _HEADERS:
        raise InputError(f"{path} is not read, as its voxels are in another file.", "Save it as .nii.gz or .nrrd.")
    segments = segment_names(path) or []
    for other in scan.case.structures:
        if any(class_named(name, other) and not class_named(name, structure) for name in segments):
            raise InputError(f"{path} has a segment of {other.name}.", f"Save that in the folder {other.folder}.")
    if named := class_named(stem(path), structure):
        marks = set().union(*(layer.keys() for layer in _layers(path, scan.image, structure))) - {"0"}
        if len(marks) <= 1:
            only = class_named("".join(marks), structure) or named  # a segment's own name comes first
            alone = replace(structure, classes=("background", structure.classes[only]), values=(0, 1))
            return read_labels(path, scan.image, alone)[0] * np.uint8(only), only
    labels = read_labels(path, scan.image, structure)[0]
    if not (_USUAL_STEM.fullmatch(stem(path)) or (is_segmentation(path) and len(structure.classes) == 2)):
        stated = {*class_boxes(labels), *(class_named(name, structure) for name in segments)}
        if lacking := [structure.classes[label] for label in class_boxes(scan.model(index)) if label not in stated]:
            raise InputError(
                f"{path} is not read, as it would erase {some(lacking)}.",
                f"If that is right, name it mask{ending}. Or save a file for each class to correct, named after it.",
            )
    return labels, 0


def with_class(editor: Editor, index: int, labels: np.ndarray, only: int, files: Mapping[str, Path]) -> np.ndarray:
    """Return the locked editor's mask with one class as `labels` have it.

    What the class gives up goes back to the class that it was taken from, unless a later file of that class differs.
    `files` are those beside the class's own, by their names in the journal.
    """
    scan, history, merged = editor.scan, editor.history(index), editor.labels(index).copy()
    vacated = (merged == only) & (labels != only)
    replayed, under = np.zeros_like(merged), np.zeros(np.count_nonzero(vacated), np.uint8)
    was_taken = np.zeros(len(under), bool)
    since = np.zeros(len(under), int)  # the edit that made each voxel of `under` what it is; 0 is the model's mask
    for number, step in enumerate(history.steps if history.start else ()):
        Change.decode(step.change).apply(replayed)
        was_taken |= (elsewhere := replayed[vacated] != only)
        since[elsewhere & (replayed[vacated] != under)] = number
        under[elsewhere] = replayed[vacated][elsewhere]
    for name, path in files.items() if was_taken.any() else ():
        if class_named(stem(path), scan.case.structures[index]) not in (0, only):
            with suppress(InputError):  # which is told when that file is imported
                theirs, other = read_correction(path, scan, index)
                is_theirs = displayed(theirs, scan.image)[vacated] == other
                is_later = (since <= history.edits_before(name, digest_of(path))) & bool(other)
                under[is_later] = np.where(is_theirs, other, under * (under != other))[is_later]
    merged[vacated] = under
    merged[labels == only] = only
    return merged


def class_named(name: str, structure: PredictedStructure) -> int:
    """The index of the class of this name, however it is spelt, or 0."""
    return _organs(structure).get(organ_key(name), 0)


@lru_cache(maxsize=256)
def _organs(structure: PredictedStructure) -> dict[str, int]:
    return {organ_key(name): index for name, index in _names(structure).items()}


def _layers(path: Path, image: Image, structure: PredictedStructure) -> Iterator[Layer]:
    """A NIfTI file's own table of labels counts where it numbers a class otherwise, as a model's output may."""
    with reading(path, "a mask"):
        names = format_module("nifti").label_names(path) if sniff(path) == "nifti" else {}
    is_renumbered = any(structure.values[class_named(names[value], structure)] not in (0, value) for value in names)
    for layer in read_layers(MaskRef(path), image, DataOptions()):
        yield replace(layer, mask=replace(layer.mask, names=names)) if is_renumbered else layer


def read_labels(path: Path, image: Image, structure: PredictedStructure) -> tuple[np.ndarray, bool]:
    """Return class indices on the image's grid, and whether the file holds just the values that a study expects."""
    labels = np.zeros(image.geometry.shape, np.uint8)
    expected = {str(value): index for index, value in enumerate(structure.values)}
    expected |= {"255": 1} if structure.values == (0, 1) else {}
    plain = True
    for layer in _layers(path, image, structure):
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
        number = _SEGMENT_NUMBER.search(key) if layer.mask.names else None
        if named := class_named(key, structure):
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
