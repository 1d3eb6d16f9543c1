"""Reading back what `predict` wrote for a case. Those files are in their image's own order, so no image is needed."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import nibabel
import numpy as np
import PIL.Image
import tifffile

from trustseg.errors import InputError
from trustseg.io.formats.arrays import read_array
from trustseg.io.read import read_image
from trustseg.io.sniff import reading
from trustseg.review.places import Places

TIE = 1e-5  # the probabilities on disk don't say which of two classes this close won


class WrittenMaps:
    """One structure's files. Axes of length 1 are left out."""

    def __init__(self, places: Places, files: Iterable[str], folder: str) -> None:
        self._places, self._folder = places, PurePosixPath(folder)
        self._files = [name for name in map(PurePosixPath, files) if name.parent == self._folder]
        self._is_dicom = any(name.suffix == ".dcm" for name in self._files)

    def path(self, kind: str) -> Path | None:
        """Of a DICOM mask, the NIfTI file."""
        names = (name for name in self._files if name.name.startswith(f"{kind}.") and name.suffix != ".dcm")
        return next((self._places.inside(str(name)) for name in names), None)

    def read(self, kind: str, listed: bool = False) -> np.ndarray:
        """(*spatial), or (K, *spatial) for a file that lists classes."""
        if (path := self.path(kind)) is None:
            raise InputError(f"{self._places.folder / self._folder} has no {kind} map.", "Run predict again.")
        with reading(path, "a map"):
            array = self._channels(path, listed)
        array = array.reshape(len(array), *(side for side in array.shape[1:] if side > 1))
        return array if listed else array[0]

    def probability(self, classes: int) -> np.ndarray:
        """(K − 1, *spatial): the foreground classes'."""
        return self.read("probability", listed=True)[1:] if classes > 2 else self.read("probability")[None]

    def _channels(self, path: Path, listed: bool) -> np.ndarray:
        if path.name.endswith(".nii.gz"):
            array = np.asarray(nibabel.load(path).dataobj)  # type: ignore[attr-defined]
            array = array.T if self._is_dicom else np.moveaxis(array, -1, 0) if listed else array
        elif path.suffix == ".tif":
            array = tifffile.imread(path)
            array = array.swapaxes(0, 1) if listed and array.ndim == 4 else array
        elif path.suffix == ".png":
            with PIL.Image.open(path) as picture:
                array = np.asarray(picture)
        elif path.suffix == ".npy":
            array = read_array(path)
        else:
            return read_image(path).array
        return array if listed else array[None]


def as_indices(mask: np.ndarray, values: Sequence[int]) -> np.ndarray:
    labels = np.zeros_like(mask, np.uint8)
    for index, value in enumerate(values[1:], 1):
        labels += (mask == value) * np.uint8(index)
    return labels


def likeliest(foreground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that (K − 1, *spatial) probabilities give, and where those are beyond doubt."""
    best = 1 - foreground.sum(axis=0)
    labels, clear = np.zeros_like(best, np.uint8), np.ones_like(best, bool)
    for index, probability in enumerate(foreground, 1):
        clear = (probability > best + TIE) | (clear & (probability < best - TIE))
        labels[(probability > best) | ((probability == best) & (labels == 0))] = index
        np.maximum(best, probability, out=best)
    return labels, clear
