"""The audit of the raters, fed one case at a time. Keeps sums, not pixels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from trustseg.arrays import IGNORE, bounding_box, foreground, marked_by_any, top_class
from trustseg.metrics.calibration import BAND, band_around
from trustseg.metrics.undefined import mean_of_defined, ratio
from trustseg.raters.agreement import Alpha, dice_between, median_dice
from trustseg.raters.annotation_errors import AnnotationErrorFinder
from trustseg.raters.by_object import MarkedObjects
from trustseg.raters.findings import Audit, DisputedCase, StructureAudit
from trustseg.raters.traits import Traits
from trustseg.raters.vote_patterns import count_patterns
from trustseg.votes import took_part

DISPUTED = 20  # how many of the most disputed cases are kept


class Auditor:
    """Call `add` for each structure of each case, then `result`.

    A quick audit leaves out STAPLE and the search for annotation errors. Anonymous raters get no figures.
    """

    def __init__(self, *, anonymous: bool = False, quick: bool = False) -> None:
        self._anonymous, self._quick = anonymous, quick
        self._structures: dict[str, _StructureAuditor] = defaultdict(partial(_StructureAuditor, anonymous, quick))

    def add(self, case: str, structure: str, masks: np.ndarray, raters: Sequence[str]) -> None:
        """`masks` is (R, *spatial) uint8 class indices, from the `raters` who rated this structure in this case."""
        present = took_part(masks)
        if present.any():
            names = [name for name, kept in zip(raters, present, strict=True) if kept]
            self._structures[structure].add(case, masks if present.all() else masks[present], names)

    def result(self) -> Audit:
        structures = tuple(part.result(name) for name, part in self._structures.items())
        return Audit(structures, self._anonymous, self._quick)


class _StructureAuditor:
    def __init__(self, anonymous: bool, quick: bool) -> None:
        self._cases = self._compared = self._objects = self._unanimous = 0
        self._dice = 0.0
        self._alpha, self._alpha_near = Alpha(), Alpha()
        self._disputed: list[DisputedCase] = []
        self._traits = None if anonymous else Traits()
        self._finder = None if quick else AnnotationErrorFinder()

    def add(self, case: str, masks: np.ndarray, raters: Sequence[str]) -> None:
        self._cases += 1
        box = bounding_box(masks.max(axis=0), BAND) or (slice(0, 1),) * (masks.ndim - 1)
        inside = np.ascontiguousarray(masks[:, *box])
        patterns, weights = count_patterns(inside)
        classes = max(top_class(patterns) + 1, 2)
        dice = dice_between(patterns, weights)
        medians, mean = median_dice(dice), mean_of_defined(dice)
        if self._traits:
            self._traits.add(raters, dice, medians, _sizes(patterns, weights))
        if self._finder:
            self._finder.add(case, masks, raters, classes, medians)
        if math.isnan(mean):
            return
        self._compared += 1
        self._dice += mean
        band = band_around(marked_by_any(inside))
        near = count_patterns(inside.reshape(len(masks), -1).compress(band.ravel(), axis=1))
        self._alpha.add(patterns, weights, classes)
        self._alpha.add(np.zeros((len(masks), 1), np.uint8), np.array([masks[0].size - inside[0].size]), classes)
        self._alpha_near.add(*near, classes)
        marks = MarkedObjects.of(inside)
        self._objects += len(marks.sizes)
        self._unanimous += marks.unanimous
        if self._traits:
            self._traits.misses.add(case, raters, marks)
        if self._traits and self._finder:
            self._traits.add_votes(raters, *near)
        if mean < 1 and (len(self._disputed) < DISPUTED or mean <= self._disputed[-1].dice):
            entry = DisputedCase(case, mean, len(masks), sum(top_class(mask) == 0 for mask in patterns))
            self._disputed = sorted([*self._disputed, entry], key=lambda each: (each.dice, each.case))[:DISPUTED]

    def result(self, name: str) -> StructureAudit:
        raters, pairwise = self._traits.result() if self._traits else ((), np.empty((0, 0)))
        # An outlier's masks are stray by habit, and would bury the true errors.
        habits = {(rater.name, "stray") for rater in raters if rater.outlier}
        errors = self._finder.errors() if self._finder else ()
        return StructureAudit(
            name=name,
            cases=self._cases,
            compared=self._compared,
            dice=ratio(self._dice, self._compared),
            alpha=self._alpha.value,
            alpha_near=self._alpha_near.value,
            raters=raters,
            pairwise_dice=pairwise,
            disputed=tuple(self._disputed),
            annotation_errors=tuple(error for error in errors if (error.rater, error.kind) not in habits),
            objects=self._objects,
            unanimous_objects=self._unanimous,
        )


def _sizes(patterns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(R,): each rater's area over the mean area, on the pixels that all of them rated."""
    areas = foreground(patterns) @ (weights * (patterns.max(axis=0) != IGNORE))
    return areas / areas.mean() if len(areas) > 1 and areas.any() else np.full(len(areas), np.nan)
