"""One reviewer's edits of one case's masks. Each is in a journal before it is in memory, and the files follow later."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from trustseg.arrays import IGNORE
from trustseg.errors import InputError
from trustseg.worklist.changes import Change
from trustseg.worklist.journal import Journal, now
from trustseg.worklist.records import CaseRecord, PredictedStructure
from trustseg.worklist.scan import Scan

START = "start"  # the model's labels, from which the edits after it go on
SAVE = "save"  # the files under corrections/ that hold the mask from now on; none if it was withdrawn
READ = "read"  # a file that another program saved has been imported
RENAMED = "renamed"  # the mask goes on under another name, so its history under this one ends
NOTHING = "nothing"  # an edit that changed nothing, of which only the id counts
OUTSIDE = "outside"  # an edit made in another program
RESTORED = "restored"  # earlier edits as one, after a class was renamed or the journal was damaged


class Step(BaseModel):
    """A line of the journal. Any `op` but START, SAVE, READ, RENAMED and NOTHING is an edit."""

    op: str
    structure: str
    time: str = ""
    id: str = ""  # shared by the lines of an edit that reaches several structures
    target: str = ""  # the id of the edit that an undo takes back
    plane: tuple[int, int] | None = None  # the axis and the index of the slice that was in view
    change: str = ""  # an encoded `Change`
    corrected: bool = False  # whether the labels now differ from the model's
    voxel_size: float = 0  # of an edit: in the unit of the case's sizes
    model: str = ""  # of a start: the digest of the model's labels
    pixels: str = ""  # of a start or a save: the image's digest
    classes: tuple[str, ...] = ()  # of a start or a save
    values: tuple[int, ...] = ()  # of a save
    folder: str = ""  # of a save: within the reviewer's folder of the case
    origin: str = ""  # of a save: CORRECTED or ACCEPTED, or empty while the mask is unfinished
    files: dict[str, str] = {}  # of a save or a read: digests by name, or by path if outside corrections/

    def model_post_init(self, _: object) -> None:
        self.time = self.time or now()  # not as the field's default, which a journal leaves out

    @cached_property
    def growth(self) -> np.ndarray:
        """How many voxels each class gains, by its index."""
        change = Change.decode(self.change)
        gained, lost = (np.bincount(values, change.lengths, IGNORE) for values in (change.new, change.old))
        return gained - lost

    @cached_property
    def checksum(self) -> int:
        return Change.decode(self.change).checksum()


DAMAGED = Step(op="damaged", structure="")  # stands for a line that can't be read


@dataclass
class History:
    """What the journal says of one structure's mask, since its last start."""

    start: Step | None = None
    edits: list[Step] = field(default_factory=list)
    unsaved: list[Step] = field(default_factory=list)  # the start and the edits since the last save
    save: Step | None = None
    damaged: bool = False  # whether a line since the start can't be read, so that the edits can't be replayed
    replaceable: set[str] = field(default_factory=set)  # digests of saved files that later edits have built on
    known: dict[str, str] = field(default_factory=dict)  # by name, the digest that a file was last written or read with
    known_before: dict[str, str] = field(default_factory=dict)  # before the last save, which a kill may have cut off
    read_after: dict[str, int] = field(default_factory=dict)  # by name, the number of edits when a file was last read

    @property
    def steps(self) -> list[Step]:
        return [self.start, *self.edits] if self.start else self.edits

    @property
    def checksum(self) -> int:
        """A number that two histories share if they lead to the same labels."""
        return sum(step.checksum for step in self.steps) % 2**64

    @property
    def corrected(self) -> bool:
        return self.start is not None and bool(self.edits) and self.edits[-1].corrected

    @property
    def is_from_outside(self) -> bool:
        """Whether the last edit was a file that another program saved."""
        return bool(self.edits) and self.edits[-1].op == OUTSIDE

    def has_classes_of(self, structure: PredictedStructure) -> bool:
        if self.start is None or self.start.structure != structure.name:
            return False
        return structure.classes[: len(self.start.classes)] == self.start.classes

    def edits_before(self, name: str, digest: str | None) -> int:
        """Count the edits that a person's file follows: all, if it is yet to be read. Files' own times can't tell."""
        return self.read_after.get(name, 0) if self.known.get(name) == digest else len(self.edits)

    def add(self, step: Step) -> None:
        if step.op == SAVE:
            self.known_before = dict(self.known)
            self.replaceable |= set(step.files.values())
            self.save = step
            self.unsaved = []
        elif step.op == START:
            self.replaceable = set()
            self.start = step
            self.edits = []
            self.unsaved = [step]
            self.damaged = False
            self.read_after = {}
        elif step.op == READ:
            self.read_after |= dict.fromkeys(step.files, len(self.edits))
        else:
            if step.op == OUTSIDE and self.corrected and not self.is_from_outside:
                self.replaceable = set()  # the other program may have begun from the model's mask, without these edits
            self.edits.append(step)
            self.unsaved.append(step)
        self.known |= step.files

    def replay(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the labels after the start and all edits."""
        labels = np.zeros(shape, np.uint8)
        for step in self.steps:
            Change.decode(step.change).apply(labels)
        return labels


def all_histories(steps: Sequence[Step]) -> dict[str, History]:
    """By name, the history of every structure in a journal, whether or not the case still has it."""
    histories: dict[str, History] = {}
    any_damage = False
    for step in steps:
        if step is DAMAGED:  # it may have been any structure's
            any_damage = True
            for history in histories.values():
                history.damaged = True
        elif step.op == RENAMED:
            histories.pop(step.structure, None)
        elif step.op != NOTHING:
            histories.setdefault(step.structure, History(damaged=any_damage)).add(step)
    return histories


def current_histories(steps: Sequence[Step], case: CaseRecord) -> list[History]:
    """The history of each of the case's structures. It has no start where its edits don't apply to the case any more.

    They don't apply to another image or other classes. An unedited start doesn't apply to another model's mask.
    """
    histories = all_histories(steps)
    current = []
    for structure in case.structures:
        history = histories.get(structure.name, History())
        if start := history.start:
            applies = case.may_have_pixels(start.pixels) and history.has_classes_of(structure) and not history.damaged
            if not (applies and (history.corrected or start.model == structure.digest)):
                history = replace(history, start=None, replaceable=set())
        current.append(history)
    return current


def revision(steps: Sequence[Step]) -> int:
    """Count the edits, which tells a page whether it has seen them all."""
    return sum(step.op not in (START, SAVE, READ, RENAMED, NOTHING) for step in steps)


class Editor:
    """Holds a reviewer's masks of a case in memory. Other processes may edit too, so each use reads the journal."""

    def __init__(self, scan: Scan, reviewer: str, journal: Journal[Step]) -> None:
        self.scan = scan
        self.reviewer = reviewer
        self.journal = journal
        self._labels: dict[int, tuple[Step, int, np.ndarray]] = {}  # the start, how many edits follow, and the result
        self._thread_lock = threading.RLock()
        self._lock = scan.worklist.lock("edits", reviewer, scan.case.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._thread_lock, self._lock:
            yield

    def history(self, structure: int) -> History:
        return current_histories(self.journal.entries(), self.scan.case)[structure]

    @property
    def revision(self) -> int:
        return revision(self.journal.entries())

    def labels(self, structure: int) -> np.ndarray:
        """Return the mask as it is now. Use it only while the editor is locked."""
        history = self.history(structure)
        if history.start is None:
            return self.scan.model(structure)
        if history.start.pixels != self.scan.pixels:
            raise InputError(
                f"{self.scan.image.source} is not the image on which {self.scan.case.name} was corrected.",
                "Put that image back, or run predict again.",
            )
        start, applied, labels = self._labels.pop(structure, (None, 0, None))
        if labels is None or start is not history.start:
            labels = history.replay(self.scan.shape)
        else:
            for step in history.edits[applied:]:
                Change.decode(step.change).apply(labels)
        self._labels[structure] = (history.start, len(history.edits), labels)
        return labels

    def snapshot(self, structure: int) -> np.ndarray:
        """Return a copy of the mask, which no later edit changes."""
        with self.locked():
            return self.labels(structure).copy()

    def start(self, structure: int, labels: np.ndarray, digest: str) -> None:
        """Put a model's labels in the journal, so that it gives the mask whatever becomes of the model's files."""
        described = self.scan.case.structures[structure]
        step = Step(
            op=START,
            structure=described.name,
            change=Change.between(np.zeros_like(labels), labels).encode(),
            pixels=self.scan.pixels,
            model=digest,
            classes=described.classes,
        )
        self.journal.append(step)
        self._labels[structure] = (self.journal.entries()[-1], 0, labels.copy())

    def ensure_started(self, structure: int) -> None:
        if self.history(structure).start is None:
            self.start(structure, self.scan.model(structure), self.scan.case.structures[structure].digest)

    def steps_of(self, id: str) -> list[Step]:
        """The journal's lines for the edit with this id. There are none if it has not been made."""
        return [step for step in self.journal.entries() if step.id == id]

    def edit(
        self, op: str, changes: dict[int, Change], id: str, target: str = "", plane: tuple[int, int] | None = None
    ) -> None:
        """Apply changes, by structure, as one edit. The editor must have been locked since before they were found."""
        lines = []
        edited = {}
        for structure, change in changes.items():
            if not change.size:
                continue
            self.ensure_started(structure)
            labels = self.labels(structure)
            start, applied, _ = self._labels.pop(structure)  # replayed, should the journal fail to be written
            change.apply(labels)
            edited[structure] = (start, applied + 1, labels)
            step = Step(op=op, structure=start.structure, id=id, target=target, plane=plane, change=change.encode())
            step.corrected = not np.array_equal(labels, self.scan.model(structure))
            step.voxel_size = self.scan.image.geometry.voxel_size or 1
            lines.append(step)
        self.journal.append(*(lines or [Step(op=NOTHING, structure="", id=id)]))
        self._labels |= edited

    def set_labels(self, structure: int, labels: np.ndarray, op: str = OUTSIDE) -> None:
        """Make these labels the mask, as one edit that can be undone."""
        with self.locked():
            if (change := Change.between(self.labels(structure), labels)).size:
                self.edit(op, {structure: change}, uuid.uuid4().hex)
