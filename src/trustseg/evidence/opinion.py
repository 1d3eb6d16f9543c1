"""What one Dirichlet opinion says. Evidence e is (B, K, *spatial); α = e + 1 and S = Σα."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_EVIDENCE = 1e30  # leaves room to sum over raters and classes in float32


def full_precision(values: Tensor) -> Tensor:
    """At least float32: in half precision these formulas go wrong without turning NaN."""
    return values if values.dtype == torch.float64 else values.float()


def to_evidence(logits: Tensor) -> Tensor:
    """Softplus of logits of any shape, bounded by 1e30."""
    return functional.softplus(full_precision(logits)).clamp(max=MAX_EVIDENCE)


def strength(evidence: Tensor, dim: int = 1) -> Tensor:
    """S, with the class axis `dim` kept at length 1."""
    return full_precision(evidence).sum(dim, keepdim=True) + evidence.shape[dim]


def probability(evidence: Tensor) -> Tensor:
    """The Dirichlet's mean α/S: (B, K, *spatial) -> (B, K, *spatial)."""
    return (full_precision(evidence) + 1) / strength(evidence)


def belief(evidence: Tensor) -> Tensor:
    """Belief masses e/S: (B, K, *spatial) -> (B, K, *spatial). With `epistemic` they sum to 1."""
    return evidence / strength(evidence)


def epistemic(evidence: Tensor) -> Tensor:
    """Vacuity K/S, from 0 to 1: (B, K, *spatial) -> (B, *spatial)."""
    return evidence.shape[1] / strength(evidence).squeeze(1)


def aleatoric(evidence: Tensor) -> Tensor:
    """Expected entropy in nats, from 0 to ln K: (B, K, *spatial) -> (B, *spatial)."""
    alpha, total = full_precision(evidence) + 1, strength(evidence)
    return (alpha / total * (torch.digamma(total + 1) - torch.digamma(alpha + 1))).sum(1).clamp(min=0)
