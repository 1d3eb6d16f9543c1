"""Line charts, laid out here and drawn as SVG by templates/parts.html, in the page's own type and colours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

MAX_POINTS = 400
LEAST_RANGE = 0.1  # of a score from 0 to 1. On a shorter axis, a gap of 0.001 would look like a real one


@dataclass(frozen=True)
class Line:
    label: str
    x: ArrayLike
    y: ArrayLike
    style: str = "main"  # "main", "second", "baseline" or "ideal": a class in static/base.css. Add "points" for no line
    dots: bool = False


@dataclass(frozen=True)
class Axis:
    title: str
    span: tuple[float, float] | None = None  # None fits the data
    percent: bool = False
    least: float = LEAST_RANGE  # that an axis fitted to the data covers


class Chart:
    """Pixel positions of a chart's lines and ticks. Points that are not finite are left out."""

    def __init__(
        self,
        lines: Sequence[Line],
        x: Axis,
        y: Axis,
        size: tuple[int, int] = (440, 270),
        mark: tuple[float, str] | None = None,
    ) -> None:
        self.x, self.y = x, y
        self.width, self.height = size
        self.left, self.right = 42, self.width - 18
        self.top, self.bottom = 26 if y.title else 8, self.height - (40 if x.title else 20)
        points = [_finite(line) for line in lines]
        every = np.concatenate(points)
        self._x_ticks = _ticks(x, every[:, 0], self.width // 80)
        self._y_ticks = _ticks(y, every[:, 1], max(2, self.height // 55))
        self.x_ticks = [(self._across(tick), _label(tick, x, self._x_ticks)) for tick in self._x_ticks]
        self.y_ticks = [(self._down(tick), _label(tick, y, self._y_ticks)) for tick in self._y_ticks]
        self.mark = (self._across(mark[0]), mark[1]) if mark else None
        self.lines = [
            (line, [(self._across(a), self._down(b)) for a, b in finite])
            for line, finite in zip(lines, points, strict=True)
            if len(finite)
        ]

    def _across(self, value: float) -> float:
        return round(float(np.interp(value, self._x_ticks[[0, -1]], (self.left, self.right))), 1)

    def _down(self, value: float) -> float:
        return round(float(np.interp(value, self._y_ticks[[0, -1]], (self.bottom, self.top))), 1)


def widened(low: float, high: float, least: float) -> tuple[float, float]:
    """Widen a range about its middle to a length of at least `least`. One that lies within 0 to 1 stays there."""
    if high - low >= least:
        return low, high
    start = (low + high - least) / 2
    if low >= 0 and high <= 1:
        start = max(0, min(start, 1 - least))
    return start, start + least


def _finite(line: Line) -> np.ndarray:
    points = np.column_stack([np.asarray(line.x, dtype=float), np.asarray(line.y, dtype=float)])
    points = points[np.isfinite(points).all(axis=1)]
    return points[np.linspace(0, len(points) - 1, min(len(points), MAX_POINTS)).round().astype(int)]


def _ticks(axis: Axis, values: np.ndarray, count: int) -> np.ndarray:
    """Return about `count` ticks at round values that cover the axis."""
    low, high = axis.span or (widened(values.min(), values.max(), axis.least) if len(values) else (0, 1))
    if math.isclose(low, high, rel_tol=1e-3, abs_tol=1e-6):
        margin = abs(high) / 20 or 0.05
        low, high = low - margin, high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / count))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * count >= (high - low) * 0.8)
    return np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step


def _label(tick: float, axis: Axis, ticks: np.ndarray) -> str:
    step = (ticks[1] - ticks[0]) * (100 if axis.percent else 1)
    digits = max(0, -math.floor(math.log10(step) + 1e-9))
    return f"{tick:z.{digits}%}" if axis.percent else f"{tick:z,.{digits}f}"
