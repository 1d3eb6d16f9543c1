"""Annotators in formats that have no place for them, where people add a field to each shape.

Someone without a shape on an image that others outlined did not rate it. An image without any shape was found empty by
everyone who drew on most of the others. Fields such as `creator` and `user` make no raters, since several people may
share the work on one image.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from trustseg.io.masks.drawing import Drawing, Shape
from trustseg.io.masks.segments import quoted

Fields = Mapping[str, Any]

_UNNAMED = "unnamed"
_RATER = re.compile(r"(annotat(or|edby)|rater|labell?e(r|dby)|completedby|reader|observer|grader|expert)(id|name)?")
# These name whoever made one object. Several such people may have shared the work on one image.
_AUTHOR = re.compile(r"(creator|createdby|author|user)(id|name)?")
_NESTED = ("attributes", "metadata", "extra")


def person(value: Any) -> str | None:
    """A rater's name from a user's name, number or record."""
    if isinstance(value, dict):
        value = next(filter(None, map(value.get, ("email", "username", "name"))), value.get("id"))
    if type(value) is int:
        return f"rater-{value}"
    return (value.strip() or None) if isinstance(value, str) else None


def rater_in(fields: Fields) -> str | None:
    return _named(fields, _RATER)


def split_by_annotator(images: Sequence[tuple[Drawing, Sequence[Fields]]], notes: list[str]) -> list[Drawing]:
    """One entry for each person who drew on an image. Each image comes with the fields of each of its shapes."""
    authors = {name for _, fields in images for each in fields if (name := _named(each, _AUTHOR))}
    if not any(rater_in(each) for _, fields in images for each in fields):
        if len(authors) > 1:
            notes.append(
                f"The shapes that {quoted(sorted(authors))} made on one image count as one outline. "
                "If each of them outlined the whole image, rename that field to 'annotator'."
            )
        if len(images) > 1 and (blank := sum(not entry.shapes for entry, _ in images)):
            notes.append(f"Images without any shape count as found empty: {blank:,} of {len(images):,}.")
        return [entry for entry, _ in images]
    drawn: list[dict[str, list[Shape]]] = [{} for _ in images]
    for (entry, fields), people in zip(images, drawn, strict=True):
        for shape, each in zip(entry.shapes, fields, strict=True):
            people.setdefault(rater_in(each) or entry.annotator or _UNNAMED, []).append(shape)
    counts = Counter(name for people in drawn for name in people)
    outlined = sum(map(bool, drawn))
    regulars = [name for name, count in counts.items() if count > outlined / 2] or [_UNNAMED]
    notes.append(f"The shapes' annotators are read as raters: {quoted(list(counts))}.")
    if min(counts.values()) < outlined:
        notes.append("An annotator without a shape on an image that others outlined counts as not having rated it.")
    if outlined < len(images):
        notes.append(f"Images without any shape count as found empty by {quoted(regulars)}.")
    return [
        replace(entry, annotator=name, shapes=tuple(people.get(name, ())))
        for (entry, _), people in zip(images, drawn, strict=True)
        for name in people or ([entry.annotator] if entry.annotator else regulars)
    ]


def _named(fields: Fields, pattern: re.Pattern[str]) -> str | None:
    for part in (fields, *map(fields.get, _NESTED)):
        for key, value in part.items() if isinstance(part, Mapping) else ():
            if pattern.fullmatch(re.sub(r"[\W_]", "", key.casefold())) and (name := person(value)):
                return name
    return None
