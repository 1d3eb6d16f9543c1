"""3D Slicer's .seg.nrrd: named segments in one or more layers, often cropped to what was drawn."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from trustseg.geometry import Geometry, align, alignment_note
from trustseg.image import Image
from trustseg.io.formats import nrrd
from trustseg.io.masks.placement import crop_position, image_name, in_place, is_cropped
from trustseg.io.masks.segments import Segment, unlisted


@dataclass(frozen=True, slots=True)
class _Entry:
    name: str
    layer: int
    value: int | None  # older files give each segment a layer of its own, and no value


def names(path: Path) -> list[str] | None:
    """List the names of the segments. None for an NRRD file that is no segmentation."""
    entries = _entries(path)
    return None if entries is None else [entry.name for entry in entries]


def segments(path: Path, image: Image) -> list[Segment]:
    entries = _entries(path) or []
    stored = nrrd.read(path)
    layers, assumed = _layers(stored, image, path)
    if any(entry.layer >= len(layers) for entry in entries) and any(layer.any() for layer in layers):
        raise ValueError(f"its header names more layers than the {len(layers)} it holds")
    notes = [note for note in (assumed, *stored.notes) if note]
    listed = [Segment(each.name, partial(_region, layers, each), notes) for each in entries]
    others = [unlisted(each.name, partial(_region, layers, each), notes) for each in _unlisted(stored.array, entries)]
    return listed + others


def own_grid(path: Path, image: Image) -> Geometry:
    return nrrd.read(path).geometry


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


def _layers(stored: Image, image: Image, path: Path) -> tuple[np.ndarray, str | None]:
    """(layers, *image's shape), and what was assumed to put them there."""
    grid, onto = stored.geometry, image.geometry
    if sorted(grid.shape) != sorted(onto.shape) and not stored.array.any():
        # Slicer saves an empty segmentation as a single voxel anywhere.
        return np.zeros((len(stored.array), *onto.shape), stored.array.dtype), None
    if is_cropped(grid, image):
        at, assumed = crop_position(stored.array.max(axis=0), grid, image, path)
        return np.stack([in_place(layer, at, image, path) for layer in stored.array]), assumed
    return align(stored.array, grid, onto, str(path), image_name(image)), alignment_note(grid, onto)


def _unlisted(layers: np.ndarray, entries: list[_Entry]) -> Iterator[_Entry]:
    for index, layer in enumerate(layers):
        listed = {entry.value for entry in entries if entry.layer == index}
        if None not in listed:
            for value in sorted(set(np.unique(layer[layer != 0]).tolist()) - listed):
                yield _Entry(f"value {value} of layer {index}" if len(layers) > 1 else f"value {value}", index, value)


def _region(layers: np.ndarray, entry: _Entry, notes: list[str]) -> np.ndarray:
    layer = layers[min(entry.layer, len(layers) - 1)]  # an empty segmentation has fewer layers than it names
    return layer != 0 if entry.value is None else layer == entry.value
