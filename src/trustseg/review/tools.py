"""The edits that the page can ask for, and what each changes. Places are (slice, row, column) as the case is shown."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt, TypeAdapter
from scipy import ndimage

from trustseg.arrays import Box, bounding_box, connected_parts, in_c_order
from trustseg.errors import InputError
from trustseg.review.interpolation import interpolate
from trustseg.worklist.changes import Change
from trustseg.worklist.edits import NOTHING, Editor
from trustseg.worklist.maps import SAMPLES

Place = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
Axis = Annotated[int, Field(ge=0, le=2)]
Move = tuple[int, int, int, int]  # a structure and a class, and those that its voxels get
_RELOAD = "Reload the page."


class Edit(BaseModel):
    """A request to change a mask. A tool overrides `draw`, or `changes` if it works out the changes itself."""

    case: str
    structure: NonNegativeInt = 0
    id: str = Field(min_length=1, max_length=200)
    digest: str | None = None  # the case's mask digest as the page knows it
    plane: tuple[Axis, NonNegativeInt] = (0, 0)  # the axis and the index of the slice in view
    hidden: list[PositiveInt] = []  # the classes that are not shown, and so must not change
    chosen: PositiveInt | None = Field(None, alias="class")
    axis: Axis | None = None  # with `index`, the one plane to act on, in place of the whole case
    index: NonNegativeInt = 0

    def changes(self, editor: Editor) -> dict[int, Change]:
        """Return what changes, by structure."""
        self._check_class(editor, self.chosen or 0)
        before = editor.labels(self.structure)
        after = before.copy()
        self.draw(editor, after)
        return {self.structure: Change.between(before, after).sparing(self.hidden)}

    def draw(self, editor: Editor, labels: np.ndarray) -> None:
        """Make the edit in `labels`, which is a copy of the mask."""
        raise NotImplementedError

    def check_planes(self, shape: tuple[int, ...]) -> None:
        for axis, index in (self.plane, (self.axis, self.index)):
            if axis is not None and index >= shape[axis]:
                raise InputError(f"{self.case} has no plane {index}.", _RELOAD)

    def _check_class(self, editor: Editor, highest: int) -> None:
        structure = editor.scan.case.structures[self.structure]
        if highest >= len(structure.classes):
            raise InputError(f"{structure.name} has no class number {highest}.", _RELOAD)

    def _check_all_shown(self, classes: Iterable[int]) -> None:
        if set(classes) & set(self.hidden):
            raise InputError("That would change a class that is hidden.", "Show all classes first.")

    def _scope(self) -> Box:
        """The index of the voxels to act on."""
        plane = slice(self.index, self.index + 1)
        return tuple(plane if axis == self.axis else slice(None) for axis in range(3))

    def _slices(self, volume: np.ndarray) -> np.ndarray:
        """View a volume as a stack of planes like the one in view."""
        return np.moveaxis(volume, self.plane[0], 0)

    def _pixel(self, editor: Editor) -> list[float]:
        """The height and the width of a pixel in the plane in view."""
        return [step for axis, step in enumerate(editor.scan.spacing) if axis != self.plane[0]]

    def _visible(self, planes: np.ndarray) -> np.ndarray:
        shown = np.arange(256, dtype=np.uint8)
        shown[np.isin(shown, self.hidden)] = 0
        return shown[planes] if self.hidden else planes


class Runs(Edit):
    """Paint the voxels of a stroke, or those inside a drawn outline."""

    op: Literal["runs"]
    runs: list[Annotated[int, Field(ge=0, le=2**32)]]  # start, length and class, in turn, in the flattened volume

    def changes(self, editor: Editor) -> dict[int, Change]:
        """Only the stretch that the runs cover is copied, so that a stroke is quick in a large volume."""
        labels = editor.labels(self.structure)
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
        return {self.structure: Change.between(before, after, first).sparing(self.hidden)}


class _Click(Edit):
    at: Place

    def _clicked(self, labels: np.ndarray) -> int:
        if any(at >= side for at, side in zip(self.at, labels.shape, strict=True)):
            raise InputError(f"{self.at} lies outside {self.case}.", _RELOAD)
        return int(labels[self.at])


class Relabel(_Click):
    """Give the object at a place another class, or with none remove it. An object's voxels may touch at a corner."""

    op: Literal["relabel", "remove"]

    def draw(self, editor: Editor, labels: np.ndarray) -> None:
        if not (value := self._clicked(labels)):
            return
        box = [
            slice(at, at + 1) if axis == self.axis else slice(0, labels.shape[axis]) for axis, at in enumerate(self.at)
        ]
        for axis, at in enumerate(self.at):  # an object can't reach across an empty plane
            if axis != self.axis:
                empty = np.flatnonzero(~(labels[*box] == value).any(axis=tuple({0, 1, 2} - {axis})))
                end = empty[empty > at].min(initial=labels.shape[axis])
                box[axis] = slice(empty[empty < at].max(initial=-1) + 1, end)
        objects = connected_parts(labels[*box] == value)
        clicked = objects[tuple(at - span.start for at, span in zip(self.at, box, strict=True))]
        labels[*box][objects == clicked] = self.chosen or 0


class FillHole(_Click):
    """Fill the background that is enclosed at a place, and on from slice to slice for as long as it stays enclosed."""

    op: Literal["hole"]

    def draw(self, editor: Editor, labels: np.ndarray) -> None:
        if self._clicked(labels):
            return
        planes = self._slices(editor.labels(self.structure))
        axis, _ = self.plane
        first = self.at[axis]
        clicked = np.zeros(planes.shape[1:], bool)
        clicked[self.at[:axis] + self.at[axis + 1 :]] = True
        for indices in (range(first, len(planes)), range(first, -1, -1)):
            hole = clicked
            for index in indices if self.axis is None else [first]:
                hole = _holes_at(planes[index], hole)
                if not hole.any():
                    break
                self._slices(labels)[index][hole] = self.chosen or 1


class Cut(Edit):
    """Part an object along a straight line in the plane in view, by clearing the voxels under it.

    The object is the one that the line covers most. The cut goes on beyond the line's ends until it is through.
    """

    op: Literal["cut"]
    line: tuple[tuple[FiniteFloat, FiniteFloat], tuple[FiniteFloat, FiniteFloat]]  # (row, column), twice

    def draw(self, editor: Editor, labels: np.ndarray) -> None:
        _, index = self.plane
        planes = self._slices(labels)
        rows, columns, is_drawn = self._pixels(planes.shape[1:])
        reached = slice(None) if self.axis is None else slice(index, index + 1)
        sheet = planes[reached, rows, columns]
        here = index if self.axis is None else 0
        counts = np.bincount(self._visible(sheet[here, is_drawn]), minlength=2)[1:]
        if not counts.any():
            return
        parts = connected_parts(sheet == counts.argmax() + 1)
        most_covered = np.bincount(parts[here, is_drawn])[1:].argmax() + 1
        planes[reached, rows, columns] = sheet * (parts != most_covered)

    def _pixels(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows and columns along the endless line, in order, and which lie between its drawn ends.

        Each pixel shares a side with the next, so that the two parts don't even touch at a corner.
        """
        (top, left), (bottom, right) = self.line
        down, across = bottom - top, right - left
        y, x = np.indices(shape, sparse=True)
        y, x = y + 0.5 - top, x + 0.5 - left
        beside = y * across - x * down
        width = abs(down) + abs(across)
        rows, columns = np.nonzero((-width <= 2 * beside) & (2 * beside < width))
        along = y[rows, 0] * down + x[0, columns] * across
        order = np.argsort(along)
        return rows[order], columns[order], ((along >= 0) & (along <= down**2 + across**2))[order]


class Swap(Edit):
    """Exchange two classes."""

    op: Literal["swap"]
    classes: tuple[PositiveInt, PositiveInt]

    def changes(self, editor: Editor) -> dict[int, Change]:
        self._check_class(editor, max(self.classes))
        self._check_all_shown(self.classes)
        moves = [(self.structure, old, self.structure, new) for old, new in (self.classes, self.classes[::-1])]
        return _moved(editor, moves, self._scope())


class Mend(Edit):
    """Undo the swap, the shift or the flip that the case's reason names."""

    op: Literal["mend"]

    def changes(self, editor: Editor) -> dict[int, Change]:
        self._check_all_shown(self.hidden)
        case = editor.scan.worklist.records()[self.case]  # the scan's own record may be older
        fault = case.row.fault
        numbers = {structure.name: number for number, structure in enumerate(case.structures)}
        if fault is None or fault.kind not in ("swapped", "shifted", "mirrored"):
            raise InputError(f"{self.case} has no fault that can be mended in one step.", _RELOAD)
        if fault.kind == "swapped":
            moves = [(numbers[source], old, numbers[target], new) for source, old, target, new in fault.moves]
            return _moved(editor, moves, ())
        changes = {}
        for name in fault.structures:
            labels = editor.labels(numbers[name])
            if fault.kind == "shifted":
                mended = _shifted(labels, fault.offset)
            else:
                turned = labels.swapaxes(*fault.transposed) if fault.transposed else labels
                mended = in_c_order(np.flip(turned, fault.flips))
            changes[numbers[name]] = Change.between(labels, mended)
        return changes


class FillSlice(Edit):
    """Draw the slice in view anew, from the nearest slice on each side that holds anything. One alone is copied."""

    op: Literal["neighbours"]

    def draw(self, editor: Editor, labels: np.ndarray) -> None:
        _, index = self.plane
        planes = self._slices(labels)
        below, above = (
            next((at for at in indices if self._visible(planes[at]).any()), None)
            for indices in (range(index - 1, -1, -1), range(index + 1, len(planes)))
        )
        sides = [self._visible(planes[at]) for at in (below, above) if at is not None]
        if not sides:
            return
        new = sides[0]
        if below is not None and above is not None:
            share = (index - below) / (above - below)
            new = interpolate(sides[0], sides[1], np.array([share]), self._pixel(editor))[0]
        planes[index] = new


class Interpolate(Edit):
    """Draw anew, between each two slices on which `steps` were made, the objects that they painted or erased on both.

    A class that the steps painted over gives way to those objects and fills what they leave, but otherwise stays.
    """

    op: Literal["interpolate"]
    steps: list[str]  # their ids

    def draw(self, editor: Editor, labels: np.ndarray) -> None:
        axis, _ = self.plane
        made: dict[int, list[Change]] = {}
        for step in editor.history(self.structure).edits:
            if step.id in self.steps and step.plane and step.plane[0] == axis:
                made.setdefault(step.plane[1], []).append(Change.decode(step.change))
        every = [change for changes in made.values() for change in changes]
        touched = {value for change in every for value in change.classes} - set(self.hidden)
        drawn = touched & {value for one in every for value in np.where(one.new, one.new, one.old).tolist()}
        planes = self._slices(labels)
        corrected = {}
        for index, changes in made.items():
            changed = np.logical_or.reduce([change.on_plane(labels.shape, axis, index) for change in changes])
            corrected[index] = _parts_at(changed | _holds(planes[index], drawn), changed)
        for first, last in pairwise(sorted(corrected)):
            if last - first > 1 and (corrected[first] & corrected[last]).any():
                parts = np.stack([corrected[first], corrected[last]])
                self._fill(planes[first : last + 1], parts, drawn, touched - drawn, self._pixel(editor))

    @staticmethod
    def _fill(planes: np.ndarray, parts: np.ndarray, drawn: set[int], covered: set[int], pixel: list[float]) -> None:
        """Between the two outer planes, replace the objects that lie in line with those two's corrected `parts`."""
        ends = planes[[0, -1]]
        ends *= (parts & _holds(ends, drawn)) | _holds(ends, covered)
        footprint = parts[0] | parts[1]
        present = _holds(planes[1:-1], drawn)
        box = bounding_box(footprint | present.any(axis=0) | ends.any(axis=0)) or ()
        gap = planes[1:-1, *box]
        new = interpolate(ends[0][box], ends[1][box], np.linspace(0, 1, len(planes))[1:-1], pixel)
        is_free = _holds(gap, {0, *drawn, *covered})
        np.copyto(gap, new, where=_parts_at(present[:, *box], footprint[box]) | (is_free & _holds(new, drawn)))


class Threshold(Edit):
    """Outline a class wherever its probability reaches `level`."""

    op: Literal["threshold"]
    level: float = Field(ge=0, le=1)

    def draw(self, editor: Editor, labels: np.ndarray) -> None:
        scope = self._scope()
        value = self.chosen or 1
        probability = editor.scan.layer(self.structure, "probability", value)
        _redraw_class(labels[scope], value, probability[scope] >= int(self.level * 255 + 0.5))


class Take(Edit):
    """Take the model's outline, a plausible one or the second reader's, for all classes or for the chosen one."""

    op: Literal["reset", "sample", "reader"]
    sample: int = Field(0, ge=0, lt=SAMPLES)

    def draw(self, editor: Editor, labels: np.ndarray) -> None:
        scope = self._scope()
        new = editor.scan.layer(self.structure, "model" if self.op == "reset" else self.op, self.sample)[scope]
        if self.chosen is None:
            labels[scope] = new
        else:
            _redraw_class(labels[scope], self.chosen, new == self.chosen)


class Undo(Edit):
    """Take back the edit `target`. To redo, undo the undo."""

    op: Literal["undo"]
    target: str

    def changes(self, editor: Editor) -> dict[int, Change]:
        changes = {
            structure: Change.decode(step.change).undone(editor.labels(structure))
            for structure in range(len(editor.scan.case.structures))
            for step in editor.history(structure).edits
            if step.id == self.target
        }
        if not (changes or any(step.op == NOTHING for step in editor.steps_of(self.target))):
            raise InputError(f"That edit of {self.case} can no longer be undone.", _RELOAD)
        return changes


AnyEdit = Runs | Relabel | FillHole | Cut | Swap | Mend | FillSlice | Interpolate | Threshold | Take | Undo
EDIT: TypeAdapter[AnyEdit] = TypeAdapter(Annotated[AnyEdit, Field(discriminator="op")])


def _redraw_class(labels: np.ndarray, value: int, inside: np.ndarray) -> None:
    """Put a class where `inside` is, and nowhere else."""
    labels *= labels != value
    np.copyto(labels, np.uint8(value), where=inside)


def _holds(labels: np.ndarray, classes: Iterable[int]) -> np.ndarray:
    """As `np.isin`, which is many times slower for a few classes."""
    found = np.zeros_like(labels, bool)
    for value in classes:
        found |= labels == value
    return found


def _moved(editor: Editor, moves: list[Move], box: Box) -> dict[int, Change]:
    """Make all the moves at once. Each class that gets voxels also gives its own."""
    before = {structure: editor.labels(structure) for structure, *_ in moves}
    after = {structure: labels.copy() for structure, labels in before.items()}
    for source, old, _, _ in moves:
        after[source][box] *= before[source][box] != old
    for source, old, target, new in moves:
        np.copyto(after[target][box], np.uint8(new), where=before[source][box] == old)
    return {structure: Change.between(before[structure], after[structure]) for structure in before}


def _shifted(labels: np.ndarray, offset: tuple[int, ...]) -> np.ndarray:
    def kept(direction: int) -> Box:
        steps = zip(np.multiply(offset, direction), labels.shape, strict=True)
        return tuple(slice(max(step, 0), max(side + min(step, 0), 0)) for step, side in steps)

    shifted = np.zeros_like(labels)
    shifted[kept(1)] = labels[kept(-1)]
    return shifted


def _parts_at(marked: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the connected parts of a plane, or of a stack of planes, that hold any of one plane's `seeds`."""
    parts = connected_parts(marked)
    is_seeded = np.zeros(parts.max() + 1, bool)
    is_seeded[parts[..., seeds]] = True
    return is_seeded[parts] & marked


def _holes_at(plane: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the enclosed parts of a plane's background that hold any of the `seeds`."""
    holes = np.zeros(plane.shape, bool)
    if box := bounding_box(plane):
        parts, count = ndimage.label(np.pad(plane[box] == 0, 1, constant_values=True))
        inner = parts[1:-1, 1:-1]
        is_hole = np.zeros(count + 1, bool)
        is_hole[inner[seeds[box]]] = True
        is_hole[[0, parts[0, 0]]] = False
        holes[box] = is_hole[inner]
    return holes
