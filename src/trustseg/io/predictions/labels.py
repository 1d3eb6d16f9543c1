"""From another model's label values and segment names to a structure's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io.masks.mask import MaskRef, OverlapError, RawMask, name_key
from trustseg.io.masks.read import read_mask
from trustseg.io.masks.segments import quoted

Labels = Mapping[str, Sequence[int]]  # a model's names, each with its value, or with a region's several
_RINGING = 96  # grey levels by which lossy compression may move black and white


@dataclass(frozen=True)
class Target:
    """The structure that is read."""

    classes: Sequence[str]
    values: Sequence[int]
    structure: str = ""  # set where it must be picked by name from a file that holds several

    def names_in(self, names: Sequence[str]) -> list[str | None]:
        """For each foreground class, which of `names` is its own."""
        known = {name_key(name): name for name in names}
        if len(self.classes) == 2 and name_key(self.structure) in known:
            return [known[name_key(self.structure)]]
        return [known.get(name_key(name)) for name in self.classes[1:]]


def read_classes(path: Path, image: Image, target: Target, labels: Labels | None, notes: list[str]) -> np.ndarray:
    """(*spatial) uint8 class indices; or floats, where a DICOM SEG holds fractions."""
    mask = _read(path, image, target)
    notes += [f"{path}: {note}" for note in mask.notes]
    if mask.ignored is not None:
        raise InputError(f"{path} marks some pixels as unknown.", "Give every pixel a class.")
    array = mask.array
    if mask.lossy and len(target.classes) == 2 and not mask.colour and np.abs(array - 127.5).min() > 127.5 - _RINGING:
        notes.append(f"{path} is blurred by lossy compression, and was cut at half of white.")
        array = (array > 127).view(np.uint8)
    present = np.unique(array).tolist()
    if mask.names is not None:
        table = _of_segments(mask.names, target, path, notes)
        if array.dtype.kind == "f":
            return array * table[1]
    elif labels is not None:
        table = of_labels(labels, target, path, notes)
    elif mask.colour and len(target.classes) == 2 and len(set(present) - {0}) <= 1:
        table = by_value([0, 1], target, path, notes) | {max(present): int(max(present) > 0)}
    else:
        table = by_value(present, target, path, notes)
    if not set(present) <= set(table):
        raise _unknown(path, present, list(table))
    return looked_up(array, present, table)


def looked_up(array: np.ndarray, present: Sequence[int], table: Mapping[int, int]) -> np.ndarray:
    return np.array([table[value] for value in present], np.uint8)[np.searchsorted(present, array)]


def of_labels(labels: Labels, target: Target, path: Path, notes: list[str]) -> dict[int, int]:
    """The class of each value in a model's list of labels: by name if all classes are named there, else by value."""
    values = sorted({0, *(value for each in labels.values() for value in each)})
    names = target.names_in(list(labels))
    named = [(value, index) for index, name in enumerate(names, 1) if name for value in labels[name]]
    if all(names) and len(dict(named)) == len(named):
        if not target.structure and (others := [name for name in labels if set(labels[name]) - {0, *dict(named)}]):
            notes.append(f"The model's {quoted(others)} counted as background.")
        return dict.fromkeys(values, 0) | dict(named)
    if len(values) == len(target.classes) and not target.structure:
        table = by_value(values, target, path, [])
        if all(table[value] == index for value, index in named):
            return table
    raise InputError(
        f"The model behind {path} has the labels {quoted(list(labels))}, which don't match "
        f"{quoted([target.structure] if target.structure else target.classes)}.",
        "Give the classes the same names in the study and in the model's dataset.json.",
    )


def by_value(present: Sequence[int], target: Target, path: Path, notes: list[str]) -> dict[int, int]:
    """The class of each value: as in the study's masks, or else as class indices, or else as black and white."""
    check_unshared(target, path)
    count = len(target.classes)
    codings = [target.values, range(count), *[(0, 255)] * (count == 2)]
    tables = [dict(zip(each, range(count), strict=True)) for each in codings if set(present) <= set(each)]
    if not tables:
        raise _unknown(path, present, target.values)
    if any(table[value] != tables[0][value] for table in tables for value in present):
        notes.append(f"{path} was read with the study's values, though they could also be class indices.")
    return tables[0]


def check_unshared(target: Target, path: Path) -> None:
    if target.structure:
        raise InputError(
            f"{path} does not say which structure it holds, so '{target.structure}' can't be picked from it.",
            "Save a file for each structure, as <case>/<structure>.nii.gz, or give a pattern with {structure}.",
        )


def _read(path: Path, image: Image, target: Target) -> RawMask:
    try:
        return read_mask(MaskRef(path), image)
    except OverlapError as error:
        name, *others = target.names_in(error.names)
        if name is None or others:
            raise
        return read_mask(MaskRef(path, segment=name), image)


def _of_segments(segments: dict[int, str], target: Target, path: Path, notes: list[str]) -> dict[int, int]:
    names = target.names_in(list(segments.values()))
    others = [name for name in segments.values() if name not in names and name_key(name) != name_key(target.classes[0])]
    if others and not all(names):
        if len(names) > 1 or len(segments) > 1 or target.structure:
            wanted = [target.structure] if target.structure and len(names) == 1 else target.classes[1:]
            raise InputError(
                f"{path} has the segments {quoted(list(segments.values()))}, which don't match {quoted(wanted)}.",
                "Give the segments the names of the study's classes.",
            )
        names = [others.pop()]
        notes.append(f"The only segment, '{names[0]}', was read as '{target.classes[1]}'.")
    if others and not target.structure:
        notes.append(f"The model's {quoted(others)} counted as background.")
    return {0: 0} | {value: names.index(name) + 1 if name in names else 0 for value, name in segments.items()}


def _unknown(path: Path, present: Sequence[int], known: Sequence[int]) -> InputError:
    unknown = [value for value in present if value not in known]
    shown = ", ".join(map(str, unknown[:6])) + (f" and {len(unknown) - 6} more" if len(unknown) > 6 else "")
    return InputError(
        f"{path} holds values that stand for no class: {shown}. The classes have {', '.join(map(str, known))}.",
        "Save a mask with those values. If these are probabilities as grey levels, save them as floats from 0 to 1, "
        "in TIFF, NIfTI or NumPy.",
    )
