"""Making probabilities match the share of raters who mark a pixel: p' ∝ exp(scale · ln p + bias)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np
import scipy
from scipy import special

from trustseg.arrays import slabs, with_background
from trustseg.runtime.parallel import in_threads
from trustseg.trust.maps import LabelMap, Maps, for_half_precision
from trustseg.votes import vote_share

FLOOR = 1e-30
_LARGEST_LOG = 80.0  # of a float32 whose reciprocal is one too
_PIXELS_PER_CASE = 1500

M = TypeVar("M", bound=Maps | LabelMap)


@dataclass(frozen=True)
class Calibration:
    scale: float = 1.0
    bias: tuple[float, ...] = ()  # for each class; empty for none

    def apply(self, probability: np.ndarray) -> np.ndarray:
        """Calibrate (K, *spatial) probabilities, as float32."""
        logits = np.maximum(probability, FLOOR, dtype=np.float32)
        np.log(logits, out=logits)
        logits *= self.scale
        logits += np.array(self.bias or [0], np.float32).reshape(-1, *[1] * (logits.ndim - 1))
        logits -= logits.max(0)
        odds = np.exp(logits, out=logits)
        odds /= odds.sum(0)
        return odds

    def calibrated(self, maps: M, fused: bool = True, in_place: bool = False) -> M:
        """Return maps with calibrated heads, and with `fused` a calibrated probability too.

        With `in_place`, they overwrite the old ones. A label map only takes note of the calibration.
        """
        if isinstance(maps, LabelMap):
            return cast(M, replace(maps, scale=self.scale, bias=self.bias))
        if self == Calibration() or maps.calibrated:
            return maps
        probability = maps.probability if in_place or not fused else np.empty_like(maps.probability)
        heads = maps.heads if in_place else np.empty_like(maps.heads)

        def calibrate(slab: slice) -> None:
            # A single model's head is a view of its probability, so both are read before either is written.
            new_heads = [self._of_foreground(head[:, slab]) for head in maps.heads]
            if fused:
                probability[:, slab] = self.apply(maps.probability[:, slab])
            for head, values in zip(heads, new_heads, strict=True):
                head[:, slab] = for_half_precision(values) if head.dtype == np.float16 else values

        in_threads(calibrate, slabs(maps.grid.shape, len(probability)), probability[0].size)
        return cast(M, replace(maps, probability=probability, heads=heads))

    def _of_foreground(self, foreground: np.ndarray) -> np.ndarray:
        """Calibrate (K − 1, *spatial) foreground probabilities, whose background is what they leave of 1."""
        least = np.finfo(foreground.dtype).epsneg / 2  # a smaller background was lost in rounding
        foreground = foreground.astype(np.float32, copy=False)
        if len(foreground) > 1:
            whole = with_background(foreground)
            np.maximum(whole[0], least, out=whole[0])
            return self.apply(whole)[1:]
        against = np.maximum(1 - foreground, least)  # for two classes, the odds alone take half the work
        against /= np.maximum(foreground, FLOOR)
        np.log(against, out=against)
        against *= self.scale
        against += self.bias[0] - self.bias[1] if self.bias else 0
        np.exp(np.minimum(against, _LARGEST_LOG, out=against), out=against)
        against += 1
        return np.reciprocal(against, out=against)


@dataclass(frozen=True)
class Pixels:
    """A weighted sample of one case's pixels."""

    probability: np.ndarray  # (K, n)
    votes: np.ndarray  # (K, n)
    weights: np.ndarray  # (n,)


def sample_pixels(
    probability: np.ndarray, masks: np.ndarray, rng: np.random.Generator, pixel_weights: np.ndarray | None = None
) -> Pixels:
    """Sample mostly pixels that are in doubt or wrong, weighted so that together they stand for the whole image.

    `pixel_weights` is for arrays that are a sample already.
    """
    votes, rated = vote_share(masks, len(probability))
    off = np.zeros(rated.shape, bool)
    for predicted, voted in zip(probability, votes, strict=True):
        off |= np.abs(predicted - voted) > 0.01
    chosen, weights = [], []
    for stratum, most in ((rated & off, _PIXELS_PER_CASE), (rated & ~off, _PIXELS_PER_CASE // 5)):
        places = np.flatnonzero(stratum)
        chosen.append(rng.choice(places, min(most, places.size), replace=False))
        weights.append(np.full(chosen[-1].size, places.size / max(chosen[-1].size, 1)))
    index: tuple[slice | np.ndarray, ...] = (slice(None), *np.unravel_index(np.concatenate(chosen), rated.shape))
    earlier = 1 if pixel_weights is None else pixel_weights[index[1:]]
    return Pixels(probability[index], votes[index], np.concatenate(weights) * earlier)


def fit_calibration(cases: Sequence[Pixels]) -> Calibration:
    """Minimise the squared error, which a few confident misses can't dominate as they do the log loss.

    A weak pull towards "no change" keeps a handful of cases from bending the result.
    """
    if not sum(case.weights.size for case in cases):
        return Calibration()
    logs = np.log(np.maximum(np.concatenate([case.probability for case in cases], 1), FLOOR))
    votes = np.concatenate([case.votes for case in cases], 1)
    weights = np.concatenate([case.weights for case in cases])
    weights /= max(float(((np.exp(logs) - votes) ** 2).sum(0) @ weights), 1e-12)
    pull = 0.2 / len(cases)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale = np.exp(parameters[0])
        mean = special.softmax(scale * logs + np.r_[0, parameters[1:]][:, None], axis=0)
        error = mean - votes
        slope = 2 * weights * mean * (error - (error * mean).sum(0))
        gradient = np.r_[scale * (slope * logs).sum(), slope[1:].sum(1)]
        return (error**2).sum(0) @ weights + pull * parameters @ parameters, gradient + 2 * pull * parameters

    # Probabilities stuck at 0 or 1 give no slope to follow, so softer scales are tried as starts too.
    starts = [np.r_[log_scale, np.zeros(len(logs) - 1)] for log_scale in (0, -1, -2, -3)]
    start = min(starts, key=lambda start: objective(start)[0])
    bounds = [(-4.0, 4.0)] * len(logs)
    fitted = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 30, "ftol": 1e-5}).x
    return Calibration(float(np.exp(fitted[0])), (0.0, *fitted[1:].tolist()))
