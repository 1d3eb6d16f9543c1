"""What an audit of the raters finds. NaN means that the data don't define a figure."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class RaterObjects:
    expected: int  # objects that more than half of the other raters marked
    missed: int  # those of them of which this rater marked no pixel
    peer_missed_share: float  # missed over expected for the other raters, in the same cases
    alone: int  # objects that nobody else marked
    cases: tuple[str, ...]  # a few in which this rater missed most


@dataclass(frozen=True, slots=True)
class RaterTraits:
    name: str
    cases: int
    dice: float  # with the other raters: the median in each case, averaged
    peer_dice: float  # among the other raters, in the same cases
    size: float  # area over the mean area of the case's raters, averaged; above 1 draws large
    sensitivity: float  # by STAPLE; NaN in a quick audit
    specificity: float  # by STAPLE, near the structure
    outlier: bool
    explanation: str  # why this rater stands out; empty otherwise
    objects: RaterObjects


@dataclass(frozen=True, slots=True)
class DisputedCase:
    case: str
    dice: float  # the mean over pairs of raters
    raters: int
    empty: int  # how many of them found nothing


@dataclass(frozen=True, slots=True)
class AnnotationError:
    """A mask that looks like a mistake in handling, not a difference of opinion."""

    case: str
    rater: str
    kind: str  # "flipped", "rotated", "inverted", "shifted", "other case", "stray" or "empty"
    explanation: str
    dice: float  # against the majority of the other raters
    mended_dice: float  # once the error is fixed; NaN for "stray" and "empty"
    other_case: str | None = None  # where the mask seems to belong
    file: str = ""  # where the mask is stored; the audit itself sees only pixels, so `check` fills it in


@dataclass(frozen=True)
class StructureAudit:
    name: str
    cases: int
    compared: int  # cases with at least two raters
    dice: float  # the mean over pairs of raters, then over cases
    alpha: float  # Krippendorff's, over all pixels
    alpha_near: float  # within 5 pixels of anything marked, so that empty background doesn't flatter
    raters: tuple[RaterTraits, ...]  # empty for anonymous raters
    pairwise_dice: np.ndarray  # (R, R), in the order of `raters`; NaN on the diagonal and where two share no case
    disputed: tuple[DisputedCase, ...]  # the most disputed first
    annotation_errors: tuple[AnnotationError, ...]  # the worst match first; empty in a quick audit
    objects: int  # the separate objects that anybody marked, in the compared cases
    unanimous_objects: int  # those that every rater of the case marked

    @property
    def outliers(self) -> tuple[RaterTraits, ...]:
        return tuple(rater for rater in self.raters if rater.outlier)


@dataclass(frozen=True)
class Audit:
    structures: tuple[StructureAudit, ...]
    anonymous: bool
    quick: bool  # without STAPLE and the search for annotation errors
