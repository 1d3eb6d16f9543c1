"""The edits that the page can ask for, and what each changes. Places are (slice, row, column) as the case is shown."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, TypeAdapter
from scipy import ndimage

from trustseg.errors import InputError
from trustseg.worklist.changes import Change
from trustseg.worklist.edits import Editor
from trustseg.worklist.maps import SAMPLES

Place = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
Axis = Annotated[int, Field(ge=0, le=2)]
_RELOAD = "Reload the page."


class Edit(BaseModel):
    case: str
    structure: NonNegativeInt = 0
    id: str = Field(min_length=1, max_length=200)
    digest: str | None = None  # the case's mask digest as the page knows it
    revision: int | None = None  # the last that the page has seen

    def _check_class(self, editor: Editor, highest: int) -> None:
        structure = editor.scan.case.structures[self.structure]
        if highest >= len(structure.classes):
            raise InputError(f"{structure.name} has no class number {highest}.", _RELOAD)


class Runs(Edit):
    op: Literal["runs"]
    runs: list[Annotated[int, Field(ge=0, le=2**32)]]  # start, length and class, in turn, in the flattened volume

    def change(self, editor: Editor, labels: np.ndarray) -> Change:
        runs = np.array(self.runs[: len(self.runs) // 3 * 3], np.int64).reshape(-1, 3)
        end = int(runs[:, :2].sum(axis=1).max(initial=0))
        if len(self.runs) % 3 or end > labels.size:
            raise InputError(f"The runs do not fit {self.case}.", _RELOAD)
        self._check_class(editor, int(runs[:, 2].max(initial=0)))
        first = int(runs[:, 0].min(initial=end))
        before = labels.reshape(-1)[first:end]
        after = before.copy()
        for start, length, value in runs.tolist():
            after[start - first : start - first + length] = value
        return Change.between(before, after, first)


class Remove(Edit):
    """Clear the object at a place: all of its class that touches it, also at a corner. With `axis`, in one plane."""

    op: Literal["remove"]
    at: Place
    axis: Axis | None = None

    def change(self, editor: Editor, labels: np.ndarray) -> Change:
        if any(at >= side for at, side in zip(self.at, labels.shape, strict=True)):
            raise InputError(f"{self.at} lies outside {self.case}.", _RELOAD)
        if not (value := labels[self.at]):
            return Change.between(labels[:0], labels[:0])
        same = labels == value
        spans = []
        for axis, at in enumerate(self.at):  # an object can't reach across an empty plane
            empty = np.flatnonzero(~same.any(axis=tuple({0, 1, 2} - {axis})))
            span = slice(empty[empty < at].max(initial=-1) + 1, empty[empty > at].min(initial=same.shape[axis]))
            spans.append(slice(at, at + 1) if axis == self.axis else span)
        box = tuple(spans)
        objects, _ = ndimage.label(same[box], np.ones((3, 3, 3)))
        chosen = objects[tuple(at - span.start for at, span in zip(self.at, box, strict=True))]
        return _in_box(labels, box, labels[box] * (objects != chosen))


class _Replacement(Edit):
    """Replaces the labels of the whole case, or of the one plane that `axis` and `index` give."""

    axis: Axis | None = None
    index: NonNegativeInt = 0

    def _box(self, labels: np.ndarray) -> tuple[slice, ...]:
        if self.axis is not None and self.index >= labels.shape[self.axis]:
            raise InputError(f"{self.case} has no plane {self.index}.", _RELOAD)
        plane = slice(self.index, self.index + 1)
        return tuple(plane if axis == self.axis else slice(0, side) for axis, side in enumerate(labels.shape))


class Threshold(_Replacement):
    op: Literal["threshold"]
    level: float = Field(ge=0, le=1)
    chosen: PositiveInt | None = Field(None, alias="class")

    def change(self, editor: Editor, labels: np.ndarray) -> Change:
        self._check_class(editor, self.chosen or 0)
        box = self._box(labels)
        inside = editor.scan.probability(self.structure, self.chosen)[box] >= int(self.level * 255 + 0.5)
        if self.chosen is None:
            return _in_box(labels, box, inside * editor.scan.likeliest_foreground(self.structure)[box])
        others = labels[box] * (labels[box] != self.chosen)
        return _in_box(labels, box, np.where(inside, np.uint8(self.chosen), others))


class Sample(_Replacement):
    op: Literal["sample"]
    sample: int = Field(ge=0, lt=SAMPLES)

    def change(self, editor: Editor, labels: np.ndarray) -> Change:
        box = self._box(labels)
        return _in_box(labels, box, editor.scan.sample(self.structure, self.sample)[box])


class Reset(_Replacement):
    op: Literal["reset"]

    def change(self, editor: Editor, labels: np.ndarray) -> Change:
        box = self._box(labels)
        return _in_box(labels, box, editor.scan.model(self.structure)[box])


class Undo(Edit):
    """Take back the edit `target`. To redo, undo the undo."""

    op: Literal["undo"]
    target: str

    def change(self, editor: Editor, labels: np.ndarray) -> Change:
        for step in editor.history(self.structure).edits:
            if step.id == self.target:
                return Change.decode(step.change).undone(labels)
        raise InputError(f"That edit of {self.case} can no longer be undone.", _RELOAD)


AnyEdit = Runs | Remove | Threshold | Sample | Reset | Undo
EDIT: TypeAdapter[AnyEdit] = TypeAdapter(Annotated[AnyEdit, Field(discriminator="op")])


def _in_box(labels: np.ndarray, box: tuple[slice, ...], new: np.ndarray) -> Change:
    before = labels[box[0]]
    after = before.copy()
    after[(slice(None), *box[1:])] = new
    return Change.between(before, after, int(box[0].start) * labels[0].size)
