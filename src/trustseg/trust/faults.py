"""The faults that a pipeline leaves in a mask, and how each is put in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trustseg.study.cases import Structure
from trustseg.trust.promises import class_title

Kind = Literal["swapped", "shifted", "mirrored", "missing", "gap", "cut", "foreign", "disagrees", "copied"]

_MOVES_NAMED = 4
_WAYS = (("slice", "back", "forward"), ("pixel", "up", "down"), ("pixel", "left", "right"))
_ACROSS = {1: "top to bottom", 2: "left to right"}


@dataclass(frozen=True)
class Fault:
    """What is wrong with a case's mask, and for the first three kinds, the mend.

    Axes and voxels are those of the review page: (slice, row, column) of the full upright grid, with one slice in 2D.
    """

    kind: Kind
    structures: tuple[str, ...]  # those that have the fault; a reason is about the first
    label: int = 0  # the class that is missing, has an empty slice, is cut off or disagrees; 0 for the whole mask
    moves: tuple[tuple[str, int, str, int], ...] = ()  # swapped: each structure and class, and those it should be
    offset: tuple[int, ...] = ()  # shifted: add this to the place of every voxel
    transposed: tuple[int, ...] = ()  # mirrored: first exchange these two axes, if any,
    flips: tuple[int, ...] = ()  # and then reverse these
    slice_number: int | None = None  # gap: what the page calls the empty slice; None if it lies in another plane

    def reason(self, structures: Sequence[Structure]) -> str:
        """Say what is wrong, as the review page shows the case."""
        by_name, several = {structure.name: structure for structure in structures}, len(structures) > 1
        title = class_title(by_name[self.structures[0]], self.label, several)
        mask = f"The mask of {title}" if title and len(self.structures) == 1 else "The mask"
        outline = f"The outline of {title}" if title else "The outline"
        if self.kind == "swapped":
            names = [
                (class_title(by_name[name], label, several), class_title(by_name[to_name], to_label, several))
                for name, label, to_name, to_label in self.moves
            ]
            if len(names) == 2:
                return f"Two classes seem swapped: {names[0][0]} and {names[0][1]}."
            listed = ", ".join(f"{given} should be {right}" for given, right in names[:_MOVES_NAMED])
            more = ", and so on" if len(names) > _MOVES_NAMED else ""
            return f"The classes seem swapped or renumbered: {listed}{more}."
        which = ", across the plane that is shown" if self.slice_number is None else f": slice {self.slice_number}"
        return {
            "shifted": f"{mask} seems shifted: it fits the image when moved {self._way()}.",
            "mirrored": f"{mask} seems {self._turn()}.",
            "copied": f"The masks of {' and '.join(self.structures)} are identical, as if one were a copy.",
            "missing": f"{outline} is missing, though the second reader finds one.",
            "gap": f"{outline} has an empty slice inside it{which}.",
            "cut": f"{outline} is cut off by the edge of the image.",
            "foreign": f"{mask} may not belong to this image: it lies far from the second reader's outline, "
            "and no simple mend makes it fit.",
            "disagrees": f"{outline} differs from the second reader's far more than usual.",
        }[self.kind]

    def _way(self) -> str:
        steps = [
            f"{abs(step)} {unit}{'s' if abs(step) > 1 else ''} {forward if step > 0 else back}"
            for step, (unit, back, forward) in zip(self.offset, _WAYS, strict=False)
            if step
        ]
        return " and ".join(steps)

    def _turn(self) -> str:
        in_plane = tuple(axis for axis in self.flips if axis)
        words = ["transposed"] if self.transposed else []
        if in_plane:
            words.append(f"mirrored {' and '.join(_ACROSS[axis] for axis in in_plane)}")
        if 0 in self.flips:
            words.append("in reversed slice order")
        return ", and ".join(words)
