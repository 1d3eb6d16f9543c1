"""DICOM RTSTRUCT. A voxel is inside if its centre is inside an odd number of its slice's contours."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.io.geometry import LPS_TO_RAS, TOLERANCE
from trustseg.io.image import Image
from trustseg.io.masks.placement import elsewhere, grid_shape, to_voxels
from trustseg.io.masks.regions import fill_polygon
from trustseg.io.masks.segments import Segment

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_SAME_PLANE = 0.02  # slices


@dataclass(frozen=True, slots=True)
class _Contour:
    axis: int  # of the image, across which it lies
    height: float  # its index on that axis
    outline: np.ndarray  # (N, 2) x and y in that slice


def names(structures: Any) -> dict[int, str]:
    return {
        int(roi.ROINumber): str(roi.get("ROIName") or f"ROI {roi.ROINumber}")
        for roi in structures.get("StructureSetROISequence", ())
    }


def referenced_uids(structures: Any) -> set[str]:
    contours = (contour for own in _contours(structures).values() for contour in own)
    return {item.ReferencedSOPInstanceUID for contour in contours for item in contour.get("ContourImageSequence", ())}


def segments(structures: Any, path: Path, image: Image) -> list[Segment]:
    matrix = to_voxels(image, path) @ LPS_TO_RAS
    contours = _contours(structures)
    closed = [contour for own in contours.values() for contour in own if _has_area(contour)]
    if closed and not any(_is_on_image(_locate(contour, matrix), grid_shape(image)) for contour in closed):
        raise elsewhere(path, image, "none of its contours is on one of the image's slices")
    return [
        Segment(name, partial(_region, name, contours[number], matrix, image))
        for number, name in names(structures).items()
    ]


def _contours(structures: Any) -> dict[int, list[Any]]:
    contours: dict[int, list[Any]] = defaultdict(list)
    for roi in structures.ROIContourSequence if names(structures) else ():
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


def _locate(contour: Any, matrix: np.ndarray) -> _Contour | None:
    """None if the contour is slanted against the image's slices."""
    points = _points(contour) @ matrix[:3, :3].T + matrix[:3, 3]
    axis = int(np.ptp(points, axis=0).argmin())
    if not np.ptp(points[:, axis]) <= TOLERANCE:
        return None
    return _Contour(axis, float(points[:, axis].mean()), np.delete(points, axis, axis=1)[:, ::-1] + 0.5)


def _is_on_image(contour: _Contour | None, shape: tuple[int, ...]) -> bool:
    if contour is None or not 0 <= round(contour.height) < shape[contour.axis]:
        return False
    sides = np.delete(shape, contour.axis)[::-1]
    in_view = (contour.outline.max(axis=0) > 0).all() and (contour.outline.min(axis=0) < sides).all()
    return bool(in_view) and abs(contour.height - round(contour.height)) <= TOLERANCE


def _region(name: str, contours: list[Any], matrix: np.ndarray, image: Image, notes: list[str]) -> np.ndarray:
    volume = np.zeros(grid_shape(image), dtype=bool)
    located = [_locate(contour, matrix) for contour in contours if _has_area(contour)]
    by_slice = defaultdict(list)
    for contour in located:
        if contour and _is_on_image(contour, volume.shape):
            by_slice[contour.axis, round(contour.height)].append(contour)
    used = 0
    for (axis, index), near in by_slice.items():
        # Contours drawn on thinner slices are not holes in each other: only the nearest plane counts.
        nearest = min((contour.height - index for contour in near), key=abs)
        own = [contour.outline for contour in near if abs(contour.height - index - nearest) <= _SAME_PLANE]
        plane = np.moveaxis(volume, axis, 0)[index]
        plane |= np.logical_xor.reduce([fill_polygon(outline, (len(plane), plane.shape[1])) for outline in own])
        used += len(own)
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
