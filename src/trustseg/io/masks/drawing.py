"""What all annotation exports come down to: labelled shapes, drawn by one person on one image."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from trustseg.errors import InputError
from trustseg.io.masks.mask import RawMask, name_key
from trustseg.io.masks.regions import Size
from trustseg.io.masks.segments import distinct, missing_note

_BACKGROUND = {"background", "_background_", "__background__"}
_IGNORE = "__ignore__"
_UPLOAD_PREFIX = re.compile(r"([0-9a-f]{8}|[0-9a-f]{32})(-|__)")


@dataclass(frozen=True, slots=True)
class Shape:
    label: str
    kind: str  # as the tool calls it, for messages
    region: Callable[[Size], np.ndarray] | None  # its pixels on an image of a given size; None if it has no area
    note: str = ""


@dataclass(frozen=True, slots=True)
class Drawing:
    image: str
    size: Size | None  # of the image, as the export has it
    shapes: tuple[Shape, ...]  # later ones paint over earlier ones
    annotator: str | None = None
    notes: tuple[str, ...] = ()
    embedded: bool = False  # the export holds a copy of the image
    stored: str = ""  # the name of the tool's own copy, where `image` is the name that it was probably given
    task: str = ""  # the batch of work that it belongs to
    reach: Size | None = None  # the farthest row and column drawn on, where the export states no size


def before_upload(name: str) -> str:
    """A file's name without the random prefix that Label Studio gives it."""
    prefix = _UPLOAD_PREFIX.match(name)
    return name[prefix.end() :] if prefix else name


def stated_size(height: object, width: object) -> Size | None:
    """The size that an export gives for an image. Some tools leave it out, or write zeros."""
    rows, columns = (round(float(str(side or 0))) for side in (height, width))
    return (rows, columns) if rows > 0 and columns > 0 else None


def labels_in(drawings: Iterable[Drawing]) -> tuple[str, ...]:
    """The labels that outline something, in the order of their first use."""
    labels = distinct(shape.label for drawing in drawings for shape in drawing.shapes if shape.region)
    return tuple(label for label in labels if name_key(label) not in {*_BACKGROUND, _IGNORE})


def paint(drawing: Drawing, size: Size, labels: tuple[str, ...], segment: str | None, name: str) -> RawMask:
    """Paint shapes in order. With `segment`, paint that label alone, so that other labels don't hide it."""
    names = dict(enumerate(labels if segment is None else (segment,), start=1))
    values = {name_key(label): value for value, label in names.items()}
    array, ignored = np.zeros(size, dtype=np.min_scalar_type(len(names))), np.zeros(size, dtype=bool)
    notes = [*drawing.notes]
    left_out: Counter[str] = Counter()
    for shape in drawing.shapes:
        key = name_key(shape.label)
        if segment is not None and key not in {*values, *_BACKGROUND, _IGNORE}:
            continue
        region = _pixels(shape, size, name)
        if region is None or not region.any():
            left_out[f"{shape.kind} '{shape.label}'"] += 1
            continue
        value = values.get(key, 0)
        covered = np.unique(array[region]) if key != _IGNORE else ()
        notes += [f"'{shape.label}' paints over '{names[v]}'." for v in covered if v and v != value]
        notes.append(shape.note)
        array[region], ignored[region] = value, key == _IGNORE
    if left_out:
        listed = ", ".join(f"{count} × {shape}" for shape, count in left_out.items())
        notes.append(f"Shapes with no area on the image were left out: {listed}.")
    if segment is not None and name_key(segment) not in map(name_key, labels):
        notes.append(missing_note(segment, labels))
    distinct_notes = tuple(note for note in dict.fromkeys(notes) if note)
    return RawMask(array, names, ignored=ignored if ignored.any() else None, notes=distinct_notes)


def _pixels(shape: Shape, size: Size, name: str) -> np.ndarray | None:
    try:
        return shape.region(size) if shape.region else None
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, OSError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        fix = "Draw that shape again in the annotation tool and export once more."
        raise InputError(f"{name}: the {shape.kind} '{shape.label}' can't be drawn: {cause}.", fix) from error
