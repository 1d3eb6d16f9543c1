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
    aleatoric: np.ndarray | None  # (*spatial), from 0 to ln K; None where it isn't known
    epistemic: np.ndarray | None  # (*spatial), from 0 to 1; None where it isn't known
    outer: np.ndarray | None = None  # (*spatial) bool: the guaranteed outer outline, where there is one
    samples: Outlines = ()  # plausible outlines
    raters: Outlines = ()  # what each named rater is predicted to draw
    references: Outlines = ()  # what the raters did draw, or a second opinion on `mask`; 255 is ignored

    def uncertainties(self) -> dict[str, tuple[np.ndarray, float]]:
        """The maps of uncertainty that are known, by name, each with its greatest possible value."""
        maps = {"aleatoric": (self.aleatoric, math.log(len(self.classes))), "epistemic": (self.epistemic, 1.0)}
        return {name: (values, top) for name, (values, top) in maps.items() if values is not None}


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
    structure: str = ""  # the one that the reason is about, if it is about one
    mask_digest: str = ""  # changes with the case's masks, and a reviewer's decision then lapses

    def __post_init__(self) -> None:
        if self.unfamiliar:
            object.__setattr__(self, "expected_dice", math.nan)
