"""An image in memory, and where it came from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trustseg.io.geometry import Geometry


@dataclass(frozen=True, slots=True)
class ImageRef:
    """Where an image is stored: one file or DICOM folder, or one per channel."""

    paths: tuple[Path, ...]
    series: str | None = None  # which DICOM series, where a folder holds several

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
