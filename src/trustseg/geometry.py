"""Where an array's voxels lie in space, and how to bring one grid onto another."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trustseg.errors import InputError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
TOLERANCE = 1 / 3  # voxels by which a corner may be off: above headers' rounding, below a half-voxel shift
_SQUARE = 1e-4  # the cosine up to which two axes count as square to each other; ITK allows no more
THICK = 1.5  # slices this many times thicker than every other spacing set the plane of view

# A turn lists, for each new axis, the old axis it comes from and whether that is flipped.
Turn = tuple[tuple[int, bool], ...]
# For the plane across each RAS axis: the RAS axes that run down and to the right. Both are viewed from + to -.
_VIEWS = {0: (2, 1), 1: (2, 0), 2: (1, 0)}


@dataclass(frozen=True, eq=False)
class Alternative:
    """Where other programs take the same voxels to lie. Masks drawn in those programs carry that position."""

    affine: np.ndarray
    how: str  # completes "It was matched with its image ..."
    itk: bool = False  # ITK, and so 3D Slicer and ITK-SNAP, read the file this way


@dataclass(frozen=True, eq=False)
class Geometry:
    """The grid of a 2D or 3D array. Everything is in the order of the array's own spatial axes."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None  # millimetres, where known
    affine: np.ndarray | None = None  # 4×4, from array index (padded with 0 in 2D) to RAS millimetres, where known
    # False for (slice, row, column), True for NIfTI's (column, row, slice), None for a bare array, which may be either.
    columns_first: bool | None = False
    alternatives: tuple[Alternative, ...] = ()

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
    def size_unit(self) -> str:
        if len(self.shape) == 2:
            return "mm²" if self.spacing else "px"
        return "mm³" if self.spacing else "voxels"

    @property
    def length_unit(self) -> str:
        return "mm" if self.spacing else "px"

    @property
    def steps(self) -> np.ndarray | None:
        """(ndim, 3): the millimetres that one index along each axis moves. `indices @ steps` keeps true distances."""
        if self.spacing is None:
            return None
        axes = np.eye(3) if self.affine is None else self.affine[:3, :3].T
        return (axes / np.linalg.norm(axes, axis=1, keepdims=True))[: len(self.shape)] * np.c_[list(self.spacing)]

    @property
    def is_sheared(self) -> bool:
        """Whether the slices are stacked at a slant, as those of a tilted gantry are."""
        if self.affine is None:
            return False
        axes = self.affine[:3, :3] / np.linalg.norm(self.affine[:3, :3], axis=0)
        return not np.allclose(axes.T @ axes, np.eye(3), atol=_SQUARE)

    def or_at(self, other: "Geometry", how: str, itk: bool = False) -> "Geometry":
        """Add the position of `other` to this grid's alternatives, if it is a different one."""
        if self.affine is None or other.affine is None:
            return self
        corners = corners_of(self.shape)
        if np.abs(np.linalg.solve(self.affine, other.affine) @ corners - corners).max() <= TOLERANCE:
            return self
        return replace(self, alternatives=(*self.alternatives, Alternative(other.affine, how, itk)))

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
            tuple(replace(each, affine=each.affine[:, [*kept, flat, 3]]) for each in self.alternatives),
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
        return _turned(array, self.display_turn())

    def to_display_slices(self, array: np.ndarray) -> np.ndarray:
        """Return `to_display` as (..., slices, rows, columns) in 2D too, where there is one slice."""
        return self.to_display(array) if len(self.shape) == 3 else self.to_display(array)[..., None, :, :]

    @property
    def display_spacing(self) -> tuple[float, ...] | None:
        return self.spacing and tuple(self.spacing[old] for old, _ in self.display_turn())

    def _canonical_turn(self) -> Turn:
        if self.affine is None or len(self.shape) == 2:
            return _plain_turn(len(self.shape), reverse=False)
        return _nearest_turn(self.affine[:3, :3])

    def display_turn(self) -> Turn:
        """For each axis of `to_display`, the array's own axis and whether that is flipped."""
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


def corners_of(shape: Sequence[int]) -> np.ndarray:
    """(4, 8): the indices of a grid's corner voxels, as columns for an affine."""
    return np.array([(*c, 1) for c in itertools.product(*((0, size - 1) for size in (*shape, 1)[:3]))]).T


def lacks_height(affine: np.ndarray) -> bool:
    """Whether a slice comes from a plain 2D file, which can't say at which height it lies."""
    return np.allclose(np.abs(affine[2]), [0, 0, 1, 0])


def without_shear(affine: np.ndarray, across: int) -> np.ndarray:
    """The slices stacked square to their plane, as ITK reads a series. The first slice and the spacings stay."""
    normal = np.cross(affine[:3, (across + 1) % 3], affine[:3, (across + 2) % 3])
    step, square = affine[:3, across], affine.copy()
    square[:3, across] = normal * np.sign(normal @ step) * np.linalg.norm(step) / np.linalg.norm(normal)
    return square


def positions(geometry: Geometry, onto: Geometry) -> list[Alternative]:
    """Where a grid lies in the space of `onto` by each pair of their positions. The main pair is first."""
    if geometry.affine is None or onto.affine is None:
        return []
    return [
        Alternative(onto.affine @ np.linalg.solve(theirs.affine, ours.affine), theirs.how or ours.how, theirs.itk)
        for theirs in (Alternative(onto.affine, ""), *onto.alternatives)
        for ours in (Alternative(geometry.affine, ""), *geometry.alternatives)
    ]


def position_note(position: Alternative) -> str:
    return position.how and f"It was matched with its image {position.how}. Check an overlay."


def align(array: np.ndarray, geometry: Geometry, onto: Geometry, name: str, image_name: str) -> np.ndarray:
    """Bring (..., *geometry.shape) onto another grid by flips and transposes, or raise InputError. Never resamples.

    Where both grids have a position, their corners must meet within TOLERANCE. Otherwise they are matched by shape.
    """
    leading = array.shape[: array.ndim - len(geometry.shape)]
    geometry, target = geometry.squeezed(), onto.squeezed()
    array = array.reshape(leading + geometry.shape)
    return _turned(array, _match(geometry, target, name, image_name)[0]).reshape(leading + onto.shape)


def alignment_note(geometry: Geometry, onto: Geometry) -> str | None:
    """What `align` assumed of two grids that it accepts."""
    return _match(geometry.squeezed(), onto.squeezed(), "It", "")[1] or None


def describe_size(geometry: Geometry) -> str:
    """Width × height (× slices), as viewers give it."""
    return "×".join(map(str, geometry.shape if geometry.columns_first else geometry.shape[::-1]))


def size_error(geometry: Geometry, onto: Geometry, name: str, image_name: str, more: str = "") -> InputError:
    fix = "Export the mask at the image's size."
    if len(onto.shape) == 3 and len(geometry.shape) == 2 and onto.affine is None:
        fix = (
            "The image was read as slices. If they are channels, save it with its axes named, such as a TIFF with "
            "the axes CYX. Otherwise give a mask with every slice."
        )
    return InputError(
        f"{name} is {describe_size(geometry)}, but its image {image_name} is {describe_size(onto)}{more}.", fix
    )


def _match(geometry: Geometry, onto: Geometry, name: str, image_name: str) -> tuple[Turn, str]:
    """The turn that brings a grid onto another, and what was assumed."""
    if sorted(geometry.shape) != sorted(onto.shape):
        raise size_error(geometry, onto, name, image_name)
    if onto.affine is None or geometry.affine is None:
        return _turn_by_shape(geometry, onto, name, image_name), _shape_note(geometry, onto)
    fitting, errors = [], []
    for each in positions(geometry, onto):
        try:
            turn = _turn_by_position(geometry, each.affine, onto, onto.affine, name, image_name)
            fitting.append((turn, position_note(each)))
        except InputError as error:
            errors.append(error)
    if not fitting:
        raise errors[0]
    # Two positions that mirror each other both fit. Programs save a mask in the voxel order of its image.
    unturned = _plain_turn(len(onto.shape), reverse=geometry.columns_first != onto.columns_first)
    return next((each for each in fitting if each[0] == unturned), fitting[0])


def _shape_note(geometry: Geometry, onto: Geometry) -> str:
    either_way = {geometry.columns_first, onto.columns_first} == {True, False} and onto.shape == onto.shape[::-1]
    note = ""
    if len(onto.shape) == 3 and onto.affine is not None:
        note += "It has no position, so the order of its slices, rows and columns was assumed. "
    if either_way:
        note += "NIfTI's first axis was matched with the other file's columns, as 3D Slicer does. "
    return f"{note}Check an overlay." if note else ""


def _turn_by_shape(geometry: Geometry, onto: Geometry, name: str, image_name: str) -> Turn:
    orders = {geometry.columns_first, onto.columns_first}
    usual = orders == {True, False}
    # Whether a picture made from a NIfTI array, or a bare volume, has its axes reversed depends on who saved it.
    either = len(orders) == 2 and (True in orders or len(onto.shape) == 3)
    for reverse in (usual, not usual) if either else (usual,):
        if (geometry.shape[::-1] if reverse else geometry.shape) == onto.shape:
            return _plain_turn(len(onto.shape), reverse)
    raise size_error(geometry, onto, name, image_name)


def _turn_by_position(
    geometry: Geometry, affine: np.ndarray, onto: Geometry, onto_affine: np.ndarray, name: str, image_name: str
) -> Turn:
    ndim = len(onto.shape)
    to_image = np.linalg.inv(onto_affine) @ affine
    turn = _nearest_turn(to_image[:ndim, :ndim])
    fits = tuple(geometry.shape[old] for old, _ in turn) == onto.shape
    if not fits and describe_size(geometry) != describe_size(onto):
        raise size_error(geometry, onto, name, image_name)
    corners = corners_of(onto.shape)
    shift = to_image @ _index_map(turn, geometry.shape) @ corners - corners
    if ndim == 2 and (lacks_height(affine) or lacks_height(onto_affine)):
        shift[2] = 0
    if fits and np.abs(shift).max() <= TOLERANCE:
        return turn
    distance = np.linalg.norm(onto_affine @ shift, axis=0).max()
    cause = f"its corners are up to {distance:.4g} mm ({np.linalg.norm(shift, axis=0).max():.4g} voxels) away"
    fix = "Check that it belongs to this image, and export it on the image's grid."
    if np.allclose(np.abs(affine), np.eye(4)):
        fix = "It seems to have been saved without a position. Save it with the image's affine."
    raise InputError(f"{name} does not lie on its image {image_name}: {cause if fits else 'it is turned'}.", fix)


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
    steps = [1] * lead + [-1 if flipped else 1 for _, flipped in turn]
    return array[tuple(slice(None, None, step) for step in steps)]


def _index_map(turn: Turn, shape: tuple[int, ...]) -> np.ndarray:
    """4×4, from an index of the turned array to the index of the same voxel before the turn."""
    matrix = np.eye(4)
    matrix[: len(turn), : len(turn)] = 0
    for new, (old, flipped) in enumerate(turn):
        matrix[old, [new, 3]] = (-1, shape[old] - 1) if flipped else (1, 0)
    return matrix
