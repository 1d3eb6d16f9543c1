"""The policy is a Dirichlet at each pixel. α is (..., K, N), in float64, since these formulas cancel large terms."""

import torch
from torch import Tensor
from torch.distributions import Dirichlet, kl_divergence


def _dirichlet(alpha: Tensor) -> Dirichlet:
    return Dirichlet(alpha.mT, validate_args=False)


def log_density(points: Tensor, alpha: Tensor) -> Tensor:
    """Return the log-density ln Dir(points; α) at each pixel, (..., N)."""
    return _dirichlet(alpha).log_prob(points.clamp(min=1e-30).mT)


def divergence(alpha: Tensor, reference: Tensor) -> Tensor:
    """Return KL(Dir(α) ‖ Dir(reference)) at each pixel, (..., N)."""
    return kl_divergence(_dirichlet(alpha), _dirichlet(reference))


def divergence_of_means(alpha: Tensor, reference: Tensor) -> Tensor:
    """Return the KL from the reference's mean probabilities to those of α at each pixel, (..., N)."""
    new, old = (values / values.sum(-2, keepdim=True) for values in (alpha, reference))
    return (old * (old / new).log()).sum(-2)


def draw(alpha: Tensor, count: int) -> Tensor:
    """Sample `count` probability maps from Dir(α), (count, ..., K, N). No gradient flows through them."""
    gammas = torch.distributions.Gamma(alpha.detach(), 1.0, validate_args=False).sample((count,))
    return gammas / gammas.sum(-2, keepdim=True)
