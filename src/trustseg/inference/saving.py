"""Writing the mask and the maps of one predicted structure to files."""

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
    reader_mask: np.ndarray | None,
) -> None:
    """Write a structure's mask, and each map and outline that it has. Remove an earlier run's files of the others."""
    provenance = Provenance("model", structure.name)
    write_mask(folder, "mask", maps.mask, image, structure.classes, structure.values, provenance)
    probability = maps.probability
    if probability is not None and maps.classes == 2:
        probability = probability[1]
    for stem, values, highest in (
        ("probability", probability, 1.0),
        ("aleatoric", maps.aleatoric, math.log(maps.classes)),
        ("epistemic", maps.epistemic, 1.0),
        ("novelty", maps.novelty, 1.0),
    ):
        if values is None:
            _discard_earlier(folder, stem)
        else:
            write_map(folder, stem, values, image, highest)
    counts = range(maps.panel + 1)
    names = ["background", *(f"{count} of {maps.panel} raters" for count in counts[1:])]
    for index, value in enumerate(structure.values[1:]):
        stem = f"nested-{value}" if maps.classes > 2 else "nested"
        if isinstance(maps, Maps) and maps.panel > 1:
            write_mask(folder, stem, maps.nested[index], image, names, counts, provenance)
        else:
            _discard_earlier(folder, stem)
    if reader_mask is not None:
        write_mask(folder, "second-opinion", reader_mask, image, structure.classes, structure.values, provenance)
    else:
        _discard_earlier(folder, "second-opinion")
    if outer is not None:
        write_mask(folder, "outer", outer.view(np.uint8), image, ("background", "outer"), (0, 1), provenance)
    else:
        _discard_earlier(folder, "outer")


def _discard_earlier(folder: Path, stem: str) -> None:
    """Remove a file of an earlier run, which would be taken for this run's."""
    for ending in ("png", "tif", "npy", "nii.gz", "nrrd", "mha", "dcm"):
        discard(folder / f"{stem}.{ending}")
