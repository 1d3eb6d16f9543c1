"""The two rewards, as objectives to raise. Pixels lie along the last axis."""

from torch import Tensor

from trustseg.metrics.confidence import BINS
from trustseg.tuning.dirichlet import draw, log_density

LEAST_ECE = 1e-4
_DRAWS = 8


def calibration_reward(probability: Tensor, votes: Tensor) -> Tensor:
    """−ln of the top-label ECE: (..., K, N) probabilities and (K, N) shares of the votes -> (...)."""
    confidence, top = probability.max(-2)
    gap = confidence - votes.expand_as(probability).gather(-2, top.unsqueeze(-2)).squeeze(-2)
    bins = ((confidence * BINS).ceil().long() - 1).clamp(0, BINS - 1)
    ece = gap.new_zeros((*gap.shape[:-1], BINS)).scatter_add(-1, bins, gap).abs().sum(-1) / gap.shape[-1]
    return -ece.clamp(min=LEAST_ECE).log()


def reward_of_mean(alpha: Tensor, votes: Tensor) -> Tensor:
    """The calibration reward of one image's α/S, which has a gradient with each pixel held in its bin and class."""
    return calibration_reward(alpha / alpha.sum(0), votes)


def policy_gradient(alpha: Tensor, votes: Tensor) -> Tensor:
    """A number whose gradient estimates that of the expected reward of one image's maps, drawn from Dir(α).

    The reward has to be that of each draw: for the mean probability's, the expected gradient is exactly 0. Each draw is
    measured against the mean of the others, which removes noise and adds no bias.
    """
    maps = draw(alpha, _DRAWS)
    rewards = calibration_reward(maps, votes)
    return ((rewards - rewards.mean()) * log_density(maps, alpha).sum(-1)).sum() / (_DRAWS - 1)


def ood_reward(vacuity: Tensor, corrupted: Tensor) -> Tensor:
    """The mean over images of ln(vacuity of its corrupted pixels / vacuity of the batch's clean ones), from two (B, N).

    Means stand for the paper's sums, so that the size of a region plays no part. Vacuity doesn't depend on a draw, but
    it is differentiable, so this is raised directly.
    """
    return (_means_inside(vacuity, corrupted).log() - vacuity[~corrupted].mean().log()).mean()


def ood_reward_by_pixel(vacuity: Tensor, corrupted: Tensor) -> Tensor:
    """`ood_reward` with the logarithm taken at each corrupted pixel, so that a few of them can't earn it for all."""
    return _means_inside(vacuity.log(), corrupted).mean() - vacuity[~corrupted].mean().log()


def _means_inside(values: Tensor, corrupted: Tensor) -> Tensor:
    """For each image that has corrupted pixels, the mean over them."""
    counts = corrupted.sum(1)
    return (values * corrupted).sum(1)[counts > 0] / counts[counts > 0]
