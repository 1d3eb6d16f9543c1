"""What one mask file holds, in a few facts that most files of a study share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from trustseg.arrays import connected_parts, memory_order
from trustseg.study.labels.values import Layer
from trustseg.study.options import label_key

BACKGROUND = ("0", "background", "_background_")
MANY_OBJECTS = 4  # with fewer values in a mask, raters who differ have as likely swapped two classes
_MOST = 0.8
_SPECK = 3  # pixels that are too few for an outline in any mask
_LARGEST_SPECK = 30  # pixels, where they are also under a hundredth of what the mask marks
_LARGE = 2**24  # pixels, above which every second one along each axis is enough to show the pieces
_ALIKE = 4  # the most that the upper quartile of objects' sizes exceeds the lower by


@dataclass(frozen=True, slots=True)
class MaskContents:
    keys: frozenset[str] = frozenset()  # none for a blurred mask
    palette: frozenset[tuple[str, str]] = frozenset()  # (index, colour)
    names: frozenset[str] = frozenset()  # every segment it declares, as spelt, drawn or not
    specks: frozenset[str] = frozenset()  # the unnamed values that cover only a few pixels
    plateaus: frozenset[str] = frozenset()  # the values that were drawn in a blurred mask, as far as they show
    ground: str | None = None  # the commonest value of a mask that has no 0
    overlaps: bool = False
    blurred: bool = False
    fractional: bool = False
    has_halfway: bool = False  # it is blurred, and --threshold 0.5 would cut its outline near half-way
    inverted: bool = False
    on_white: bool = False  # inverted, and not simply black on a bright ground
    pieces: bool = False  # it has several values, and nearly each is one connected piece
    alike: bool = False  # and those pieces are of similar size
    renumbered: bool | None = None  # whether another rater gives those pieces other values; None without one

    @property
    def solid(self) -> frozenset[str]:
        return self.keys - self.specks

    @property
    def outlines(self) -> frozenset[str]:
        """The values that stand out from the mask's ground."""
        return self.solid - {self.ground}


@dataclass(frozen=True, slots=True)
class ListedMask:
    """One mask of a study, as a message names it."""

    case: str
    rater: str
    path: Path
    small_marks: dict[str, str]  # from `Layer.small_marks`

    def position(self, *keys: str) -> str:
        """Say in brackets where the first of these values that is only a small mark lies."""
        return next((f" ({self.small_marks[key]})" for key in keys if key in self.small_marks), "")


MasksByContents = dict[MaskContents, list[ListedMask]]


def describe(layers: Iterable[Layer]) -> tuple[MaskContents, Layer, list[str]]:
    """The contents of a file's layers, the last of those, and the reader's notes."""
    keys: set[str] = set()
    names: set[str] = set()
    notes: list[str] = []
    for layer in layers:
        blurred = layer.is_blurred()
        keys.update(() if blurred else layer.keys())
        names.update((layer.mask.names or {}).values())
        notes += layer.mask.notes
    palette = zip(layer.keys(), layer.keys(True), strict=True) if layer.mask.palette and not blurred else ()
    inverted = not blurred and layer.is_inverted()
    marks: Counter[str] = Counter()
    if not blurred and not layer.mask.names:
        marks.update(dict(zip(layer.keys(), layer.sizes, strict=True)))
    ground = marks.most_common(1)[0][0] if marks and "0" not in marks else None
    del marks["0"]
    speck = max(_SPECK, min(_LARGEST_SPECK, marks.total() / 100))
    pieces = len(marks) > 1 and _in_single_pieces(layer)
    low, high = np.percentile(list(marks.values()), [25, 75]) if pieces else (0, 1)
    contents = MaskContents(
        frozenset(keys),
        frozenset(palette),
        frozenset(name for name in names if label_key(name)),
        frozenset(key for key, size in marks.items() if size <= speck),
        frozenset(layer.plateaus() if blurred and layer.values else ()),
        ground,
        overlaps=layer.overlaps,
        blurred=blurred,
        fractional=not layer.values,
        has_halfway=blurred and layer.has_halfway(),
        inverted=inverted,
        on_white=inverted and (len(layer.values) > 2 or layer.values[0] != 0),
        pieces=pieces,
        alike=bool(high <= _ALIKE * low),
    )
    return contents, layer, list(dict.fromkeys(notes))


def numbered_otherwise(one: Layer, other: Layer) -> bool | None:
    """Whether two masks differ on most of the pixels that both mark. None if there are none."""
    first, second = one.uncropped(one.mask.array), other.uncropped(other.mask.array)
    both = (first != 0) & (second != 0)
    return bool(2 * np.count_nonzero(both & (first != second)) > np.count_nonzero(both)) if both.any() else None


def _in_single_pieces(layer: Layer) -> bool:
    from scipy import ndimage

    if layer.values[0] != 0:
        return False
    array = layer.mask.array.transpose(memory_order(layer.mask.array))
    if array.size > _LARGE:
        array = array[(slice(None, None, 2),) * array.ndim]
    numbers = array if layer.values[-1] < 2**16 else np.searchsorted(layer.values, array)
    split = 0
    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        if box is not None and connected_parts(numbers[box] == number).max() > 1:
            split += 1
            if split > len(layer.values) // 10:
                return False
    return True


def numbers_objects(found: MasksByContents) -> Literal["surely", "probably"] | None:
    """Whether the values number objects. Organs are single pieces too, but keep their values and their count."""
    several = [contents for contents, where in found.items() if len(contents.keys) > 1 for _ in where]

    def mostly(test: Callable[[MaskContents], bool]) -> bool:
        return sum(map(test, several)) >= _MOST * len(several)

    counts = {len(contents.solid) for contents in several}
    if max(counts, default=0) < MANY_OBJECTS or not mostly(lambda contents: contents.pieces):
        return None
    compared = [contents.renumbered for contents in several if contents.renumbered is not None]
    if 2 * sum(compared) > len(compared):
        return "surely"
    values = len(frozenset().union(*(contents.keys for contents in several)))
    counted = mostly(lambda contents: contents.keys == {str(number + 1) for number in range(len(contents.keys))})
    alike = mostly(lambda contents: contents.alike) and (len(counts) >= 3 or max(counts) >= 10)
    return "probably" if alike or (counted and len(counts) >= 4) or values > 3 * max(counts) else None
