"""What the pages and figures are given to show. Every array is on the image's own grid."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.image import Image
from trustseg.trust.faults import Fault

# (label, class indices). May be a generator that can be read once, so that a volume's outlines are never all in memory.
Outlines = Iterable[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class LesionView:
    """One object that may be a lesion. NaN stands for what is not known."""

    number: int  # within its case and class, from 1
    label: str  # the structure or class
    centre: tuple[float, ...]  # an index into the image's array
    size: float
    size_low: float  # low to high is the range that raters who mark it would give
    size_high: float
    size_unit: str
    diameter: float  # the longest, in any direction
    diameter_low: float
    diameter_high: float
    diameter_unit: str
    chance: float  # that a rater would mark it
    peak_probability: float
    in_mask: bool  # False for one that is too faint for the mask


@dataclass(frozen=True)
class StructureView:
    name: str
    classes: tuple[str, ...]
    mask: np.ndarray  # (*spatial) class indices
    probability: np.ndarray | None = None  # (K, *spatial); None for a mask alone
    aleatoric: np.ndarray | None = None  # (*spatial), from 0 to ln K; None where it isn't known
    epistemic: np.ndarray | None = None  # (*spatial), from 0 to 1; None where it isn't known
    outer: np.ndarray | None = None  # (*spatial) bool: the guaranteed outer outline, where there is one
    samples: Outlines = ()  # plausible outlines
    raters: Outlines = ()  # what each named rater is predicted to draw
    references: Outlines = ()  # what the raters did draw, or a second opinion on `mask`; 255 is ignored
    lesions: Sequence[LesionView] | None = None  # None if no class comes as lesions
    novelty: np.ndarray | None = None  # (*spatial), from 0 to 1; None where it isn't known
    doubt_at: tuple[int, ...] | None = None  # the array index of the place that the case's reason names
    reader: np.ndarray | None = None  # (*spatial) class indices: the second reader's outline, if there is one

    def uncertainties(self) -> dict[str, tuple[np.ndarray, float]]:
        """The maps of uncertainty that are known, by name, each with its greatest possible value."""
        maps = {"aleatoric": (self.aleatoric, math.log(len(self.classes))), "epistemic": (self.epistemic, 1.0)}
        return {name: (values, top) for name, (values, top) in maps.items() if values is not None}


@dataclass(frozen=True)
class CaseView:
    name: str
    image: Image
    structures: Iterable[StructureView]  # may be a generator, like `Outlines`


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
    fault: Fault | None = None  # the one that the reason names
    size_error: float = math.nan  # how far the sizes are expected to be off, summed over the classes
    spot_check: int = 0  # for a case that was drawn at random, its patient's place in the draw, from 1

    def __post_init__(self) -> None:
        if self.unfamiliar:
            object.__setattr__(self, "expected_dice", math.nan)
