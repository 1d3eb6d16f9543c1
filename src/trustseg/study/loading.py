"""Reading one case's pixels."""

from collections.abc import Callable, Iterable

import numpy as np

from trustseg.image import Image
from trustseg.io.masks.mask import MaskRef
from trustseg.io.read import read_image
from trustseg.study.cases import Case, Codebook, LoadedCase, Rating, Study
from trustseg.study.labels.values import Layer, read_layers, to_classes


def load_case(study: Study, case: Case) -> LoadedCase:
    """Read the image, and each mask file once, however many structures it holds."""
    image, options = read_image(case.image), case.reading[0] if case.reading else study.options
    return with_masks(study, case, image, lambda ref: read_layers(ref, image, options))


def with_masks(study: Study, case: Case, image: Image, layers_of: Callable[[MaskRef], Iterable[Layer]]) -> LoadedCase:
    rated = {structure.name: np.zeros(len(study.raters), dtype=bool) for structure in study.structures}
    by_file: dict[MaskRef, list[Rating]] = {}
    for rating in case.ratings:
        by_file.setdefault(rating.mask, []).append(rating)
        rated[rating.structure][study.raters.index(rating.rater)] = True
    drawn = {name: np.zeros((present.sum(), *image.geometry.shape), np.uint8) for name, present in rated.items()}
    known = case.reading[1] if case.reading else study.codebooks
    codebooks = {
        structure.name: known.get(structure.name)
        or Codebook({str(value): index for index, value in enumerate(structure.values)})
        for structure in study.structures
    }
    for ref, ratings in by_file.items():
        for layer in layers_of(ref):
            for rating in ratings:
                name = rating.structure
                mask = drawn[name][rated[name][: study.raters.index(rating.rater)].sum()]
                # Where segments of one structure overlap, the class listed later wins.
                np.maximum(mask, to_classes(layer, codebooks[name], ref), out=mask)
    return LoadedCase(case, image, drawn, rated)
