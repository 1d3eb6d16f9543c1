"""Reading a mask that another program saved as the classes of a model's structures."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trustseg.arrays import IGNORE
from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io.formats.picture import class_colour
from trustseg.io.masks.mask import MaskRef
from trustseg.review.cases import PredictedStructure
from trustseg.study.cases import Codebook
from trustseg.study.labels.values import Layer, read_layers, to_classes
from trustseg.study.options import DataOptions, label_key
from trustseg.study.problems import some


def read_labels(path: Path, image: Image, structure: PredictedStructure) -> tuple[np.ndarray, bool]:
    """Class indices on the image's grid, and whether the file holds just the study's values, as a study's mask must."""
    labels, plain = np.zeros(image.geometry.shape, np.uint8), True
    for layer in read_layers(MaskRef(path), image, DataOptions()):
        book = _codebook(path, layer, structure)
        np.maximum(labels, _classes(path, layer, book), out=labels)
        values = {str(value): index for index, value in enumerate(structure.values)}
        values |= {"255": 1} if structure.values == (0, 1) else {}
        plain &= all(values.get(key) == book.classes[found] for key, found in _both_keys(layer, book))
    return labels, plain


def read_segments(path: Path, image: Image, structures: Sequence[PredictedStructure]) -> dict[int, np.ndarray]:
    """From one segmentation for a whole case, the labels of each structure that it names, by the structure's index."""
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


def _both_keys(layer: Layer, book: Codebook) -> list[tuple[str, str]]:
    return list(zip(layer.keys(), layer.keys(book.by_colour), strict=True))


def _names(structure: PredictedStructure) -> dict[str, int]:
    alone = {label_key(structure.name): 1} if len(structure.classes) == 2 else {}
    return alone | {label_key(name): index for index, name in enumerate(structure.classes)}


def _codebook(path: Path, layer: Layer, structure: PredictedStructure) -> Codebook:
    """By the colours of the model's PNG, since paint programs renumber palettes; else by name, else by value."""
    count = len(structure.classes)
    colours = {label_key("#{:02x}{:02x}{:02x}".format(*class_colour(index))): index for index in range(count)}
    if (layer.mask.palette or layer.mask.colour) and set(layer.keys(by_colour=True)) <= set(colours):
        return Codebook(colours, by_colour=True)
    values = {str(value): index for index, value in enumerate(structure.values)}
    classes = values | _names(structure)
    drawn = [key for key in layer.keys(by_colour=False) if classes.get(key) != 0]
    for key in (key for key in drawn if key not in classes):
        number = re.search(r"(?:^|[ _-])(\d+)$", key) if layer.mask.names else None  # as in Slicer's Segment_2
        if count == 2 and (len(drawn) == 1 or key in ("1", "255") or number):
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
