"""Telling from raters' masks which classes come as separate objects, as nodules do and organs and vessels don't."""

import math
from collections import Counter

import numpy as np

from trustseg.geometry import Geometry
from trustseg.metrics.objects import Objects

ENOUGH_CASES = 60
_HOPELESS = 20  # outlines of a class. If none of them is lesion-like, no more are measured
_STRAY = 3  # pixels; a part of this size is taken for a slip of the hand
_VARIES = 0.1  # the share of outlines that must have another number of objects than most have
_MOSTLY = 2 / 3  # the share of outlines that must be lesion-like
_SMALL = 0.05  # of the image
_COMPACT = 0.5  # the diameter of a ball of the object's size, as a share of its own longest


class LesionSurvey:
    """Of one structure. With `asked`, every class counts as lesions or none does, whatever the masks show."""

    def __init__(self, asked: bool | None = None) -> None:
        self._asked, self._cases = asked, 0
        self._counts: dict[int, Counter[int]] = {}  # by class: how many outlines have each number of objects
        self._lesion_like: Counter[int] = Counter()  # by class: outlines whose largest object looks like one

    def add(self, masks: np.ndarray, classes: int, grid: Geometry) -> None:
        """`masks` is (R, *spatial). Later cases than ENOUGH_CASES are passed over."""
        self._cases += 1
        for label in range(1, classes):
            counts = self._counts.setdefault(label, Counter())
            hopeless = not self._lesion_like[label] and counts.total() - counts[0] >= _HOPELESS
            if self._asked is None and self._cases <= ENOUGH_CASES and not hopeless:
                for objects in (Objects.of(mask, label) for mask in masks):
                    counts[max(int(np.sum(objects.sizes > _STRAY)), min(objects.count, 1))] += 1
                    self._lesion_like[label] += bool(objects.count) and _is_lesion_like(objects, grid)

    def lesion_classes(self) -> list[int]:
        """Those whose objects vary in number, and are mostly small, compact and clear of the image's edge."""
        if self._asked is not None:
            return list(self._counts) if self._asked else []
        return [
            label
            for label, counts in self._counts.items()
            if counts.total() - max(counts.values()) >= _VARIES * counts.total()
            and self._lesion_like[label] > _MOSTLY * (counts.total() - counts[0])
        ]


def _is_lesion_like(objects: Objects, grid: Geometry) -> bool:
    pixels, ndim = int(objects.sizes.max()), len(grid.shape)
    if pixels > _SMALL * math.prod(grid.shape):
        return False
    largest = objects.only(objects.sizes.argmax(0, keepdims=True))
    indices = np.unravel_index(largest.pixels, grid.shape)
    in_plane = np.argsort(grid.shape)[-2:]  # a stack of few slices often cuts a lesion off
    if any(indices[axis].min() == 0 or indices[axis].max() == grid.shape[axis] - 1 for axis in in_plane):
        return False
    ball = (pixels * (grid.voxel_size or 1) * 2 * ndim / math.pi) ** (1 / ndim)
    return bool(ball >= _COMPACT * largest.diameters(grid)[0])
