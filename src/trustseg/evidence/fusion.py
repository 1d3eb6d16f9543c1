"""Subjective-logic fusion of raters' opinions: evidence (B, R, K, *spatial) -> (B, K, *spatial).

Every operator returns a single rater's evidence unchanged, and "no evidence" when no rater has any.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from trustseg.evidence.opinion import MAX_EVIDENCE, full_precision, strength

_NO_CONFIDENCE = 1e-18  # its square, which the gradient divides by, is still a float32


def _confidence(evidence: Tensor) -> Tensor:
    """Return 1 − vacuity as Σe/S, which doesn't round to zero where evidence is faint."""
    return evidence.sum(2, keepdim=True) / strength(evidence, 2)


def cumulative_fusion(evidence: Tensor) -> Tensor:
    """Add the raters' evidence, as for independent observations."""
    return full_precision(evidence).sum(1)


def averaging_fusion(evidence: Tensor) -> Tensor:
    """Average the raters' evidence."""
    return full_precision(evidence).mean(1)


def weighted_fusion(evidence: Tensor) -> Tensor:
    """Average the raters' evidence, trusting each in proportion to its confidence."""
    evidence = full_precision(evidence)
    confidence = _confidence(evidence)
    return (evidence * confidence).sum(1) / confidence.sum(1).clamp(min=_NO_CONFIDENCE)


def constraint_fusion(evidence: Tensor) -> Tensor:
    """Dempster's rule. Evidence past 1e30 is scaled down as a whole, which keeps the ratios between classes."""
    classes = evidence.shape[2]
    logs = torch.log1p(full_precision(evidence) / classes).sum(1)
    excess = (logs.amax(1, keepdim=True) - math.log(MAX_EVIDENCE / classes)).clamp(min=0)
    return classes * torch.expm1((logs - excess).clamp(min=0))


def _log_unopposed(conflict: Tensor, agreement: Tensor, leniency: float) -> Tensor:
    """Return ln(1 − conflict^λ), for precision from the smaller of `conflict` and `agreement` = 1 − conflict."""
    tiny = torch.finfo(conflict.dtype).tiny
    mild = torch.log1p(-(conflict.clamp(tiny, 0.5) ** leniency))
    strong = torch.expm1(leniency * torch.log1p(-agreement.clamp(tiny, 0.5))).neg().log()
    return torch.where(conflict > 0.5, strong, torch.where(conflict > tiny, mild, 0))


def discounted_fusion(evidence: Tensor, leniency: float = 1.0) -> Tensor:
    """Discount each rater by its conflict with the others, then average: disagreement raises vacuity.

    `leniency` is the λ of Bezirganyan et al. (2025). The default is harsh on large panels; 3 is mild.
    """
    if leniency <= 0:
        raise ValueError(f"leniency must be above 0, not {leniency}.")
    evidence = full_precision(evidence)
    classes = evidence.shape[2]
    total, confidence = strength(evidence, 2), _confidence(evidence)
    mean, vacuity = (evidence + 1) / total, classes / total
    log_kept = torch.zeros_like(total)
    for other in range(evidence.shape[1]):
        distance = (mean - mean[:, other, None]).abs().sum(2, keepdim=True) / 2
        overlap = torch.minimum(mean, mean[:, other, None]).sum(2, keepdim=True)
        conflict = distance * confidence * confidence[:, other, None]
        agreement = overlap + distance * (vacuity + confidence * vacuity[:, other, None])
        log_kept = log_kept + _log_unopposed(conflict, agreement, leniency) / leniency
    # e' = K η b / (1 − η c), rearranged so that nothing cancels when evidence is huge.
    kept, lost = log_kept.exp(), -torch.expm1(log_kept)
    return (evidence * (kept / (kept + lost * total / classes))).mean(1)


def pooled_fusion(evidence: Tensor) -> Tensor:
    """Average the raters' beliefs and vacuities, so that the fused probability is their expected share of votes."""
    evidence = full_precision(evidence)
    weight = strength(evidence, 2).log().neg().softmax(1)
    return (evidence * weight).sum(1)


FUSIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "pooled": pooled_fusion,
    "weighted": weighted_fusion,
    "averaging": averaging_fusion,
    "constraint": constraint_fusion,
    "cumulative": cumulative_fusion,
    "discounted": discounted_fusion,
}
