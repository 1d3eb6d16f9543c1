"""What one reviewer did to one case's masks, as its journal tells. It takes no image to read."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from trustseg.review.cases import PredictedCase

START = "start"  # the model's labels, from which the edits after it go on
SAVE = "save"  # files that are about to take their places, or an empty list where they are to go
READ = "read"  # a file that another program saved under corrections/ has been taken up
OUTSIDE = "outside"  # an edit made in another program


class Step(BaseModel):
    op: str
    structure: str
    time: str
    id: str = ""
    target: str = ""  # the id of the edit that an undo takes back
    change: str = ""  # an encoded `Change`
    corrected: bool = False  # whether the labels now differ from the model's
    pixels: str = ""  # of a start: the image's digest
    model: str = ""  # of a start: the digest of the model's labels
    classes: tuple[str, ...] = ()  # of a start
    values: tuple[int, ...] = ()  # of a save
    files: dict[str, str] = {}  # of a save or a read: digests by name
    theirs: bool = False  # of a save: another program wrote one of these files, and it stays as it is


@dataclass
class History:
    """Of one structure, since its last start. That is forgotten once the case has another image or other classes."""

    start: Step | None = None
    edits: list[Step] = field(default_factory=list)
    unsaved: list[Step] = field(default_factory=list)  # the start and the edits since the last save
    save: Step | None = None
    ours: set[str] = field(default_factory=set)  # digests of files that the review wrote, and may replace
    known: dict[str, str] = field(default_factory=dict)  # by name, the digest that a file was last written or read with
    replaced: dict[str, str] = field(
        default_factory=dict
    )  # `known` before the last save, which a kill may have cut off

    @property
    def corrected(self) -> bool:
        return bool(self.edits) and self.edits[-1].corrected

    def unread(self, present: dict[str, str]) -> list[str]:
        """Those of these files that another program has saved since."""
        return [
            name for name, digest in present.items() if digest not in (self.known.get(name), self.replaced.get(name))
        ]


def revision(steps: Sequence[Step]) -> int:
    return sum(step.op not in (START, SAVE, READ) for step in steps)


def history_of(steps: Sequence[Step], case: PredictedCase, index: int) -> History:
    structure, history = case.structures[index], History()
    for step in (step for step in steps if step.structure == structure.name):
        if step.op == SAVE:
            history.replaced = dict(history.known)
        history.known |= step.files
        if step.op == READ:
            continue
        if step.op == SAVE:
            history.ours |= set() if step.theirs else set(step.files.values())
            history.save, history.unsaved = step, []
        elif step.op == START:
            if history.corrected:  # that was a correction of another image, and its files are to be kept
                history.ours = set()
            history.start, history.edits, history.unsaved = step, [], [step]
        else:
            if step.op == OUTSIDE and history.corrected and history.edits[-1].op != OUTSIDE:
                history.ours = set()  # the other program may have begun from the model's mask, without these edits
            history.edits.append(step)
            history.unsaved.append(step)
    if start := history.start:
        other_case = case.pixels not in ("", start.pixels) or structure.classes[: len(start.classes)] != start.classes
        if other_case or (not history.corrected and start.model != structure.digest):
            if history.corrected:
                history.ours = set()
            history.start, history.edits = None, []
    return history
