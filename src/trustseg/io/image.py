"""An image in memory, and where it came from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.io.geometry import Geometry


@dataclass(frozen=True, slots=True)
class ImageRef:
    """Where an image is stored: one file or DICOM folder, or one per channel."""

    paths: tuple[Path, ...]
    series: str | None = None  # which DICOM series, where a folder holds several
    fill_gaps: bool = False  # resample a DICOM series with uneven slice gaps, instead of refusing it
    # The series' files where they are known already, so that a folder of many series is searched only once.
    slices: tuple[Path, ...] = field(default=(), compare=False, repr=False)
    # The spatial axes and channels that its masks or the model have. It settles a file that doesn't name its axes.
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
    notes: tuple[str, ...] = ()  # what the reader did that the user should hear of
    header: Any = field(default=None, repr=False)  # what the format's writer needs to reproduce the file's grid
    orientation: int = 1  # the EXIF or TIFF orientation by which it was turned upright; 1 if it is as stored
