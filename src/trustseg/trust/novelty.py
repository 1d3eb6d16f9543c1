"""How unlike the training images an image is.

The image and each level of the network's features are summed up in a vector. Each vector's Mahalanobis distance from
the training images' is put on a common scale, and the largest is the novelty: about 1 for an ordinary image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from trustseg.arrays import intensity_moments
from trustseg.metrics.undefined import group_weights

MOST_CHANNELS = 128
_CROP = 2**16  # pixels
_LEAST_SPREAD = 0.02  # a summary that never varied in training must not make the slightest change look infinite
_FOLDS = 5
_MOST_KEPT = 200
LEAST_BATCH = 8  # cases; fewer are not judged as a whole
_SHIFT_RISK = 0.001
# A large batch makes any difference significant, and a patient's slices are alike. So it must be large as well.
_UNFAMILIAR_SHARE = 0.4
_RANKED_ABOVE = 0.85


def feature_summary(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    return np.concatenate([mean, np.log(np.sqrt(np.maximum(mean_square - mean**2, 0)) + 0.01)])


def image_summary(
    array: np.ndarray, clip: tuple[float, float] | None = None, scale: tuple[float, float] | None = None
) -> np.ndarray:
    """Brightness, contrast and fine texture of (C, *spatial), taken before resampling could hide them.

    `scale` is the mean and spread of values that mean the same in every image. Without it, the image's own are taken.
    """
    side = round(_CROP ** (1 / (array.ndim - 1)))
    coarse = array[:, *(slice(None, None, math.ceil(length / side)) for length in array.shape[1:])].mean(0, np.float32)
    middle = array[:, *(slice(max(length - side, 0) // 2, (length + side) // 2) for length in array.shape[1:])]
    fine = middle.mean(0, np.float32)
    if clip:
        coarse, fine = coarse.clip(*clip), fine.clip(*clip)
    mean, spread = scale or intensity_moments(coarse)
    levels = (_quantiles(coarse, [0, 0.01, 0.1, 0.5, 0.9, 0.99, 1]) - mean) / spread
    slopes, bends = (_differences(fine, order) / spread for order in (1, 2))
    texture = [coarse.std() / spread, slopes.mean(), bends.mean(), *_quantiles(slopes, [0.25, 0.5, 0.9])]
    return np.concatenate([levels, np.log(np.array(texture) + 0.01)])


def _quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """As np.quantile, which selects more slowly than NumPy sorts."""
    ordered = np.sort(values, axis=None)
    places = np.multiply(shares, ordered.size - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return below + (above - below) * (places % 1)


def _differences(image: np.ndarray, order: int) -> np.ndarray:
    steps = [np.diff(image, order, axis).ravel() for axis in range(image.ndim)]
    return np.abs(np.concatenate([np.zeros(1, image.dtype), *steps]))


@dataclass(frozen=True)
class Reference:
    """One summary's spread over the training images."""

    mean: np.ndarray
    whitening: np.ndarray
    typical: np.ndarray  # mean and standard deviation of the log distance of training images that were left out

    def score(self, summary: np.ndarray) -> float:
        return float((_log_distance(summary, self.mean, self.whitening) - self.typical[0]) / self.typical[1])


def _log_distance(summaries: np.ndarray, mean: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return 0.5 * np.log(np.square((summaries - mean) @ whitening).mean(-1) + 1e-6)


def _gaussian(summaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.covariance import ledoit_wolf_shrinkage

    mean, spread = summaries.mean(0), np.hypot(summaries.std(0), _LEAST_SPREAD)
    scaled = (summaries - mean) / spread
    shrinkage = max(ledoit_wolf_shrinkage(scaled), 0.02) if len(scaled) > 2 else 1.0
    covariance = (1 - shrinkage) * scaled.T @ scaled / len(scaled) + shrinkage * np.eye(len(mean))
    return mean, np.linalg.inv(np.linalg.cholesky(covariance)).T / spread[:, None]


def fit_references(summaries: Sequence[Sequence[np.ndarray]], groups: Sequence[str]) -> tuple[Reference, ...]:
    """Fit a reference to each kind of summary, from the training cases' summaries."""
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    references = []
    for level in zip(*summaries, strict=True):
        values = np.array(level, float)
        left_out = [np.zeros(1)]
        if folds.any():
            left_out = [_log_distance(values[folds == f], *_gaussian(values[folds != f])) for f in np.unique(folds)]
        distances = np.concatenate(left_out)
        typical = np.array([distances.mean(), max(distances.std(), 0.1)])
        references.append(Reference(*(part.astype(np.float32) for part in (*_gaussian(values), typical))))
    return tuple(references)


def novelty(references: Sequence[Reference], summaries: Sequence[np.ndarray]) -> float:
    """Return an image's novelty. It is infinite if a summary is not a number, so that no threshold lets it pass."""
    scores = [reference.score(summary) for reference, summary in zip(references, summaries, strict=False)]
    return max(scores, default=0.0) if np.isfinite(scores).all() else math.inf


def left_out_novelty(summaries: Sequence[Sequence[np.ndarray]], groups: Sequence[str]) -> list[float]:
    """Each case's novelty by references that were fitted without its group. It takes two groups or more."""
    parts = np.unique(groups, return_inverse=True)[1] % (2 * _FOLDS)
    scores: dict[int, float] = {}
    for part in np.unique(parts):
        rest = np.flatnonzero(parts != part).tolist()
        references = fit_references([summaries[index] for index in rest], [groups[index] for index in rest])
        scores |= {index: novelty(references, summaries[index]) for index in np.flatnonzero(parts == part).tolist()}
    return [scores[index] for index in sorted(scores)]


def alarm_level(scores: Sequence[float], groups: Sequence[str], false_alarms: float) -> float:
    """The novelty that held-out cases pass at about the given rate, with every group counting once.

    With too few groups to see so rare an event, it is the bound that a normal distribution would give.
    """
    finite = np.isfinite(scores)  # one infinite score must not raise the level so far that nothing is flagged
    if not finite.any():
        return 0.0
    values = np.asarray(scores)[finite]
    weights = group_weights(np.asarray(groups)[finite].tolist())
    count = round(weights.sum())
    if count * false_alarms < 1:
        mean = np.average(values, weights=weights)
        spread = max(math.sqrt(np.average((values - mean) ** 2, weights=weights)), 1.0)
        return float(mean + scipy.stats.norm.isf(false_alarms) * spread * math.sqrt(1 + 1 / count))
    order = np.argsort(-values)
    # A new case is one more among those seen, and may be the highest.
    above = np.cumsum(weights[order]) <= false_alarms * (count + weights.mean()) + 1e-9
    return float(values[order][max(above.sum() - 1, 0)])


def one_for_each_group(scores: Sequence[float | None], groups: Sequence[str]) -> tuple[float, ...]:
    """Choose the scores that a model keeps, to hold a batch's against."""
    by_group = dict(zip(groups, scores, strict=True)).values()
    return tuple(round(score, 3) for score in by_group if score is not None and math.isfinite(score))[:_MOST_KEPT]


def batch_shift(novelties: Sequence[float], usual: Sequence[float], level: float, false_alarms: float) -> str:
    """Say how a batch's novelties differ from the `usual` ones, even where few pass `level`. Empty if they don't."""
    scores = np.nan_to_num(np.array(novelties), nan=np.inf)
    if len(scores) < LEAST_BATCH:
        return ""
    flagged = int(np.sum(scores > level))
    many = flagged >= _UNFAMILIAR_SHARE * len(scores)
    if many and scipy.special.bdtrc(flagged - 1, len(scores), false_alarms) < _SHIFT_RISK:
        return f"{flagged:,} of these {len(scores):,} images are unfamiliar, where about {false_alarms:.0%} should be"
    if len(usual) < LEAST_BATCH:
        return ""
    ranked_above = np.mean([np.searchsorted(np.sort(usual), scores, side) for side in ("left", "right")]) / len(usual)
    if ranked_above < _RANKED_ABOVE:  # as for most batches, which then spare the second that scipy.stats takes to load
        return ""
    if scipy.stats.mannwhitneyu(scores, usual, alternative="greater").pvalue < _SHIFT_RISK:
        return f"taken together, these {len(scores):,} images have a clearly higher novelty"
    return ""
