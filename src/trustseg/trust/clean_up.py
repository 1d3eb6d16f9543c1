"""Cleaning up a mask: keeping a class's largest part, or dropping its small ones, where held-out cases favour it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from trustseg.arrays import IGNORE, Box, class_sizes, connected_parts
from trustseg.geometry import Geometry
from trustseg.metrics.undefined import group_means
from trustseg.trust.maps import Maps
from trustseg.votes import majority

_LEAST_GROUPS = 5
_SECOND_PART = 0.5  # a part of this share of the largest is no stray, so it stays, and the outline counts as unusual
_STRAY = 3  # pixels; a rater's part of this size is taken for an annotation error
_EXCEPTIONS = 0.05  # the share of the raters' outlines, or of their parts, that a rule may contradict


@dataclass(frozen=True)
class CleanUp:
    """The rule by which one class's small parts are dropped."""

    largest: bool = False
    least_size: float = 0.0
    unit: str = ""  # of that size, as `Geometry.size_unit` names it; each image's own if there is none

    def in_pixels(self, grid: Geometry) -> "CleanUp":
        """Convert the rule to pixels of this grid. If that has no spacing, no part is too small in millimetres."""
        if not (self.unit or grid.size_unit).startswith("mm"):
            return self
        return CleanUp(self.largest, self.least_size / (grid.voxel_size or math.inf))

    def kept(self, sizes: np.ndarray) -> np.ndarray:
        """Tell which parts of these sizes are kept. The largest always is, so that no rule can empty a mask."""
        most = sizes.max(initial=0)
        least = max(self.least_size, _SECOND_PART * most) if self.largest else self.least_size
        return sizes >= min(least, most)


def cleaned(maps: Maps, rules: Sequence[CleanUp]) -> Maps:
    """Apply each class's rule to the mask. The maps stay as they are, and so does an external mask."""
    if maps.fixed_mask is not None or all(rule == CleanUp() for rule in rules):
        return maps
    mask = maps.mask.copy()
    for label, box, parts, sizes in _parts(maps.mask, len(rules), 1):
        dropped = ~rules[label - 1].in_pixels(maps.grid).kept(sizes)
        for number, inner in itertools.compress(enumerate(ndimage.find_objects(parts), start=1), dropped):
            corner = [outer.start + side.start for outer, side in zip(box, inner, strict=True)]
            _fill(mask, np.argwhere(parts[inner] == number) + corner)
    return replace(maps, fixed_mask=mask)


def _fill(mask: np.ndarray, places: np.ndarray) -> None:
    """Give a part, (n, axes), the label that borders most of it, so that it leaves no hole in another class."""
    steps = np.concatenate([sign * np.eye(mask.ndim, dtype=int) for sign in (1, -1)])
    beside = mask[*(places[:, None] + steps).clip(0, np.subtract(mask.shape, 1)).reshape(-1, mask.ndim).T]
    mask[*places.T] = np.bincount(beside[beside != mask[*places[0]]], minlength=1).argmax()


def _parts(mask: np.ndarray, classes: int, voxel_size: float) -> Iterator[tuple[int, Box, np.ndarray, np.ndarray]]:
    """For each foreground class that is present: its box, its parts numbered within that, and their sizes."""
    for label, box in enumerate(ndimage.find_objects(mask, classes), start=1):
        if box is not None:
            parts = connected_parts(mask[box] == label)
            yield label, box, parts, voxel_size * np.bincount(parts[parts > 0])[1:]


@dataclass(frozen=True)
class Parts:
    """The sizes of one class's parts in one held-out case."""

    group: str
    unit: str
    sizes: np.ndarray
    rated: np.ndarray  # of each, what the raters didn't ignore
    right: np.ndarray  # of each, what their consensus marks
    consensus: float
    drawn: list[np.ndarray]  # the parts of each rater who drew any

    def dice(self, rule: CleanUp) -> float:
        kept = rule.kept(self.sizes)
        total = self.rated[kept].sum() + self.consensus
        return float(2 * self.right[kept].sum() / total) if total else 1.0


def measure_parts(maps: Maps, masks: np.ndarray, group: str) -> list[Parts]:
    """Measure the parts of each foreground class against (R, *spatial) masks."""
    classes, voxel_size = maps.classes - 1, maps.grid.voxel_size or 1
    consensus, none = majority(masks, maps.classes), np.zeros(0)
    consensus_sizes = (voxel_size * class_sizes(consensus, maps.classes)).tolist()
    found = [Parts(group, maps.grid.size_unit, none, none, none, size, []) for size in consensus_sizes]
    for label, box, parts, sizes in _parts(maps.mask, classes, voxel_size):
        rated = voxel_size * np.bincount(parts[consensus[box] != IGNORE], minlength=sizes.size + 1)[1:]
        right = voxel_size * np.bincount(parts[consensus[box] == label], minlength=sizes.size + 1)[1:]
        found[label - 1] = replace(found[label - 1], sizes=sizes, rated=rated, right=right)
    for mask in masks:
        for label, _, _, sizes in _parts(mask, classes, voxel_size):
            found[label - 1].drawn.append(sizes[(sizes > _STRAY * voxel_size) | (sizes == sizes.max())])
    return found


def choose_clean_up(cases: Sequence[Parts]) -> CleanUp:
    """The rule with the best Dice, among those that the raters' own outlines obey.

    Dice alone would throw away every small lesion beside a large one.
    """
    if len({case.group for case in cases if case.drawn}) < _LEAST_GROUPS:
        return CleanUp()
    drawn = [sizes for case in cases for sizes in case.drawn]
    smallest = float(np.quantile(np.concatenate(drawn), _EXCEPTIONS / 2, method="lower"))
    rules = [CleanUp()]
    if len({case.unit for case in cases}) == 1:
        rules += [CleanUp(False, smallest / times, cases[0].unit) for times in (8, 4, 2)]
    if np.mean([sizes.size > 1 for sizes in drawn]) <= _EXCEPTIONS:
        rules += [replace(rule, largest=True) for rule in rules]
    return max(rules, key=lambda rule: group_means((case.group, case.dice(rule)) for case in cases).mean())
