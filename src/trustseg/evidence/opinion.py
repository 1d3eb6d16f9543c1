"""The probability and uncertainties of a Dirichlet opinion. Evidence e is (B, K, *spatial); α = e + 1 and S = Σα."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_EVIDENCE = 1e30  # leaves room to sum over raters and classes in float32


def full_precision(values: Tensor) -> Tensor:
    """Convert to float32, unless it is float64. In half precision these formulas go wrong without turning NaN."""
    return values if values.dtype == torch.float64 else values.float()


def to_evidence(logits: Tensor) -> Tensor:
    """Softplus of logits of any shape, bounded by 1e30."""
    return functional.softplus(full_precision(logits)).clamp(max=MAX_EVIDENCE)


def strength(evidence: Tensor, dim: int = 1) -> Tensor:
    """Return the Dirichlet strength S = Σα, with the class axis `dim` kept at length 1."""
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


def digamma_after(x: Tensor) -> Tensor:
    """Return ψ(x + 1) for x ≥ 1, by plain operations: ONNX has no digamma, and torch's is slow on a CPU.

    ψ(y + ½) = ln y + 1/(24y²) − 7/(960y⁴) + ... holds for large y, and ψ(x) = ψ(x + 1) − 1/x leads there.
    """
    steps = 20 if x.dtype == torch.float64 else 2
    y = x + (steps + 0.5)
    t = y.pow(-2)
    result = (t * (-127 / 30720)).add_(31 / 8064).mul_(t).add_(-7 / 960).mul_(t).add_(1 / 24).mul_(t).add_(y.log())
    for step in range(1, steps + 1):
        result = result.sub_((x + step).reciprocal_())
    return result


def aleatoric(evidence: Tensor) -> Tensor:
    """Expected entropy in nats, from 0 to ln K: (B, K, *spatial) -> (B, *spatial)."""
    alpha, total = full_precision(evidence) + 1, strength(evidence)
    return (alpha / total * (digamma_after(total) - digamma_after(alpha))).sum(1).clamp(min=0)
