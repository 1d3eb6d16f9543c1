"""What an edit did, for the page to tell the reviewer."""

from collections.abc import Collection
from typing import Any

import numpy as np

from trustseg.worklist.changes import Change
from trustseg.worklist.scan import Scan


def describe_effect(changes: Collection[Change], scan: Scan, axis: int, index: int) -> dict[str, Any] | None:
    """Give the sizes that changed, on how many slices across `axis`, and one changed voxel. None if nothing changed.

    The voxel is on the slice `index` if that has changed, and otherwise on the slice with the most changes.
    """
    runs = np.sum([change.runs_by_plane(scan.shape, axis) for change in changes], axis=0)
    if not runs.any():
        return None
    index = index if runs[index] else int(runs.argmax())
    pixels = np.argwhere(np.any([change.on_plane(scan.shape, axis, index) for change in changes], axis=0))
    voxel = pixels[len(pixels) // 2].tolist()
    voxel.insert(axis, index)
    grid = scan.image.geometry
    added = sum(int(change.lengths[change.old == 0].sum()) for change in changes)
    removed = sum(int(change.lengths[change.new == 0].sum()) for change in changes)
    relabelled = sum(change.size for change in changes) - added - removed
    counts = {"removed": removed, "added": added, "relabelled": relabelled}
    return {
        "sizes": {verb: count * (grid.voxel_size or 1) for verb, count in counts.items() if count},
        "unit": grid.size_unit,
        "slices": int(np.count_nonzero(runs)),
        "voxel": voxel,
        "classes": sorted({value for change in changes for value in change.classes}),
    }
