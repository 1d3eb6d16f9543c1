"""A case's maps on disk: keeping the model's outlines for a review, and reading back what `predict` wrote.

The files are in their image's own axis order, so reading them takes no image.
"""

import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import PIL.Image
from numpy.lib import format as npy

from trustseg.errors import InputError
from trustseg.io.atomic import replacing
from trustseg.io.formats.arrays import read_array
from trustseg.io.read import read_image
from trustseg.io.sniff import reading
from trustseg.report.views import CaseView, Outlines, StructureView
from trustseg.worklist.records import RECORDS, CaseRecord, inside

SAMPLES = 8  # plausible outlines of each structure that has probabilities
READER = "reader"  # stands for the second reader's outline, in place of a sample's number


class WrittenMaps:
    """Reads the map files of one structure of a case. Axes of length 1 are left out."""

    def __init__(self, folder: Path, case: CaseRecord, subfolder: str) -> None:
        self._folder = folder
        self._place = PurePosixPath(case.name, subfolder)
        self._files = [name for name in map(PurePosixPath, case.files) if name.parent == self._place]
        self._is_dicom = any(name.suffix == ".dcm" for name in self._files)

    def path(self, kind: str) -> Path | None:
        """The file of a map such as "mask" or "probability". Of a DICOM mask it is the NIfTI file."""
        names = (name for name in self._files if name.name.startswith(f"{kind}.") and name.suffix != ".dcm")
        return next((inside(self._folder, str(name)) for name in names), None)

    def read(self, kind: str) -> np.ndarray:
        return next(self._channels(kind, None))

    def probabilities(self, classes: int, wanted: Iterable[int]) -> Iterator[np.ndarray]:
        """Yield the probability of each wanted class in turn, so that only one need be in memory."""
        if classes > 2:
            yield from self._channels("probability", wanted)
        else:
            foreground = self.read("probability")
            yield from (foreground if index else 1 - foreground for index in wanted)

    def _channels(self, kind: str, wanted: Iterable[int] | None) -> Iterator[np.ndarray]:
        """`wanted` is None for a file without an axis of classes."""
        if (path := self.path(kind)) is None:
            raise InputError(f"{self._folder / self._place} has no {kind} map.", "Run predict again.")
        with reading(path, "a map"):
            if path.name.endswith(".nii.gz"):
                import nibabel

                stored = nibabel.load(path, keep_file_open=True).dataobj  # type: ignore[attr-defined]
                channels = [np.asarray(stored)] if wanted is None else (stored[..., index] for index in wanted)
                yield from ((channel.T if self._is_dicom else channel).squeeze() for channel in channels)
                return
            array = _read_whole(path)
            if wanted is None:
                yield array.squeeze()
            else:
                array = array.swapaxes(0, 1) if path.suffix == ".tif" and array.ndim == 4 else array
                yield from (array[index].squeeze() for index in wanted)


def _read_whole(path: Path) -> np.ndarray:
    if path.suffix == ".tif":
        import tifffile

        return tifffile.imread(path)
    if path.suffix == ".png":
        with PIL.Image.open(path) as picture:
            return np.asarray(picture)
    return read_array(path) if path.suffix == ".npy" else read_image(path).array


def outlines_path(folder: Path, case: str) -> Path:
    return inside(folder, RECORDS, f"{case}.npz")


@contextmanager
def new_outlines(folder: Path, case: str) -> Iterator[zipfile.ZipFile]:
    """Yield an archive for `store_outline`, which takes the place of the case's once it is whole."""
    with (
        replacing(outlines_path(folder, case)) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        yield archive


@contextmanager
def storing_outlines(folder: Path, view: CaseView) -> Iterator[CaseView]:
    """Store the model's labels, which another program may save over, and its other outlines at full size.

    Yields a view whose outlines are stored as they are read, so that none is drawn twice.
    """
    with new_outlines(folder, view.name) as archive:

        def stored(index: int, outlines: Outlines) -> Iterator[tuple[str, np.ndarray]]:
            for number, (label, labels) in enumerate(outlines):
                store_outline(archive, labels, index, number)
                yield label, labels

        def structures() -> Iterator[StructureView]:
            for index, structure in enumerate(view.structures):
                store_outline(archive, structure.mask, index)
                if structure.reader is not None:
                    store_outline(archive, structure.reader, index, READER)
                yield replace(structure, samples=stored(index, structure.samples))

        yield replace(view, structures=structures())


def store_outline(
    archive: zipfile.ZipFile, labels: np.ndarray, structure: int, sample: int | str | None = None
) -> None:
    with archive.open(f"{_outline_name(structure, sample)}.npy", "w", force_zip64=True) as member:
        npy.write_array(member, labels.astype(np.uint8, order="K", copy=False), allow_pickle=False)


def load_outline(folder: Path, case: str, structure: int, sample: int | str | None = None) -> np.ndarray:
    """Read the model's labels, one plausible outline by its number, or with `READER` the second reader's outline."""
    path = outlines_path(folder, case)
    with reading(path, "a case's outlines"), np.load(path, allow_pickle=False) as archive:
        return archive[_outline_name(structure, sample)]


def has_outline(folder: Path, case: str, structure: int, sample: int | str) -> bool:
    path = outlines_path(folder, case)
    with reading(path, "a case's outlines"), np.load(path, allow_pickle=False) as archive:
        return _outline_name(structure, sample) in archive


def _outline_name(structure: int, sample: int | str | None) -> str:
    return f"{structure}-sample-{sample}" if isinstance(sample, int) else f"{structure}-{sample or 'model'}"
