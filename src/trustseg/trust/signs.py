"""What a prediction shows of its own quality: it is scored against panels of raters drawn from itself."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from trustseg.arrays import flat
from trustseg.geometry import Geometry
from trustseg.metrics.overlap import soft_dices
from trustseg.trust.maps import Maps
from trustseg.trust.sampling import LOWEST_LEVEL, draw_outlines

EMPTY_PEAK = 0.15  # a prediction whose foreground probability stays below this is confidently empty
_MOST_PIXELS = 50_000
_OUTLINES = 64


@dataclass(frozen=True)
class Signs:
    own_dice: float
    own_spread: float
    size: float  # the expected number of foreground pixels
    peak: float

    @property
    def empty(self) -> bool:
        return self.peak < EMPTY_PEAK

    def features(self) -> np.ndarray:
        """Each varies by about 1 between cases, so that one penalty suits all."""
        own = special.logit(np.clip(self.own_dice, 0.02, 0.995))
        return np.array([own, 10 * self.own_spread, math.log1p(self.size) / 1.5, 4 * self.peak])


@dataclass(frozen=True)
class SelfCheck:
    """Of one structure."""

    signs: Signs
    size_ranges: np.ndarray  # (K − 1, 2) pixel counts, between which nine drawn outlines in ten stay


def self_check(maps: Maps) -> SelfCheck:
    """On a sample of the pixels where anything may be marked."""
    rng = np.random.default_rng(0)
    possible = maps.probability[0] <= 1 - LOWEST_LEVEL / len(maps.heads)
    possible.flat[0] = True
    places = np.flatnonzero(possible)
    chosen = rng.choice(places, _MOST_PIXELS, replace=False) if places.size > _MOST_PIXELS else places
    few = maps.moved(Geometry((chosen.size,)), lambda values: _pixels(values, chosen))
    count, weight = int(np.clip(_OUTLINES // maps.panel, 4, 10)), places.size / chosen.size
    outlines = np.stack(list(draw_outlines(few, count * maps.panel, rng)))
    sizes = weight * np.array([np.bincount(outline, minlength=len(few.probability))[1:] for outline in outlines])
    scores, marked = soft_dices(few.probability, outlines.reshape(count, maps.panel, -1)), 1 - few.probability[0]
    signs = Signs(float(scores.mean()), float(scores.std()), float(marked.sum() * weight), float(marked.max()))
    return SelfCheck(signs, np.quantile(sizes, [0.05, 0.95], axis=0).T)


def _pixels(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(C, *spatial) -> (C, n) float32."""
    if values.flags.c_contiguous:
        picked = flat(values).take(places, axis=1)
    else:  # a turned volume, which flattening would copy
        picked = np.moveaxis(values, 0, -1)[np.unravel_index(places, values.shape[1:])].T
    return np.ascontiguousarray(picked, np.float32)
