"""A mask as its file gives it, before its values are mapped to classes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, slots=True)
class MaskRef:
    """Where one rater's outline of one image is stored."""

    path: Path
    item: str | None = None  # which image, in an export that covers many
    annotator: str | None = None  # whose outline, in an export that holds several people's
    segment: str | None = None  # read only this named segment, as 0 and 1


@dataclass(frozen=True)
class RawMask:
    """Labels on the image's own grid."""

    array: np.ndarray  # (*spatial); integers, or floats where the file holds fractions
    names: dict[int, str] | None = None  # set where the file names its segments: match by name, never by value
    colour: bool = False  # values are colours packed as 0xRRGGBB
    lossy: bool = False  # stored with lossy compression, so edges may be blurred
    ignored: np.ndarray | None = None  # (*spatial) bool, where the file itself marks pixels to ignore
    notes: tuple[str, ...] = ()
