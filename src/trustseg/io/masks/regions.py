"""Outlines and run lengths to pixels. Pixel (row, column) covers x from column to column + 1, and y likewise."""

import base64
import io
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

Size = tuple[int, int]  # rows, columns

_FARTHEST = 1e6  # pixels; drawing libraries allocate by an outline's length


def as_points(values: ArrayLike) -> np.ndarray:
    """Coordinates as (N, 2) floats, x then y."""
    points = np.asarray(values, dtype=np.float64).reshape(-1, 2)
    if not (np.abs(points) < _FARTHEST).all():
        raise ValueError("a point is not a number, or lies far outside the image")
    return points


def fill_polygon(outline: ArrayLike, size: Size) -> np.ndarray:
    """The pixels whose centres lie inside a closed outline, by the even-odd rule."""
    rows, columns = size
    start = as_points(outline) - 0.5
    end = np.roll(start, -1, axis=0)
    # An edge crosses the rows from its upper end, included, to its lower end, excluded, so a corner counts once.
    first, stop = np.clip(np.ceil(np.sort([start[:, 1], end[:, 1]], axis=0)), 0, rows).astype(np.intp)
    counts = stop - first
    edge = np.repeat(np.arange(len(start)), counts)
    row = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    column = np.clip(np.ceil(x0 + (row - y0) * (x1 - x0) / (y1 - y0)), 0, columns).astype(np.intp)
    flips = np.zeros((rows, columns + 1), dtype=bool)
    np.logical_xor.at(flips, (row, column), True)
    return np.logical_xor.accumulate(flips, axis=1)[:, :columns]


def turn(points: ArrayLike, degrees: float, pivot: ArrayLike) -> np.ndarray:
    """Turn points about a pivot, clockwise as seen on a screen."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centre = as_points(pivot)
    return (as_points(points) - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def box_outline(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return as_points([left, top, right, top, right, bottom, left, bottom])


def ellipse_outline(centre: ArrayLike, radii: ArrayLike, degrees: float) -> np.ndarray:
    """An ellipse as a polygon, true to a hundredth of a pixel up to a radius of 2,000."""
    angles = np.linspace(0, 2 * np.pi, 1024, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return turn(circle * as_points(radii) + as_points(centre), degrees, centre)


def expand_runs(runs: Sequence[int], size: Size) -> np.ndarray:
    """Runs of outside and inside in turn, outside first, row by row."""
    if sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise ValueError(f"its runs cover {sum(runs):,} pixels, not {size[0] * size[1]:,}")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size)


def open_bitmap(encoded: str, size: Size) -> Image.Image:
    """A picture in base64, which may be a data URL. Its size is held to the image's before it is decoded."""
    try:
        picture = Image.open(io.BytesIO(base64.b64decode(re.split("[,;]", encoded)[-1])))
    except Image.DecompressionBombError as error:
        raise ValueError("its bitmap is larger than the image") from error
    if picture.height > 2 * size[0] or picture.width > 2 * size[1]:
        raise ValueError("its bitmap is larger than the image")
    return picture


def paste(patch: np.ndarray, corner: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    """An array of zeros with `patch` at `corner`, less whatever falls outside."""
    whole = np.zeros(shape, dtype=patch.dtype)
    start = np.clip(corner, 0, shape)
    stop = np.clip(np.add(corner, patch.shape), 0, shape)
    if (start < stop).all():
        whole[tuple(map(slice, start, stop))] = patch[tuple(map(slice, start - corner, stop - corner))]
    return whole
