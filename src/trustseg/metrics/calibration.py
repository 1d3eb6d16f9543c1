"""Expected calibration error: whether a probability of 0.3 means that three raters in ten would mark the pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from trustseg.arrays import bounding_box, chunks
from trustseg.errors import InputError
from trustseg.metrics.arguments import as_probability_and_panel
from trustseg.votes import vote_counts, voters

BINS = 10
BAND = 5  # pixels, along each axis


@dataclass(frozen=True, slots=True)
class CalibrationBins:
    """Sums over ten equal bins of probability, [0, 0.1] to (0.9, 1]. Add them to pool cases."""

    sums: np.ndarray = field(default_factory=lambda: np.zeros((3, BINS)))  # pixels, probability, vote share

    def __add__(self, other: "CalibrationBins") -> "CalibrationBins":
        return CalibrationBins(self.sums + other.sums)

    @property
    def pixels(self) -> np.ndarray:
        return self.sums[0]

    @property
    def predicted(self) -> np.ndarray:
        """The mean probability in each bin; NaN in an empty one."""
        return self.sums[1] / np.where(self.pixels > 0, self.pixels, np.nan)

    @property
    def observed(self) -> np.ndarray:
        """The mean vote share in each bin; NaN in an empty one."""
        return self.sums[2] / np.where(self.pixels > 0, self.pixels, np.nan)

    @property
    def ece(self) -> float:
        return float(ece_of_sums(self.sums))


def ece_of_sums(sums: np.ndarray) -> np.ndarray:
    """The calibration error of each of (..., 3, BINS) `CalibrationBins.sums`. NaN without pixels."""
    pixels = sums[..., 0, :].sum(-1)
    return np.abs(sums[..., 1, :] - sums[..., 2, :]).sum(-1) / np.where(pixels > 0, pixels, np.nan)


def ece(
    probability: ArrayLike | Sequence[ArrayLike], masks: ArrayLike | Sequence[ArrayLike], near: bool = False
) -> float:
    """Expected calibration error of a (K, *spatial) probability against the vote share of (R, *spatial) masks.

    Pass two lists, with an array for each case, to pool a data set. The foreground classes' pixels are pooled in ten
    equal bins. Background dominates a whole image, so `near` counts only pixels within 5 of one that a rater gave the
    class, or where its probability is at least 0.5. NaN if no pixel counts.
    """
    if not isinstance(probability, list | tuple):
        return calibration_bins(np.asarray(probability), np.asarray(masks), near).ece
    if not isinstance(masks, list | tuple) or len(masks) != len(probability):
        raise InputError(
            f"`probability` is a list of {len(probability)} cases, but `masks` is not.",
            "Pass two arrays for one case, or two lists of the same length for several.",
        )
    return sum((calibration_bins(*case, near) for case in zip(probability, masks, strict=True)), CalibrationBins()).ece


def calibration_bins(probability: ArrayLike, masks: ArrayLike, near: bool = False) -> CalibrationBins:
    """Bin one case's pixels by probability. Classes that neither side marks are left out, unless that is all."""
    predicted, panel = as_probability_and_panel(probability, masks)
    counts = vote_counts(panel, len(predicted))
    cast = voters(counts)
    classes = range(1, len(predicted))
    present = [index for index in classes if counts[index].any() or predicted[index].max() >= 0.5]
    bins = CalibrationBins()
    for index in present or classes:
        counted = cast > 0
        if near:
            counted &= band_around((counts[index] > 0) | ((predicted[index] >= 0.5) & counted))
        bins += _binned(predicted[index].ravel(), counts[index].ravel(), cast.ravel(), counted.ravel())
    return bins


def band_around(marked: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    band = np.zeros(marked.shape, bool)
    if box := bounding_box(marked, BAND):
        band[box] = ndimage.maximum_filter(marked[box], size=2 * BAND + 1, mode="constant")
    return band


def _binned(probability: np.ndarray, votes: np.ndarray, cast: np.ndarray, counted: np.ndarray) -> CalibrationBins:
    sums = np.zeros((3, BINS))
    for part in chunks(len(probability)):
        keep = counted[part]
        values = probability[part][keep]
        index = np.clip(np.ceil(values * BINS).astype(np.intp) - 1, 0, BINS - 1)
        sums += [np.bincount(index, w, BINS) for w in (None, values, votes[part][keep] / cast[part][keep])]
    return CalibrationBins(sums)
