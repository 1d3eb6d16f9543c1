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
from trustseg.geometry import Geometry, describe_size
from trustseg.image import Image
from trustseg.io.masks.placement import image_name
from trustseg.io.predictions.coding import Labels
from trustseg.io.read import read_image
from trustseg.io.sniff import reading
from trustseg.io.text import decode

MASKS_ALONE = "To use the masks alone, give a pattern such as predictions/{case}.nii.gz."


def find_settings(path: Path, name: str, root: Path | None = None) -> Path | None:
    """Find a JSON file beside an output, above fold_N/validation or postprocessed, or in any folder up to `root`."""
    folders = path.absolute().parents
    above = {"validation": 2, "postprocessed": 1}.get(folders[0].name, 0)
    if root is not None and root.absolute() in folders:
        above = max(above, folders.index(root.absolute()))
    return next((folder / name for folder in folders[: above + 1] if (folder / name).is_file()), None)


def read_labels(file: Path | None) -> Labels:
    """Return the labels that a dataset.json lists, if any."""
    labels = _read_settings(file).get("labels")
    if file is None or not isinstance(labels, dict):
        return {}
    with reading(file, "a list of labels"):
        if all(name.isdecimal() for name in labels):  # version 1
            labels = {name: value for value, name in labels.items()}
        return {name: [int(each) for each in np.ravel(value)] for name, value in labels.items() if name != "ignore"}


def is_softmax(path: Path, array: np.ndarray) -> bool:
    """Whether a file has the form in which nnU-Net saves probabilities."""
    if path.suffix != ".npz" or array.ndim != 4 or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return not {"probabilities.npy", "softmax.npy"}.isdisjoint(archive.namelist())


def orientations(
    array: np.ndarray, path: Path, mask: Path | None, image: Image, notes: list[str]
) -> tuple[list[np.ndarray], Geometry]:
    """Return the ways in which the array may lie on a grid, and that grid. Only its mask can choose between them."""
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
        reader = _read_settings(find_settings(path, "plans.json")).get("image_reader_writer")
        reader = reader or _read_settings(find_settings(path, "dataset.json")).get("overwrite_image_reader_writer")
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
            f"If nnU-Net did not write it, save it as .npy. nnU-Net 1 leaves its probabilities cropped. {MASKS_ALONE}",
        )
    return ways, grid


def _read_settings(file: Path | None) -> dict[str, Any]:
    if file is None:
        return {}
    with reading(file, "JSON"):
        content = json.loads(decode(file.read_bytes(), file).text)
    return content if isinstance(content, dict) else {}
