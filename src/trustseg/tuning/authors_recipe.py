"""The recipe in the FGRM authors' code, for their LC data: a reward-weighted fit to recalibrated probabilities."""

import torch
from torch import Tensor

from trustseg.methods.shared import entropy
from trustseg.tuning.dirichlet import log_density
from trustseg.tuning.rewards import calibration_reward

_FIT_WEIGHT, _ENTROPY_WEIGHT = 0.1, 0.01
_BINS = 10
_NEWTON_STEPS = 12


def platt_scaled(probability: Tensor, votes: Tensor) -> Tensor:
    """Platt-scale each class of (K, N) probabilities, by a logistic regression of the votes on their logits."""
    logits = probability.logit(1e-12)
    terms = torch.stack([logits / logits.std(1, correction=0, keepdim=True).clamp(min=1e-6), logits**0], 2)
    weights, ridge = terms.new_zeros(len(terms), 2, 1), 1e-6 * torch.eye(2)  # separable classes have no finite optimum
    for _ in range(_NEWTON_STEPS):
        fitted = (terms @ weights).sigmoid()
        curvature = terms.mT @ (terms * fitted * (1 - fitted)) + ridge
        weights = weights + torch.linalg.solve(curvature, terms.mT @ (votes[..., None] - fitted))
    return torch.where(votes.sum(1, keepdim=True) > 0, (terms @ weights).sigmoid()[..., 0], probability)


def binned(values: Tensor) -> Tensor:
    """Replace each of (K, N) values by the mean of its decile within its class."""
    bins = values.argsort(1).argsort(1) * _BINS // values.shape[1]
    means = values.new_zeros(len(values), _BINS).scatter_reduce(1, bins, values, "mean", include_self=False)
    return means.gather(1, bins)


def coded_objective(alpha: Tensor, votes: Tensor) -> Tensor:
    """Return the objective that the authors' code maximises, for one image's (K, N) α and vote shares."""
    probability = alpha / alpha.sum(0)
    with torch.no_grad():
        reward, target = calibration_reward(probability, votes), binned(platt_scaled(probability, votes))
    fit = log_density(target / target.sum(0), alpha).mean()
    return _FIT_WEIGHT * reward * fit + _ENTROPY_WEIGHT * entropy(probability, 0).mean()
