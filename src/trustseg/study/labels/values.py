"""The values in one mask file: what they are, whether they look right, and turning them into classes."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from trustseg.arrays import IGNORE, Box, bounding_box, in_c_order
from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io.masks.mask import MaskRef, OverlapError, RawMask
from trustseg.io.masks.read import read_mask
from trustseg.io.masks.values import colour_key, look_up, value_sizes
from trustseg.study.cases import Codebook
from trustseg.study.options import DataOptions, is_colour, is_number, label_key

_SMALL_MARK = 100  # pixels, up to which a value's position is noted
_MOST_SMALL_MARKS = 8  # in one mask
_PLATEAU_SHARE = 0.05  # of a blurred mask's even foreground, from which a value counts as drawn
_SAME_SHADE = 24  # levels within which blurring and compression scatter one value
CROP_FROM = 2**22  # pixels, from which only the part of a mask that holds its marks is kept


@dataclass(frozen=True)
class Layer:
    """Labels that don't overlap. Most files are one layer; overlapping segments are one layer each."""

    mask: RawMask  # only its part inside `box`; the rest is 0
    box: Box
    shape: tuple[int, ...]  # of the whole mask
    values: tuple[int, ...]  # those that occur; none if the mask holds fractions
    sizes: tuple[int, ...]  # how many pixels hold each
    overlaps: bool = False

    def keys(self, by_colour: bool = False) -> list[str]:
        """What each value stands for, spelt as `label_key` does."""
        names, palette = self.mask.names or {}, self.mask.palette if by_colour else None
        if palette or self.mask.colour:
            return [colour_key(palette.get(value, 0) if palette else value) for value in self.values]
        return [label_key(names[value]) if value in names else str(value) for value in self.values]

    def is_blurred(self) -> bool:
        """Whether the values are shades, not labels: fractions, lossy noise, or many levels that lie only on edges."""
        if not self.values or (self.mask.lossy and not set(self.keys()) <= {"0", "255"}):
            return True
        if self.mask.names or len(self.values) < 5 or (self.values[-1] < 64 and not self.mask.palette):
            return False
        plane, even = self._fullest_plane()
        rare = ~np.isin(plane, np.take(self.values, np.argsort(self.sizes)[-2:]))
        return bool(np.count_nonzero(even & rare) < 0.2 * np.count_nonzero(rare))

    def plateaus(self) -> list[str]:
        """Find the foreground values that were drawn in a blurred mask: those that cover even areas."""
        plane, even = self._fullest_plane()
        keys = dict(zip(self.values, self.keys(by_colour=True), strict=True))
        areas = Counter({keys[value]: size for value, size in value_sizes(plane[even]).items()})
        areas = Counter({key: size for key, size in areas.items() if not is_same_shade(key, "0")})
        return distinct_shades(key for key, size in areas.most_common() if size >= _PLATEAU_SHARE * areas.total())

    def has_halfway(self) -> bool:
        """Whether the brightest value is in the upper half of the scale on which a threshold below 1 is taken."""
        if self.mask.colour or self.mask.palette:
            return max(max(_point(key)) for key in self.keys(by_colour=True)) >= 128
        top = float(self.mask.array.max())
        return top >= _full_scale(top, self.mask.lossy) / 2

    def small_marks(self, columns_first: bool) -> dict[str, str]:
        """Say in words where each of the values that cover the fewest pixels lies, so that a person can find it."""
        array, marks = self.mask.array, {}
        small = sorted((size, index) for index, size in enumerate(self.sizes) if size <= _SMALL_MARK)
        for size, index in small[:_MOST_SMALL_MARKS]:
            inside = np.unravel_index(np.argmax(in_c_order(array == self.values[index])), array.shape)
            point = [at + side.start for at, side in zip(inside, self.box, strict=True)]
            place = ", ".join(
                f"{axis}={at}" for axis, at in zip("xyz", point if columns_first else point[::-1], strict=False)
            )
            text = f"1 pixel at {place}" if size == 1 else f"{size} pixels, one of them at {place}"
            marks[self.keys()[index]] = marks[self.keys(by_colour=True)[index]] = f"{text}, counting from 0"
        return marks

    def uncropped(self, inside: np.ndarray, outside: int = 0) -> np.ndarray:
        """Put an array of the box's shape on the whole grid, with one value around it."""
        if inside.shape == self.shape:
            return inside
        whole = np.full_like(inside, outside, shape=self.shape)
        whole[self.box] = inside
        return whole

    def _fullest_plane(self) -> tuple[np.ndarray, np.ndarray]:
        """The slice that marks most, which tells as much as the volume, and where it equals its neighbours."""
        plane = self.mask.array
        if plane.ndim == 3:
            plane = max(np.moveaxis(plane, int(np.argmin(plane.shape)), 0), key=np.count_nonzero)
        return plane, (plane == np.roll(plane, 1, 0)) & (plane == np.roll(plane, 1, 1))

    def is_inverted(self) -> bool:
        """Whether this looks like a black shape on a bright ground, or like any shapes on a white one."""
        array = self.mask.array
        if len(self.values) < 2 or self.mask.names or not (ground := array.flat[0]):
            return False
        if self.values != (0, ground) and ground != (0xFFFFFF if self.mask.colour else 255):
            return False
        long_axes = [axis for axis in range(array.ndim) if array.shape[axis] > 2]
        faces = [np.take(array, [0, -1], axis).ravel() for axis in long_axes]
        return bool(faces and np.mean(np.concatenate(faces) == ground) > 0.95)


def read_layers(ref: MaskRef, image: Image, options: DataOptions) -> Iterator[Layer]:
    try:
        mask = read_mask(ref, image)
    except OverlapError as overlap:
        for name in overlap.names:
            yield replace(_layer(read_mask(replace(ref, segment=name), image), ref, options), overlaps=True)
    else:
        yield _layer(mask, ref, options)


def to_classes(layer: Layer, codebook: Codebook, ref: MaskRef) -> np.ndarray:
    """Turn a layer's values into (*spatial) uint8 class indices."""
    return layer.uncropped(classes_in_box(layer, codebook, ref)[1])


def classes_in_box(layer: Layer, codebook: Codebook, ref: MaskRef) -> tuple[Box, np.ndarray]:
    """Turn a layer's values into a box of the image, outside which all is background, and the class indices in it."""
    keys = layer.keys(codebook.by_colour)
    classes = [codebook.class_of(key) for key in keys]
    if not keys:
        raise InputError(f"{ref.path} holds fractions, not labels.", "Save it with a whole number for each class.")
    if None in classes:
        if not (codebook.snap and layer.is_blurred()):
            cause = f"{ref.path} holds the value {keys[classes.index(None)]}, which is not one of the classes."
            raise InputError(cause, "Run trustseg check on the data.")
        classes = _nearest(keys, codebook)
    indices = np.array(classes, dtype=np.uint8)
    result = in_c_order(look_up(layer.mask.array, layer.values, indices))
    if layer.mask.ignored is not None:
        result[layer.mask.ignored] = IGNORE
    if result.shape != layer.shape and (outside := indices[layer.values.index(0)]):
        return (), layer.uncropped(result, outside)
    return layer.box, result


def _layer(mask: RawMask, ref: MaskRef, options: DataOptions) -> Layer:
    if options.threshold is not None and (not mask.names or mask.array.dtype.kind == "f"):
        ignore = [] if mask.names else [value for value in options.ignore if isinstance(value, int)]
        mask = replace(_cut(mask, options.threshold, ignore), names=mask.names)
    if mask.names:  # a segment called "0" was drawn like any other, and must not pass for the background's value
        names = {value: "label 0" if value and label_key(name) == "0" else name for value, name in mask.names.items()}
        mask = replace(mask, names=names)
    array = mask.array
    box = tuple(slice(0, side) for side in array.shape)
    if array.dtype.kind == "f":
        return Layer(mask, box, array.shape, (), ())
    if array.size >= CROP_FROM and mask.ignored is None:
        box = bounding_box(array, margin=1) or (slice(0, 1),) * array.ndim
    inside = array if array[box].shape == array.shape else array[box].copy("K")
    sizes = value_sizes(inside)
    if inside is not array:
        sizes[0] += array.size - inside.size
    return Layer(replace(mask, array=inside), box, array.shape, tuple(sizes), tuple(sizes.values()))


def _cut(mask: RawMask, threshold: float, ignore: list[int]) -> RawMask:
    """Make the mask 0 and 1. Colours count by their brightest channel."""
    array = mask.array
    if mask.palette:
        values = tuple(sorted(mask.palette))
        array = look_up(array, values, np.array([mask.palette[value] for value in values], dtype=np.uint32))
    if mask.colour or mask.palette:
        array = np.maximum(np.maximum(array >> 16, (array >> 8) & 255), array & 255)
    ignored = np.isin(array, ignore) if ignore else np.zeros(array.shape, dtype=bool)
    if mask.ignored is not None:
        ignored |= mask.ignored
    top = float(array.max(where=~ignored, initial=0))
    level = threshold
    if threshold < 1 and array.dtype.kind != "f" and not mask.lossy and len(value_sizes(array[~ignored])) <= 2:
        level = max(top, 1)  # already clean, whichever value it uses
    elif threshold < 1:
        level *= _full_scale(top, mask.lossy)
    binary = (array >= level).view(np.uint8)
    emptied = 0 < top < level and not mask.lossy
    return RawMask(binary, ignored=ignored if ignored.any() else None, notes=mask.notes, emptied=emptied)


def _full_scale(top: float, lossy: bool) -> int:
    """The value for "wholly inside" in a blurred mask whose highest value is `top`."""
    if top > 300:
        return 65535
    return 255 if top > 1.5 or lossy else 1


def _nearest(keys: list[str], codebook: Codebook) -> list[int | None]:
    listed = [key for key in codebook.classes if is_number(key) or is_colour(key)]
    found, wanted = (np.array([_point(key) for key in group], dtype=np.float32) for group in (keys, listed))
    closest = np.argmin([np.square(found - point).sum(axis=1) for point in wanted], axis=0)
    return [codebook.classes[listed[index]] for index in closest]


def is_same_shade(first: str, second: str) -> bool:
    return math.dist(_point(first), _point(second)) <= _SAME_SHADE * math.sqrt(3)


def distinct_shades(keys: Iterable[str]) -> list[str]:
    """Keep the first of each set of values or colours that blurring could have made from one."""
    kept: list[str] = []
    for key in keys:
        if not any(is_same_shade(key, other) for other in kept):
            kept.append(key)
    return kept


def _point(key: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(key[1:])) if is_colour(key) else (int(key),) * 3
