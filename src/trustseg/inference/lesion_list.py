"""A case's candidates as the lesions that a user gets, and as rows of a table."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from trustseg.geometry import Geometry
from trustseg.report.views import LesionView
from trustseg.trust.candidates import Candidates
from trustseg.trust.lesions import Listing

LESIONS = "lesions.csv"
PLACE_COLUMNS = ("x", "y", "z", "right_mm", "anterior_mm", "superior_mm")


def lesion_views(found: Candidates, listing: Listing, label: str) -> list[LesionView]:
    """Describe each candidate of the class `label` as a lesion."""
    low, high = listing.ranges(found)
    chances = listing.fit.chances(found)
    grid, views = found.grid, []
    for at, centre in enumerate(found.centres.tolist()):
        size, diameter = np.stack([found.reported[at], low[at], high[at]], 1).tolist()
        views.append(
            LesionView(
                number=at + 1,
                label=label,
                centre=tuple(centre),
                size=size[0],
                size_low=size[1],
                size_high=size[2],
                size_unit=grid.size_unit,
                diameter=diameter[0],
                diameter_low=diameter[1],
                diameter_high=diameter[2],
                diameter_unit=grid.length_unit,
                chance=float(chances[at]),
                peak_probability=float(found.peaks[at]),
                in_mask=bool(found.in_mask[at]),
            )
        )
    return views


def lesion_cells(lesion: LesionView, grid: Geometry) -> dict[str, Any]:
    cells = asdict(lesion)
    del cells["centre"]
    return place_cells(lesion.centre, grid) | cells


def place_cells(centre: Sequence[float], grid: Geometry) -> dict[str, float]:
    """An array index as the file's column, row and slice, and in the scanner's millimetres. NaN where there is none."""
    voxel = [*(centre if grid.columns_first else centre[::-1]), math.nan][:3]
    world = np.full(3, math.nan) if grid.affine is None else grid.affine[:3] @ [*[*centre, 0][:3], 1]
    return dict(zip(PLACE_COLUMNS, np.r_[np.round(voxel, 2), np.round(world, 6)].tolist(), strict=True))
