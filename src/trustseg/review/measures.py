"""Measuring a reviewer's masks as they are now: their lesions, and their overlap with a colleague's."""

from typing import Any

import numpy as np

from trustseg.arrays import class_boxes
from trustseg.metrics.objects import Objects
from trustseg.report.review.packing import upright_voxel
from trustseg.trust.candidates import extents
from trustseg.worklist.edits import Editor


def present_lesions(editor: Editor, structure: int) -> dict[str, list[dict[str, Any]]]:
    """Describe the objects of each of a structure's classes that come as lesions, by the class's label."""
    worklist, case = editor.scan.worklist, editor.scan.case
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
    with editor.locked():
        labels = editor.labels(structure).copy()
    grid = editor.scan.image.geometry
    objects = Objects.of(editor.scan.on_grid(labels), label)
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
    scores = []
    for structure in range(len(own.scan.case.structures)):
        with other.locked():
            theirs = other.labels(structure).copy()
        with own.locked():
            ours = own.labels(structure).copy()
        for label, box in class_boxes(ours, theirs).items():
            first, second = ours[box] == label, theirs[box] == label
            sizes = np.count_nonzero(first) + np.count_nonzero(second)
            scores.append((structure, label, float(2 * np.count_nonzero(first & second) / sizes)))
    return scores
