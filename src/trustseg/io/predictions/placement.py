"""Bringing another model's output onto its image's grid, by resampling where its header places it on another."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from trustseg.arrays import bounding_box
from trustseg.errors import InputError
from trustseg.geometry import TOLERANCE, Geometry, corners_of, describe_size, lacks_height
from trustseg.image import Image
from trustseg.io.masks.mask import MaskRef, OverlapError, RawMask
from trustseg.io.masks.placement import grid_shape, image_name, is_cropped, onto_image
from trustseg.io.masks.read import read_mask, segment_grid
from trustseg.io.predictions.output import Output

RESAMPLED = "Outputs that lie on another grid than their image were resampled onto it, by the position in their header."


def channels_of(output: Output, image: Image) -> tuple[np.ndarray, Geometry]:
    """Return (C, *spatial) and its grid. In a bare array, the channels are the axis that the image lacks."""
    if output.grid is not None:
        return output.whole(), output.grid
    sides = tuple(side for side in image.geometry.shape if side > 1)
    array = np.atleast_1d(output.array.squeeze())
    layouts = [
        each for each in (array[None], array, np.moveaxis(array, -1, 0)) if sorted(each.shape[1:]) == sorted(sides)
    ]
    if not layouts:
        raise InputError(
            f"{output.path} has the shape {output.array.shape}, but its image {image_name(image)} is "
            f"{describe_size(image.geometry)}.",
            "Save it at the image's size. The classes are the first or last axis of an array.",
        )
    channels = min(layouts, key=lambda each: each.shape[1:] != sides)
    return channels, Geometry(channels.shape[1:], columns_first=output.columns_first if len(channels) == 1 else None)


def is_same_grid(grid: Geometry | None, image: Image) -> bool:
    """Whether an array on this grid can be used as it is."""
    onto = image.geometry
    if grid is onto:
        return True
    if grid is None or grid.shape != onto.shape or grid.affine is None or onto.affine is None:
        return False
    corners = corners_of(grid.shape)
    return bool(np.abs(np.linalg.solve(onto.affine, grid.affine) @ corners - corners).max() <= TOLERANCE)


def placed(array: np.ndarray, grid: Geometry, image: Image, path: Path, notes: list[str]) -> np.ndarray:
    """Return (*spatial) labels or one class's probabilities on the image's grid. Beyond their own grid they are 0."""
    if is_same_grid(grid, image):
        return array
    try:
        mask = onto_image(RawMask(array), grid, image, path)
    except InputError:
        if not _header_places_it(grid, image.geometry):
            raise
        notes.append(RESAMPLED)
        return _resampled(array, grid, image)
    notes += [RESAMPLED] if is_cropped(grid, image) else [f"{path}: {note}" for note in mask.notes]
    return mask.array


def placed_segments(ref: MaskRef, image: Image, notes: list[str]) -> RawMask:
    """Read a file of named segments onto the image's grid, by way of its own grid where that is another."""
    try:
        mask = read_mask(ref, image)
    except OverlapError:
        raise
    except InputError:
        grid = segment_grid(ref.path, image)
        if grid is None or not _header_places_it(grid, image.geometry):
            raise
        mask = read_mask(ref, Image(np.broadcast_to(np.uint8(0), (1, *grid.shape)), grid, source=image.source))
        mask = replace(mask, array=placed(mask.array, grid, image, ref.path, notes))
    notes.extend(f"{ref.path}: {note}" for note in mask.notes)
    return mask


def placed_probabilities(stack: np.ndarray, grid: Geometry, image: Image, path: Path, notes: list[str]) -> np.ndarray:
    """Return (K, *spatial) probabilities on the image's grid. Beyond their own grid all is background."""
    if is_same_grid(grid, image):
        return stack
    moved = np.zeros((len(stack), *image.geometry.shape), np.float32)
    moved[0] = 1
    for index in range(1, len(stack)):
        moved[index] = placed(stack[index], grid, image, path, notes)
        moved[0] -= moved[index]
    moved[0].clip(0, out=moved[0])
    return moved


def _header_places_it(grid: Geometry, onto: Geometry) -> bool:
    """Whether a header can be believed. It may be a default, be copied onto a resized array, or be another scan's."""
    if grid.affine is None or onto.affine is None or len(grid.shape) != len(onto.shape):
        return False
    if np.allclose(grid.affine, onto.affine):
        return np.count_nonzero(np.subtract(grid.shape, onto.shape)) == 1
    shares = _share_inside(grid, onto), _share_inside(onto, grid)
    if np.allclose(np.abs(grid.affine), np.eye(4)):
        return sorted(grid.shape) != sorted(onto.shape) and min(shares) > 0.8
    return max(shares) > 0.5


def _to_indices(grid: Geometry, onto: Geometry) -> np.ndarray:
    """Return the affine from the indices of one grid to those of another. A plain 2D file lies at any height."""
    matrix = np.linalg.solve(np.asarray(onto.affine), np.asarray(grid.affine))
    if len(grid.shape) == 2 and (lacks_height(np.asarray(grid.affine)) or lacks_height(np.asarray(onto.affine))):
        matrix[2, 3] = 0
    return matrix


def _share_inside(grid: Geometry, onto: Geometry) -> float:
    """Estimate the share of a grid that lies inside another."""
    steps = [np.linspace(0, side - 1, 9) for side in (*grid.shape, 1)[:3]]
    points = _to_indices(grid, onto) @ np.reshape(np.meshgrid(*steps, [1]), (4, -1))
    sides = np.c_[list((*onto.shape, 1)[:3])]
    return float(((points[:3] >= -0.5) & (points[:3] <= sides - 0.5)).all(0).mean())


def _resampled(array: np.ndarray, grid: Geometry, image: Image) -> np.ndarray:
    """Resample labels by the nearest voxel and probabilities linearly, within the box round what is not 0."""
    from scipy import ndimage

    array = array.reshape((*grid.shape, 1)[:3])
    result = np.zeros(grid_shape(image), array.dtype)
    if (box := bounding_box(array, margin=1)) is None:
        return result.reshape(image.geometry.shape)
    part = array[box]
    from_part = _to_indices(grid, image.geometry)
    from_part[:, 3] = from_part @ [*(side.start for side in box), 1]
    edges = corners_of(np.add(part.shape, 2).tolist()) - np.c_[[1, 1, 1, 0]]
    reach = (from_part @ edges)[:3]
    start = np.floor(reach.min(1)).clip(0, result.shape).astype(int)
    stop = (np.ceil(reach.max(1)) + 1).clip(0, result.shape).astype(int)
    to_part = np.linalg.inv(from_part)
    to_part[:, 3] = to_part @ [*start, 1]
    if (window := result[tuple(map(slice, start, stop))]).size:
        sample = partial(ndimage.affine_transform, matrix=to_part, output_shape=window.shape)
        if array.dtype.kind == "f":
            covered = sample(np.ones(part.shape, np.uint8), order=0, mode="grid-constant")
            window[...] = covered * sample(part, order=1, mode="nearest")
        else:
            window[...] = sample(part, order=0, mode="grid-constant")
    return result.reshape(image.geometry.shape)
