"""From one structure's uncalibrated maps to its calibrated maps, its signs of quality and its sizes."""

from dataclasses import dataclass

import numpy as np

from trustseg.methods.maps import Maps, by_head, with_background
from trustseg.methods.sampling import LOWEST_LEVEL, Sampler
from trustseg.metrics.arrays import flat
from trustseg.trust.calibration import Calibration, slabs
from trustseg.trust.expected import Signs, read_signs, row_counts

_MOST_PIXELS = 50_000
_OUTLINES = 64


@dataclass(frozen=True)
class Assessment:
    signs: Signs
    size_ranges: np.ndarray  # (K − 1, 2) pixel counts, between which nine raters in ten would stay


def calibrate(maps: Maps[np.ndarray], calibration: Calibration, fused: bool = True) -> None:
    """Calibrate the heads in place, and with `fused` the probability too."""
    if calibration == Calibration():
        return
    probability = maps["probability"]
    heads = np.split(maps["heads"], len(maps["heads"]) // (len(probability) - 1))
    for slab in slabs(probability.shape[1:], len(probability)):
        if fused:
            probability[:, slab] = calibration.apply(probability[:, slab])
        for head in heads:
            whole = with_background(head[:, slab].astype(np.float32, copy=False))
            np.maximum(whole[0], np.finfo(head.dtype).epsneg / 2, out=whole[0])  # less was lost in rounding
            head[:, slab] = calibration.apply(whole)[1:]


def assess(maps: Maps[np.ndarray], sample: Sampler, raters: int) -> Assessment:
    """Draw panels of that many raters' outlines, on a sample of the pixels where anything may be marked."""
    rng = np.random.default_rng(0)
    heads, probability = by_head(maps), maps["probability"]
    possible = probability[0] <= 1 - LOWEST_LEVEL / len(heads)
    possible.flat[0] = True
    places = np.flatnonzero(possible)
    chosen = rng.choice(places, _MOST_PIXELS, replace=False) if places.size > _MOST_PIXELS else places
    few = {name: _pixels(values, chosen) for name, values in maps.items()}
    count, weight = int(np.clip(_OUTLINES // raters, 4, 10)), places.size / chosen.size
    outlines = np.stack(list(sample(few, count * raters, rng)))
    sizes = weight * np.array([row_counts(outlines == label) for label in range(1, len(probability))])
    signs = read_signs(few["probability"], outlines.reshape(count, raters, -1, 1), weight)
    return Assessment(signs, np.quantile(sizes, [0.05, 0.95], axis=1).T)


def _pixels(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(C, *spatial) -> (C, n, 1) float32."""
    if values.flags.c_contiguous:
        picked = flat(values).take(places, axis=1)
    else:  # a turned volume, which flattening would copy
        picked = np.moveaxis(values, 0, -1)[np.unravel_index(places, values.shape[1:])].T
    return np.ascontiguousarray(picked, np.float32)[..., None]
