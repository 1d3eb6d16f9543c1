"""How to read a study: everything the user can say about their data besides where it is."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from trustseg.errors import InputError
from trustseg.io.masks.mask import name_key

# structure -> class -> the mask values, colours or segment names that stand for it. The structure "" is "any".
LabelMap = dict[str, dict[str, tuple[str, ...]]]

IGNORE_CLASS = "ignore"
OTHERS = "*"
_EXAMPLE = "Write it like 'background=0, liver=1, tumour=2+3', or 'disc: 128+255; cup: 255' for several structures."


class DataOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    images: str | None = None  # a pattern such as scans/{group}/{case}.png
    masks: str | None = None  # a pattern such as outlines/{rater}/{case}.png
    raters: Literal["named", "anonymous"] | None = None  # None: as the data suggests
    ignore: tuple[int | str, ...] = ()  # mask values, colours or segment names that take no part
    labels: LabelMap | None = None  # also accepts the compact string, and a flat mapping of classes
    threshold: float | None = None  # below 1, a share of the mask's full scale; otherwise a mask value
    fill_gaps: bool = False  # resample DICOM series whose slices are unevenly spaced

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first.get("ctx", {}).get("error")
            if isinstance(cause, InputError):
                raise cause from None
            cause = f"The data option '{first['loc'][0]}' can't be {first['input']!r}: {first['msg']}."
            raise InputError(cause, f"The data options are {', '.join(type(self).model_fields)}.") from None

    @field_validator("images", "masks", mode="before")
    @classmethod
    def _pattern(cls, value: Any) -> str | None:
        return None if value is None else str(value)

    @field_validator("ignore", mode="before")
    @classmethod
    def _ignore(cls, value: Any) -> tuple[int | str, ...]:
        listed = [] if value is None else value if isinstance(value, list | tuple) else [value]
        values = _values([part for item in listed for part in str(item).split(",")])
        return tuple(int(value) if is_number(value) else value for value in values)

    @field_validator("labels", mode="before")
    @classmethod
    def _labels(cls, value: Any) -> LabelMap | None:
        return parse_labels(value) if value else None

    @field_validator("threshold")
    @classmethod
    def _threshold(cls, value: float | None) -> float | None:
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"The threshold {value} is not a number above 0.", "Use --threshold 0.5 for half-way.")
        return value


def given_options(*values: Any) -> dict[str, Any]:
    """From a value for each field of `DataOptions`, in order, to those that were given."""
    named = zip(DataOptions.model_fields, values, strict=True)
    return {name: value for name, value in named if value is not None and value is not False}


def is_number(key: str) -> bool:
    return re.fullmatch(r"-?[0-9]+", key) is not None


def is_colour(key: str) -> bool:
    return re.fullmatch(r"#[0-9a-f]{6}", key) is not None


def label_key(value: int | str) -> str:
    """One spelling for a mask value, colour or segment name. A grey is its level, so #ffffff is 255."""
    key = name_key(str(value))
    if is_colour(key) and key[1:3] == key[3:5] == key[5:]:
        return str(int(key[1:3], 16))
    return str(int(key)) if is_number(key) else key


def parse_labels(labels: Any) -> LabelMap:
    """Read a label map from its compact string, a mapping of classes, or a mapping of structures to classes."""
    if isinstance(labels, str):
        labels = _from_text(labels)
    if not isinstance(labels, Mapping):
        raise InputError(f"The label map {labels!r} is neither text nor a mapping.", _EXAMPLE)
    nested = [isinstance(value, Mapping) for value in labels.values()]
    if any(nested) and not all(nested):
        raise InputError("The label map mixes structures and classes at its top level.", _EXAMPLE)
    return {str(name): _classes(classes) for name, classes in (labels if any(nested) else {"": labels}).items()}


def format_labels(labels: Mapping[str, Mapping[str, Sequence[str]]]) -> str:
    """Write a label map as the compact string that `parse_labels` reads, quoted for a shell."""
    parts = []
    for structure, classes in labels.items():
        items = []
        for name, values in classes.items():
            joined = "+".join(values)
            items.append(joined if name == class_name(joined) and joined != "0" else f"{name}={joined}")
        parts.append((f"{structure}: " if structure else "") + ", ".join(items))
    text = "; ".join(parts)
    return shlex.quote(text) if "'" in text else f"'{text}'"


def _from_text(text: str) -> dict[str, dict[str, list[str]]]:
    structures: dict[str, dict[str, list[str]]] = {}
    for part in filter(str.strip, text.split(";")):
        structure, _, body = (piece.strip() for piece in part.rpartition(":"))
        if structure in structures:
            raise InputError(f"The label map '{text}' has two structures with the same name, or none.", _EXAMPLE)
        items = [item.rpartition("=") for item in body.split(",") if item.strip()]
        classes = structures[structure] = {}
        others = [item for item in items if label_key(item[0]) != "background"]
        for name, _, values in items:
            values = values.strip()
            if structure and len(others) == 1:
                default = structure
            else:  # a bare 0 is the background, unless another value is
                default = "background" if values == "0" and others == items else class_name(values)
            classes.setdefault(name.strip() or default, []).append(values)
    return structures


def class_name(key: str) -> str:
    """The name of a class that nobody has named."""
    return f"class {key}" if is_number(key) else key


def _classes(classes: Mapping[Any, Any]) -> dict[str, tuple[str, ...]]:
    parsed = {str(name): _values(values) for name, values in classes.items()}
    owners: dict[str, str] = {}
    for name, values in parsed.items():
        if not values:
            raise InputError(f"The label map gives no value for '{name}'.", f"{_EXAMPLE} In YAML, quote colours.")
        for value in values:
            if owners.setdefault(label_key(value), name) != name:
                fix = "Classes of one structure exclude each other. Make them structures: 'disc: 128+255; cup: 255'."
                raise InputError(f"The label map gives {value} to both '{owners[label_key(value)]}' and '{name}'.", fix)
    if not parsed:
        raise InputError("The label map has a structure without classes.", _EXAMPLE)
    return parsed


def _values(values: Any) -> tuple[str, ...]:
    listed = [] if values is None else values if isinstance(values, list | tuple) else [values]
    found: list[str] = []
    for part in filter(None, (part.strip() for value in listed for part in str(value).split("+"))):
        if span := re.fullmatch(r"([0-9]{1,5})-([0-9]{1,5})", part):
            found += map(str, range(int(span[1]), int(span[2]) + 1))
        else:
            found.append(part)
    return tuple(found)
