"""Reading any image, by its content and not by its name."""

import importlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import align, alignment_note
from trustseg.image import Image, ImageRef
from trustseg.io.formats import picture
from trustseg.io.formats.arrays import Form, from_array
from trustseg.io.held import HeldImage, held_forms, read_held
from trustseg.io.limits import check_size
from trustseg.io.sniff import PICTURES, TITLES, identify, reading, sniff

__all__ = ["from_array", "possible_forms", "read_image"]

_AXES_MAY_BE_UNNAMED = ("tiff", "numpy")
_MODULES = {"numpy": "arrays", "mgh": "nifti"}  # any other format's module has its name


def read_image(source: ImageRef | str | Path) -> Image:
    """Read a file, a DICOM folder, or one of either per channel. Raises InputError, and nothing else, on bad input."""
    ref = source if isinstance(source, ImageRef) else ImageRef((Path(source),))
    if isinstance(ref, HeldImage):
        return replace(read_held(ref), source=ref)
    first = _read_one(ref.paths[0], ref)
    return replace(_with_channels(first, ref) if len(ref.paths) > 1 else first, source=ref)


def possible_forms(ref: ImageRef) -> list[Form]:
    """List the (spatial axes, channels) that a file could be read as. Empty if there is no doubt, or it is damaged."""
    if isinstance(ref, HeldImage):
        return held_forms(ref)
    if len(ref.paths) == 1 and (kind := sniff(ref.paths[0])) in _AXES_MAY_BE_UNNAMED:
        with suppress(InputError), reading(ref.paths[0], "an image"):
            return format_module(str(kind)).possible_forms(ref.paths[0])
    return []


def format_module(kind: str) -> ModuleType:
    """Import a format's module on demand, since each brings a library that most studies never need."""
    return importlib.import_module(f"trustseg.io.formats.{_MODULES.get(kind, kind)}")


def _read_one(path: Path, ref: ImageRef) -> Image:
    with reading(path, "an image"):
        kind = "dicom" if path.is_dir() else identify(path)
    with reading(path, TITLES[kind]):
        if kind in PICTURES:
            return picture.read(path, kind)
        module = format_module(kind)
        if kind in _AXES_MAY_BE_UNNAMED:
            return module.read(path, form=ref.form if len(ref.paths) == 1 else None)
        return module.read(path, ref) if kind == "dicom" else module.read(path)


def _with_channels(first: Image, ref: ImageRef) -> Image:
    """Add the other files' channels, each brought onto the first file's grid."""
    arrays, notes = [first.array], first.notes
    for path in ref.paths[1:]:
        image = _read_one(path, ref)
        try:
            arrays.append(align(image.array, image.geometry, first.geometry, str(path), str(ref.paths[0])))
        except InputError as error:
            raise InputError(error.cause, "Resample every channel onto the grid of the first.") from error
        check_size(str(ref), (sum(map(len, arrays)), *first.geometry.shape))
        notes += image.notes
        if assumed := alignment_note(image.geometry, first.geometry):
            notes += (f"{path.name}: {assumed}",)
    return replace(first, array=np.concatenate(arrays), notes=tuple(dict.fromkeys(notes)))
