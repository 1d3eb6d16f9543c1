"""A mask as its file gives it, before its values are mapped to classes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trustseg.errors import InputError


@dataclass(frozen=True, slots=True)
class MaskRef:
    """Where one rater's outline of one image is stored."""

    path: Path
    item: str | None = None  # which image, in an export that covers many
    annotator: str | None = None  # whose outline, in an export that holds several people's
    segment: str | None = None  # read only this named segment, as 0 and 1

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files that are read for it. A mask in memory has none."""
        return (self.path,)


@dataclass(frozen=True)
class RawMask:
    """Labels on the image's own grid."""

    array: np.ndarray  # (*spatial); integers, or floats where the file holds fractions
    names: dict[int, str] | None = None  # set where the file names its segments: match by name, never by value
    colour: bool = False  # values are colours packed as 0xRRGGBB
    lossy: bool = False  # stored with lossy compression, so edges may be blurred
    ignored: np.ndarray | None = None  # (*spatial) bool, where the file itself marks pixels to ignore
    notes: tuple[str, ...] = ()
    # Set where values are palette indices: the colour, as 0xRRGGBB, of each index in use.
    # Files that give one colour different indices number their classes differently.
    palette: dict[int, int] | None = None
    emptied: bool = False  # it had marks, but a threshold left none


class OverlapError(InputError):
    """A file's named segments overlap, so they can only be read one at a time. `names` lists all of them."""

    def __init__(self, cause: str, fix: str = "", names: tuple[str, ...] = ()) -> None:
        super().__init__(cause, fix)
        self.names = names


def name_key(name: str) -> str:
    """What two spellings of one segment's name share: letter case and stray spaces don't count."""
    return " ".join(name.split()).casefold()
