"""The files of one predicted case."""

import math
from pathlib import Path

import numpy as np

from trustseg.image import Image
from trustseg.io.atomic import discard
from trustseg.io.write import Provenance, write_map, write_mask
from trustseg.study.cases import Structure
from trustseg.trust.maps import LabelMap, Maps


def save_maps(
    folder: Path,
    image: Image,
    structure: Structure,
    maps: Maps | LabelMap,
    outer: np.ndarray | None,
    own_mask: np.ndarray | None,
) -> None:
    """One structure's files, as far as they are known. `own_mask` is the model's, beside one that it was given."""
    provenance = Provenance("model", structure.name)
    write_mask(folder, "mask", maps.mask, image, structure.classes, structure.values, provenance)
    if maps.probability is not None:
        write_map(folder, "probability", maps.probability[1] if maps.classes == 2 else maps.probability, image)
    if maps.aleatoric is not None:
        write_map(folder, "aleatoric", maps.aleatoric, image, math.log(maps.classes))
    if maps.epistemic is not None:
        write_map(folder, "epistemic", maps.epistemic, image)
    if maps.novelty is not None:
        write_map(folder, "novelty", maps.novelty, image)
    else:
        _discard_earlier(folder, "novelty")
    counts = range(maps.panel + 1)
    names = ["background", *(f"{count} of {maps.panel} raters" for count in counts[1:])]
    for index, value in enumerate(structure.values[1:]):
        stem = f"nested-{value}" if maps.classes > 2 else "nested"
        if isinstance(maps, Maps) and maps.panel > 1:
            write_mask(folder, stem, maps.nested[index], image, names, counts, provenance)
        else:
            _discard_earlier(folder, stem)
    if own_mask is not None:
        write_mask(folder, "second-opinion", own_mask, image, structure.classes, structure.values, provenance)
    if outer is not None:
        write_mask(folder, "outer", outer.view(np.uint8), image, ("background", "outer"), (0, 1), provenance)
    else:
        _discard_earlier(folder, "outer")


def _discard_earlier(folder: Path, stem: str) -> None:
    """An earlier run's file would pass for this one's."""
    for ending in ("png", "tif", "npy", "nii.gz", "nrrd", "mha", "dcm"):
        discard(folder / f"{stem}.{ending}")
