"""One reviewer's masks of one case. Every edit is in the journal before it is in memory, and the files follow later."""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.review.changes import Change
from trustseg.review.history import START, History, Step, history_of, revision
from trustseg.review.journal import Journal, now
from trustseg.review.scan import Scan


@dataclass(frozen=True)
class Applied:
    change: Change
    revision: int
    before: int  # the revision that it was applied to


class Editor:
    """Other processes may edit the same case, so each use begins by catching up with the journal."""

    def __init__(self, scan: Scan, reviewer: str, journal: Journal[Step]) -> None:
        self.scan, self.reviewer, self.journal = scan, reviewer, journal
        self._labels: dict[int, tuple[Step, int, np.ndarray]] = {}  # the start, how many edits follow, and the result
        self._thread_lock = threading.RLock()
        self._lock = scan.places.lock("edits", reviewer, scan.case.name)

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._thread_lock, self._lock:
            yield

    def history(self, structure: int) -> History:
        return history_of(self.journal.entries(), self.scan.case, structure)

    @property
    def revision(self) -> int:
        return revision(self.journal.entries())

    def labels(self, structure: int) -> np.ndarray:
        """The mask as it is now. Use it only while the editor is held."""
        history = self.history(structure)
        if history.start is None:
            return self.scan.model(structure)
        if history.start.pixels != self.scan.pixels:
            raise InputError(
                f"{self.scan.image.source} is not the image on which {self.scan.case.name} was corrected.",
                "Put that image back, or run predict again.",
            )
        start, done, labels = self._labels.pop(structure, (None, 0, None))
        if labels is None or start is not history.start:
            done, labels = 0, np.zeros(self.scan.shape, np.uint8)
            Change.decode(history.start.change).apply(labels)
        for step in history.edits[done:]:
            Change.decode(step.change).apply(labels)
        self._labels[structure] = (history.start, len(history.edits), labels)
        return labels

    def begin(self, structure: int) -> None:
        """Put the model's labels in the journal, so that it gives the mask whatever becomes of the model's files."""
        if self.history(structure).start is None:
            model, described = self.scan.model(structure), self.scan.case.structures[structure]
            change = Change.between(np.zeros_like(model), model).encode()
            facts: dict[str, Any] = {
                "pixels": self.scan.pixels,
                "model": described.digest,
                "classes": described.classes,
            }
            self.journal.append(Step(op=START, structure=described.name, time=now(), change=change, **facts))
            if start := self.history(structure).start:
                self._labels[structure] = (start, 0, model.copy())

    def edit(
        self, structure: int, op: str, make: Callable[[np.ndarray], Change], id: str = "", target: str = ""
    ) -> Applied:
        """Apply the change that `make` finds for the present labels. An id that was seen before changes nothing."""
        with self.held():
            steps = self.journal.entries()
            for place, step in enumerate(steps):
                if id and step.id == id:
                    return Applied(Change.decode(step.change), revision(steps), revision(steps[:place]))
            change = make(self.labels(structure))
            self.begin(structure)
            labels, name = self.labels(structure), self.scan.case.structures[structure].name
            start, done, _ = self._labels.pop(structure)  # if the journal can't be written, they are replayed from it
            change.apply(labels)
            corrected = not np.array_equal(labels, self.scan.model(structure))
            facts: dict[str, Any] = {"id": id or uuid.uuid4().hex, "target": target, "change": change.encode()}
            self.journal.append(Step(op=op, structure=name, time=now(), corrected=corrected, **facts))
            self._labels[structure] = (start, done + 1, labels)
            return Applied(change, self.revision, revision(steps))
