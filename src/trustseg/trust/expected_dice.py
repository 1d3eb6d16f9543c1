"""Estimating a case's soft Dice without its raters.

The prediction is scored against panels drawn from itself. That guess is corrected by a regression on held-out cases.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from trustseg.trust.signs import Signs

COVERAGE = 0.9
_FOLDS = 5
_RIDGE = 0.15


@dataclass(frozen=True)
class Estimator:
    centre: tuple[float, ...] = (0.0,) * 4
    weights: tuple[float, ...] = (0.0,) * 5  # the intercept, then one a feature; on top of the prediction's own guess
    when_empty: float = 0.5  # the most that a confidently empty prediction is trusted
    errors: tuple[float, float] = (-1e3, 1e3)  # the interval's ends, in units of `_spread`

    def estimate(self, signs: Signs) -> float:
        features = signs.features()
        value = special.expit(features[0] + np.r_[1, features - self.centre] @ self.weights)
        return float(min(value, self.when_empty) if signs.empty else value)

    def interval(self, estimate: float) -> tuple[float, float]:
        low, high = np.clip(estimate + np.array(self.errors) * _spread(estimate), 0, 1)
        return min(float(low), estimate), max(float(high), estimate)


def _spread(estimate: float) -> float:
    return math.sqrt(estimate * (1 - estimate)) + 0.02


@dataclass(frozen=True)
class Example:
    """One held-out case."""

    signs: Signs
    dice: float
    empty_dice: float  # what a prediction of nothing would have scored
    group: str


def _regression(outcomes: Sequence[Example]) -> Estimator:
    # Until held-out cases show empty predictions to be right, they are worth what they would be on any case.
    empties = [outcome.dice for outcome in outcomes if outcome.signs.empty]
    when_empty = float((sum(empties) + 3 * np.mean([outcome.empty_dice for outcome in outcomes])) / (len(empties) + 3))
    found = [outcome for outcome in outcomes if not outcome.signs.empty]
    if not found:
        return Estimator(when_empty=when_empty)
    features, dice = np.array([o.signs.features() for o in found]), np.array([o.dice for o in found])
    design = np.c_[np.ones(len(found)), features - features.mean(0)]
    ridge = np.r_[1e-6, np.full(features.shape[1], _RIDGE / len({outcome.group for outcome in found}))]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features[:, 0] + design @ weights
        loss = np.mean(np.logaddexp(0, logits) - dice * logits) + ridge @ weights**2 / 2
        return loss, design.T @ (special.expit(logits) - dice) / len(dice) + ridge * weights

    weights = optimize.minimize(objective, np.zeros(design.shape[1]), jac=True).x
    return Estimator(tuple(features.mean(0).tolist()), tuple(weights.tolist()), when_empty)


def fit_estimator(fitting: Sequence[Example], others: Sequence[Example] = ()) -> Estimator:
    """Fit on `fitting`. The interval comes from errors on cases left out of the fit, `others` among them."""
    if not fitting:
        return Estimator()
    fitted = _regression(fitting)
    pairs = [(fitted.estimate(outcome.signs), outcome.dice) for outcome in others]
    folds = np.unique([outcome.group for outcome in fitting], return_inverse=True)[1] % _FOLDS
    for fold in np.unique(folds) if folds.any() else ():
        without = _regression([outcome for outcome, own in zip(fitting, folds, strict=True) if own != fold])
        pairs += [(without.estimate(o.signs), o.dice) for o, own in zip(fitting, folds, strict=True) if own == fold]
    errors = np.array([(dice - estimate) / _spread(estimate) for estimate, dice in pairs])
    groups = len({outcome.group for outcome in (*others, *(fitting if folds.any() else ()))})
    return Estimator(fitted.centre, fitted.weights, fitted.when_empty, _error_range(errors, groups))


def _error_range(errors: np.ndarray, groups: int) -> tuple[float, float]:
    """A group's cases err together, so few groups can't show the tails however many cases they hold."""
    if groups < 2:
        return Estimator().errors
    tail = (1 - COVERAGE) / 2
    if (groups + 1) * tail < 1:
        reach = float(stats.t.isf(tail, groups - 1) * np.sqrt(np.mean(errors**2) * (1 + 1 / groups)))
        return -reach, reach
    low, high = np.quantile(errors, [tail, 1 - tail], method="weibull")
    return float(low), float(high)
