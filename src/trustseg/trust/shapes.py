"""Whether an outline has an unusual size, place or number of parts, beside those of the held-out cases."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np
import scipy

from trustseg.arrays import class_boxes, class_pixels, connected_parts
from trustseg.geometry import Geometry
from trustseg.metrics.undefined import group_weights
from trustseg.runtime.parallel import in_threads

ODD_PLACE = "lies in an unusual place"
_SPECK = 0.02  # a part with a smaller share of its class is not counted
_LEAST_GROUPS = 9
_FALSE_ALARMS = 0.008  # of a mask, over all its classes and figures, if those were normal. Real ones give more
_LEAST_REACH = (math.log(1.5), math.log(2.01), 0.1, 0.1, 0.1)

# The log of the size, the log of the number of parts, and the centre as a share of each canonical axis.
Shape = tuple[float, ...]


def measure_shapes(mask: np.ndarray, classes: int, grid: Geometry) -> list[Shape | None]:
    """For each foreground class; None where the mask has none."""
    mask = grid.to_canonical(mask)
    boxes = class_boxes(mask)

    def of_class(label: int) -> Shape | None:
        if label not in boxes:
            return None
        return _shape(class_pixels(mask, label, boxes[label]), boxes[label], mask.shape, grid.voxel_size or 1)

    return in_threads(of_class, range(1, classes), mask.size)


def _shape(marked: np.ndarray, box: tuple[slice, ...], sides: Sequence[int], each: float) -> Shape:
    parts = np.bincount(connected_parts(marked)[marked])
    centre = []
    for axis, (span, side) in enumerate(zip(box, sides, strict=True)):
        counts = marked.sum(tuple(other for other in range(marked.ndim) if other != axis), np.int32)
        centre.append(float(np.average(np.arange(span.start, span.stop) + 0.5, weights=counts)) / side)
    return math.log(parts.sum() * each), math.log(max(np.sum(parts >= _SPECK * parts.sum()), 1)), *centre


@dataclass(frozen=True)
class UsualShape:
    """Of one class. Without a mean, nothing is unusual."""

    mean: Shape = ()
    reach: Shape = ()
    always: bool = False  # whether every held-out outline had the class
    unit: str = ""  # of the size, as `Geometry.size_unit` names it, if all held-out images had the same

    @classmethod
    def of(
        cls, shapes: Sequence[Shape | None], groups: Sequence[str], units: Set[str] = frozenset(), classes: int = 1
    ) -> "UsualShape":
        """Fit one class's usual shape, with each group counting once. `classes` is how many the structure has."""
        showing = [group for shape, group in zip(shapes, groups, strict=True) if shape]
        if (count := len(set(showing))) < _LEAST_GROUPS:
            return cls()
        values, weights = np.array([shape for shape in shapes if shape]), group_weights(showing)
        mean = np.average(values, 0, weights)
        variance = weights @ (values - mean) ** 2 / (count - 1)
        rarity = _FALSE_ALARMS / (2 * len(mean) * classes)
        spread = scipy.stats.t.isf(rarity, count - 1) * np.sqrt(variance * (1 + 1 / count))
        reach = np.maximum(spread, _LEAST_REACH[: len(spread)])
        return cls(tuple(mean.tolist()), tuple(reach.tolist()), all(shapes), min(units) if len(units) == 1 else "")

    def in_own_unit(self, shape: Shape | None, unit: str, pixels: float) -> Shape | None:
        """A shape whose size is in `unit`. Without a spacing its size in millimetres is unknown, and taken as usual."""
        if shape is None or self.unit in ("", unit):
            return shape
        return self.mean[0] if self.unit.startswith("mm") else math.log(pixels), *shape[1:]

    def oddity(self, shape: Shape | None) -> str:
        """What is unusual, in words that follow "The outline"; else nothing."""
        if shape is None:
            return "is missing, though every held-out case had one" if self.always else ""
        off = [value - mean for value, mean in zip(shape, self.mean, strict=False)]
        beyond = [abs(one) > reach for one, reach in zip(off, self.reach, strict=False)]
        if not any(beyond):
            return ""
        if beyond[0]:
            return f"is unusually {'large' if off[0] > 0 else 'small'}: {math.exp(off[0]):.2g} times the usual size"
        if beyond[1]:
            parts, usual = round(math.exp(shape[1])), round(math.exp(self.mean[1]))
            return f"has {parts} part{'s' if parts > 1 else ''}, where the usual number is {usual}"
        return ODD_PLACE
