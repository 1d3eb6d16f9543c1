"""Manifests: one row per mask, or one row per image with a column for each rater."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import CORRECTIONS
from trustseg.io.tables import read_tables
from trustseg.study.cases import ACCEPTED, CORRECTED
from trustseg.study.listing.rows import Row, StudyListing, loosely, misspelt, split_name
from trustseg.study.options import LabelMap, parse_labels
from trustseg.study.problems import Problem, every, some

PATIENT_WORDS = tuple(
    word + ending for ending in ("", "no", "nr", "number") for word in ("patient", "subject", "participant")
)
# For each column, the headings that mean it, best first. They may end in "id", "name", "path" or "file".
_HEADINGS = {
    "case": ("case", "id"),
    "image": ("image", "img", "scan"),
    "mask": ("mask", "segmentation", "seg", "label", "annotation", "outline"),
    "rater": ("rater", "annotator", "reader", "observer", "grader", "expert"),
    "structure": ("structure",),
    "group": ("group", *PATIENT_WORDS),
    "split": ("split", "subset", "partition"),
    "channel": ("channel",),
    "series": ("series", "seriesuid", "seriesinstanceuid"),
}
_FILE = re.compile(
    r"\.(png|jpe?g|tiff?|gif|bmp|webp|nii|gz|nrrd|nhdr|mh[ad]|dcm|seg|np[yz]|mg[hz]|(geo)?json|xml)$", re.IGNORECASE
)
_HOLDS_FILE = re.compile(_FILE.pattern.removesuffix("$") + r"\b", re.IGNORECASE)
_NOTHING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"}
_HEADER_WITHIN = 50
_REVIEW_COLUMNS = {"decision", "expected_dice"}
_COLUMNS = "It needs the columns image and mask (or image and one column per rater); see docs/reference/data.md."
_exists = os.path.exists  # unlike Path.exists it never raises, and any cell may be tried as a path

Record = tuple[int, list[str]]


@dataclass(frozen=True)
class _Columns:
    known: dict[str, int]
    images: list[int]  # one per channel
    masks: dict[int, str]  # column -> its rater, or "" in the long form
    provenance: int | None = None  # the column "origin"


def read_manifest(path: Path, needs_masks: bool = True) -> StudyListing:
    """List a manifest's rows. Paths are relative to it."""
    notes: list[str] = []
    header, records = _find_table(path, notes)
    if needs_masks and _REVIEW_COLUMNS.issubset(header):
        fix = f"Give a study that raters outlined, or the masks that a review finished: {path.parent / CORRECTIONS}"
        raise InputError(f"{path} is a review list, whose masks are the model's own.", fix)
    files = Files(path.parent)
    listing = StudyListing([], [Problem("warning", "guessed encoding", note) for note in notes], tables=(path,))
    columns = _columns(path, header, records, files, listing.problems)
    if needs_masks and not columns.masks:
        raise InputError(f"{path} has no column of masks among: {some(filter(None, header), 12)}.", _COLUMNS)
    listing.labels = _label_map(path, header, records, columns)
    for number, cells in records:
        origin = f"row {number} of {path.name}"
        if any(cells[len(header) :]):
            cause = f"{origin} has more cells than the header has columns."
            listing.problems.append(Problem("error", "ragged row", cause, "Quote cells that hold the separator."))
        elif any(("\n" in cell or "\r" in cell) and _HOLDS_FILE.search(cell) for cell in cells):
            cause = f"{origin} has a cell that runs over several lines and seems to swallow other rows."
            listing.problems.append(Problem("error", "ragged row", cause, "Look for a quotation mark left open."))
        else:
            for row in _rows(cells, columns, files, origin, listing.problems):
                if row.provenance and listing.labels and (own := _class_values(header, cells)):
                    row = replace(row, unlabelled=frozenset(listing.labels.get(row.structure, {}).keys() - own.keys()))
                listing.rows.append(row)
    return listing


def is_manifest(path: Path) -> bool:
    try:
        header, records = _find_table(path, [])
        has_masks = bool(_columns(path, header, records, Files(path.parent), []).masks)
        return has_masks and not _REVIEW_COLUMNS.issubset(header)
    except InputError:
        return False


def is_filled(cell: str) -> bool:
    return cell.casefold() not in _NOTHING


def _called(word: str, header: list[str]) -> int | None:
    return next((column for column, text in enumerate(header) if text.casefold() == word), None)


def _label_map(path: Path, header: list[str], records: list[Record], columns: _Columns) -> LabelMap | None:
    """Read the label map from a column "classes" with cells like {"background": 0, "liver": 1}, if there is one."""
    names: dict[str, dict[int, str]] = {}  # by structure, the class of each value
    for number, cells in records:
        if (classes := _class_values(header, cells)) is None:
            continue
        known = names.setdefault(cells[columns.known["structure"]] if "structure" in columns.known else "", {})
        pairs = list(classes.items())
        if sorted(classes.values()) == [0, 1]:  # a PNG that shows 1 in white, as those of predict do, is read as 255
            pairs += [(name, 255) for name, value in pairs if value]
        if any(known.setdefault(value, name) != name for name, value in pairs):
            raise InputError(
                f"Row {number} of {path} gives a value to another class than the rows above it do.",
                "Use each value for one class in all masks of a structure, or give these rows a manifest of their own.",
            )
    listed = {
        structure: {name: [value for value in known if known[value] == name] for name in known.values()}
        for structure, known in names.items()
    }
    return parse_labels(listed) if listed else None


def _class_values(header: list[str], cells: list[str]) -> dict[str, int] | None:
    cell = "" if (column := _called("classes", header)) is None else cells[column]
    try:
        classes = json.loads(cell) if cell.startswith("{") else {}
    except ValueError:
        return None
    return classes if classes and all(type(value) is int for value in classes.values()) else None


def heading_word(text: str) -> str:
    """Reduce a column's heading to the word that says what it holds: "Patient ID" gives "patient"."""
    word = re.sub(r"[\W_]+", "", text.casefold())
    return re.sub(r"(?<=.)(file)?(id|name|path|file)s?$", "", word) if word not in _HEADINGS["series"] else word


def _is_image_heading(text: str) -> bool:
    is_named = heading_word(text).startswith((*_HEADINGS["image"], "channel"))
    return is_named and not _FILE.search(text) and "/" not in text


def _find_table(path: Path, notes: list[str]) -> tuple[list[str], list[Record]]:
    """Find the header under any title rows, with whichever separator or sheet shows most known columns."""
    words = {word + ending for words in _HEADINGS.values() for word in words for ending in ("", "s")}
    best: tuple[int, list[str], Iterator[Record]] | None = None
    first: list[str] = []
    for table in read_tables(path, notes):
        rows = (row for row in table if any(row[1]))
        top = list(islice(rows, _HEADER_WITHIN))
        first = max(first, top[0][1] if top else [], key=len)
        for index, (_, cells) in enumerate(top):
            below = top[index + 1 : index + 4]
            fits = any(_FILE.search(c) or "/" in c or "\\" in c for _, row in below for c in row[: len(cells)])
            score = sum(heading_word(cell) in words for cell in cells) + fits
            if any(map(_is_image_heading, cells)) and (best is None or score > best[0]):
                best = (score, cells, chain(top[index + 1 :], rows))
    if best is None:
        found = f"Its first row holds: {some(first, 8)}." if first else "It is empty."
        raise InputError(f"{path} has no column called image. {found}", _COLUMNS)
    _, header, rest = best
    records = [(number, cells + [""] * (len(header) - len(cells))) for number, cells in rest if cells != header]
    if not records:
        raise InputError(f"{path} has a header but no rows.", "Add one row for each mask.")
    return header, records


def _known_columns(path: Path, header: list[str], records: list[Record], with_files: list[int]) -> dict[str, int]:
    headings = [heading_word(text) for text in header]
    known: dict[str, int] = {}
    for name, words in _HEADINGS.items():
        for word in words:
            matches = [column for column, heading in enumerate(headings) if heading in (word, f"{word}s")]
            if name in ("image", "mask"):
                matches = [c for c in matches if c in with_files] or (matches if word == name else [])
            elif name in ("rater", "channel"):
                matches = [column for column in matches if column not in with_files]
            if matches := [c for c in matches if header[c].casefold() == word] or matches:
                _refuse_twins(path, header, matches, records)
                known[name] = matches[0]
                break
    if "case" in known and "image" in known and headings[known["case"]] == "id":  # it may only number the rows
        pairs = {(cells[known["case"]], cells[known["image"]]) for _, cells in records}
        if len(pairs) > len({image for _, image in pairs}):
            del known["case"]
    for column in range(len(header)):
        if "split" in known:
            break
        values = {cells[column] for _, cells in records} - {""}
        if len(values) > 1 and column not in known.values() and all(map(split_name, values)):
            known["split"] = column
    return known


def _columns(path: Path, header: list[str], records: list[Record], files: "Files", problems: list[Problem]) -> _Columns:
    headings = [heading_word(text) for text in header]
    with_files = [column for column in range(len(header)) if _holds_files(records, column, files)]
    if any(headings[column] in _HEADINGS["mask"] for column in with_files):
        with_files = [column for column in with_files if not _names_raters(headings[column], records, column)]
    known = _known_columns(path, header, records, with_files)
    for name in ("case", "group", "split"):
        if name in known and headings[known[name]] != name:
            problems.append(Problem("note", "column", f"The column '{header[known[name]]}' gives the {name}."))
    unread = [text for column, text in enumerate(header) if column not in known.values()]
    problems += misspelt(unread, known, path.name)
    spare = [column for column in with_files if column not in known.values()]
    channels = [c for c in spare if _is_image_heading(header[c]) and not re.search("mask|seg|label", headings[c])]
    images = [known["image"]] if known.get("image") in with_files or ("image" in known and not channels) else []
    if not images or all(re.fullmatch(r"(image|img|channel)\d+", headings[column]) for column in channels):
        images += channels
    if not images:
        raise InputError(f"{path} has no column of image files among: {some(filter(None, header), 12)}.", _COLUMNS)
    spare = [column for column in spare if column not in images]
    if "mask" in known and not any(re.fullmatch(r"mask\d+", headings[column]) for column in spare):
        if spare:
            cause = f"{path.name} has files in columns that are not used: {every(header[column] for column in spare)}."
            problems.append(Problem("warning", "unused column", cause, "Give each mask its own row."))
        return _Columns(known, images, {known["mask"]: ""}, _called("origin", header))
    _warn_of_lost_paths(path, header, records, {*with_files, *known.values()}, problems)
    masks = sorted([*spare, known["mask"]] if "mask" in known else spare)
    raters = {column: header[column] or f"column {column + 1}" for column in masks}
    return _Columns(known, images, raters, _called("origin", header))


def _warn_of_lost_paths(
    path: Path, header: list[str], records: list[Record], used: set[int], problems: list[Problem]
) -> None:
    """Warn of a column that seems to hold a rater's paths without their endings, and so is passed over."""
    for column in sorted(set(range(len(header))) - used):
        cells = [cells[column] for _, cells in records if is_filled(cells[column])]
        if cells and all(re.search(r"[^\W\d][^ ]*[/\\]\w", cell) for cell in cells):
            cause = f"The column '{header[column]}' of {path.name} is passed over: {cells[0]} is no file."
            fix = "If it holds a rater's masks, give their whole paths, with their endings."
            problems.append(Problem("warning", "unused column", cause, fix))


def _refuse_twins(path: Path, header: list[str], matches: list[int], records: list[Record]) -> None:
    first, *others = matches
    for other in others:
        if header[other].casefold() == header[first].casefold() and any(c[first] != c[other] for _, c in records):
            raise InputError(f"{path} has two columns called '{header[first]}'.", "Rename or remove one of them.")


def _holds_files(records: list[Record], column: int, files: "Files") -> bool:
    sample = list(islice((cells[column] for _, cells in records if is_filled(cells[column])), 20))
    named = sum(bool(_FILE.search(cell)) or (not cell.isdigit() and files.exists(cell)) for cell in sample)
    return bool(sample) and named >= len(sample) / 2


def _names_raters(heading: str, records: list[Record], column: int) -> bool:
    """Whether a column holds raters' names, although folders beside the manifest may have those names too."""
    cells = {cells[column] for _, cells in records}
    return heading in _HEADINGS["rater"] and not any(_FILE.search(cell) or re.search(r"[/\\]", cell) for cell in cells)


def _rows(cells: list[str], columns: _Columns, files: "Files", origin: str, problems: list[Problem]) -> list[Row]:
    fields: dict[str, Any] = {name: cells[at] for name, at in columns.known.items() if name not in ("image", "mask")}
    for name in ("group", "split"):
        if not is_filled(fields.get(name, "")):
            fields[name] = ""
    if columns.provenance is not None and (word := cells[columns.provenance].casefold()) in (CORRECTED, ACCEPTED):
        fields["provenance"] = word
    series, rater = fields.pop("series", None), fields.pop("rater", "")
    named = [cells[column] for column in columns.images if is_filled(cells[column])]
    masks = [(cells[column], name) for column, name in columns.masks.items() if is_filled(cells[column])]
    remark = not masks and (sum(map(bool, cells)) == 1 or cells[0].startswith("#"))
    if remark and not any(_FILE.search(cell) or files.exists(cell) for cell in named):
        problems.append(Problem("note", "skipped row", f"{origin} names no file and is skipped."))
        return []
    if 0 < len(named) < len(columns.images):
        cause = f"{origin} names {len(named)} of the {len(columns.images)} channels."
        problems.append(Problem("error", "missing channel", cause, "Give every channel, or remove the row."))
        return []
    if not masks and list(columns.masks.values()) == [""] and "channel" not in fields:
        fix = "If the rater looked and found nothing, give an empty mask."
        cause = f"{origin} names no mask, so it counts as not rated."
        problems.append(Problem("warning", "row without a mask", cause, fix, fields.get("case", ""), rater))
    image = files.image(named, series or None) if named else None
    rows = [Row(image, MaskRef(files.find(cell)), rater=rater or name, origin=origin, **fields) for cell, name in masks]
    return rows or [Row(image, None, origin=origin, **fields)]


class Files:
    """Finds the files that a table names, as the system it was typed on would."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listed: dict[Path, dict[str, list[str]]] = {}
        self._images: dict[tuple[str | None, ...], ImageRef] = {}

    def image(self, cells: Sequence[str], series: str | None) -> ImageRef:
        key = (series, *cells)
        if key not in self._images:
            parts = [part for cell in cells for part in self._channels(cell)]
            self._images[key] = ImageRef(tuple(self.find(part.strip()) for part in parts), series)
        return self._images[key]

    def exists(self, text: str) -> bool:
        return _exists(self.find(text))

    def find(self, text: str) -> Path:
        """The file meant, allowing for backslashes, letter case and invisible signs; if none, the path as typed."""
        text = text.strip('"').replace("\\", "/")
        path = Path.home() / text[2:] if text.startswith("~/") else self._folder / text
        if os.name != "nt" and re.match(r"[A-Za-z]:/", text):  # a Windows drive is not below the table's folder
            return Path(text)
        return path if _exists(path) else self._in_any_case(path) or path

    def _channels(self, cell: str) -> list[str]:
        parts = re.split(r"[|;]", cell)
        return [cell] if len(parts) > 1 and self.exists(cell) else parts

    def _in_any_case(self, path: Path) -> Path | None:
        if path.parent == path or _exists(path):
            return path
        folder = self._in_any_case(path.parent)
        if folder is None:
            return None
        if folder not in self._listed:
            self._listed[folder] = {}
            for entry in folder.iterdir() if folder.is_dir() and os.access(folder, os.R_OK) else ():
                self._listed[folder].setdefault(loosely(entry.name), []).append(entry.name)
        names = self._listed[folder].get(loosely(path.name), [])
        return folder / names[0] if len(names) == 1 else None
