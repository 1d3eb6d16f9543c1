"""How a case's candidates turned out against the objects that each rater marked."""

import itertools
from dataclasses import dataclass

import numpy as np

from trustseg.geometry import Geometry
from trustseg.metrics.objects import UNMATCHED, Objects, match, match_panel
from trustseg.trust.candidates import Candidates, extents, outline_candidates
from trustseg.trust.guarantees import LEVELS
from trustseg.trust.maps import LabelMap, Maps


@dataclass(frozen=True)
class Overlooked:
    """An object that raters marked and no candidate matches, as the mean of their outlines."""

    centre: tuple[float, ...]
    size: float
    diameter: float
    raters: int


@dataclass(frozen=True, eq=False)
class Marks:
    """Of one class in one case, for R raters and n candidates."""

    found: Candidates
    marked: np.ndarray  # (R,): how many objects each rater marked
    hits: np.ndarray  # (R, n): 1 if the rater marked the candidate, 0 if not, and NaN if they ignored the place
    drawn: np.ndarray  # (R, n, 2): the `extents` of the rater's own outline of it, else NaN
    mask: np.ndarray  # (R, 2): how many of the mask's objects match one of the rater's, and how many don't
    pairs: np.ndarray  # (R, R, 2): the same for one rater's objects against another's
    overlooked: list[Overlooked]

    @classmethod
    def of(cls, maps: Maps | LabelMap, masks: np.ndarray, label: int) -> "Marks":
        found = outline_candidates(maps, label)
        panel = [Objects.of(mask, label) for mask in masks]
        hits, drawn = np.zeros((len(panel), found.peaks.size)), np.full((len(panel), found.peaks.size, 2), np.nan)
        left = []
        for rater, (mask, objects) in enumerate(zip(masks, panel, strict=True)):
            rated = found.usual.rated_in(mask)
            matches = match(rated, objects, ranked=True)
            hit = matches != UNMATCHED
            hits[rater] = np.where(rated.sizes > 0, hit, np.nan)
            drawn[rater, hit] = extents(objects.only(matches[hit]), maps.grid)
            left.append(objects.only(~np.isin(np.arange(objects.count), matches)))
        parts, pairs = found.reported.only(found.in_mask), np.zeros((len(panel), len(panel), 2), int)
        for one, other in itertools.permutations(range(len(panel)), 2):
            pairs[one, other] = _tally(panel[one], panel[other], masks[other])
        of_mask = np.array([_tally(parts, objects, mask) for objects, mask in zip(panel, masks, strict=True)])
        marked = np.array([objects.count for objects in panel])
        return cls(Candidates.of(found, maps), marked, hits, drawn, of_mask, pairs, _overlooked(left, maps.grid))

    @property
    def misses(self) -> np.ndarray | None:
        """For each of LEVELS, the share of the marks that the candidates from that level on miss. None if no marks."""
        found = (self.found.ranks >= LEVELS[:, None]) @ np.nansum(self.hits, 0)
        return 1 - found / self.marked.sum() if self.marked.any() else None


def _tally(objects: Objects, reference: Objects, mask: np.ndarray) -> tuple[int, int]:
    rated = objects.rated_in(mask)
    hits = int(np.sum(match(rated, reference) != UNMATCHED)) if objects.count and reference.count else 0
    return hits, int(np.count_nonzero(rated.sizes)) - hits


def _overlooked(panel: list[Objects], grid: Geometry) -> list[Overlooked]:
    if not (panel := [objects for objects in panel if objects.count]):
        return []
    measured, lesions = [np.c_[objects.centres(), extents(objects, grid)] for objects in panel], []
    for numbers in match_panel(panel):
        outlines = [rows[number] for rows, number in zip(measured, numbers, strict=True) if number != UNMATCHED]
        *centre, size, diameter = np.mean(outlines, 0).tolist()
        lesions.append(Overlooked(tuple(centre), size, diameter, len(outlines)))
    return lesions
