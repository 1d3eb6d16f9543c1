"""Where an array's voxels lie in space, and how to bring one grid onto another."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.errors import InputError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
TOLERANCE = 1 / 3  # voxels by which a corner may be off: above headers' rounding, below a half-voxel shift
THICK = 1.5  # slices this many times thicker than every other spacing set the plane of view

# A turn lists, for each new axis, the old axis it comes from and whether that is flipped.
Turn = tuple[tuple[int, bool], ...]
# For the plane across each RAS axis: the RAS axes that run down and to the right. Both are viewed from + to -.
_VIEWS = {0: (2, 1), 1: (2, 0), 2: (1, 0)}


@dataclass(frozen=True, eq=False)
class Geometry:
    """The grid of a 2D or 3D array. Everything is in the order of the array's own spatial axes."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None  # millimetres, where known
    affine: np.ndarray | None = None  # 4×4, from array index (padded with 0 in 2D) to RAS millimetres, where known
    # False for (slice, row, column), True for NIfTI's (column, row, slice), None for a bare array, which may be either.
    columns_first: bool | None = False

    @classmethod
    def placed(cls, shape: Sequence[int], affine: np.ndarray, columns_first: bool = False) -> "Geometry":
        """The grid that a file's affine describes. An affine that can't be inverted gives a grid without a position."""
        shape, affine = tuple(map(int, shape)), np.array(affine, dtype=float)
        for axis, size in enumerate((*shape, 1)[:3]):
            if size == 1 and not np.linalg.norm(affine[:3, axis]) > 0:
                normal = np.cross(affine[:3, (axis + 1) % 3], affine[:3, (axis + 2) % 3])
                affine[:3, axis] = normal / (np.linalg.norm(normal) or 1)
        lengths = np.linalg.norm(affine[:3, :3], axis=0)
        if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) <= 1e-6 * lengths.prod():
            return cls(shape, columns_first=columns_first)
        return cls(shape, tuple(lengths[: len(shape)].tolist()), affine, columns_first)

    @property
    def voxel_size(self) -> float | None:
        """A pixel's area in mm², or a voxel's volume in mm³. Shear makes it less than the spacings' product."""
        steps = self.steps
        return None if steps is None else math.sqrt(np.linalg.det(steps @ steps.T))

    @property
    def steps(self) -> np.ndarray | None:
        """(ndim, 3): the millimetres that one index along each axis moves. `indices @ steps` keeps true distances."""
        if self.spacing is None:
            return None
        axes = np.eye(3) if self.affine is None else self.affine[:3, :3].T
        return (axes / np.linalg.norm(axes, axis=1, keepdims=True))[: len(self.shape)] * np.c_[list(self.spacing)]

    def squeezed(self) -> "Geometry":
        """A volume of one slice as the 2D grid it is; any other grid unchanged."""
        if len(self.shape) != 3 or 1 not in self.shape:
            return self
        flat = next(axis for axis in ((2, 1, 0) if self.columns_first else (0, 1, 2)) if self.shape[axis] == 1)
        kept = [axis for axis in range(3) if axis != flat]
        return Geometry(
            tuple(self.shape[axis] for axis in kept),
            self.spacing and tuple(self.spacing[axis] for axis in kept),
            None if self.affine is None else self.affine[:, [*kept, flat, 3]],
            self.columns_first,
        )

    def to_canonical(self, array: np.ndarray) -> np.ndarray:
        """A view whose last axes run right, anterior, superior. 2D grids, and those without a position, stay as is."""
        return _turned(array, self._canonical_turn())

    def from_canonical(self, array: np.ndarray) -> np.ndarray:
        """Undo `to_canonical`."""
        turn = self._canonical_turn()
        return _turned(array, tuple((new, turn[new][1]) for new in sorted(range(len(turn)), key=turn.__getitem__)))

    def canonical(self) -> "Geometry":
        """The grid of what `to_canonical` returns."""
        if self.affine is None or len(self.shape) == 2:
            return self
        turn = self._canonical_turn()
        shape = tuple(self.shape[old] for old, _ in turn)
        spacing = self.spacing and tuple(self.spacing[old] for old, _ in turn)
        return Geometry(shape, spacing, self.affine @ _index_map(turn, self.shape), columns_first=True)

    def to_display(self, array: np.ndarray) -> np.ndarray:
        """A view as radiologists see it: (..., slices, rows, columns), or (..., rows, columns) in 2D.

        Slices are axial, unless the scan was taken in thick slices of another plane.
        """
        return _turned(array, self._display_turn())

    @property
    def display_spacing(self) -> tuple[float, ...] | None:
        return self.spacing and tuple(self.spacing[old] for old, _ in self._display_turn())

    def _canonical_turn(self) -> Turn:
        if self.affine is None or len(self.shape) == 2:
            return _plain_turn(len(self.shape), reverse=False)
        return _nearest_turn(self.affine[:3, :3])

    def _display_turn(self) -> Turn:
        if self.affine is None:
            return _plain_turn(len(self.shape), reverse=bool(self.columns_first))
        if len(self.shape) == 2:
            first, second = self.affine[:3, :2].T
            turn = _nearest_turn(np.column_stack([first, second, np.cross(first, second)]))
            across = [old for old, _ in turn].index(2)
        else:
            turn = _nearest_turn(self.affine[:3, :3])
            steps = np.linalg.norm(self.affine[:3, [old for old, _ in turn]], axis=0)
            across = int(steps.argmax()) if steps.max() > THICK * np.median(steps) else 2
        plane = tuple((turn[axis][0], not turn[axis][1]) for axis in _VIEWS[across])
        return plane if len(self.shape) == 2 else (turn[across], *plane)


def known_spacing(values: Sequence[float]) -> tuple[float, ...] | None:
    """The values as a spacing, or None if any of them is not a positive number."""
    spacing = tuple(map(float, values))
    return spacing if all(0 < value < np.inf for value in spacing) else None


def align(array: np.ndarray, geometry: Geometry, onto: Geometry, name: str, image_name: str) -> np.ndarray:
    """Bring (..., *geometry.shape) onto another grid by flips and transposes, or raise InputError. Never resamples.

    Where both grids have a position, their corners must meet within TOLERANCE. Otherwise they are matched by shape.
    """
    leading = array.shape[: array.ndim - len(geometry.shape)]
    geometry, target = geometry.squeezed(), onto.squeezed()
    array = array.reshape(leading + geometry.shape)
    if sorted(geometry.shape) != sorted(target.shape):
        raise _size_error(geometry, target, name, image_name)
    if geometry.affine is None or target.affine is None:
        turn = _turn_by_shape(geometry, target, name, image_name)
    else:
        turn = _turn_by_position(geometry, geometry.affine, target, target.affine, name, image_name)
    return _turned(array, turn).reshape(leading + onto.shape)


def alignment_note(geometry: Geometry, onto: Geometry) -> str | None:
    """What the user should hear when `align` could have laid the axes either way round."""
    geometry, onto = geometry.squeezed(), onto.squeezed()
    placed = geometry.affine is not None and onto.affine is not None
    if placed or {geometry.columns_first, onto.columns_first} != {True, False} or onto.shape != onto.shape[::-1]:
        return None
    return "NIfTI's first axis was matched with the other file's columns, as 3D Slicer does. Check an overlay."


def describe_size(geometry: Geometry) -> str:
    """Width × height (× slices), as viewers give it."""
    return "×".join(map(str, geometry.shape if geometry.columns_first else geometry.shape[::-1]))


def _turn_by_shape(geometry: Geometry, onto: Geometry, name: str, image_name: str) -> Turn:
    orders = {geometry.columns_first, onto.columns_first}
    usual = orders == {True, False}
    # Whether a picture made from a NIfTI array, or a bare volume, has its axes reversed depends on who saved it.
    either = len(orders) == 2 and (True in orders or len(onto.shape) == 3)
    for reverse in (usual, not usual) if either else (usual,):
        if (geometry.shape[::-1] if reverse else geometry.shape) == onto.shape:
            return _plain_turn(len(onto.shape), reverse)
    raise _size_error(geometry, onto, name, image_name)


def _turn_by_position(
    geometry: Geometry, affine: np.ndarray, onto: Geometry, onto_affine: np.ndarray, name: str, image_name: str
) -> Turn:
    ndim = len(onto.shape)
    to_image = np.linalg.inv(onto_affine) @ affine
    turn = _nearest_turn(to_image[:ndim, :ndim])
    fits = tuple(geometry.shape[old] for old, _ in turn) == onto.shape
    if not fits and describe_size(geometry) != describe_size(onto):
        raise _size_error(geometry, onto, name, image_name)
    corners = np.array([(*c, 1) for c in itertools.product(*((0, size - 1) for size in (*onto.shape, 1)[:3]))]).T
    shift = to_image @ _index_map(turn, geometry.shape) @ corners - corners
    if ndim == 2 and any(np.array_equal(np.abs(each[2]), [0, 0, 1, 0]) for each in (affine, onto_affine)):
        shift[2] = 0  # a plain 2D file can't say at which height its slice lies
    if fits and np.abs(shift).max() <= TOLERANCE:
        return turn
    distance = np.linalg.norm(onto_affine @ shift, axis=0).max()
    cause = f"its corners are up to {distance:.4g} mm ({np.linalg.norm(shift, axis=0).max():.4g} voxels) away"
    fix = "Check that it belongs to this image, and export it on the image's grid."
    if np.array_equal(np.abs(affine), np.eye(4)):
        fix = "It seems to have been saved without a position. Save it with the image's affine."
    raise InputError(f"{name} does not lie on its image {image_name}: {cause if fits else 'it is turned'}.", fix)


def _size_error(geometry: Geometry, onto: Geometry, name: str, image_name: str) -> InputError:
    return InputError(
        f"{name} is {describe_size(geometry)}, but its image {image_name} is {describe_size(onto)}.",
        "Export the mask at the image's size.",
    )


def _plain_turn(ndim: int, reverse: bool) -> Turn:
    return tuple((ndim - 1 - axis if reverse else axis, False) for axis in range(ndim))


def _nearest_turn(matrix: np.ndarray) -> Turn:
    """The turn that brings a square matrix's columns closest to the identity's."""
    cosines = np.abs(matrix) / np.maximum(np.linalg.norm(matrix, axis=0), 1e-30)
    order = max(itertools.permutations(range(len(matrix))), key=lambda order: cosines[:, order].trace())
    return tuple((old, bool(matrix[new, old] < 0)) for new, old in enumerate(order))


def _turned(array: np.ndarray, turn: Turn) -> np.ndarray:
    lead = array.ndim - len(turn)
    array = array.transpose(*range(lead), *(lead + old for old, _ in turn))
    return np.flip(array, tuple(lead + new for new, (_, flipped) in enumerate(turn) if flipped))


def _index_map(turn: Turn, shape: tuple[int, ...]) -> np.ndarray:
    """4×4, from an index of the turned array to the index of the same voxel before the turn."""
    matrix = np.eye(4)
    matrix[: len(turn), : len(turn)] = 0
    for new, (old, flipped) in enumerate(turn):
        matrix[old, [new, 3]] = (-1, shape[old] - 1) if flipped else (1, 0)
    return matrix
