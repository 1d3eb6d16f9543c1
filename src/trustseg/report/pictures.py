"""Still pictures of one slice with outlines on it, drawn as SVG by templates/parts.html."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from contourpy import contour_generator

from trustseg.arrays import IGNORE, marked_by_any
from trustseg.report.display import Display, IntensityWindow
from trustseg.report.review.packing import data_uri

PICTURE_SIDE = 1024  # the `max_side` of a Display for still pictures


@dataclass(frozen=True)
class Stroke:
    path: str
    colour: str
    bold: bool = False


class Scene:
    """One slice, cropped to the neighbourhood of whatever `planes` mark on it."""

    def __init__(self, display: Display, index: int, planes: np.ndarray | Sequence[np.ndarray]) -> None:
        self.crop = _crop_around(marked_by_any(planes), display.pixel)
        channel = display.channels()[0]
        self.pixels = IntensityWindow.measure(channel, display).windowed(channel[index][self.crop])
        self.rows, self.columns = self.pixels.shape[:2]
        self.aspect = round(self.columns * display.pixel[1] / (self.rows * display.pixel[0]), 4)
        self.where = display.slice_label(index)

    @property
    def image(self) -> str:
        return data_uri(self.pixels, lossless=self.pixels.size <= 128 * 128)

    def paths(self, plane: np.ndarray) -> dict[int, str]:
        """An SVG path for each class on the plane."""
        return {value: "".join(map(_path, loops)) for value, loops in contours(plane[self.crop]).items()}

    def strokes(self, plane: np.ndarray, colour: str, bold: bool = False) -> list[Stroke]:
        return [Stroke(path, colour, bold) for path in self.paths(plane).values()]


def differing(mask: np.ndarray, others: Iterable[np.ndarray]) -> np.ndarray:
    """Return where any of the other masks differs from `mask`, leaving out the pixels that either ignores."""
    found = np.zeros(mask.shape, dtype=bool)
    for other in others:
        found |= (other != mask) & (other != IGNORE)
    return found & (mask != IGNORE)


def contours(plane: np.ndarray) -> dict[int, list[np.ndarray]]:
    """Trace each foreground class as closed loops of (x, y), with pixel centres at whole numbers."""
    loops = {}
    for value in np.unique(plane).tolist():
        if value not in (0, IGNORE):
            lines = contour_generator(z=np.pad(plane == value, 1), line_type="Separate").lines(0.5)
            loops[int(value)] = [np.asarray(line) - 1 for line in lines]
    return loops


def _path(loop: np.ndarray) -> str:
    moves = np.diff(loop, axis=0)
    turns = np.concatenate([[True], np.diff(moves, axis=0).any(axis=1), [False]])
    return "M" + " ".join(f"{x:g},{y:g}" for x, y in (loop[turns] + 0.5).tolist()) + "Z"


def _crop_around(marked: np.ndarray, pixel: tuple[float, float]) -> tuple[slice, ...]:
    """Return a square crop around the marks, with a margin, kept inside the slice."""
    if not marked.any():
        return slice(None), slice(None)
    spans = [np.flatnonzero(marked.any(axis=axis))[[0, -1]] + (0, 1) for axis in (1, 0)]
    side = 1.6 * max((stop - start) * size for (start, stop), size in zip(spans, pixel, strict=True))
    crop = []
    for (start, stop), size, limit in zip(spans, pixel, marked.shape, strict=True):
        length = min(limit, round(max(side, 36 * min(pixel)) / size) or 1)
        first = int(np.clip((start + stop - length) // 2, 0, limit - length))
        crop.append(slice(first, first + length))
    return tuple(crop)
