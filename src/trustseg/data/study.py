"""A study: its cases, raters and structures. Holds paths, never pixels."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trustseg.data.options import DataOptions
from trustseg.io.image import Image, ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.metrics.arrays import IGNORE as IGNORE

DEFAULT_STRUCTURE = "foreground"


@dataclass(frozen=True, slots=True)
class Structure:
    """One segmentation task of K ≥ 2 exclusive classes. Class 0 is the background."""

    name: str
    classes: tuple[str, ...]  # a name for each class
    values: tuple[int, ...]  # the value that stands for each class in the masks we write


@dataclass(frozen=True, slots=True)
class Codebook:
    """Which class each value, colour or segment name in a structure's masks stands for."""

    classes: dict[str, int]  # from `label_key` to a class index or IGNORE
    others: int | None = None  # the class of everything else; None if nothing else may occur
    by_colour: bool = False  # read palette images by their colours, not their indices
    snap: bool = False  # in a blurred mask, a value counts as the nearest one listed


@dataclass(frozen=True, slots=True)
class Rating:
    rater: str
    structure: str
    mask: MaskRef
    origin: str = ""  # such as "row 87 of study.csv", for messages


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    image: ImageRef
    ratings: tuple[Rating, ...]
    group: str
    split: str | None = None  # "train", "val", "calibration" or "test"


@dataclass(frozen=True)
class Study:
    source: str  # what the user pointed at, for messages
    cases: tuple[Case, ...]
    raters: tuple[str, ...]  # R names; for anonymous raters, as many slots as the largest panel needs
    structures: tuple[Structure, ...]
    anonymous: bool = False
    options: DataOptions = field(default_factory=DataOptions)  # the user's, plus a layout's labels and stray values
    codebooks: dict[str, Codebook] = field(default_factory=dict)  # by structure
    tables: tuple[Path, ...] = ()  # the manifest, if there is one

    def split(self, name: str) -> list[Case]:
        return [case for case in self.cases if case.split == name]


@dataclass(frozen=True)
class LoadedCase:
    """A case's pixels. `masks` and `rated` have one entry per structure, by name."""

    case: Case
    image: Image
    masks: dict[str, np.ndarray]  # (R, *spatial) uint8 class indices; IGNORE where ignored or not rated
    rated: dict[str, np.ndarray]  # (R,) bool
