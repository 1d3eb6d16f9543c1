"""Reading any mask onto its image's grid, by its content and not by its name."""

import importlib
import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import Geometry, describe_size
from trustseg.image import Image, ImageRef
from trustseg.io.held import HeldMask
from trustseg.io.limits import check_size
from trustseg.io.masks.drawing import paint
from trustseg.io.masks.exports import EXPORT_SUFFIXES, NOT_AN_EXPORT, Export, find_drawing, open_export
from trustseg.io.masks.mask import MaskRef, OverlapError, RawMask
from trustseg.io.masks.placement import image_name, onto_image
from trustseg.io.masks.plain import read_held_mask, read_plain
from trustseg.io.masks.segments import combine
from trustseg.io.read import possible_forms, read_image
from trustseg.io.sniff import TITLES, identify, reading, sniff

# The modules that know a format's named segments. Each has `names`, `segments` and `own_grid`.
_SEGMENTED = {"nrrd": "slicer", "dicom": "dicom"}
_MOST_BEYOND = 1.5  # times the image's side; shapes that reach farther were drawn on a larger image


def read_mask(ref: MaskRef, image: Image) -> RawMask:
    """Read one rater's outline of `image`. Raises InputError, and nothing else, on bad input."""
    if isinstance(ref, HeldMask):
        with reading(ref.path, "a mask"):
            return onto_image(*read_held_mask(ref, image), image, ref.path)
    kind = _kind(ref.path)
    if isinstance(kind, Export):
        return _read_export(kind, ref, image)
    # pydicom remarks on every field that bends the standard.
    quiet = warnings.catch_warnings(action="ignore") if kind == "dicom" else nullcontext()
    with reading(ref.path, TITLES[kind]), quiet:
        if kind in _SEGMENTED and _reader(kind).names(ref.path) is not None:
            return combine(_reader(kind).segments(ref.path, image), ref, image.geometry.shape)
        if ref.segment is not None:
            fix = "Pick the structure by its value with a label map, or save the mask in a format that keeps names."
            raise InputError(f"{ref.path} does not name its segments, so '{ref.segment}' can't be picked from it.", fix)
        return onto_image(*read_plain(ref.path, kind, image), image, ref.path)


def segment_names(path: Path) -> list[str] | None:
    """List the segments of a file that names them. None for a file of plain values."""
    kind = _kind(path)
    if isinstance(kind, Export):
        return list(kind.labels)
    if kind not in _SEGMENTED:
        return None
    with reading(path, TITLES[kind]), warnings.catch_warnings(action="ignore"):
        return _reader(kind).names(path)


def segment_grid(path: Path, image: Image) -> Geometry | None:
    """Return the grid on which a file of named segments of `image` stores them. None if it has no grid."""
    kind = _kind(path)
    if isinstance(kind, Export):
        return None
    with reading(path, TITLES[kind]), warnings.catch_warnings(action="ignore"):
        grid = _reader(kind).own_grid(path, image)
    if grid:
        check_size(path, grid.shape)
    return grid


def _kind(path: Path) -> str | Export:
    with reading(path, "a mask"):
        if kind := sniff(path) or open_export(path):
            return kind
        if path.is_dir():
            return "dicom"
        if path.suffix.lower() in EXPORT_SUFFIXES and path.stat().st_size:
            cause = f"{path} {NOT_AN_EXPORT}"
            raise InputError(cause, "Export the annotations in one of those formats, or as mask images.")
        return identify(path)


def _reader(kind: str) -> ModuleType:
    return importlib.import_module(f"trustseg.io.masks.{_SEGMENTED[kind]}")


def _read_export(export: Export, ref: MaskRef, image: Image) -> RawMask:
    drawing = find_drawing(export, ref, image)
    shape = image.geometry.shape
    if len(shape) != 2:
        cause = f"{ref.path} outlines 2D pictures, but {image_name(image)} is a volume."
        raise InputError(cause, "Give the pictures that were annotated as the images.")
    size = drawing.size or (shape[::-1] if image.geometry.columns_first else shape)
    if sorted(size) != sorted(shape):  # before a canvas of the claimed size is made
        raise InputError(
            f"In {ref.path}, {drawing.image} is {size[1]}×{size[0]}, "
            f"but the image {image_name(image)} is {describe_size(image.geometry)}.",
            "Give the image at the size at which it was annotated.",
        )
    notes = export.notes if ref.item is None else ()  # a listing of the export has said them already
    if drawing.reach and (beyond := max(drawing.reach[0] / size[0], drawing.reach[1] / size[1])) > 1:
        cause = (
            f"The shapes of {ref.path.name} reach to x={drawing.reach[1]}, y={drawing.reach[0]}, "
            f"beyond the image {image_name(image)}, which is {describe_size(image.geometry)}."
        )
        fix = "Give the whole image, at the resolution at which it was annotated."
        if beyond > _MOST_BEYOND:
            raise InputError(cause, fix)
        notes += (f"{cause} They were cut at its edge. If it is a smaller copy, they are misplaced.",)
    drawing = replace(drawing, notes=drawing.notes + notes)
    mask = paint(drawing, (size[0], size[1]), export.labels, ref.segment, f"{ref.path}, {drawing.image}")
    return onto_image(mask, Geometry(size), image, ref.path)


def fitted_to(image: ImageRef, mask: MaskRef) -> ImageRef:
    """The image with its slices told from its channels by its mask. What is wrong is left for reading to report."""
    for form in possible_forms(image):
        if _fits(replace(image, form=form), mask):
            return replace(image, form=form)
    return image


def _fits(image: ImageRef, mask: MaskRef) -> bool:
    try:
        labels = read_mask(mask, read_image(image)).array
    except InputError as error:
        return isinstance(error, OverlapError)
    # Planes that share out every pixel between them are one class each, and no slices.
    return labels.ndim == 2 or not (np.count_nonzero(labels, axis=int(np.argmin(labels.shape))) == 1).all()
