"""A case's plausible outlines and the model's own labels, kept at full size for a review without the model.

The labels are kept too because another program may save over the mask file. The file is a NumPy .npz.
"""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from trustseg.io.atomic import replacing
from trustseg.io.sniff import reading
from trustseg.report.views import CaseView, Outlines


@contextmanager
def keeping_outlines(path: Path, view: CaseView) -> Iterator[CaseView]:
    """The view, with outlines that are written to `path` as they are read, so that none is drawn twice."""
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:

        def keep(name: str, labels: np.ndarray) -> None:
            with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, labels.astype(np.uint8, order="K"), allow_pickle=False)

        def kept(index: int, outlines: Outlines) -> Iterator[tuple[str, np.ndarray]]:
            for number, (label, labels) in enumerate(outlines):
                keep(f"{index}-sample-{number}", labels)
                yield label, labels

        structures = []
        for index, structure in enumerate(view.structures):
            keep(f"{index}-model", structure.mask)
            structures.append(replace(structure, samples=kept(index, structure.samples)))
        yield replace(view, structures=tuple(structures))


def kept_labels(path: Path, structure: int, sample: int | None = None) -> np.ndarray | None:
    """The model's labels, or one plausible outline. None if it was not kept."""
    if not path.exists():
        return None
    with reading(path, "a case's outlines"), np.load(path, allow_pickle=False) as file:
        return file.get(f"{structure}-model" if sample is None else f"{structure}-sample-{sample}")
