"""Bringing a mask onto its image's grid: whole, turned like a photo, or as a block that covers part of it."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image

from trustseg.errors import InputError
from trustseg.geometry import (
    TOLERANCE,
    Geometry,
    align,
    alignment_note,
    corners_of,
    lacks_height,
    position_note,
    positions,
    size_error,
)
from trustseg.image import Image
from trustseg.io.formats.dicom_series import Layout
from trustseg.io.formats.picture import exif_orientation, upright
from trustseg.io.masks.mask import RawMask
from trustseg.io.sniff import sniff


def image_name(image: Image) -> str:
    return str(image.source or "(an array)")


def grid_shape(image: Image) -> tuple[int, ...]:
    """The image's shape with the third axis that its affine gives a 2D image."""
    return (*image.geometry.shape, 1)[:3]


def onto_image(mask: RawMask, grid: Geometry, image: Image, path: Path) -> RawMask:
    """Accept, reorient or refuse a mask. One that was cropped is put in its place."""
    if is_cropped(grid, image):
        _check_own_position(grid, image, path)
        at, assumed = crop_position(mask.array, grid, image, path)
        note = "It is not of its image's size, so it was put at its position, with background around it."
        return _noted(_mapped(mask, lambda array: in_place(array, at, image, path)), note, assumed)
    if grid.affine is None and len(grid.shape) == 2 and image.orientation > 1:
        mask = _like_photo(mask, image.orientation, image.geometry.shape, path)
        grid = replace(grid, shape=mask.array.shape)
    mask = _mapped(mask, lambda array: align(array, grid, image.geometry, str(path), image_name(image)))
    mask = _noted(mask, alignment_note(grid, image.geometry))
    if grid.affine is None and isinstance(image.header, Layout) and image.geometry.affine is not None:
        return _in_slice_order(mask, image.header, path)
    return mask


def is_cropped(grid: Geometry, image: Image) -> bool:
    """Whether only its position can bring a mask onto its image, since their sizes differ."""
    onto = image.geometry
    return bool(positions(grid, onto)) and sorted(grid.squeezed().shape) != sorted(onto.squeezed().shape)


def crop_position(array: np.ndarray, grid: Geometry, image: Image, path: Path) -> tuple[np.ndarray, str]:
    """The affine that lays a cropped mask on its image's voxels, and what was assumed.

    Where the image has two positions, ITK's is tried first, since it is ITK programs that crop masks.
    """
    errors = []
    for each in sorted(positions(grid, image.geometry), key=lambda each: bool(grid.alternatives) or not each.itk):
        try:
            window(array, each.affine, image, path)
            return each.affine, position_note(each)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def in_place(array: np.ndarray, affine: np.ndarray, image: Image, path: Path) -> np.ndarray:
    """A cropped mask on the image's whole grid."""
    where, voxels = window(array, affine, image, path)
    whole = np.zeros(grid_shape(image), array.dtype)
    whole[where] = voxels
    return whole.reshape(image.geometry.shape)


def window(array: np.ndarray, affine: np.ndarray, image: Image, path: Path) -> tuple[tuple[slice, ...], np.ndarray]:
    """Where voxels lie on the image's `grid_shape`, and those voxels along its axes.

    Refuses them if their centres are not the centres of the image's voxels, or if they were shifted or would be cut.
    """
    array = array.reshape((*array.shape, 1)[:3])
    to_image = to_voxels(image, path) @ affine
    steps = to_image[:3, :3] * (np.array(array.shape) > 1)
    order = max(itertools.permutations(range(3)), key=lambda order: np.abs(steps[:, order]).trace())
    exact = np.zeros((3, 4))
    exact[range(3), order] = np.where(steps[range(3), order] < 0, -1, 1)
    exact[:, 3] = np.rint(to_image[:3, 3])
    corners = corners_of(array.shape)
    error = np.abs((to_image[:3] - exact) @ corners).max()
    if not error <= TOLERANCE:
        raise InputError(
            f"{path} is not on the grid of its image {image_name(image)}: its voxels are up to {error:.3g} voxels off.",
            "Check that it belongs to this image, and export it with that image as the reference volume.",
        )
    flipped = tuple(axis for axis in range(3) if exact[axis, order[axis]] < 0)
    block, corner = np.flip(array.transpose(order), flipped), (exact @ corners).min(axis=1).astype(int)
    shape, sides = np.array(grid_shape(image)), np.array(block.shape)
    start, stop = np.clip(corner, 0, shape), np.clip(corner + sides, 0, shape)
    inside = block[tuple(map(slice, start - corner, stop - corner))]
    lost = np.count_nonzero(block) - (np.count_nonzero(inside) if (start < stop).all() else 0)
    if lost or corner[sides == shape].any():
        cause = f"{lost:,} of its voxels are outside" if lost else f"it is {np.abs(corner).max()} voxels away"
        raise elsewhere(path, image, cause)
    return tuple(map(slice, start, stop)), inside


def to_voxels(image: Image, path: Path) -> np.ndarray:
    """4×4, from RAS millimetres to the image's indices."""
    if image.geometry.affine is None:
        cause = f"{path} is placed in the patient's space, but its image {image_name(image)} has no position there."
        raise InputError(cause, "Give the scan that it was drawn on, as DICOM, NIfTI, NRRD or MetaImage.")
    return np.linalg.inv(image.geometry.affine)


def elsewhere(path: Path, image: Image, cause: str) -> InputError:
    return InputError(
        f"{path} does not lie on its image {image_name(image)}: {cause}.", "Give the scan that it was drawn on."
    )


def _check_own_position(grid: Geometry, image: Image, path: Path) -> None:
    """Refuse a smaller mask without an origin of its own, which is more likely one of another scan than a crop."""
    onto, affine = image.geometry, np.asarray(grid.affine)
    names = (str(path), image_name(image))
    if len(grid.shape) < len(onto.shape) and lacks_height(affine):
        raise size_error(grid, onto, *names)
    starts = [to_voxels(image, path) @ each.affine[:, 3] for each in positions(grid, onto)]
    if not affine[:3, 3].any() or any(np.abs(start[:3]).max() <= TOLERANCE for start in starts):
        raise size_error(grid, onto, *names, ", and it has no origin of its own to show that it is a part of it")


def _in_slice_order(mask: RawMask, layout: Layout, path: Path) -> RawMask:
    """Reverse an ImageJ stack where needed: it follows a series' instance numbers, and we sort by position."""
    if not layout.descends:
        return mask
    against = "The instance numbers of its image run against the slices' positions."
    if sniff(path) == "tiff":
        import tifffile

        with tifffile.TiffFile(path) as file:
            if file.is_imagej:
                note = f"{against} It is an ImageJ stack, so its slices were taken in the order of the instances."
                return _noted(_mapped(mask, lambda array: array[::-1]), note)
    return _noted(mask, f"{against} Its slices were taken in order of position: reverse them if they follow the files.")


def _noted(mask: RawMask, *notes: str | None) -> RawMask:
    return replace(mask, notes=(*mask.notes, *filter(None, notes)))


def _like_photo(mask: RawMask, orientation: int, shape: tuple[int, ...], path: Path) -> RawMask:
    """Turn a mask upright with its photo, if its size shows that it was drawn on the photo as stored."""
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
    return _noted(mask, note)


def _orientation(path: Path) -> int:
    try:
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path) as opened:
            return exif_orientation(opened)
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):  # not a photo
        return 1


def _mapped(mask: RawMask, move: Callable[[np.ndarray], np.ndarray]) -> RawMask:
    return replace(mask, array=move(mask.array), ignored=None if mask.ignored is None else move(mask.ignored))
