"""Where lesions may be: the objects of a class's mask, and the fainter ones that its probability shows beside them."""

from dataclasses import dataclass

import numpy as np

from trustseg.geometry import Geometry
from trustseg.metrics.objects import Objects, flat_indices
from trustseg.trust.maps import LabelMap, Maps

_LEVELS = tuple(0.5**halvings for halvings in range(2, 8))
_STANDS_OUT = 1.25  # a peak's height over the level at which its object still lies apart; lower ones are ripples
_NARROW, _USUAL, _WIDE = 0.9, 1 / 3, 0.08  # the lowest level of each outline, as a share of its peak
_MOST_FAINT = 100  # candidates outside the mask
_MOST_PIXELS = 1 << 20  # outside the mask. A level with more is a haze, and is passed over
_NOBODY = -1


@dataclass(frozen=True, eq=False)
class Outlines:
    """The outlines of each candidate lesion of one class. Those of the mask come first, then by peak."""

    peaks: np.ndarray
    in_mask: np.ndarray
    reported: Objects  # the mask's own part, where there is one
    usual: Objects  # down to a third of the peak, since a faint lesion barely shows in the mask. These are matched
    narrow: Objects
    wide: Objects


def outline_candidates(maps: Maps | LabelMap, label: int, least_peak: float = 0) -> Outlines:
    """Find the candidate lesions of a class, by lowering a threshold on its probability step by step.

    A part above the threshold becomes a candidate if it holds none yet, and extends the one that it holds. If it holds
    several, they stop growing. Outside the mask, only candidates with a peak of at least `least_peak` are kept.
    """
    shape = maps.grid.shape
    pixels, values, masked, levels = _pixels(maps, label)
    parts = Objects.at(shape, pixels[masked])
    reported = np.full(pixels.size, _NOBODY)
    reported[masked] = parts.owner
    usual = reported.copy()
    wide = reported.copy()
    peaks = _peaks(parts, values[masked])
    for level in levels:
        at = np.flatnonzero(masked | (values >= level))
        above = Objects.at(shape, pixels[at])
        heights, held = _peaks(above, values[at]), usual[at] != _NOBODY
        home = np.zeros(peaks.size, int)
        home[usual[at][held]] = above.owner[held]
        count, sole = np.bincount(home, minlength=above.count), np.full(above.count, _NOBODY)
        sole[home] = np.where(count[home] == 1, np.arange(peaks.size), _NOBODY)
        new = (count == 0) & (heights >= _STANDS_OUT * level)
        sole[new] = peaks.size + np.arange(new.sum())
        peaks = np.r_[peaks, heights[new]]
        alone = sole[above.owner] != _NOBODY
        at, owner, is_new = at[alone], sole[above.owner[alone]], new[above.owner[alone]]
        for outline, share in ((usual, _USUAL), (wide, _WIDE)):
            grows = is_new | (level >= share * peaks[owner])
            outline[at[grows]] = owner[grows]
    in_mask = np.arange(peaks.size) < parts.count
    order = np.lexsort((-peaks, ~in_mask))[: parts.count + _MOST_FAINT]
    order = order[in_mask[order] | (peaks[order].astype(float) >= least_peak)]
    reported = np.where(usual >= parts.count, usual, reported)
    narrow = np.where(values >= _NARROW * np.r_[peaks, 0][usual], usual, _NOBODY)
    outlines = (
        Objects(shape, pixels, owner, peaks.size).within(owner != _NOBODY).only(order)
        for owner in (reported, usual, narrow, wide)
    )
    return Outlines(peaks[order], in_mask[order], *outlines)


def _pixels(maps: Maps | LabelMap, label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[float]]:
    """The flat indices that matter, their probabilities, whether the mask has them, and the levels to go through."""
    marked = maps.mask == label
    if isinstance(maps, LabelMap):
        pixels = flat_indices(marked)
        return pixels, np.ones(pixels.size, np.float32), np.ones(pixels.size, bool), []
    probability, levels = maps.probability[label], list(_LEVELS)
    most = _MOST_PIXELS + np.count_nonzero(marked)
    while levels and np.count_nonzero(above := probability >= levels[-1]) > most:
        levels.pop()
    if levels:
        marked |= above
    regions = Objects.at(marked.shape, flat_indices(marked))
    masked = regions.values(maps.mask) == label
    values = regions.values(probability).astype(np.float32)
    kept = np.bincount(regions.owner, masked, regions.count) > 0
    kept[np.argsort(-_peaks(regions, values), kind="stable")[: kept.sum() + _MOST_FAINT]] = True
    kept = kept[regions.owner]
    return regions.pixels[kept], values[kept], masked[kept], levels


def _peaks(objects: Objects, values: np.ndarray) -> np.ndarray:
    peaks = np.zeros(objects.count, values.dtype)
    np.maximum.at(peaks, objects.owner, values)
    return peaks


def extents(objects: Objects, grid: Geometry) -> np.ndarray:
    """(objects, 2): the size and the longest diameter of each, in millimetres where the grid has a spacing."""
    return np.stack([objects.sizes * (grid.voxel_size or 1), objects.diameters(grid)], 1)


@dataclass(frozen=True, eq=False)
class Candidates:
    """The place, peak and sizes of each candidate lesion, without its pixels."""

    grid: Geometry
    peaks: np.ndarray  # NaN for a label map
    in_mask: np.ndarray
    centres: np.ndarray  # (n, ndim)
    reported: np.ndarray  # like the three below, as `extents` gives them
    usual: np.ndarray
    narrow: np.ndarray
    wide: np.ndarray

    @classmethod
    def of(cls, found: Outlines, maps: Maps | LabelMap) -> "Candidates":
        measured = (extents(outline, maps.grid) for outline in (found.reported, found.usual, found.narrow, found.wide))
        peaks = np.full(found.peaks.size, np.nan) if isinstance(maps, LabelMap) else found.peaks.astype(float)
        return cls(maps.grid, peaks, found.in_mask, found.reported.centres(), *measured)

    @property
    def ranks(self) -> np.ndarray:
        """The falling scores at which a list of lesions is cut. Those of the mask's objects are at least 1."""
        return np.nan_to_num(self.peaks) + self.in_mask
