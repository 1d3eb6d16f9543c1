"""Cases decoded once onto the network's grid, in a nameless file that vanishes with the process."""

import copy
import mmap
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from trustseg.arrays import foreground
from trustseg.plan.heads import Task, head_targets
from trustseg.plan.schema import Plan
from trustseg.study.cases import Case, LoadedCase, Study, identities
from trustseg.study.loading import load_case
from trustseg.transforms.preprocess import prepare, resize_labels

_SPOTS = 32

# From a case's masks (R, *spatial) and K to the one mask that all heads learn; None if each learns a rater's.
Merge = Callable[[np.ndarray, int], np.ndarray | None]


@dataclass(frozen=True)
class Cached:
    name: str
    image: np.ndarray  # (C, *spatial) float16
    masks: np.ndarray  # (N, *spatial): every mask that was drawn or merged, task after task
    panels: tuple[slice, ...]  # each task's drawn masks in `masks`
    heads: np.ndarray  # for each head, task after task, its index into `masks`, or -1
    spots: tuple[np.ndarray, ...]  # for each class present, some of its pixels, (n, ndim)


class Cache:
    """Read through a memory map, so that a patch of a large volume costs only its own pages."""

    def __init__(
        self,
        study: Study,
        cases: Sequence[Case],
        tasks: Sequence[Task],
        plan: Plan,
        folder: Path,
        progress: Callable[[int, int], None] = lambda done, total: None,
        merge: Merge = lambda masks, classes: None,
    ) -> None:
        self._entries = []
        self.identities = identities(cases)
        self.checksum = 0  # of all the masks
        with tempfile.TemporaryFile(dir=folder) as file:
            for done, case in enumerate(cases, start=1):
                item = _decode(study, load_case(study, case), tasks, plan, merge)
                self.checksum = zlib.crc32(item.masks.tobytes(), self.checksum)
                places = []
                for array in (item.image, item.masks):
                    places.append((array.shape, array.dtype, file.tell()))
                    file.write(np.ascontiguousarray(array).data)
                    file.write(bytes(8 - array.nbytes % 8))
                self._entries.append((item.name, places, item.panels, item.heads, item.spots))
                progress(done, len(cases))
            file.write(bytes(8))
            file.flush()
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def subset(self, cases: Sequence[Case]) -> "Cache":
        """Some of its cases, in their order, on the same memory."""
        part, entries = copy.copy(self), {entry[0]: entry for entry in self._entries}
        part._entries = [entries[case.name] for case in cases]
        return part

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Cached:
        name, places, panels, heads, spots = self._entries[index]
        image, masks = (np.ndarray(shape, dtype, self._memory, offset) for shape, dtype, offset in places)
        return Cached(name, image, masks, panels, heads, spots)


def _decode(study: Study, loaded: LoadedCase, tasks: Sequence[Task], plan: Plan, merge: Merge) -> Cached:
    image = prepare(loaded.image, plan.input).astype(np.float16)
    rng = np.random.default_rng(0)
    drawn, panels, heads, spots, first = [], [], [], [], 0
    for task in tasks:
        masks, rated = loaded.drawn[task.structure.name], loaded.rated[task.structure.name]
        targets = head_targets(masks, rated[rated], task, tuple(compress(study.raters, rated)), plan.training.slots)
        heads.append(np.where(targets >= 0, first + targets, -1))
        drawn.append(resize_labels(plan.input.slices_first(loaded.image.geometry.to_canonical(masks)), image.shape[1:]))
        panels.append(slice(first, first := first + len(drawn[-1])))
        spots += _spots(drawn[-1], rng, plan.input.slices is not None)
        if rated.any() and (merged := merge(drawn[-1], task.classes)) is not None:
            heads[-1][:] = first
            drawn.append(merged[None])
            first += 1
    return Cached(loaded.case.name, image, np.concatenate(drawn), tuple(panels), np.concatenate(heads), tuple(spots))


def _spots(masks: np.ndarray, rng: np.random.Generator, by_slice: bool) -> list[np.ndarray]:
    marked = np.flatnonzero(foreground(masks))
    labels = masks.flat[marked]
    chosen = []
    for own in (marked[labels == label] for label in np.unique(labels)):
        if by_slice:  # all slices count alike, or the network would rarely see where a structure ends
            slices = np.unravel_index(own, masks.shape)[1]
            odds = 1 / np.bincount(slices)[slices]
            chosen.append(rng.choice(own, 4 * _SPOTS, p=odds / odds.sum()))
        else:
            chosen.append(rng.choice(own, _SPOTS))
    return [np.stack(np.unravel_index(places, masks.shape)[1:], 1).astype(np.int32) for places in chosen]
