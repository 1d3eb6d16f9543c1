"""Estimating a case's Dice without its raters.

The prediction is scored against panels drawn from itself. That guess is corrected by a regression on held-out cases.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy import special

from trustseg.metrics.undefined import group_weights
from trustseg.trust.intervals import error_range
from trustseg.trust.quality_features import DiceFeatures

_FOLDS = 5
_RIDGE = 0.15


@dataclass(frozen=True)
class Estimator:
    """A regression from a case's `DiceFeatures` to its expected Dice, with a 90% interval."""

    centre: tuple[float, ...] = (0.0,) * 4
    weights: tuple[float, ...] = (0.0,) * 5  # the intercept, then one a feature; on top of the prediction's own guess
    when_empty: float = 0.5  # the most that a confidently empty prediction is trusted
    errors: tuple[float, float] = (-1e3, 1e3)  # the interval's ends, in units of `_spread`
    groups: int | None = None  # how many the interval rests on; format 1 doesn't say
    unproven_gain: float = 0.0  # in logits: how much surer the network is than the folds that the errors are from

    def estimate(self, dice_features: DiceFeatures) -> float:
        features = dice_features.vector()
        value = min(special.expit(features[0] + np.r_[1, features - self.centre] @ self.weights), dice_features.at_most)
        return float(min(value, self.when_empty) if dice_features.empty else value)

    def interval(self, estimate: float) -> tuple[float, float]:
        """The low end is for a network that is only surer than its folds, and the high end for one that is better."""
        centres = special.expit(special.logit(estimate) - self.unproven_gain), estimate
        ends = [centre + error * _spread(centre) for centre, error in zip(centres, self.errors, strict=True)]
        low, high = np.clip(ends, 0, 1)
        return min(float(low), estimate), max(float(high), estimate)


def _spread(estimate: float) -> float:
    return math.sqrt(estimate * (1 - estimate)) + 0.02


@dataclass(frozen=True)
class Example:
    """One held-out case."""

    dice_features: DiceFeatures
    dice: float
    empty_dice: float  # what a prediction of nothing would have scored
    group: str


def _regression(examples: Sequence[Example], offset_only: bool) -> Estimator:
    # Until held-out cases show empty predictions to be right, they are worth what they would be on any case.
    empties = [example.dice for example in examples if example.dice_features.empty]
    when_empty = float((sum(empties) + 3 * np.mean([example.empty_dice for example in examples])) / (len(empties) + 3))
    if offset_only:  # that first guess is a second reader's, which has judged an empty prediction already
        when_empty = 1.0
    found = [example for example in examples if not example.dice_features.empty]
    if not found:
        return Estimator(when_empty=when_empty)
    features, dice = np.array([o.dice_features.vector() for o in found]), np.array([o.dice for o in found])
    design = np.c_[np.ones(len(found)), (features - features.mean(0)) * (0 if offset_only else 1)]
    shares = group_weights([example.group for example in found])
    ridge = np.r_[1e-6, np.full(features.shape[1], _RIDGE / shares.sum())]
    shares /= shares.sum()

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features[:, 0] + design @ weights
        loss = shares @ (np.logaddexp(0, logits) - dice * logits) + ridge @ weights**2 / 2
        return loss, design.T @ (shares * (special.expit(logits) - dice)) + ridge * weights

    weights = scipy.optimize.minimize(objective, np.zeros(design.shape[1]), jac=True).x
    return Estimator(tuple(features.mean(0).tolist()), tuple(weights.tolist()), when_empty)


def folds_of(groups: Sequence[str]) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1] % _FOLDS


def cross_fit(
    examples: Sequence[Example], others: Sequence[Example] = (), offset_only: bool = False
) -> tuple[Estimator, list[float]]:
    """Return the fit, and each example's estimate by a fit without its group; none if there is one group.

    The interval comes from the errors of those estimates, and from the fit's errors on `others`.
    With `offset_only`, the first guess is only moved up or down.
    """
    if not examples:
        return Estimator(groups=0), []
    fitted = _regression(examples, offset_only)
    estimates: dict[int, float] = {}
    folds = folds_of([example.group for example in examples])
    for fold in np.unique(folds) if folds.any() else ():
        without = _regression(
            [example for example, number in zip(examples, folds, strict=True) if number != fold], offset_only
        )
        estimates |= {
            index: without.estimate(examples[index].dice_features) for index in np.flatnonzero(folds == fold).tolist()
        }
    left_out = [estimates[index] for index in sorted(estimates)]
    pairs = [
        *zip(left_out, examples, strict=False),
        *((fitted.estimate(other.dice_features), other) for other in others),
    ]
    errors = np.array([(example.dice - estimate) / _spread(estimate) for estimate, example in pairs])
    groups = [example.group for _, example in pairs]
    return replace(fitted, errors=error_range(errors, groups) or fitted.errors, groups=len(set(groups))), left_out
