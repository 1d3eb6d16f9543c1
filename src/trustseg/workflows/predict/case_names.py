"""Naming the inputs of `predict` so that a case keeps its name in a folder, and no two images share one."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping

from trustseg.image import ImageRef
from trustseg.inference.lesion_list import LESIONS
from trustseg.io.names import CORRECTIONS, DECISIONS, OUTLINE_NEXT, folded, safe_name, stem, unique_names
from trustseg.workflows.predict.records import CaseRecord, located


def stable_names(
    cases: list[tuple[str, ImageRef]],
    earlier: Mapping[str, CaseRecord],
    listed: Collection[str],
    is_of: Callable[[CaseRecord, ImageRef], bool],
) -> list[tuple[str, ImageRef]]:
    """An image is an earlier case's if it lies in the same place, or has that case's name and content.

    `listed` are the names that a manifest gives: they hold unless another image has them. `is_of` compares content.
    """
    cases = _clear_of_review(cases, earlier)
    places = [located(image) for _, image in cases]
    free = {folded(name): record for name, record in earlier.items()}
    taken = {*free, *(folded(name) for name, _ in cases)}
    by_place: dict[ImageRef | None, list[str]] = {}
    for key, record in free.items():
        by_place.setdefault(record.image, []).append(key)
    names: dict[int, str] = {}

    def at(place: ImageRef) -> list[str]:
        """An upgraded record doesn't know which DICOM series it was."""
        return [*by_place.get(place, []), *by_place.get(ImageRef(place.paths), [])]

    def same_name(name: str, image: ImageRef, place: ImageRef) -> Iterator[str]:
        return (key for key in at(place) if key == folded(name))

    def same_place(name: str, image: ImageRef, place: ImageRef) -> Iterator[str]:
        return iter(by_place.get(place, []) if name not in listed or folded(name) in known else [])

    def moved(name: str, image: ImageRef, place: ImageRef) -> Iterator[str]:
        plain = name if name in listed else safe_name(stem(place.paths[0]))
        keys = map(folded, (name, plain, *_with_folders(name, place)))
        return (key for key in keys if key in free and is_of(free[key], image))

    known = set(free)
    for matches in (same_name, same_place, moved):
        for index, (name, image) in enumerate(cases):
            if index not in names and (key := next(filter(free.get, matches(name, image, places[index])), "")):
                names[index] = free.pop(key).row.case
    for index, (name, _) in enumerate(cases):
        if index not in names and folded(name) in known:
            numbered = (safe_name(f"{name}-{number}") for number in itertools.count(2))
            others = itertools.chain(_with_folders(name, places[index]), numbered)
            names[index] = next(other for other in others if folded(other) not in taken)
            taken.add(folded(names[index]))
    return [(names.get(index, name), image) for index, (name, image) in enumerate(cases)]


def _clear_of_review(cases: list[tuple[str, ImageRef]], earlier: Collection[str]) -> list[tuple[str, ImageRef]]:
    """What a review keeps beside the cases is no name for a new one."""
    reserved = {CORRECTIONS, DECISIONS, LESIONS, OUTLINE_NEXT} - set(map(folded, earlier))
    names = unique_names(f"_{name}" if folded(name) in reserved else name for name, _ in cases)
    return [(name, image) for name, (_, image) in zip(names, cases, strict=True)]


def _with_folders(name: str, place: ImageRef) -> list[str]:
    """p2-scan, then site-p2-scan."""
    folders = place.paths[0].parent.parts[1:]
    return [safe_name("-".join((*folders[-depth:], name))) for depth in (1, 2) if depth <= len(folders)]
