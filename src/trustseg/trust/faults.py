"""The faults that a pipeline leaves in a mask, and how each is put in words."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["swapped", "shifted", "mirrored", "missing", "gap", "cut", "foreign", "disagrees"]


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
