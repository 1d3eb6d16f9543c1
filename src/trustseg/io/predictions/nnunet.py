"""What nnU-Net writes beside its masks: the labels in dataset.json, and probabilities in its own axis order.

Its .npz holds (classes, slices, rows, columns) as its reader gave the image: NIfTI's axes are reversed, and a 2D image
has one slice. The readers named ...WithReorient first turn the image to RAS, and turn only the mask back.
The .pkl beside it is a pickle, and is never opened.
"""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import describe_size
from trustseg.image import Image
from trustseg.io.masks.placement import image_name
from trustseg.io.masks.segments import quoted
from trustseg.io.predictions.labels import Labels, Target, by_value, check_unshared, of_labels
from trustseg.io.predictions.probabilities import check_range, of_classes, placed, read_numbers
from trustseg.io.read import read_image
from trustseg.io.sniff import reading
from trustseg.io.text import decode

_MASKS_ALONE = "To use the masks alone, give a pattern such as predictions/{case}.nii.gz."


def read_labels(path: Path) -> Labels | None:
    """The labels of the model that wrote `path`, if a dataset.json lists them."""
    labels = _settings(path, "dataset.json").get("labels")
    if not isinstance(labels, dict) or not labels:
        return None
    with reading(f"The dataset.json of {path}", "a list of labels"):
        if all(name.isdecimal() for name in labels):  # version 1
            labels = {name: value for value, name in labels.items()}
        return {name: [int(each) for each in np.ravel(value)] for name, value in labels.items() if name != "ignore"}


def read_softmax(path: Path) -> np.ndarray | None:
    """The array of a file that has nnU-Net's form; None for any other."""
    if path.suffix != ".npz" or not zipfile.is_zipfile(path):
        return None
    with reading(path, "NumPy"), zipfile.ZipFile(path) as archive:
        if {"probabilities.npy", "softmax.npy"}.isdisjoint(archive.namelist()):
            return None
    array = read_numbers(path)
    return array if array.ndim == 4 else None


def to_classes(array: np.ndarray, labels: Labels | None, target: Target, path: Path, notes: list[str]) -> np.ndarray:
    """(K, ...) from a channel for each of the model's labels, or a sigmoid for each of its regions."""
    check_range(array, path)
    array = array.astype(np.float32, copy=False)
    if labels and any(len(values) > 1 for values in labels.values()):
        regions = [name for name, values in labels.items() if any(values)]
        name, *others = target.names_in(regions)
        if name is None or others or len(array) != len(regions):
            raise InputError(
                f"{path} holds the overlapping regions {quoted(regions)}, not the classes {quoted(target.classes)}.",
                f"Make each region a structure of the study, under the same name. {_MASKS_ALONE}",
            )
        return of_classes(array[[regions.index(name)]], target.classes, path)
    if labels is None and len(array) != len(target.classes):
        check_unshared(target, path)
        return of_classes(array, target.classes, path)
    table = of_labels(labels, target, path, notes) if labels else by_value(range(len(array)), target, path, [])
    if len(table) != len(array):
        raise InputError(
            f"{path} has {len(array)} channels, but its dataset.json lists {len(table)} labels.",
            "Keep each model's outputs in a folder of its own.",
        )
    merged = np.zeros((len(target.classes), *array.shape[1:]), np.float32)
    for value, channel in zip(sorted(table), array, strict=True):
        merged[table[value]] += channel
    return of_classes(merged, target.classes, path)


def orientations(array: np.ndarray, path: Path, mask: Path | None, image: Image, notes: list[str]) -> list[np.ndarray]:
    """The ways in which the array may lie on the image, likeliest first. Only its mask can choose between them."""
    if mask is None and image.format == "dicom":
        raise InputError(
            f"{path} has no position, and nnU-Net made it from a converted copy of {image_name(image)}.",
            "Keep the mask that nnU-Net wrote beside it.",
        )
    grid = image.geometry if mask is None else read_image(mask).geometry
    if len(grid.shape) == 2 and 1 in array.shape[1:]:
        array = array.squeeze(array.shape.index(1, 1))
    backwards = array.transpose(0, *range(array.ndim - 1, 0, -1))
    ways = [backwards if grid.columns_first else array]
    if grid.affine is not None and len(grid.shape) == 3:
        reader = _settings(path, "plans.json").get("image_reader_writer")
        reader = reader or _settings(path, "dataset.json").get("overwrite_image_reader_writer")
        if "Reorient" in str(reader):
            ways = [grid.from_canonical(backwards)]
        elif mask and not reader:
            ways.append(grid.from_canonical(backwards))
        elif not reader:
            notes.append(f"{path} has no mask or plans.json beside it, so nnU-Net's usual axis order was assumed.")
    ways = [each for each in ways if each.shape[1:] == grid.shape]
    if not ways:
        raise InputError(
            f"In nnU-Net's axis order {path} is {'×'.join(map(str, backwards.shape[1:]))}, "
            f"but {mask or image_name(image)} is {describe_size(grid)}.",
            f"If nnU-Net did not write it, save it as .npy. nnU-Net 1 leaves its probabilities cropped. {_MASKS_ALONE}",
        )
    return [placed(each, grid, image, path, notes) for each in ways]


def _settings(path: Path, name: str) -> dict[str, Any]:
    """A JSON file that nnU-Net keeps beside its outputs, or above fold_N/validation or postprocessed."""
    folders = path.absolute().parents
    above = {"validation": 2, "postprocessed": 1}.get(folders[0].name, 0)
    for file in (folder / name for folder in folders[: above + 1]):
        if file.is_file():
            with reading(file, "JSON"):
                content = json.loads(decode(file.read_bytes(), file).text)
            return content if isinstance(content, dict) else {}
    return {}
