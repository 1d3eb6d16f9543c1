"""Reading one case's pixels."""

from dataclasses import replace
from functools import partial

import numpy as np

from trustseg.arrays import Box
from trustseg.io.masks.mask import MaskRef
from trustseg.io.packed import unpack
from trustseg.io.read import read_image
from trustseg.runtime.disk_cache import DiskCache
from trustseg.study.cases import Case, CheckedStudy, LoadedCase, OnDemand, Rating
from trustseg.study.decoded import study_key
from trustseg.study.labels.values import classes_in_box, read_layers

Piece = tuple[int, Box, np.ndarray]  # a mask's row among its structure's masks, a box, and the class indices in it


def load_case(study: CheckedStudy, case: Case, cache: DiskCache | None = None) -> LoadedCase:
    """Read a case's image, and its masks as class indices. Masks that the check decoded are not decoded again.

    With a `cache`, the image may come from there. It then has no header to write files by.
    """
    key = study_key(study, case) if case.packed_masks or (cache and cache.folder) else None
    content = cache.get(key) if cache and cache.touch(key) else None
    image = read_image(case.image) if content is None else replace(unpack(content), source=case.image)
    packed = case.packed_masks[1] if case.packed_masks and case.packed_masks[0] == key else None
    options, codebooks = case.reading or (study.options, study.codebooks)
    rated = {structure.name: np.zeros(len(study.raters), dtype=bool) for structure in study.structures}
    by_file: dict[MaskRef, list[Rating]] = {}
    for rating in case.ratings:
        by_file.setdefault(rating.mask, []).append(rating)
        rated[rating.structure][study.raters.index(rating.rater)] = True
    shape = image.geometry.shape
    pieces: dict[str, list[Piece]] = {name: [] for name in rated}
    for number, (ref, ratings) in enumerate(by_file.items()):
        for layer in map(unpack, packed[number]) if packed else read_layers(ref, image, options):
            for rating in ratings:
                row = int(rated[rating.structure][: study.raters.index(rating.rater)].sum())
                pieces[rating.structure].append((row, *classes_in_box(layer, codebooks[rating.structure], ref)))
    drawn = OnDemand({name: partial(_assemble, pieces[name], (rated[name].sum(), *shape)) for name in rated})
    return LoadedCase(case, image, drawn, rated)


def _assemble(pieces: list[Piece], shape: tuple[int, ...]) -> np.ndarray:
    """Put one structure's masks on the whole grid. Where segments overlap, the class listed later wins."""
    masks = np.zeros(shape, np.uint8)
    for row, box, classes in pieces:
        np.maximum(masks[row][box], classes, out=masks[row][box])
    return masks
