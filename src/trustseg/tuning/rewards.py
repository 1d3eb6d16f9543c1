"""The calibration reward and the out-of-distribution (ood) reward, to be maximised. Pixels lie along the last axis."""

from torch import Tensor

from trustseg.metrics.confidence import BINS
from trustseg.tuning.dirichlet import draw, log_density

LEAST_ECE = 1e-4
_DRAWS = 8


def calibration_reward(probability: Tensor, votes: Tensor) -> Tensor:
    """Return −ln of the top-label ECE, (...), of (..., K, N) probabilities against (K, N) vote shares."""
    confidence, top = probability.max(-2)
    gap = confidence - votes.expand_as(probability).gather(-2, top.unsqueeze(-2)).squeeze(-2)
    bins = ((confidence * BINS).ceil().long() - 1).clamp(0, BINS - 1)
    ece = gap.new_zeros((*gap.shape[:-1], BINS)).scatter_add(-1, bins, gap).abs().sum(-1) / gap.shape[-1]
    return -ece.clamp(min=LEAST_ECE).log()


def reward_of_mean(alpha: Tensor, votes: Tensor) -> Tensor:
    """Return the calibration reward of one image's α/S. Its gradient holds each pixel in its bin and class."""
    return calibration_reward(alpha / alpha.sum(0), votes)


def policy_gradient(alpha: Tensor, votes: Tensor) -> Tensor:
    """Return a REINFORCE objective: its gradient estimates that of the expected reward of maps drawn from Dir(α).

    The reward has to be that of each draw: for the mean probability's, the expected gradient is exactly 0. Each draw is
    measured against the mean of the others, which removes noise and adds no bias.
    """
    maps = draw(alpha, _DRAWS)
    rewards = calibration_reward(maps, votes)
    return ((rewards - rewards.mean()) * log_density(maps, alpha).sum(-1)).sum() / (_DRAWS - 1)


def ood_reward(vacuity: Tensor, corrupted: Tensor) -> Tensor:
    """Return the images' mean ln(vacuity of corrupted pixels / vacuity of the batch's clean ones), from two (B, N).

    Means stand for the paper's sums, so that the size of a region plays no part. Vacuity doesn't depend on a draw, but
    it is differentiable, so this is raised directly.
    """
    return (_means_inside(vacuity, corrupted).log() - vacuity[~corrupted].mean().log()).mean()


def ood_reward_by_pixel(vacuity: Tensor, corrupted: Tensor) -> Tensor:
    """`ood_reward` with the logarithm taken at each corrupted pixel, so that a few of them can't earn it for all."""
    return _means_inside(vacuity.log(), corrupted).mean() - vacuity[~corrupted].mean().log()


def _means_inside(values: Tensor, corrupted: Tensor) -> Tensor:
    """Return the mean over the corrupted pixels of each image that has any."""
    counts = corrupted.sum(1)
    return (values * corrupted).sum(1)[counts > 0] / counts[counts > 0]
