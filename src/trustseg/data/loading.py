"""Reading one case's pixels."""

import numpy as np

from trustseg.data.study import IGNORE, Case, Codebook, LoadedCase, Rating, Study
from trustseg.data.values import read_layers, to_classes
from trustseg.io.masks.mask import MaskRef
from trustseg.io.read import read_image


def load_case(study: Study, case: Case) -> LoadedCase:
    """Read the image, and each mask file once, however many structures it holds."""
    image = read_image(case.image)
    shape = (len(study.raters), *image.geometry.shape)
    masks = {structure.name: np.full(shape, IGNORE, dtype=np.uint8) for structure in study.structures}
    rated = {structure.name: np.zeros(len(study.raters), dtype=bool) for structure in study.structures}
    codebooks = {
        structure.name: study.codebooks.get(structure.name)
        or Codebook({str(value): index for index, value in enumerate(structure.values)})
        for structure in study.structures
    }
    by_file: dict[MaskRef, list[Rating]] = {}
    for rating in case.ratings:
        by_file.setdefault(rating.mask, []).append(rating)
    for ref, ratings in by_file.items():
        for layer in read_layers(ref, image, study.options):
            for rating in ratings:
                name, slot = rating.structure, study.raters.index(rating.rater)
                classes = to_classes(layer, codebooks[name], ref)
                # Where segments of one structure overlap, the class listed later wins.
                masks[name][slot] = np.maximum(masks[name][slot], classes) if rated[name][slot] else classes
                rated[name][slot] = True
    return LoadedCase(case, image, masks, rated)
