"""An image in memory, and where it came from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import Geometry

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LARGEST_VALUE = 1e15  # no instrument gives more, and sums of squares would overflow


@dataclass(frozen=True, slots=True)
class ImageRef:
    """Where an image is stored: one file or DICOM folder, or one per channel."""

    paths: tuple[Path, ...]
    series: str | None = None  # which DICOM series, where a folder holds several
    fill_gaps: bool = False  # resample a DICOM series with uneven slice gaps, instead of refusing it
    # The series' files where they are known already, so that a folder of many series is searched only once.
    slices: tuple[Path, ...] = field(default=(), compare=False, repr=False)
    # The numbers of spatial axes and of channels to assume, if the file doesn't name its axes.
    form: tuple[int, int] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return ", ".join(map(str, self.paths))


@dataclass(frozen=True)
class Image:
    array: np.ndarray  # (C, *spatial), in the stored type, or float32 where values were rescaled
    geometry: Geometry
    format: str = "array"  # decides the format of the maps written for it
    modality: str | None = None  # "CT", "MR", ... where the file says so
    source: ImageRef | None = None
    notes: tuple[str, ...] = ()  # what was assumed or changed in reading it, for the user
    header: Any = field(default=None, repr=False)  # what the format's writer needs to reproduce the file's grid
    orientation: int = 1  # the EXIF or TIFF orientation by which it was turned upright; 1 if it is as stored


def check_values(image: Image) -> None:
    """Refuse values that no image can hold, such as the -3.4e38 that marks missing data."""
    lowest, highest = float(image.array.min()), float(image.array.max())
    if not -_LARGEST_VALUE <= lowest <= highest <= _LARGEST_VALUE:
        worst = max(lowest, highest, key=abs)
        what = f"the impossible value {worst:.3g}" if np.isfinite(worst) else "NaN or infinite values"
        cause = f"{image.source or 'The array'} holds {what}."
        raise InputError(cause, "Replace such values, for instance by the background value.")


def matched_channels(image: Image, channels: int, picture: bool = False, first: int = 0) -> np.ndarray:
    """The image as float32 in canonical orientation, with the axis `first` moved to the front.

    In a `picture`, grey and RGB stand in for each other.
    """
    array = np.array(np.moveaxis(image.geometry.to_canonical(image.array), 1 + first, 1), np.float32, order="C")
    if len(array) == channels:
        return array
    if picture and (len(array), channels, array.ndim) == (1, 3, 3):
        return np.repeat(array, 3, 0)
    if picture and (len(array), channels, array.ndim) == (3, 1, 3):
        return np.tensordot(_LUMA, array, 1)[None]
    cause = f"{image.source or 'The array'} has {len(array)} channel(s), but the model takes {channels}."
    raise InputError(cause, "Give images with the channels that the model was trained on, in the same order.")
