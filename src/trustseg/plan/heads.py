"""Which raters get a head of the network, and which mask teaches each head."""

from dataclasses import dataclass

import numpy as np

from trustseg.arrays import foreground_area
from trustseg.errors import InputError
from trustseg.study.cases import CheckedStudy, Structure


@dataclass(frozen=True)
class Task:
    """A structure, and the raters whose heads predict it."""

    structure: Structure
    raters: tuple[str, ...]
    anonymous: bool = False

    @property
    def classes(self) -> int:
        return len(self.structure.classes)


def assign_heads(study: CheckedStudy) -> tuple[Task, ...]:
    """A head for everyone who rated the structure in a training case, or has one in the model that is trained on."""
    tasks, cases = [], study.split("train")
    for structure in study.structures:
        panels = [{rating.rater for rating in case.ratings if rating.structure == structure.name} for case in cases]
        panels.append(set(study.kept_heads.get(structure.name, ())))
        if study.anonymous:
            raters = tuple(f"slot {slot + 1}" for slot in range(max(map(len, panels))))
        else:
            active = set().union(*panels)
            raters = tuple(rater for rater in study.raters if rater in active)
        if not raters:
            cause = f"No training case of {study.source} has a mask for '{structure.name}'."
            raise InputError(cause, "Move some of its cases to the train split, or remove its rows.")
        tasks.append(Task(structure, raters, study.anonymous))
    return tuple(tasks)


def head_targets(masks: np.ndarray, rated: np.ndarray, task: Task, raters: tuple[str, ...], slots: str) -> np.ndarray:
    """For each head, the index into `masks` (R, *spatial) of the mask it learns from, or -1 for none.

    Anonymous masks sorted by size give heads that run from cautious to generous; in any other order all heads learn
    the same thing. A smaller panel is spread over the heads by rank, so that no head takes up another's bias.
    """
    heads, present = len(task.raters), np.flatnonzero(rated)
    if not task.anonymous:
        rows = {raters[index]: index for index in present}
        return np.array([rows.get(rater, -1) for rater in task.raters])
    if slots == "as-listed" or not present.size:
        return np.pad(present[:heads], (0, max(heads - present.size, 0)), constant_values=-1)
    sizes = [foreground_area(masks[index]) for index in present]
    ranked = present[np.argsort(sizes, kind="stable")]
    return ranked[((np.arange(heads) + 0.5) / heads * len(ranked)).astype(int)]
