"""Writing masks and maps on their image's exact grid, in a format that suits it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io.atomic import replacing
from trustseg.io.formats import picture
from trustseg.io.read import format_module
from trustseg.io.sniff import PICTURES

_WRITERS = {"dicom": "nifti", "array": "numpy", **dict.fromkeys(PICTURES, "tiff")}  # any other format writes itself
_ENDINGS = {"nifti": ".nii.gz", "nrrd": ".nrrd", "metaimage": ".mha", "tiff": ".tif", "numpy": ".npy"}


@dataclass(frozen=True)
class Provenance:
    """How a mask was made, which a DICOM SEG declares."""

    kind: Literal["model", "accepted", "corrected", "fused"] = "model"
    structure: str = ""
    by: str = ""  # the reviewer, or the method of fusion


def write_mask(
    folder: Path,
    stem: str,
    labels: np.ndarray,
    like: Image,
    classes: Sequence[str],
    values: Sequence[int],
    provenance: Provenance | None = None,
) -> Path:
    """Write (*spatial) class indices as their `values`. DICOM gives a SEG, which is returned, and a NIfTI beside it."""
    _check_shape(labels.shape, like)
    labels = labels.view(np.uint8) if labels.dtype == bool else labels
    dtype = next(
        kind for kind in (np.uint8, np.uint16, np.int32) if np.array_equal(np.array(values).astype(kind), values)
    )
    mask = np.array(values, dtype)[labels]
    if like.format in PICTURES and dtype != np.int32:
        with replacing(target := folder / f"{stem}.png") as temporary:
            picture.write_png(temporary, mask, values)
        return target
    target = _write(folder, stem, mask, like, max(values))
    if like.format == "dicom":
        with replacing(target := folder / f"{stem}.dcm") as temporary:
            _write_seg(temporary, labels, like, classes, stem, provenance or Provenance())
    return target


def write_map(folder: Path, stem: str, array: np.ndarray, like: Image, top: float = 1.0) -> Path:
    """Write (*spatial) or (K, *spatial) as float32. `top` tells viewers the upper end of the scale."""
    _check_shape(array.shape[1:] if array.ndim > len(like.geometry.shape) else array.shape, like)
    return _write(folder, stem, array.astype(np.float32, copy=False), like, float(top))


def _write(folder: Path, stem: str, array: np.ndarray, like: Image, top: float) -> Path:
    kind = _WRITERS.get(like.format, like.format)
    with replacing(target := folder / f"{stem}{_ENDINGS[kind]}") as temporary:
        if kind == "numpy":
            np.save(temporary, array, allow_pickle=False)
        elif kind in ("nifti", "tiff"):
            format_module(kind).write(temporary, array, like, top)
        else:
            format_module(kind).write(temporary, array, like)
    return target


def _write_seg(
    path: Path, labels: np.ndarray, like: Image, classes: Sequence[str], stem: str, provenance: Provenance
) -> None:
    try:
        format_module("dicom_seg").write(path, labels, like.header, classes, stem, provenance)
    except InputError:
        raise
    except (ValueError, AttributeError, TypeError, KeyError) as error:
        cause = f"The headers of {like.source} don't allow a DICOM SEG to be made for it ({error})."
        fix = f"Use the NIfTI mask in {path.parent}, or export the scan again with its full headers."
        raise InputError(cause, fix) from error


def _check_shape(shape: tuple[int, ...], like: Image) -> None:
    if shape != like.geometry.shape:
        raise ValueError(f"An array of shape {shape} is not on the image's grid, {like.geometry.shape}.")
