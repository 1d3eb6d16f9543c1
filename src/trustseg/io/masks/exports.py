"""Annotation exports: recognising one, listing what it covers, and finding one person's drawing of one image."""

import codecs
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from defusedxml import ElementTree

from trustseg.errors import InputError
from trustseg.io import limits
from trustseg.io.image import Image
from trustseg.io.masks import coco, cvat, label_studio, labelme
from trustseg.io.masks.drawing import Drawing, labels_in
from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.segments import quoted
from trustseg.io.sniff import reading

_TOOLS = {"LabelMe": labelme, "Label Studio": label_studio, "COCO": coco, "CVAT": cvat}


@dataclass(frozen=True, slots=True)
class ExportEntry:
    """One person's outline of one image."""

    image: str  # as the export names it, with forward slashes and without upload prefixes
    mask: MaskRef
    embedded: bool = False  # the export holds a copy of the image


@dataclass(frozen=True)
class Export:
    tool: str
    labels: tuple[str, ...]
    drawings: dict[str, dict[str | None, Drawing]]  # by item, then by annotator
    items: dict[str, list[str]]  # by the stem of the image's name


def list_export(path: Path) -> list[ExportEntry] | None:
    """Every outline in an export, or None if the file is no export."""
    export = open_export(path)
    if export is None:
        return None
    return [
        ExportEntry(drawing.image, MaskRef(path, item, annotator), drawing.embedded)
        for item, drawings in export.drawings.items()
        for annotator, drawing in drawings.items()
    ]


def open_export(path: Path) -> Export | None:
    """Parse an export, or reuse the last parse if the file has not changed."""
    with reading(path, "an annotation export"):
        if not path.is_file():
            return None
        with path.open("rb") as file:
            opening = _text(file.read(256), "ignore").lstrip()[:1]
        if opening not in ("{", "[", "<"):
            return None
        status = path.stat()
        return _parse(path.absolute(), opening == "<", status.st_mtime_ns, status.st_size)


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
    raise InputError(
        f"In {ref.path}, {item} was outlined by {people}, {wanted}.",
        "Give the export itself as the data, and each of its annotators becomes a rater.",
    )


def _find_item(export: Export, ref: MaskRef, image: Image) -> str:
    if export.tool == "LabelMe":  # one image a file, which people often rename
        return next(iter(export.drawings))
    wanted = PurePosixPath(ref.item or (image.source.paths[0].as_posix() if image.source else ""))
    shared = {item: _shared_ending(item, wanted) for item in export.items.get(wanted.stem.casefold(), ())}
    best = [item for item, count in shared.items() if count == max(shared.values())]
    if len(best) == 1:
        return best[0]
    found = f"several images like {wanted}: {quoted(best)}" if best else f"no outline of {wanted}"
    raise InputError(
        f"{ref.path} has {found}.", f"Name the image as the export does, such as {quoted(list(export.drawings), 3)}."
    )


def _shared_ending(item: str, path: PurePosixPath) -> int:
    """How many parts two paths share, counted from the end."""
    pairs = list(zip(reversed(item.split("/")), reversed(path.parts), strict=False))
    return next((count for count, (one, other) in enumerate(pairs) if one != other), len(pairs))


@lru_cache(maxsize=limits.MAX_RATERS)  # a study may have an export per rater, and reads them in turn
def _parse(path: Path, is_xml: bool, modified: int, size: int) -> Export | None:
    limits.check_file_size(path, size)
    content = _content(path, is_xml)
    for tool, reader in _TOOLS.items():
        if reader.recognises(content):
            try:
                return _index(tool, reader.drawings(content))
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
                cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
                raise InputError(
                    f"{path} can't be read as a {tool} export: {cause}.", f"Export it from {tool} again."
                ) from error
    return None


def _content(path: Path, is_xml: bool) -> Any:
    data = path.read_bytes()
    try:
        return ElementTree.fromstring(data) if is_xml else json.loads(_text(data, "strict"))
    except (ValueError, LookupError, SyntaxError, RecursionError) as error:
        if path.suffix.lower() not in (".json", ".xml"):
            return None
        raise InputError(
            f"{path} is not plain, whole {'XML' if is_xml else 'JSON'}: {error}.", "Export or copy it again."
        ) from error


def _text(data: bytes, errors: str) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig", errors)
    except UnicodeDecodeError:  # LabelMe on Windows writes the system's code page
        from charset_normalizer import from_bytes

        return str(from_bytes(data).best() or "")


def _index(tool: str, drawings: list[Drawing]) -> Export:
    """File drawings by item: the image's name, numbered where one person drew that name more than once."""
    by_item: dict[str, dict[str | None, Drawing]] = defaultdict(dict)
    items = defaultdict(list)
    seen: Counter[tuple[str, str | None]] = Counter()
    for drawing in drawings:
        name = drawing.image.replace("\\", "/")
        seen[name, drawing.annotator] += 1
        count = seen[name, drawing.annotator]
        item = name if count == 1 else f"{name} ({count})"
        if item not in by_item:
            items[PurePosixPath(name).stem.casefold()].append(item)
        by_item[item][drawing.annotator] = replace(drawing, image=name)
    return Export(tool, labels_in(drawings), dict(by_item), dict(items))
