"""Annotation exports: recognising one, listing what it covers, and finding one person's drawing of one image."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from defusedxml import ElementTree

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io import limits
from trustseg.io.find import shared_start
from trustseg.io.masks import coco, cvat, geojson, label_studio, labelme
from trustseg.io.masks.drawing import Drawing, labels_in
from trustseg.io.masks.mask import MaskRef, name_key
from trustseg.io.masks.segments import quoted
from trustseg.io.names import folded, stem
from trustseg.io.sniff import reading
from trustseg.io.text import decode

EXPORT_SUFFIXES = (".json", ".geojson", ".xml")
NOT_AN_EXPORT = "is not an export of LabelMe, COCO, CVAT, Label Studio or QuPath."

_TOOLS = {"LabelMe": labelme, "Label Studio": label_studio, "COCO": coco, "CVAT": cvat, "QuPath": geojson}
_ONE_IMAGE_A_FILE = ("LabelMe", "QuPath")
_OPENING = re.compile(rb"[\s\0\x80-\xff]*([{\[<])")  # the first ASCII character that is no space


@dataclass(frozen=True, slots=True)
class ExportEntry:
    """One person's outline of one image."""

    image: str  # as it was named before the tool renamed it, with forward slashes
    mask: MaskRef
    embedded: bool = False  # the export holds a copy of the image
    stored: str = ""  # as the tool names its own copy
    task: str = ""


@dataclass(frozen=True)
class Export:
    tool: str
    labels: tuple[str, ...]
    drawings: dict[str, dict[str | None, Drawing]]  # by item, then by annotator
    items: dict[str, dict[str, list[str]]]  # by `name_stem` of the image's names: each item's names
    notes: tuple[str, ...]  # about the whole file


def name_stem(name: str | Path) -> str:
    """What a file's stem keeps when it is uploaded: spaces become underscores, and most punctuation is dropped."""
    return re.sub(r"[^-\w.]", "", folded(stem(name)).strip().replace(" ", "_"))


def list_export(path: Path) -> list[ExportEntry] | None:
    """Every outline in an export, or None if the file is no export."""
    export = open_export(path)
    if export is None:
        return None
    return [
        ExportEntry(entry.image, MaskRef(path, item, annotator), entry.embedded, entry.stored, entry.task)
        for item, drawings in export.drawings.items()
        for annotator, entry in drawings.items()
    ]


def open_export(path: Path) -> Export | None:
    """Parse an export, or reuse the last parse if the file has not changed."""
    with reading(path, "an annotation export"):
        if not path.is_file():
            return None
        with path.open("rb") as file:
            opening = _OPENING.match(file.read(1024))
        if not opening:
            return None
        status = path.stat()
        return _parse(path.absolute(), opening[1] == b"<", status.st_mtime_ns, status.st_size)


def find_drawing(export: Export, ref: MaskRef, image: Image) -> Drawing:
    """The drawing that `ref` names. Without an item, the image's own name finds it."""
    item = ref.item if ref.item in export.drawings else _find_item(export, ref, image)
    drawings = export.drawings[item]
    if ref.annotator in drawings:
        return drawings[ref.annotator]
    if ref.annotator is None and len(drawings) == 1:
        return next(iter(drawings.values()))
    people = quoted([str(annotator) for annotator in drawings])
    wanted = f"not by '{ref.annotator}'" if ref.annotator else "and none of them was chosen"
    cause = f"In {ref.path}, {item} was outlined by {people}, {wanted}."
    raise InputError(cause, "Give the export itself as the data, and each of its annotators becomes a rater.")


def _find_item(export: Export, ref: MaskRef, image: Image) -> str:
    if export.tool in _ONE_IMAGE_A_FILE:  # which people often rename
        return next(iter(export.drawings))
    wanted = PurePosixPath(
        ref.item or (image.source.paths[0].as_posix() if image.source and image.source.paths else "")
    )
    alike = export.items.get(name_stem(wanted.name), {})
    ending = wanted.parts[::-1]
    shared = {item: max(shared_start(name.split("/")[::-1], ending) for name in names) for item, names in alike.items()}
    most = max(shared.values(), default=0)
    best = [item for item, count in shared.items() if count == most]
    if len(best) == 1:
        return best[0]
    if best:
        fix = "Give the export itself as the data, or keep the image in the folders that the export names."
        raise InputError(f"{ref.path} has several images like {wanted}: {quoted(best)}.", fix)
    cause = f"{ref.path} has no outline of {wanted}."
    raise InputError(cause, f"Name the image as the export does, such as {quoted(list(export.drawings), 3)}.")


@lru_cache(maxsize=limits.MAX_RATERS)  # a study may have an export per rater, and reads them in turn
def _parse(path: Path, is_xml: bool, modified: int, size: int) -> Export | None:
    limits.check_file_size(path, size)
    notes: list[str] = []
    content = _content(path, is_xml, notes)
    if content == [] and path.suffix.lower() == ".geojson":  # an image without objects
        content = {"type": "FeatureCollection", "features": []}
    for tool, reader in _TOOLS.items():
        if reader.recognises(content):
            try:
                return _index(path, tool, reader.drawings(content, notes), notes)
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
                cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
                raise InputError(
                    f"{path} can't be read as a {tool} export: {cause}.", f"Export it from {tool} again."
                ) from error
    return None


def _content(path: Path, is_xml: bool, notes: list[str]) -> Any:
    data = path.read_bytes()
    try:
        if is_xml:  # it states its own encoding
            return ElementTree.fromstring(data)
        text, note = decode(data, path.name)
        notes.append(note)
        return json.loads(text)
    except (ValueError, LookupError, SyntaxError, RecursionError) as error:
        if path.suffix.lower() not in EXPORT_SUFFIXES:
            return None
        cause = error.cause.rstrip(".") if isinstance(error, InputError) else error
        raise InputError(
            f"{path} is not plain, whole {'XML' if is_xml else 'JSON'}: {cause}.", "Export or copy it again."
        ) from error


def _index(path: Path, tool: str, entries: list[Drawing], notes: list[str]) -> Export:
    """File drawings by item: the image's stored name, numbered where one person drew that name more than once."""
    by_item: dict[str, dict[str | None, Drawing]] = defaultdict(dict)
    items: dict[str, dict[str, list[str]]] = defaultdict(dict)
    seen: Counter[tuple[str, str | None]] = Counter()
    for entry in entries:
        names = (entry.image, entry.stored or entry.image) if entry.image else (path.stem, path.name)
        image, stored = (name.replace("\\", "/") for name in names)
        seen[stored, entry.annotator] += 1
        count = seen[stored, entry.annotator]
        item = stored if count == 1 else f"{stored} ({count})"
        for name in (image, stored):
            items[name_stem(name)].setdefault(item, []).append(name)
        by_item[item][entry.annotator] = replace(entry, image=image, stored=stored)
    all_notes = tuple(filter(None, [*notes, *_spelling_notes(entries)]))
    return Export(tool, labels_in(entries), dict(by_item), dict(items), all_notes)


def _spelling_notes(entries: list[Drawing]) -> list[str]:
    spellings = defaultdict(list)
    for label in dict.fromkeys(shape.label for entry in entries for shape in entry.shapes):
        spellings[name_key(label)].append(label)
    return [f"The labels {quoted(alike)} count as one." for alike in spellings.values() if len(alike) > 1]
