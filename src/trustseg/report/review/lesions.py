"""A lesion as the review page reads it (static/lesions.js is the other half)."""

from typing import Any

from trustseg.geometry import Geometry
from trustseg.report.rendering import known
from trustseg.report.views import LesionView


def describe_lesion(lesion: LesionView, grid: Geometry) -> dict[str, Any]:
    """Its voxel is (slice, row, column) of the full grid, as that is displayed."""
    at = [round(index) for index in lesion.centre]
    voxel = [grid.shape[axis] - 1 - at[axis] if flipped else at[axis] for axis, flipped in grid.display_turn()]
    return {
        "number": lesion.number,
        "label": lesion.label,
        "voxel": [0, *voxel][-3:],
        "size": [*map(_short, (lesion.size, lesion.size_low, lesion.size_high)), lesion.size_unit],
        "diameter": [*map(_short, (lesion.diameter, lesion.diameter_low, lesion.diameter_high)), lesion.diameter_unit],
        "chance": _short(lesion.chance),
        "inMask": lesion.in_mask,
    }


def _short(value: float) -> float | None:
    return float(f"{value:.6g}") if known(value) else None
