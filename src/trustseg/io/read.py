"""Reading any image, by its content and not by its name."""

import importlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.io.formats import picture
from trustseg.io.formats.arrays import Form, from_array
from trustseg.io.formats.voxels import joined_channels
from trustseg.io.held import HeldImage, held_forms, read_held
from trustseg.io.sniff import PICTURES, TITLES, identify, reading, sniff

__all__ = ["from_array", "possible_forms", "read_image"]

_AXES_MAY_BE_UNNAMED = ("tiff", "numpy")
_MODULES = {"numpy": "arrays", "mgh": "nifti"}  # any other format's module has its name


def read_image(source: ImageRef | str | Path) -> Image:
    """Read a file, a DICOM folder, or one of either per channel. Raises InputError, and nothing else, on bad input."""
    ref = source if isinstance(source, ImageRef) else ImageRef((Path(source),))
    if isinstance(ref, HeldImage):
        return replace(read_held(ref), source=ref)
    images = (_read_one(path, ref) for path in ref.paths)
    image = joined_channels(images, list(map(str, ref.paths))) if len(ref.paths) > 1 else next(images)
    return replace(image, source=ref)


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
