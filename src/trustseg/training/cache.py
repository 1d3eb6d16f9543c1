"""Cases on the network's grid, in a nameless file that vanishes with the processes that use it."""

import copy
import mmap
import os
import platform
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from trustseg.plan.heads import Task
from trustseg.plan.schema import Plan
from trustseg.study.cases import Case, CheckedStudy, identities
from trustseg.training.distributed import Processes
from trustseg.training.prepared import PreparedCase, prepared

_BUFFER = 2**20

# From a case's masks (R, *spatial) and K to the one mask that all heads learn; None if each learns a rater's.
Merge = Callable[[np.ndarray, int], np.ndarray | None]


@dataclass(frozen=True)
class Cached:
    name: str
    image: np.ndarray  # (C, *spatial) float16
    masks: np.ndarray  # (N, *spatial): every mask that was drawn or merged, task after task
    panels: tuple[slice, ...]  # each task's drawn masks in `masks`
    heads: np.ndarray  # for each head, task after task, its index into `masks`, or -1
    locations: tuple[np.ndarray, ...]  # for each class present, some of its pixels, (n, ndim)
    unlabelled: frozenset[tuple[str, int]] = frozenset()  # as in `Case`


class Cache:
    """Read through a memory map, so that a patch of a large volume costs only its own pages."""

    def __init__(
        self,
        study: CheckedStudy,
        cases: Sequence[Case],
        tasks: Sequence[Task],
        plan: Plan,
        folder: Path,
        progress: Callable[[int, int], None] = lambda done, total: None,
        merge: Merge = lambda masks, classes: None,
        complete: Callable[[Case, Cached], Cached] = lambda case, cached: cached,
    ) -> None:
        self._entries = []
        self.identities = identities(cases)
        self.checksum = 0  # of all the masks
        with tempfile.TemporaryFile(dir=folder, buffering=_BUFFER) as file:
            size = 0
            for done, (case, item) in enumerate(zip(cases, prepared(study, cases, tasks, plan), strict=True), start=1):
                if case.reviewed or study.kept_heads:
                    item = replace(item, heads=list(map(_one_head_for_each_mask, item.heads)))
                masks, panels, heads = _with_merged(item, tasks, merge)
                self.checksum = crc32(masks.reshape(-1).data, self.checksum)
                cached = complete(
                    case, Cached(case.name, item.image, masks, panels, heads, tuple(item.locations), case.unlabelled)
                )
                places = []
                for array in (cached.image, cached.masks):
                    places.append((array.shape, array.dtype, size))
                    size += file.write(np.ascontiguousarray(array).data) + file.write(bytes(8 - array.nbytes % 8))
                self._entries.append((case.name, places, panels, cached.heads, cached.locations, cached.unlabelled))
                progress(done, len(cases))
            file.write(bytes(8))
            file.flush()
            self._map(os.dup(file.fileno()))

    def _map(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        self._address = platform.node(), f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor)
        weakref.finalize(self._memory, os.close, descriptor)

    @classmethod
    def shared(cls, processes: Processes, make: Callable[[], "Cache"]) -> "Cache":
        """Get one cache for each machine. Its first process makes it, and on Linux the others map the same file."""
        cache = make() if processes.launch.local_rank == 0 or processes.launch.leads else None
        offers = processes.gather(None if cache is None else vars(cache) | {"_memory": None})
        for offer in offers:
            cache = cls._joined(offer) if cache is None and offer else cache
        return make() if cache is None else cache

    @classmethod
    def _joined(cls, offer: dict[str, Any]) -> "Cache | None":
        machine, path, status = offer["_address"]
        with suppress(OSError):
            if machine == platform.node() and os.path.samestat(Path(path).stat(), status):
                cache = cls.__new__(cls)
                vars(cache).update(offer)
                cache._map(os.open(path, os.O_RDONLY))
                return cache
        return None

    def subset(self, cases: Sequence[Case]) -> "Cache":
        """Return a cache of some of the cases, in the order given, that shares this one's memory."""
        part, entries = copy.copy(self), {entry[0]: entry for entry in self._entries}
        part._entries = [entries[case.name] for case in cases]
        return part

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Cached:
        name, places, panels, heads, locations, unlabelled = self._entries[index]
        image, masks = (np.ndarray(shape, dtype, self._memory, offset) for shape, dtype, offset in places)
        return Cached(name, image, masks, panels, heads, locations, unlabelled)


def _one_head_for_each_mask(targets: list[int]) -> list[int]:
    """Of the anonymous heads that would learn the same mask, keep the middle one. The others get -1.

    If a single correction taught every head, the heads would come to agree, though the raters don't.
    """
    middle = {target: targets.index(target) + targets.count(target) // 2 for target in targets}
    return [target if middle[target] == head else -1 for head, target in enumerate(targets)]


def _with_merged(
    item: PreparedCase, tasks: Sequence[Task], merge: Merge
) -> tuple[np.ndarray, tuple[slice, ...], np.ndarray]:
    """The `masks`, `panels` and `heads` of a cached case."""
    masks, panels, heads, first = [], [], [], 0
    for task, panel, targets in zip(tasks, item.panels, item.heads, strict=True):
        indices = [first + target if target >= 0 else -1 for target in targets]
        masks.append(panel)
        panels.append(slice(first, first := first + len(panel)))
        if len(panel) and (merged := merge(panel, task.classes)) is not None:
            indices = [first] * len(indices)
            masks.append(merged[None])
            first += 1
        heads += indices
    return np.ascontiguousarray(masks[0] if len(masks) == 1 else np.concatenate(masks)), tuple(panels), np.array(heads)
