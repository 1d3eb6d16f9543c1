"""The files of one predicted case."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trustseg.image import Image
from trustseg.io.atomic import discard
from trustseg.io.names import unique_names
from trustseg.io.write import write_map, write_mask
from trustseg.study.cases import Structure
from trustseg.trust.maps import Maps


def save_maps(folder: Path, image: Image, parts: Sequence[tuple[Structure, Maps, np.ndarray | None]]) -> None:
    """Each structure's maps and outer outline, in a sub-folder of its own if there are several."""
    for name, (structure, maps, outer) in zip(unique_names(part[0].name for part in parts), parts, strict=True):
        target, probability = folder / name if len(parts) > 1 else folder, maps.probability
        write_mask(target, "mask", maps.mask, image, structure.classes, structure.values)
        write_map(target, "probability", probability[1] if len(probability) == 2 else probability, image)
        write_map(target, "aleatoric", maps.aleatoric, image, math.log(len(probability)))
        write_map(target, "epistemic", maps.epistemic, image)
        if outer is not None:
            write_mask(target, "outer", outer.view(np.uint8), image, ("background", "outer"), (0, 1))
        else:  # an earlier run's would pass for this one's
            for ending in ("png", "tif", "npy", "nii.gz", "nrrd", "mha", "dcm"):
                discard(target / f"outer.{ending}")
