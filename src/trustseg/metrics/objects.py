"""The separate objects of a mask, such as lesions: finding them, measuring them, and matching them between masks.

Two objects may match if their IoU is at least MATCH_IOU, and each matches at most one other. So an outline round
several lesions finds one of them at most, and none if it is over ten times their size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from scipy import sparse

from trustseg.arrays import CHUNK, IGNORE, connected_parts, memory_order
from trustseg.geometry import Geometry

MATCH_IOU = 0.1
UNMATCHED = -1
_BLOCK = 4  # the side of the blocks by which far-apart pixels are sorted into clusters
_FEW_POINTS = 300  # among more, the convex hull is the quicker way to the farthest pair


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects of one class. Only their pixels are kept, so a large scan with small objects takes little memory."""

    shape: tuple[int, ...]
    pixels: np.ndarray  # flat indices, rising
    owner: np.ndarray  # for each of the pixels, its object's number, from 0
    count: int

    @classmethod
    def of(cls, mask: np.ndarray, label: int = 1) -> "Objects":
        """Find the connected parts of one class in a (*spatial) mask. Ignored pixels belong to none."""
        return cls.at(mask.shape, flat_indices(mask == label))

    @classmethod
    def at(cls, shape: tuple[int, ...], pixels: np.ndarray) -> "Objects":
        """Find the connected parts among the pixels with these flat indices, which must be sorted."""
        if not pixels.size:
            return cls(shape, pixels, np.zeros(0, int), 0)
        points = np.stack(np.unravel_index(pixels, shape), dtype=np.int32)
        if np.prod(np.ptp(points, axis=1) + 1.0) <= max(CHUNK, _BLOCK**3 * pixels.size):
            owner = _parts(points)
        else:
            clusters = _parts(points // _BLOCK)
            owner, count = np.empty(pixels.size, np.int32), 0
            for members in _members(clusters, int(clusters.max()) + 1):
                parts = _parts(points[:, members]) if members.size > 1 else np.zeros(1, int)
                owner[members], count = parts + count, count + int(parts.max()) + 1
        return cls(shape, pixels, owner, int(owner.max()) + 1)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each object's size in pixels. Times `Geometry.voxel_size`, it is in mm² or mm³."""
        return np.bincount(self.owner, minlength=self.count)

    def values(self, array: np.ndarray) -> np.ndarray:
        """The values of a (*spatial) array at `pixels`."""
        return array[np.unravel_index(self.pixels, self.shape)]

    def within(self, kept: np.ndarray) -> "Objects":
        """Keep only some of `pixels`. The objects keep their numbers, so one may be empty."""
        return replace(self, pixels=self.pixels[kept], owner=self.owner[kept])

    def only(self, chosen: np.ndarray) -> "Objects":
        """Select objects by a bool for each or by their numbers, and number them anew in that order."""
        old = np.arange(self.count)[chosen]
        new = np.full(self.count, UNMATCHED)
        new[old] = np.arange(old.size)
        kept = new[self.owner] != UNMATCHED
        return Objects(self.shape, self.pixels[kept], new[self.owner[kept]], old.size)

    def rated_in(self, mask: np.ndarray) -> "Objects":
        """Drop the pixels that a rater ignored. An object that lies mostly among them is left empty."""
        rated = self.values(mask) != IGNORE
        return self.within(rated & (2 * np.bincount(self.owner, rated, self.count) >= self.sizes)[self.owner])

    def centres(self) -> np.ndarray:
        """Return each object's centroid as array indices, (objects, ndim)."""
        sums = [np.bincount(self.owner, axis, self.count) for axis in np.unravel_index(self.pixels, self.shape)]
        return np.stack(sums, 1) / np.maximum(self.sizes, 1)[:, None]

    def diameters(self, grid: Geometry) -> np.ndarray:
        """The longest diameter of each object in any direction, in millimetres, or in pixels without a spacing.

        It runs between the middles of pixels' sides, so a row of five pixels measures 5.
        """
        steps = np.eye(len(self.shape)) if grid.steps is None else grid.steps
        steps = np.linalg.cholesky(steps @ steps.T)  # the same distances, in as many dimensions as the grid has
        run = (np.diff(self.pixels) == 1) & (np.diff(self.owner) == 0) & (self.pixels[1:] % self.shape[-1] != 0)
        ends = self.within(~(np.r_[False, run] & np.r_[run, False])[: self.pixels.size])
        points, sides = np.stack(np.unravel_index(ends.pixels, self.shape), 1) @ steps, np.r_[steps, -steps] / 2
        return np.array([_farthest(points[members], sides) for members in _members(ends.owner, self.count)])


def flat_indices(marked: np.ndarray) -> np.ndarray:
    """Return `np.flatnonzero(marked)`, but many times faster for the transposed arrays that NIfTI files give."""
    if marked.flags.c_contiguous:
        return np.flatnonzero(marked)
    order = memory_order(marked)
    stored = marked.transpose(order)
    points = np.unravel_index(np.flatnonzero(stored), stored.shape)
    return np.sort(np.ravel_multi_index([points[axis] for axis in np.argsort(order)], marked.shape))


def overlaps(first: Objects, second: Objects) -> sparse.coo_array:
    """Return the IoU of each pair of objects, as a sparse (first.count, second.count)."""
    _, ours, theirs = np.intersect1d(first.pixels, second.pixels, assume_unique=True, return_indices=True)
    shared = sparse.coo_array(
        (np.ones(ours.size), (first.owner[ours], second.owner[theirs])), (first.count, second.count)
    )
    shared.sum_duplicates()
    shared.data /= first.sizes[shared.row] + second.sizes[shared.col] - shared.data
    return shared


def match(first: Objects, second: Objects, ranked: bool = False) -> np.ndarray:
    """Match objects one to one. Return for each of `first` the number of its match in `second`, or UNMATCHED.

    As many match as can, and among such choices the overlap decides. With `ranked`, earlier objects of `first` come
    before later ones: the first n then match as many as they could on their own, for every n.
    """
    return _assign(overlaps(first, second), ranked)


def match_panel(panel: Sequence[Objects]) -> np.ndarray:
    """Match objects across raters. Return (lesions, R): each lesion's number among a rater's objects, or UNMATCHED.

    Rater by rater, an object joins the lesion in which an earlier rater's object fits it best, or starts a new one.
    """
    table = np.zeros((0, len(panel)), int)
    for rater, objects in enumerate(panel):
        best = sparse.csr_array((objects.count, len(table)))
        for earlier in range(rater):
            lesions = np.flatnonzero(table[:, earlier] != UNMATCHED)
            iou = overlaps(objects, panel[earlier])
            lesion_of = lesions[np.argsort(table[lesions, earlier])]
            best = best.maximum(sparse.csr_array((iou.data, (iou.row, lesion_of[iou.col])), best.shape))
        lesion = _assign(best.tocoo(), ranked=False)
        new = lesion == UNMATCHED
        lesion[new] = len(table) + np.arange(new.sum())
        table = np.r_[table, np.full((new.sum(), len(panel)), UNMATCHED)]
        table[lesion, rater] = np.arange(objects.count)
    return table


def _assign(iou: sparse.coo_array, ranked: bool) -> np.ndarray:
    matches = np.full(iou.shape[0], UNMATCHED)
    close = iou.data >= MATCH_IOU - 1e-12
    row, column, fit = iou.row[close], iou.col[close], iou.data[close]
    alone = (np.bincount(row)[row] == 1) & (np.bincount(column)[column] == 1)
    matches[row[alone]] = column[alone]
    if alone.all():
        return matches
    (rows, row), (columns, column) = (np.unique(side[~alone], return_inverse=True) for side in (row, column))
    gain = np.zeros((rows.size, columns.size))
    gain[row, column] = (rows.size - row if ranked else 1) + fit[~alone] / (rows.size + 1)
    row, column = scipy.optimize.linear_sum_assignment(gain, maximize=True)
    paired = gain[row, column] > 0
    matches[rows[row[paired]]] = columns[column[paired]]
    return matches


def _parts(points: np.ndarray) -> np.ndarray:
    """Label (ndim, n) points by their connected part, from 0."""
    index = tuple(points - points.min(1, keepdims=True))
    box = np.zeros([axis.max() + 1 for axis in index], bool)
    box[index] = True
    return connected_parts(box)[index] - 1


def _members(owner: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(owner, kind="stable"), np.bincount(owner, minlength=count).cumsum())[:-1]


def _farthest(centres: np.ndarray, sides: np.ndarray) -> float:
    points = (centres[:, None] + sides).reshape(-1, sides.shape[1])
    if len(points) > _FEW_POINTS:
        points = points[scipy.spatial.ConvexHull(points).vertices]
    return math.sqrt(scipy.spatial.distance.pdist(points, "sqeuclidean").max(initial=0))
