"""Packing a case's image and maps into the data that the review page reads in static/pictures.js.

A page opened from disk may load scripts but may not fetch files or read the pixels of image files, so the pictures
travel inside scripts: one for the case, and one more for each further slab of a volume's slices.
"""

import base64
import io
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import imagecodecs
import numpy as np
import PIL.Image

from trustseg.geometry import Geometry
from trustseg.report.display import Display, IntensityWindow, find_doubt, quantise, upright_voxel
from trustseg.report.rendering import known
from trustseg.report.views import CaseView, LesionView, Outlines, StructureView

SLAB = 8  # slices in one file
STEPS = 100  # maps are stored in hundredths of their scale
LOSSLESS_VALUES = 1_000_000  # a grey image with more values than this is stored as JPEG


def data_uri(pixels: np.ndarray, lossless: bool) -> str:
    """uint8 (rows, columns) or (rows, columns, 3) as an image that needs no file."""
    pixels = np.ascontiguousarray(pixels)
    png = imagecodecs.PNG
    if lossless:  # Pillow tries every filter on every row, and takes six times as long
        encoded = imagecodecs.png_encode(pixels, level=1, strategy=png.STRATEGY.RLE, filter=png.FILTER.PAETH)
    else:
        PIL.Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        encoded = buffer.getvalue()
    return f"data:image/{'png' if lossless else 'jpeg'};base64,{base64.b64encode(encoded).decode()}"


def pack_plane(plane: np.ndarray) -> str | None:
    """Whole numbers below 256 as base64 of their deflated differences, row by row. None stands for all zeros."""
    values = np.ascontiguousarray(plane, dtype=np.uint8).ravel()
    if not values.any():
        return None
    differences = values.copy()
    differences[1:] -= values[:-1]
    return base64.b64encode(zlib.compress(differences.data, 1)).decode()


def pack_case(view: CaseView) -> Iterator[dict[str, Any]]:
    """Yield the content of each of the case's files. The first also describes the case."""
    display = Display(view.image)
    channels = [(channel, IntensityWindow.measure(channel, display)) for channel in display.channels()]
    lossless = not display.is_colour and display.image.size <= LOSSLESS_VALUES
    structures = [_StructurePacker(structure, display, view.image.geometry) for structure in view.structures]
    description = {
        "shape": display.shape,
        "fullShape": display.full_shape,
        "steps": display.steps,
        "pixel": display.pixel,
        "spacing": display.spacing,
        "courses": display.courses(),
        "numbers": [display.slice_numbers(axis) for axis in range(3)] if display.is_volume else None,
        "millimetres": display.has_spacing,
        "colour": display.is_colour,
        "ct": display.is_ct,
        "slab": SLAB,
        "channels": [{"levels": _short(window.levels), "window": window.limits} for _, window in channels],
        "structures": [structure.description for structure in structures],
    }
    for start in range(0, display.shape[0], SLAB):
        slab = slice(start, start + SLAB)
        images = [[data_uri(window.codes(plane), lossless) for plane in channel[slab]] for channel, window in channels]
        content = {"images": images, "planes": [structure.pack(slab) for structure in structures]}
        yield content if start else description | content


def _short(levels: np.ndarray) -> list[float]:
    return [int(level) if level.is_integer() else float(f"{level:.7g}") for level in levels.tolist()]


def _describe_lesion(lesion: LesionView, grid: Geometry) -> dict[str, Any]:
    """Describe a lesion for static/lesions.js."""
    size = (lesion.size, lesion.size_low, lesion.size_high)
    diameter = (lesion.diameter, lesion.diameter_low, lesion.diameter_high)
    return {
        "number": lesion.number,
        "label": lesion.label,
        "voxel": upright_voxel(lesion.centre, grid),
        "size": [*map(rounded, size), lesion.size_unit],
        "diameter": [*map(rounded, diameter), lesion.diameter_unit],
        "chance": rounded(lesion.chance),
        "inMask": lesion.in_mask,
    }


def rounded(value: float) -> float | None:
    """A figure as the scripts take it: short, and None where it is not known."""
    return float(f"{value:.6g}") if known(value) else None


class _StructurePacker:
    """Packs one structure, slab by slab. Its outlines are packed at once, as they can be read only once."""

    def __init__(self, view: StructureView, display: Display, grid: Geometry) -> None:
        self._probability = view.probability
        self._display = display
        self._maps = view.uncertainties() | ({} if view.novelty is None else {"novelty": (view.novelty, 1.0)})
        self._outlines = {"mask": self._pack_labels(view.mask)}
        if view.outer is not None:
            self._outlines["outer"] = self._pack_labels(view.outer)
        if view.reader is not None:
            self._outlines["difference"] = self._pack_labels((view.mask != view.reader) * np.uint8(STEPS))
        maps = list(self._maps) if view.probability is None else ["probability", *self._maps]
        self.description = {
            "name": view.name,
            "classes": view.classes,
            "outer": view.outer is not None,
            "maps": maps if view.reader is None else [*maps, "difference"],
            "doubt": asdict(find_doubt(view, display)),
            "samples": self._pack_outlines("samples", view.samples),
            "raters": self._pack_outlines("raters", view.raters),
            "references": self._pack_outlines("references", view.references),
        }
        if view.lesions is not None:
            self.description["lesions"] = [_describe_lesion(lesion, grid) for lesion in view.lesions]

    def _pack_outlines(self, kind: str, outlines: Outlines) -> list[str]:
        labels: list[str] = []
        for label, indices in outlines:
            self._outlines[f"{kind}/{len(labels)}"] = self._pack_labels(indices)
            labels.append(label)
        return labels

    def _pack_labels(self, indices: np.ndarray) -> list[str | None]:
        planes = self._display(indices)
        marked = np.asarray(planes.any(axis=(1, 2)))  # far quicker than slice by slice, where the axes were turned
        return [pack_plane(plane) if some else None for plane, some in zip(planes, marked, strict=True)]

    def pack(self, slab: slice) -> dict[str, list[str | None]]:
        maps = dict(self._maps)
        probability = self._probability
        if probability is not None:
            first = 1 if len(probability) == 2 else 0  # the page shows the background only beside several classes
            maps |= {f"probability/{index}": (probability[index], 1.0) for index in range(first, len(probability))}
        packed = {name: planes[slab] for name, planes in self._outlines.items()}
        for name, (values, top) in maps.items():
            packed[name] = [pack_plane(plane) for plane in quantise(self._display(values)[slab], top, STEPS)]
        return packed
