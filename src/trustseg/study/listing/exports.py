"""Annotation exports as a study: one file, a folder of them, or one for each rater."""

import filecmp
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from os.path import normpath
from pathlib import Path, PurePosixPath

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.find import shared_start
from trustseg.io.masks.cvat import COPY_NUMBER
from trustseg.io.masks.exports import EXPORT_SUFFIXES, ExportEntry, list_export, name_stem, open_export
from trustseg.io.names import folded, stem
from trustseg.io.sniff import walk
from trustseg.study.listing.rows import Row, StudyListing, is_image_file, split_name
from trustseg.study.problems import Problem, every


def read_exports(source: Path, images: Path | None = None) -> StudyListing | None:
    """List the exports in a file or folder, or return None if there are none. Images are looked for near them."""
    listing = StudyListing([])
    folder = source if source.is_dir() else source.parent
    entries = _in_folder(source, listing.problems) if source.is_dir() else _in_file(source, listing.problems)
    if entries is None or (source.is_dir() and not entries and not listing.problems):
        return None
    if images is None and folded(folder.absolute().name) in ("annotations", "annotation", "labels", "masks"):
        images = Path(normpath(folder / ".."))
    finder = _Finder(images or folder)
    located = [(entry, path) for entry in entries if (path := finder.find(entry, listing.problems))]
    copies = _first_copies(_as_uploaded(located))
    located = [(entry, copies[path]) for entry, path in located]
    raters = _by_task(located, _raters(located, folder), listing.problems)
    for (entry, path), rater in zip(located, raters, strict=True):
        split = _split_of(entry, folder) if source.is_dir() else ""
        listing.rows.append(Row(ImageRef((path,)), entry.mask, rater=rater, split=split))
    return listing


def _raters(located: Sequence[tuple[ExportEntry, Path]], folder: Path) -> list[str]:
    """The annotators. Where they don't tell apart two files that outline one image, each file is a rater's."""
    outlines = {(image, entry.mask.annotator, entry.mask.path) for entry, image in located}
    if len({outline[:2] for outline in outlines}) == len(outlines):
        return [entry.mask.annotator or "" for entry, _ in located]
    owners = _owners([entry for entry, _ in located], folder)
    people = [(owners[entry.mask.path], entry.mask.annotator) for entry, _ in located]
    team = Counter(owner for owner, _ in set(people))
    return [f"{owner} {annotator}" if annotator and team[owner] > 1 else owner for owner, annotator in people]


def _by_task(located: Sequence[tuple[ExportEntry, Path]], raters: list[str], problems: list[Problem]) -> list[str]:
    """Where a project gives one image to several tasks, a task's name stands in for a missing or repeated rater."""
    shared = len({(image, entry.task) for entry, image in located}) > len({image for _, image in located})
    named = shared or any(raters)
    first: dict[tuple[Path, str], str] = {}
    result, renamed = [], {}
    for (entry, image), rater in zip(located, raters, strict=True):
        name = rater
        if entry.task and named and (not rater or first.setdefault((image, rater), entry.task) != entry.task):
            name = f"{rater} ({entry.task})" if rater else entry.task
            renamed[name] = f"repeats images that {rater} outlined before" if rater else "has no assignee"
        result.append(name)
    for name, why in renamed.items():
        problems.append(Problem("note", "task as rater", f"A task {why}, so it is read as the rater '{name}'."))
    return result


def _in_file(path: Path, problems: list[Problem]) -> list[ExportEntry] | None:
    if export := open_export(path):
        problems += [Problem("note", "export", f"{path}: {note}") for note in export.notes]
    return list_export(path)


def _in_folder(root: Path, problems: list[Problem]) -> list[ExportEntry]:
    entries: list[ExportEntry] = []
    for path in (path for _, files in walk(root) for path in files if path.suffix.lower() in EXPORT_SUFFIXES):
        try:
            entries += _in_file(path, problems) or []
        except InputError as error:
            problems.append(Problem("error", "unusable export", error.cause, error.fix))
    return entries


def _own_parts(entry: ExportEntry, folder: Path) -> tuple[str, ...]:
    """An export's path, without a file name that only repeats its image's."""
    parts = (*entry.mask.path.relative_to(folder).parts[:-1], entry.mask.path.stem)
    return parts[:-1] if folded(parts[-1]) in map(folded, (stem(entry.image), entry.image)) else parts


def _split_of(entry: ExportEntry, folder: Path) -> str:
    words = (word for part in _own_parts(entry, folder) for word in re.findall(r"[^\W\d_]{3,}", part))
    return next((word for word in words if split_name(word) and folded(word) not in ("cal", "dev")), "")


def _owners(entries: Sequence[ExportEntry], folder: Path) -> dict[Path, str]:
    """Name each export's rater by the parts of its path that not all exports share."""
    paths = {entry.mask.path: _own_parts(entry, folder) for entry in entries}
    common = set.intersection(*map(set, paths.values()))
    return {
        path: "/".join(part for part in parts if part not in common and not split_name(part))
        for path, parts in paths.items()
    }


def _as_uploaded(located: Sequence[tuple[ExportEntry, Path]]) -> list[tuple[Path, str]]:
    """Each file and its name. As COCO, a CVAT project names no tasks, and calls a second task's eye.png eye_1.png."""
    listed = {(entry.mask.path, entry.image) for entry, _ in located}
    files = []
    for entry, path in located:
        plain = COPY_NUMBER.sub("", entry.image)
        renamed = not entry.task and not entry.mask.annotator and (entry.mask.path, plain) in listed
        files.append((path, name_stem(plain if renamed else entry.image)))
    return files


def _first_copies(files: Sequence[tuple[Path, str]]) -> dict[Path, Path]:
    """Raters and tools keep their own copies of an image: map each (file, name it was given) to the first copy."""
    originals: dict[tuple[str, int], list[Path]] = {}
    first = {}
    for path, name in dict(files).items():
        alike = originals.setdefault((name, path.stat().st_size), []) if path.is_file() else []
        first[path] = next((other for other in alike if filecmp.cmp(other, path, shallow=False)), path)
        if first[path] == path:
            alike.append(path)
    return first


class _Finder:
    """Finds the image that an export names, often by a path on another computer."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stored: dict[tuple[Path, Path], str] = {}  # the name under which each export first had each image

    def find(self, entry: ExportEntry, problems: list[Problem]) -> Path | None:
        names = (entry.stored, entry.image, entry.mask.path.name)
        best = next(filter(None, (self._best(name, entry) for name in names)), [])
        if len(set(_first_copies([(path, "") for path in best]).values())) == 1:
            other = self._stored.setdefault((entry.mask.path, best[0]), entry.stored)
            if other != entry.stored:
                cause = f"{entry.stored} and {other} of {entry.mask.path} are both taken to be {best[0]}."
                fix = "If different images had that name, export the annotations with their images."
                problems.append(Problem("warning", "renamed image", cause, fix, stem(best[0])))
            return best[0]
        found = f"which could be any of {every(best)}" if best else f"which is not under {self._root}"
        cause = f"{entry.mask.path} outlines {entry.image}, {found}."
        fix = "Put the images beside the export, or give their folder with --images."
        if entry.embedded and not best:
            cause += " The copy inside the export (imageData) is not read."
            fix += " If the image is lost, LabelMe's own export to PNG gets it back."
        problems.append(Problem("error", "missing file", cause, fix, stem(entry.image), entry.mask.annotator or ""))
        return None

    def _best(self, name: str, entry: ExportEntry) -> list[Path]:
        """The files that fit a name best."""
        beside = Path(normpath(entry.mask.path.parent / name))
        if is_image_file(beside) and beside.is_file():
            return [beside]
        wanted = PurePosixPath(name)
        candidates = self._by_stem.get(name_stem(wanted.name), [])
        exact = [path for path in candidates if folded(stem(path)) == folded(stem(wanted.name))]
        uploaded = candidates if entry.image != entry.stored else []  # uploading drops spaces and punctuation
        scores = {path: _closeness(path, wanted, entry.mask.path) for path in exact or uploaded}
        best = max(scores.values(), default=None)
        return [path for path, score in scores.items() if score == best]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in (path for _, files in walk(self._root) for path in files if is_image_file(path)):
            found.setdefault(name_stem(path), []).append(path)
        return found


def _closeness(path: Path, wanted: PurePosixPath, export: Path) -> tuple[int, int, bool]:
    """How much of the named path a candidate ends with, how near the export it lies, and if it is in images/."""
    ending = shared_start(path.parts[::-1], wanted.parts[::-1])
    return ending, shared_start(path.parts, export.parts), any("image" in folded(part) for part in path.parts[-3:-1])
