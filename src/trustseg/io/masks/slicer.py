"""3D Slicer's .seg.nrrd: named segments in one or more layers, often cropped to what was drawn."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from trustseg.io.formats import nrrd
from trustseg.io.geometry import align
from trustseg.io.image import Image
from trustseg.io.masks.placement import as_block, grid_shape, image_name, window
from trustseg.io.masks.segments import Segment


@dataclass(frozen=True, slots=True)
class _Entry:
    name: str
    layer: int
    value: int | None  # older files give each segment a layer of its own, and no value


def names(path: Path) -> list[str] | None:
    """None for an NRRD file that is no segmentation."""
    entries = _entries(path)
    return None if entries is None else [entry.name for entry in entries]


def segments(path: Path, image: Image) -> list[Segment]:
    entries = _entries(path) or []
    layers = _layers(nrrd.read(path), image, path)
    if any(entry.layer >= len(layers) for entry in entries) and any(layer.any() for layer in layers):
        raise ValueError(f"its header names more layers than the {len(layers)} it holds")
    return [
        Segment(entry.name, partial(_region, layers[min(entry.layer, len(layers) - 1)], entry)) for entry in entries
    ]


def _entries(path: Path) -> list[_Entry] | None:
    header = nrrd.read_header(path)
    numbers = sorted({int(found[1]) for key in header if (found := re.match(r"Segment(\d+)_", key))})
    if not numbers and not path.name.lower().endswith(".seg.nrrd"):
        return None
    if not numbers:  # an empty segmentation, or a plain label map under Slicer's name
        return [] if any(key.startswith("Segmentation_") for key in header) else None
    return [
        _Entry(
            header.get(f"Segment{n}_Name") or header.get(f"Segment{n}_ID") or f"segment {n + 1}",
            int(header.get(f"Segment{n}_Layer", 0 if f"Segment{n}_LabelValue" in header else n)),
            int(header[f"Segment{n}_LabelValue"]) if f"Segment{n}_LabelValue" in header else None,
        )
        for n in numbers
    ]


def _layers(stored: Image, image: Image, path: Path) -> np.ndarray:
    """(layers, *image's shape)."""
    grid, onto = stored.geometry, image.geometry
    layers = np.zeros((len(stored.array), *grid_shape(image)), stored.array.dtype)
    whole = sorted(grid.shape) == sorted(onto.shape)
    if whole or stored.array.any():  # Slicer saves an empty segmentation as a single voxel anywhere
        if whole or grid.affine is None or onto.affine is None:
            return align(stored.array, grid, onto, str(path), image_name(image))
        for layer, cropped in zip(layers, stored.array, strict=True):
            where, voxels = window(as_block(cropped, grid.affine, image, path), image, path)
            layer[where] = voxels
    return layers.reshape(-1, *onto.shape)


def _region(layer: np.ndarray, entry: _Entry, notes: list[str]) -> np.ndarray:
    return layer != 0 if entry.value is None else layer == entry.value
