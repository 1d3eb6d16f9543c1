"""Working out a case's structures from its files, where the release that predicted it did not record them."""

import hashlib
import html
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
import PIL.Image

from trustseg.errors import InputError
from trustseg.io.formats.picture import class_colour
from trustseg.io.names import unique_names
from trustseg.review.cases import PredictedStructure, Worklist, labels_digest
from trustseg.review.places import Places
from trustseg.review.written_maps import WrittenMaps, as_indices, likeliest


def derived_structures(
    places: Places, case: str, files: Mapping[str, int]
) -> tuple[tuple[PredictedStructure, ...], list[Path]]:
    """The structures, and the mask files that hold other labels than the model's. `files` gives their sizes."""
    described = _described(places, case)
    folders = unique_names(name for name, _ in described) if len(described) > 1 else [""]
    structures, edited = [], []
    for (name, classes), folder in zip(described, folders, strict=True):
        maps = WrittenMaps(places, files, str(PurePosixPath(case, folder)))
        path, mask = maps.path("mask"), None
        with suppress(InputError):
            mask = maps.read("mask")
        values = _stated_values(path, classes)
        if path and mask is not None and values and _is_untouched(places, path, files, maps):
            labels = as_indices(mask, values)
        else:
            labels, clear = likeliest(maps.probability(len(classes)))
            mask = mask if mask is not None and mask.shape == labels.shape else None
            values = values or _seen_values(mask, labels, len(classes))
            if mask is not None and np.array_equal((stored := as_indices(mask, values))[clear], labels[clear]):
                labels = stored
            elif path and mask is not None:
                edited.append(path)
        structures.append(PredictedStructure(name, classes, values, folder, labels_digest(labels)))
    return tuple(structures), edited


def told_by_page(places: Places) -> Worklist:
    """What a release's page says of the whole list, which it stored nowhere else."""
    page = ""
    with suppress(OSError, InputError):
        page = places.inside("report.html").read_text(encoding="utf-8", errors="replace")
    promised = re.search(r"<h3>What is promised</h3>(.*?)<h3", page, re.DOTALL)
    promises = re.findall(r"<p>(.*?)</p>", promised[1], re.DOTALL) if promised else []
    failures = re.findall(r"<li><strong>(.*?)</strong> <br>(.*?)</li>", page)
    model = re.search(r"The model “(.*?)” outlined", page)
    return Worklist(
        {},
        tuple(map(html.unescape, promises)),
        tuple((html.unescape(name), html.unescape(why)) for name, why in failures),
        html.unescape(model[1]) if model else "model",
    )


def _described(places: Places, case: str) -> list[tuple[str, tuple[str, ...]]]:
    """The names of structures and classes, from the first file of the case's pictures."""
    path = places.inside("report", f"{hashlib.sha256(case.encode(errors='backslashreplace')).hexdigest()[:16]}-0.js")
    try:
        text = path.read_text(encoding="utf-8")
        content = json.loads(text[text.index("{") : text.rindex("}") + 1])
        return [(structure["name"], tuple(structure["classes"])) for structure in content["structures"]]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path}, which names the classes of {case}, can't be read.", "Run predict again.") from error


def _is_untouched(places: Places, path: Path, files: Mapping[str, int], maps: WrittenMaps) -> bool:
    """A mask is written just before its probability. Only a compressed file's size says something of its content."""
    with suppress(OSError):
        same = path.stat().st_size == files[path.relative_to(places.folder).as_posix()] and path.suffix != ".npy"
        return same and path.stat().st_mtime_ns <= (maps.path("probability") or path).stat().st_mtime_ns
    return False


def _stated_values(path: Path | None, classes: tuple[str, ...]) -> tuple[int, ...]:
    """From names such as "class 7", or from the palette of a PNG. Empty if neither tells."""
    numbers = [re.fullmatch(r"class (\d+)", name) for name in classes[1:]]
    if all(numbers):
        return (0, *(int(number[1]) for number in numbers if number))
    if path and path.suffix == ".png":
        with suppress(OSError, ValueError), PIL.Image.open(path) as picture:
            palette = list(map(tuple, np.reshape(picture.getpalette() or [], (-1, 3)).tolist()))
            return (0, *(palette.index(class_colour(index)) for index in range(1, len(classes))))
    return ()


def _seen_values(mask: np.ndarray | None, labels: np.ndarray, count: int) -> tuple[int, ...]:
    """The commonest value under each class. A class that the case lacks gets its index, or the next free value."""
    values = {0: 0}
    for index in range(1, count) if mask is not None else ():
        found, counts = np.unique(np.asarray(mask)[labels == index], return_counts=True)
        if free := [int(value) for value in found[np.argsort(-counts)] if value not in values.values()]:
            values[index] = free[0]
    for index in sorted(set(range(count)) - set(values)):
        values[index] = next(value for value in range(index, index + count + 1) if value not in values.values())
    return tuple(values[index] for index in range(count))
