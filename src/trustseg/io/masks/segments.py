"""Named segments, which may overlap, to one label array."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trustseg.arrays import bounding_box
from trustseg.io.masks.mask import MaskRef, OverlapError, RawMask, name_key


@dataclass(frozen=True, slots=True)
class Segment:
    name: str
    # Makes its voxels on the image's grid: booleans, or fractions from 0 to 1. Adds notes to the list it is given.
    region: Callable[[list[str]], np.ndarray]
    notes: Sequence[str] = ()  # that are given whenever it is read


def described(pairs: Iterable[tuple[int, Any]], word: str) -> dict[int, str]:
    """Names by number. A blank name becomes `word` and the number."""
    names: dict[int, str] = {}
    for number, stated in pairs:
        name = str(stated or "").strip() or f"{word} {number}"
        if names.setdefault(number, name) != name:
            raise ValueError(f"'{names[number]}' and '{name}' both have the number {number}")
    return names


def unlisted(name: str, region: Callable[[list[str]], np.ndarray], notes: Sequence[str] = ()) -> Segment:
    """A segment that a file draws, but leaves out of its list of segments."""
    return Segment(name, region, [*notes, f"It draws a segment that it doesn't name, which is called '{name}' here."])


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Each name once, as it was first spelt."""
    first: dict[str, str] = {}
    for name in dict.fromkeys(names):
        first.setdefault(name_key(name), " ".join(name.split()))
    return tuple(first.values())


def quoted(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:most]) or "none"
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def missing_note(segment: str, names: Sequence[str]) -> str:
    return f"No segment is called '{segment}', so the mask is empty. The file has {quoted(names)}."


def combine(segments: Sequence[Segment], ref: MaskRef, shape: tuple[int, ...]) -> RawMask:
    """The segment that `ref` asks for, or else all of them, numbered from 1. Segments of one name count as one."""
    names = distinct(segment.name for segment in segments)
    chosen = dict(enumerate(names if ref.segment is None else (ref.segment,), start=1))
    array = np.zeros(shape, dtype=np.min_scalar_type(len(chosen)))
    notes: list[str] = []
    for value, name in chosen.items():
        parts = [segment for segment in segments if name_key(segment.name) == name_key(name)]
        if not parts:
            notes.append(missing_note(name, names))
        if len(parts) > 1:
            notes.append(f"{len(parts)} segments are called '{name}' and were joined.")
        for part in parts:
            notes += part.notes
            region = part.region(notes)
            if region.dtype != bool:
                if len(chosen) > 1 or len(parts) > 1:
                    raise _several_fractions(chosen, ref)
                return RawMask(region, chosen, notes=tuple(notes))
            if box := bounding_box(region):
                _refuse_overlap(array[box][region[box]], value, chosen, ref)
                array[box][region[box]] = value
    return RawMask(array, chosen, notes=tuple(dict.fromkeys(notes)))


def _several_fractions(names: dict[int, str], ref: MaskRef) -> OverlapError:
    return OverlapError(
        f"{ref.path} holds several segments as fractions of a voxel, so they can't be classes of one structure.",
        "Read each segment as a structure of its own, or export them as binary segments.",
        tuple(names.values()),
    )


def _refuse_overlap(covered: np.ndarray, value: int, names: dict[int, str], ref: MaskRef) -> None:
    others = covered[(covered != 0) & (covered != value)]
    if others.size:
        raise OverlapError(
            f"In {ref.path}, the segment '{names[value]}' overlaps {quoted([names[v] for v in np.unique(others)])} "
            f"in {others.size:,} voxels, so the segments can't be classes of one structure.",
            "Read each segment as a structure of its own, or remove the overlap in the tool that drew them.",
            tuple(names.values()),
        )
