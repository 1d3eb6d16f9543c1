"""Two patterns with named fields, such as scans/{group}/{case}.png and outlines/{rater}/{case}.png."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import stem
from trustseg.io.sniff import reading
from trustseg.study.listing.rows import Row, StudyListing, is_mask_file, misspelt, natural, unpaired, visible
from trustseg.study.problems import Problem, count, every, some

Fields = dict[str, str]
Token = str | re.Pattern[str]  # a field's name, "*", or literal text

PATTERNS_EXAMPLE = "Write them like --images 'scans/{group}/{case}.png' --masks 'outlines/{rater}/{case}.png'."
_WITHIN_CASE = ("rater", "structure", "channel")
_KNOWN = ("case", "group", "split", *_WITHIN_CASE)
_SYNONYMS = {"patient": "group", "subject": "group", "annotator": "rater", "reader": "rater"}


def is_pattern(text: str) -> bool:
    return any(sign in text for sign in "{*")


class Pattern:
    def __init__(self, text: str, folder: Path) -> None:
        self.text = text
        text = re.sub(r"\{ *(\w+) *\}", lambda m: f"{{{_SYNONYMS.get(m[1].lower(), m[1].lower())}}}", text)
        if re.search("[{}]", re.sub(r"\{\w+\}", "", text)):
            raise InputError(f"The pattern {self.text} has braces that don't enclose one name.", PATTERNS_EXAMPLE)
        if set(re.findall(r"\{(\w+)\}", text)) <= {"group", "split", *_WITHIN_CASE}:
            text = re.sub(r"\*(?=[^/\\]*$)", "{case}", text, count=1)
        self.fields: list[str] = list(dict.fromkeys(re.findall(r"\{(\w+)\}", text)))
        parts = Path(os.path.expanduser(text.replace("\\", "/"))).parts  # noqa: PTH111 (never raises)
        fixed = next((index for index, part in enumerate(parts) if is_pattern(part)), len(parts) - 1)
        self.root = folder.joinpath(*parts[:fixed])
        self._parts = [None if part == "**" else _tokens(part) for part in parts[fixed:]]
        self._any_ending = text.endswith(("}", "*"))
        self._adjacent = re.findall(r"\{(\w+)\}(?=\{(\w+)\}|\*)", text)  # the second is empty for a *

    def find(self) -> Iterator[tuple[Path, list[Fields]]]:
        """Each matching path, with every way to read its fields: a_b_c fits {case}_{rater} in two."""
        for path, readings in _descend(self.root, self._parts, [{}]):
            if not self._any_ending or path.is_dir() or is_mask_file(path):
                yield path, readings

    def choose(self, path: Path, readings: Sequence[Fields], unsure: list[tuple[Path, Fields]]) -> Fields:
        """One way to read a name. Adjacent fields part where digits meet letters; other doubts go to `unsure`."""
        for first, second in self._adjacent:
            if len({fields[first] for fields in readings}) > 1:
                parted = [fields for fields in readings if second and _is_seam(fields[first][-1], fields[second][0])]
                if len({fields[first] for fields in parted}) != 1:
                    raise InputError(
                        f"In the pattern {self.text}, nothing says where {{{first}}} ends: in {path.name} it could be "
                        f"{some(dict.fromkeys(fields[first] for fields in parted or readings))}.",
                        "Put the text that separates the fields between them, or list the files in a manifest.",
                    )
                readings = parted
        if any(fields.get(name) != readings[0].get(name) for fields in readings for name in ("group", *_WITHIN_CASE)):
            unsure.append((path, readings[0]))
        return readings[0]


def _is_seam(before: str, after: str) -> bool:
    return (before.isdigit() and after.isalpha()) or (before.isalpha() and after.isdigit())


def read_patterns(images: str, masks: str, folder: Path) -> StudyListing:
    """Pair masks with images by the fields that both patterns have."""
    image_pattern, mask_pattern = Pattern(images, folder), Pattern(masks, folder)
    shared = [name for name in image_pattern.fields if name in mask_pattern.fields and name != "channel"]
    if not shared:
        cause = f"The patterns {images} and {masks} share no field that could pair their files."
        raise InputError(cause, PATTERNS_EXAMPLE)
    unsure: list[tuple[Path, Fields]] = []
    matches = dict(_matches(image_pattern, "--images"))
    found = {path: readings[0] for path, readings in matches.items()}
    for path, readings in matches.items():
        with suppress(InputError):  # it may yet turn out to be a mask
            found[path] = image_pattern.choose(path, readings, [])
    by_key: dict[tuple[str, ...], list[Path]] = {}
    for path, fields in found.items():
        by_key.setdefault(tuple(visible(fields[name]) for name in shared), []).append(path)

    named = dict.fromkeys([*image_pattern.fields, *mask_pattern.fields])
    listing = StudyListing([], misspelt(named, named, "the patterns"))
    pairs: dict[Path, list[tuple[Path, Fields]]] = {}
    for mask, readings in _matches(mask_pattern, "--masks"):
        fits = [
            (key, fields)
            for fields in readings
            if by_key.get(key := tuple(visible(fields[name]) for name in shared), [mask]) != [mask]
        ]
        if fits:
            key = max((key for key, _ in fits), key=lambda key: sum(map(len, key)))
            fields = mask_pattern.choose(mask, [fields for fit, fields in fits if fit == key], unsure)
            found.pop(mask, None)  # {case}.png also matches 1_mask.png
            for path in by_key[key]:
                pairs.setdefault(path, []).append((mask, fields))
        elif mask not in found:
            listing.problems.append(unpaired(mask))

    found = {path: image_pattern.choose(path, matches[path], unsure) for path in found}
    if unsure:
        path, fields = unsure[0]
        cause = (
            f"{count(len(unsure), 'file name')} can be divided into the pattern's fields in several ways. "
            f"{path.name} is read as {', '.join(f'{name} {value}' for name, value in fields.items())}."
        )
        fix = "If that is wrong, spell out more of the name in the pattern, or list the files in a manifest."
        listing.problems.append(
            Problem("warning", "ambiguous pattern", cause, fix, items=every(path for path, _ in unsure))
        )
    names = _case_names(image_pattern.fields, found)
    for path, fields in found.items():
        image, channel = ImageRef((path,)), fields.get("channel", "")
        listing.rows.append(Row(image, case=names[path], channel=channel, origin=str(path)))
        for mask, mask_fields in pairs.get(path, ()):
            given = fields | mask_fields
            rater, structure, group, split = (given.get(name, "") for name in ("rater", "structure", "group", "split"))
            listing.rows.append(Row(image, MaskRef(mask), names[path], rater, structure, group, split, channel))
    listing.rows = list({(row.case, row.mask or row.image): row for row in listing.rows}.values())
    return listing


def _matches(pattern: Pattern, flag: str) -> list[tuple[Path, list[Fields]]]:
    found = list(pattern.find())
    if not found:
        held = sorted(entry.name for entry in pattern.root.iterdir())[:3] if pattern.root.is_dir() else None
        seen = f"{pattern.root} does not exist" if held is None else f"{pattern.root} holds {', '.join(held)} ..."
        raise InputError(f"{flag} {pattern.text} matches no file: {seen}.", PATTERNS_EXAMPLE)
    return found


def _case_names(names: Sequence[str], found: dict[Path, Fields]) -> dict[Path, str]:
    """{case} and any fields of the user's own, with the group and the split where it takes them to be unique."""
    identity = [name for name in names if name not in _WITHIN_CASE]
    cases = {tuple(fields[name] for name in identity) for fields in found.values()}
    custom = any(name not in _KNOWN for name in identity) or "case" not in identity
    for chosen in ([] if custom else ["case"], [name for name in identity if name != "split"], identity):
        joined = {path: "_".join(fields[name] for name in chosen) or stem(path) for path, fields in found.items()}
        if chosen and len(set(joined.values())) == len(cases):
            break
    return joined


def _tokens(part: str) -> list[Token]:
    pieces = filter(None, re.split(r"(\{\w+\}|\*+)", part))
    return [
        "*" if piece[0] == "*" else piece[1:-1] if piece[0] == "{" else re.compile(re.escape(piece), re.IGNORECASE)
        for piece in pieces
    ]


def _descend(
    folder: Path, parts: Sequence[list[Token] | None], readings: list[Fields]
) -> Iterator[tuple[Path, list[Fields]]]:
    if not parts:
        yield folder, readings
        return
    if not folder.is_dir():
        return
    with reading(folder, "a folder"):
        names = sorted((entry.name for entry in os.scandir(folder) if entry.name[0] != "."), key=natural)
    tokens = parts[0]
    if tokens is None:
        yield from _descend(folder, parts[1:], readings)
    for name in names:
        if tokens is None:
            if not (folder / name).is_symlink():
                yield from _descend(folder / name, parts, readings)
        elif fitting := [found for fields in readings for found in _fit(tokens, name, 0, fields)]:
            yield from _descend(folder / name, parts[1:], fitting)


def _fit(tokens: Sequence[Token], name: str, start: int, fields: Fields) -> Iterator[Fields]:
    """Every way in which the tokens spell name[start:]."""
    if not tokens:
        if start == len(name):
            yield fields
        return
    token, rest = tokens[0], tokens[1:]
    if not isinstance(token, str):
        if match := token.match(name, start):
            yield from _fit(rest, name, match.end(), fields)
    elif token in fields:
        if name.startswith(fields[token], start):
            yield from _fit(rest, name, start + len(fields[token]), fields)
    else:
        for end in range(start + (token != "*"), len(name) + 1):
            if end == len(name) if not rest else isinstance(rest[0], str) or rest[0].match(name, end):
                yield from _fit(rest, name, end, fields if token == "*" else fields | {token: name[start:end]})
