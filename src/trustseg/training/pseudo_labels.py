"""Masks for what `train --from` would otherwise forget, as the old model draws them.

A class that no training case labels gets no gradient, and nor does the head of a rater who drew nothing. As the other
weights move, the class would fade, and the heads would come to agree.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from trustseg.inference.torch_source import TorchSource
from trustseg.plan.heads import Task
from trustseg.study.cases import Case
from trustseg.training.cache import Cached
from trustseg.training.prepared import foreground_locations
from trustseg.votes import majority, winner

_REACH = 8  # pixels. Where an outline was moved farther than this, all heads learn the new one


class PseudoLabels:
    """Completes the masks of cached training cases. The `teacher`'s structures come first among `tasks`."""

    def __init__(self, teacher: TorchSource, tasks: Sequence[Task], cases: Sequence[Case]) -> None:
        self._teacher, self._tasks = teacher.frozen(), tasks
        self._active = {(rating.structure, rating.rater) for case in cases for rating in case.ratings}
        labelled = {
            (task.structure.name, label)
            for task in teacher.tasks
            for case in cases
            if any(rating.structure == task.structure.name for rating in case.ratings)
            for label in range(1, task.classes)
            if (task.structure.name, label) not in case.unlabelled
        }
        known = {(task.structure.name, label) for task in teacher.tasks for label in range(1, task.classes)}
        self._classes = known - labelled

    def __call__(self, case: Case, cached: Cached) -> Cached:
        masks, heads, predicted, first = list(cached.masks), cached.heads.copy(), None, 0
        for old, task, panel in zip(self._teacher.tasks, self._tasks, cached.panels, strict=False):
            targets, drawn = heads[first : first + len(task.raters)], cached.masks[panel]
            first += len(task.raters)
            labels = [label for label in range(1, old.classes) if (task.structure.name, label) in self._classes]
            idle = self._idle_heads(case, old, task, targets) if len(drawn) else []
            if not (labels or idle):
                continue
            predicted = predicted or self._teacher.maps_of_prepared(cached.image.astype(np.float32))
            maps = predicted.probability_maps[task.structure.name]
            outlines = {}
            if self._teacher.method.predicts_raters:
                for rater, head in zip(old.raters, maps.heads, strict=True):
                    outlines[rater] = winner(np.concatenate([1 - head.sum(0, keepdims=True), head]))
            styled = _in_styles(majority(drawn, task.classes), outlines, old.classes) if idle else {}
            for head, rater in enumerate(task.raters):
                if rater in idle:
                    mask = styled[rater]
                elif labels and targets[head] >= 0:
                    mask = masks[targets[head]]
                elif len(labels) == old.classes - 1:  # no mask shows the structure
                    mask = np.zeros(cached.image.shape[1:], np.uint8)
                else:
                    continue
                outline = outlines[rater] if rater in outlines else winner(maps.probability)
                targets[head] = len(masks)
                masks.append(np.where((mask == 0) & np.isin(outline, labels), outline, mask))
        if predicted is None:
            return cached
        completed, by_slice = np.array(masks), self._teacher.plan.input.slices is not None
        locations = foreground_locations(completed, np.random.default_rng(0), by_slice)
        unlabelled = cached.unlabelled - self._classes
        return replace(cached, masks=completed, heads=heads, locations=tuple(locations), unlabelled=unlabelled)

    def _idle_heads(self, case: Case, old: Task, task: Task, targets: np.ndarray) -> list[str]:
        """The old heads that have no mask here. A named rater who merely skipped an ordinary case is not among them."""
        if not self._teacher.method.predicts_raters:
            return []
        return [
            rater
            for rater, target in zip(task.raters, targets, strict=True)
            if target < 0 and rater in old.raters
            if case.reviewed or task.anonymous or (task.structure.name, rater) not in self._active
        ]


def _in_styles(drawn: np.ndarray, outlines: dict[str, np.ndarray], classes: int) -> dict[str, np.ndarray]:
    """Redraw a mask for each head, as much wider or narrower as that head's outline is than the heads' median."""
    styled = {rater: np.where(drawn < classes, 0, drawn) for rater in outlines}  # new classes and IGNORE stay
    for label in range(1, classes):
        regions = np.array([mask == label for mask in (drawn, *outlines.values())])
        for found in ndimage.find_objects(regions.any(0).view(np.uint8)):
            box = tuple(slice(max(span.start - _REACH, 0), span.stop + _REACH) for span in found)
            wanted, *depths = (_signed_distance(region[box]) for region in regions)
            shift = wanted - np.median(depths, 0)
            for mask, depth in zip(styled.values(), depths, strict=True):
                mask[box][(depth + shift > 0) & (mask[box] < classes)] = label
    return styled


def _signed_distance(region: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the region's edge, positive inside, and at most _REACH."""
    if region.all() or not region.any():
        return np.where(region, _REACH, -_REACH).astype(np.float32)
    inside, outside = ndimage.distance_transform_edt(region), ndimage.distance_transform_edt(~region)
    return np.where(region, inside - 0.5, 0.5 - outside).clip(-_REACH, _REACH).astype(np.float32)
