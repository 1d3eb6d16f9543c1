"""What the pages and figures are given to show. Every array is on the image's own grid."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trustseg.image import Image

# (label, class indices). May be a generator that can be read once, so that a volume's outlines are never all in memory.
Outlines = Iterable[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class StructureView:
    name: str
    classes: tuple[str, ...]
    mask: np.ndarray  # (*spatial) class indices
    probability: np.ndarray  # (K, *spatial)
    aleatoric: np.ndarray  # (*spatial), from 0 to ln K
    epistemic: np.ndarray  # (*spatial), from 0 to 1
    outer: np.ndarray | None = None  # (*spatial) bool: the guaranteed outer outline, where there is one
    samples: Outlines = ()  # plausible outlines
    raters: Outlines = ()  # what each named rater is predicted to draw
    references: Outlines = ()  # what the raters did draw; 255 is ignored


@dataclass(frozen=True)
class CaseView:
    name: str
    image: Image
    structures: tuple[StructureView, ...]


@dataclass(frozen=True)
class SizeView:
    label: str  # the structure or class
    value: float
    low: float  # low to high is the range that raters would give
    high: float
    unit: str  # "px", "voxels", "mm²" or "mm³"


@dataclass(frozen=True)
class ReviewRow:
    """One line of the worklist. An unfamiliar image has no expected Dice, even if one was stored for it."""

    case: str
    decision: str  # "review" or "accept"
    reason: str
    expected_dice: float
    expected_dice_range: tuple[float, float]
    novelty: float
    unfamiliar: bool
    sizes: tuple[SizeView, ...]
    expected_mask_dice: tuple[tuple[str, float], ...] = ()  # by the sizes' labels

    def __post_init__(self) -> None:
        if self.unfamiliar:
            object.__setattr__(self, "expected_dice", math.nan)
