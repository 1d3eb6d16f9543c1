"""Measuring for the page: what an edit did, the lesions of a reviewer's masks, and their overlap with a colleague's."""

from collections.abc import Collection
from typing import Any

import numpy as np

from trustseg.metrics.objects import Objects
from trustseg.metrics.overlap import dice, for_each_class
from trustseg.report.display import upright_voxel
from trustseg.trust.candidates import extents
from trustseg.worklist.changes import Change
from trustseg.worklist.edits import Editor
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


def present_lesions(editor: Editor, structure: int) -> dict[str, list[dict[str, Any]]]:
    """Describe the objects of each of a structure's classes that come as lesions, by the class's label."""
    worklist = editor.scan.worklist
    case = editor.scan.case
    listed = {lesion["label"] for other in worklist.records().values() for lesion in other.lesions or ()}
    listed.update(worklist.list_record().lesion_classes)
    places = [(index, label) for index, one in enumerate(case.structures) for label in range(1, len(one.classes))]
    return {
        size.label: _objects(editor, structure, label)
        for (index, label), size in zip(places, case.row.sizes, strict=True)
        if index == structure and size.label in listed
    }


def _objects(editor: Editor, structure: int, label: int) -> list[dict[str, Any]]:
    """Give each object's middle, size and longest diameter, measured on the image's own grid as `predict` does."""
    grid = editor.scan.image.geometry
    objects = Objects.of(editor.scan.on_grid(editor.snapshot(structure)), label)
    return [
        {
            "voxel": upright_voxel(centre, grid),
            "size": [size, None, None, grid.size_unit],
            "diameter": [diameter, None, None, grid.length_unit],
        }
        for centre, (size, diameter) in zip(objects.centres().tolist(), extents(objects, grid).tolist(), strict=True)
    ]


def class_dice(own: Editor, other: Editor) -> list[tuple[int, int, float]]:
    """Return the structure, the class and the Dice between two reviewers' masks, for each class that either has."""
    return [
        (structure, label, score)
        for structure in range(len(own.scan.case.structures))
        for label, score in for_each_class(dice, own.snapshot(structure), other.snapshot(structure)).items()
    ]
