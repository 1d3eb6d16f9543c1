"""Bringing a mask onto its image's grid: whole, turned like a photo, or as a block that covers part of it."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import PIL.ExifTags
import PIL.Image

from trustseg.errors import InputError
from trustseg.io.formats.picture import known_orientation, upright
from trustseg.io.geometry import TOLERANCE, Geometry, align, alignment_note
from trustseg.io.image import Image
from trustseg.io.masks.mask import RawMask


@dataclass(frozen=True)
class Block:
    """Voxels in the axis order of the image, whose grid has three axes here even if it is 2D."""

    array: np.ndarray
    corner: np.ndarray  # the index in the image of its first voxel; may lie outside


def image_name(image: Image) -> str:
    return str(image.source or "(an array)")


def grid_shape(image: Image) -> tuple[int, ...]:
    """The image's shape with the third axis that its affine gives a 2D image."""
    return (*image.geometry.shape, 1)[:3]


def onto_image(mask: RawMask, grid: Geometry, image: Image, path: Path) -> RawMask:
    """Accept, reorient or refuse a mask that covers the whole image."""
    if grid.affine is None and len(grid.shape) == 2 and image.orientation > 1:
        mask = _like_photo(mask, image.orientation, image.geometry.shape, path)
        grid = replace(grid, shape=mask.array.shape)
    mask = _mapped(mask, lambda array: align(array, grid, image.geometry, str(path), image_name(image)))
    note = alignment_note(grid, image.geometry)
    return replace(mask, notes=(*mask.notes, note)) if note else mask


def as_block(array: np.ndarray, affine: np.ndarray, image: Image, path: Path) -> Block:
    """Lay voxels along the image's axes. Refuses those whose centres are not the centres of the image's voxels."""
    array = array.reshape((*array.shape, 1)[:3])
    to_image = to_voxels(image, path) @ affine
    steps = to_image[:3, :3] * (np.array(array.shape) > 1)
    order = max(itertools.permutations(range(3)), key=lambda order: np.abs(steps[:, order]).trace())
    exact = np.zeros((3, 4))
    exact[range(3), order] = np.where(steps[range(3), order] < 0, -1, 1)
    exact[:, 3] = np.rint(to_image[:3, 3])
    corners = np.array([(*c, 1) for c in itertools.product(*((0, size - 1) for size in array.shape))]).T
    error = np.abs((to_image[:3] - exact) @ corners).max()
    if not error <= TOLERANCE:
        raise InputError(
            f"{path} is not on the grid of its image {image_name(image)}: its voxels are up to {error:.3g} voxels off.",
            "Check that it belongs to this image, and export it with that image as the reference volume.",
        )
    flipped = tuple(axis for axis in range(3) if exact[axis, order[axis]] < 0)
    return Block(np.flip(array.transpose(order), flipped), (exact @ corners).min(axis=1).astype(int))


def window(block: Block, image: Image, path: Path) -> tuple[tuple[slice, ...], np.ndarray]:
    """Where a block lies in the image, and its voxels there. Refuses a block that was shifted or would be cut."""
    shape, sides = np.array(grid_shape(image)), np.array(block.array.shape)
    start, stop = np.clip(block.corner, 0, shape), np.clip(block.corner + sides, 0, shape)
    inside = block.array[tuple(map(slice, start - block.corner, stop - block.corner))]
    lost = np.count_nonzero(block.array) - (np.count_nonzero(inside) if (start < stop).all() else 0)
    if lost or block.corner[sides == shape].any():
        cause = f"{lost:,} of its voxels are outside" if lost else f"it is {np.abs(block.corner).max()} voxels away"
        raise elsewhere(path, image, cause)
    return tuple(map(slice, start, stop)), inside


def to_voxels(image: Image, path: Path) -> np.ndarray:
    """4×4, from RAS millimetres to the image's indices."""
    if image.geometry.affine is None:
        raise InputError(
            f"{path} is placed in the patient's space, but its image {image_name(image)} has no position there.",
            "Give the scan that it was drawn on, as DICOM, NIfTI, NRRD or MetaImage.",
        )
    return np.linalg.inv(image.geometry.affine)


def elsewhere(path: Path, image: Image, cause: str) -> InputError:
    return InputError(
        f"{path} does not lie on its image {image_name(image)}: {cause}.", "Give the scan that it was drawn on."
    )


def _like_photo(mask: RawMask, orientation: int, shape: tuple[int, ...], path: Path) -> RawMask:
    """A mask without an orientation of its own was drawn on the photo as shown, or as stored. Its size may tell."""
    sideways = orientation >= 5 and shape[0] != shape[1]
    if _orientation(path) > 1 or (sideways and mask.array.shape != shape[::-1]):
        return mask
    if sideways:
        mask = _mapped(mask, lambda array: upright(array, orientation))
        note = "It has the size of its photo as stored, so it was turned upright with the photo."
    else:
        note = (
            "Its photo is turned by an EXIF orientation, and its size can't tell whether it was drawn before or after "
            "that. It was taken as drawn on the upright photo. Check an overlay."
        )
    return replace(mask, notes=(*mask.notes, note))


def _orientation(path: Path) -> int:
    with warnings.catch_warnings(action="ignore"):
        try:
            with PIL.Image.open(path) as opened:
                return known_orientation(opened.getexif().get(PIL.ExifTags.Base.Orientation))
        except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):  # not a photo
            return 1


def _mapped(mask: RawMask, move: Callable[[np.ndarray], np.ndarray]) -> RawMask:
    return replace(mask, array=move(mask.array), ignored=None if mask.ignored is None else move(mask.ignored))
