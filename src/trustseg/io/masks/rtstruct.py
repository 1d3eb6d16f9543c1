"""DICOM RTSTRUCT. A voxel is inside if its centre is inside an odd number of its slice's contours.

Contours that were traced from a mask run through the centres of its edge voxels, and those voxels are inside too.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from trustseg.geometry import LPS_TO_RAS, TOLERANCE
from trustseg.image import Image
from trustseg.io.masks.placement import elsewhere, grid_shape, to_voxels
from trustseg.io.masks.regions import fill_polygon
from trustseg.io.masks.segments import Segment, described, unlisted

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_SAME_PLANE = 0.02  # slices
_ON_CENTRE = 0.05  # voxels; coordinates are often rounded to a hundredth of a millimetre


@dataclass(frozen=True, slots=True)
class _Contour:
    axis: int  # of the image, across which it lies
    height: float  # its index on that axis
    outline: np.ndarray  # (N, 2) x and y in that slice


def names(structures: Any) -> dict[int, str]:
    rois = structures.get("StructureSetROISequence", ())
    return described(((int(roi.ROINumber), roi.get("ROIName")) for roi in rois), "ROI")


def referenced_uids(structures: Any) -> set[str]:
    contours = (contour for of_roi in _contours(structures).values() for contour in of_roi)
    return {item.ReferencedSOPInstanceUID for contour in contours for item in contour.get("ContourImageSequence", ())}


def segments(structures: Any, path: Path, image: Image) -> list[Segment]:
    matrix = to_voxels(image, path) @ LPS_TO_RAS
    contours = _contours(structures)
    closed = [contour for of_roi in contours.values() for contour in of_roi if _has_area(contour)]
    if closed and not any(_is_on_image(_locate(contour, matrix), grid_shape(image)) for contour in closed):
        raise elsewhere(path, image, "none of its contours is on one of the image's slices")
    listed = names(structures)
    region = partial(_region, matrix, image)
    found = [Segment(name, partial(region, name, contours[number])) for number, name in listed.items()]
    strays = {number: f"ROI {number}" for number, of_roi in contours.items() if of_roi and number not in listed}
    return found + [unlisted(name, partial(region, name, contours[number])) for number, name in strays.items()]


def _contours(structures: Any) -> dict[int, list[Any]]:
    contours: dict[int, list[Any]] = defaultdict(list)
    for roi in structures.ROIContourSequence if names(structures) else structures.get("ROIContourSequence", ()):
        contours[int(roi.ReferencedROINumber)] += roi.get("ContourSequence") or ()
    return contours


def _has_area(contour: Any) -> bool:
    return contour.get("ContourGeometricType") in _CLOSED and len(_points(contour)) > 2


def _points(contour: Any) -> np.ndarray:
    """(N, 3) LPS millimetres. Parsed from the stored text, since pydicom would make an object of every number."""
    stored = contour.get_item("ContourData")
    values = stored.value if stored is not None and stored.value else ()
    if isinstance(values, bytes):
        values = values.strip(b" \0").split(b"\\")
    return np.array(values, dtype=np.float64).reshape(-1, 3)


def _locate(contour: Any, matrix: np.ndarray, axis: int | None = None) -> _Contour | None:
    """None if the contour is slanted against the image's slices. A dot or a line needs to be told their `axis`."""
    points = _points(contour) @ matrix[:3, :3].T + matrix[:3, 3]
    axis = int(np.ptp(points, axis=0).argmin()) if axis is None else axis
    if not np.ptp(points[:, axis]) <= TOLERANCE:
        return None
    return _Contour(axis, float(points[:, axis].mean()), np.delete(points, axis, axis=1)[:, ::-1] + 0.5)


def _is_on_image(contour: _Contour | None, shape: tuple[int, ...]) -> bool:
    if contour is None or not 0 <= round(contour.height) < shape[contour.axis]:
        return False
    sides = np.delete(shape, contour.axis)[::-1]
    in_view = (contour.outline.max(axis=0) > 0).all() and (contour.outline.min(axis=0) < sides).all()
    return bool(in_view) and abs(contour.height - round(contour.height)) <= TOLERANCE


def _is_on_centres(contour: _Contour | None) -> bool:
    return contour is not None and bool(np.abs(contour.outline % 1 - 0.5).max() <= _ON_CENTRE)


def _fill(outlines: list[np.ndarray], plane: np.ndarray, traced: bool) -> None:
    """Mark what the outlines enclose, and if they were traced, the voxels whose centres they pass through."""
    outlines = [np.floor(outline) + 0.5 for outline in outlines] if traced else outlines
    plane |= np.logical_xor.reduce([fill_polygon(outline, (len(plane), plane.shape[1])) for outline in outlines])
    for outline in outlines if traced else ():
        starts = np.floor(outline[:, ::-1]).astype(int)
        sides = np.roll(starts, -1, axis=0) - starts
        counts = np.maximum(np.gcd(*sides.T), 1)  # the centres on each side, less its end
        side = np.repeat(np.arange(len(sides)), counts)
        steps = np.arange(len(side)) - (np.cumsum(counts) - counts)[side]
        voxels = starts[side] + steps[:, None] * (sides // counts[:, None])[side]
        plane[tuple(voxels[((voxels >= 0) & (voxels < plane.shape)).all(axis=1)].T)] = True


def _region(matrix: np.ndarray, image: Image, name: str, contours: list[Any], notes: list[str]) -> np.ndarray:
    volume = np.zeros(grid_shape(image), dtype=bool)
    located = [_locate(contour, matrix) for contour in contours if _has_area(contour)]
    closed = [contour for contour in contours if contour.get("ContourGeometricType") in _CLOSED]
    # A mask's lone voxels and thin lines are traced as closed contours of one or two points.
    usual = 2 if image.geometry.columns_first or len(image.geometry.shape) == 2 else 0
    across = mode([each.axis for each in located if each] or [usual])
    everything = [_locate(contour, matrix, across) for contour in closed if len(_points(contour))]
    traced = bool(everything) and all(map(_is_on_centres, everything))
    if traced:
        located = everything
        notes.append(f"The contours of '{name}' run through voxel centres, so the voxels on them count as inside.")
    by_slice = defaultdict(list)
    for contour in located:
        if contour and _is_on_image(contour, volume.shape):
            by_slice[contour.axis, round(contour.height)].append(contour)
    used = 0
    for (axis, index), near in by_slice.items():
        # Contours drawn on thinner slices are not holes in each other: only the nearest plane counts.
        nearest = min((contour.height - index for contour in near), key=abs)
        outlines = [contour.outline for contour in near if abs(contour.height - index - nearest) <= _SAME_PLANE]
        _fill(outlines, np.moveaxis(volume, axis, 0)[index], traced)
        used += len(outlines)
    if not contours:
        notes.append(f"'{name}' has no contours, so it is empty.")
    if used < len(located):
        notes.append(
            f"{len(located) - used} of the {len(located)} contours of '{name}' are not on the image's slices, "
            "and were left out."
        )
    if len(located) < len(contours):
        notes.append(f"'{name}' has points or open lines, which have no area and were left out.")
    return volume.reshape(image.geometry.shape)
