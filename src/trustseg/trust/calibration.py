"""Making probabilities match the share of raters who mark a pixel: p' ∝ exp(scale · ln p + bias)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from trustseg.metrics.votes import vote_share

_FLOOR = 1e-30
_PIXELS_PER_CASE = 1500
_SLAB = 2**18  # values


@dataclass(frozen=True)
class Calibration:
    scale: float = 1.0
    bias: tuple[float, ...] = ()  # for each class; empty for none

    def apply(self, probability: np.ndarray) -> np.ndarray:
        """(K, *spatial) -> (K, *spatial) float32."""
        logits = np.maximum(probability, _FLOOR, dtype=np.float32)
        np.log(logits, out=logits)
        logits *= self.scale
        logits += np.array(self.bias or [0], np.float32).reshape(-1, *[1] * (logits.ndim - 1))
        logits -= logits.max(0)
        odds = np.exp(logits, out=logits)
        odds /= odds.sum(0)
        return odds

    def inverse(self) -> "Calibration":
        return Calibration(1 / self.scale, tuple(-bias / self.scale for bias in self.bias))


def slabs(shape: Sequence[int], channels: int = 1) -> Iterator[slice]:
    """Cuts along the first axis, so that work on a large image needs little memory beside it, and stays in cache."""
    step = max(1, _SLAB // (channels * int(np.prod(shape[1:]))))
    return (slice(start, start + step) for start in range(0, shape[0], step))


@dataclass(frozen=True)
class Pixels:
    """A weighted sample of one case's pixels."""

    probability: np.ndarray  # (K, n)
    votes: np.ndarray  # (K, n)
    weights: np.ndarray  # (n,)


def sample_pixels(probability: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> Pixels:
    """Mostly pixels that are in doubt or wrong, weighted so that together they stand for the whole image."""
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
    return Pixels(probability[index], votes[index], np.concatenate(weights))


def fit_calibration(cases: Sequence[Pixels]) -> Calibration:
    """Minimise the squared error, which a few confident misses can't dominate as they do the log loss.

    A weak pull towards "no change" keeps a handful of cases from bending the result.
    """
    if not sum(case.weights.size for case in cases):
        return Calibration()
    logs = np.log(np.maximum(np.concatenate([case.probability for case in cases], 1), _FLOOR))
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
    start, bounds = min(starts, key=lambda start: objective(start)[0]), [(-4.0, 4.0)] * len(logs)
    fitted = optimize.minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 30, "ftol": 1e-5}).x
    return Calibration(float(np.exp(fitted[0])), (0.0, *fitted[1:].tolist()))
