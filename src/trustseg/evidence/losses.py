"""Evidential losses. Evidence is (B, R, K, *spatial), and masks are (B, R, *spatial) class indices.

A mask value outside 0 … K − 1 marks a pixel to ignore: its loss is 0 and it gives no gradient.
"""

import math

import torch
from torch import Tensor

from trustseg.evidence.batch import batch_mean, batch_sums
from trustseg.evidence.opinion import full_precision, strength

_SERIES_FROM = 30.0


def one_hot(masks: Tensor, classes: int) -> Tensor:
    """Encode (B, R, *spatial) masks as (B, R, K, *spatial) bool, all false at ignored pixels."""
    labels = torch.arange(classes, device=masks.device).view(classes, *[1] * (masks.ndim - 2))
    return masks.unsqueeze(2) == labels


def _right_and_wrong(evidence: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Split the evidence into the true class's, (B, R, *spatial), and the other classes', (B, R, K, *spatial)."""
    evidence, truth = full_precision(evidence), one_hot(masks, evidence.shape[2])
    return (evidence * truth).sum(2), evidence * (truth.any(2, keepdim=True) & ~truth)


def expected_cross_entropy(evidence: Tensor, masks: Tensor) -> Tensor:
    """The expected cross-entropy ψ(S) − ψ(α_y) at each pixel, (B, R, *spatial): equation 4 of the TMS paper."""
    classes = evidence.shape[2]
    right, wrong = _right_and_wrong(evidence, masks)
    loss = torch.digamma(right + wrong.sum(2) + classes) - torch.digamma(right + 1)
    return loss * ((masks >= 0) & (masks < classes))


def _entropy_term(alpha: Tensor, offset: int) -> Tensor:
    """Return (α − offset) ψ(α) − ln Γ(α) − α. For large α its terms cancel, so Stirling's series is used there."""
    small, large = alpha.clamp(max=_SERIES_FROM), alpha.clamp(min=_SERIES_FROM)
    direct = (small - offset) * torch.digamma(small) - torch.lgamma(small) - small
    x = 1 / large
    digamma = large.log() - x / 2 - x**2 / 12 + x**4 / 120 - x**6 / 252
    series = (large.log() - math.log(2 * math.pi) - 1) / 2 - x / 6 + x**3 / 90 - x**5 / 210 - offset * digamma
    return torch.where(alpha < _SERIES_FROM, direct, series)


def dirichlet_entropy(evidence: Tensor) -> Tensor:
    """The differential entropy of Dir(α): (B, K, *spatial) -> (B, *spatial)."""
    total = _entropy_term(strength(evidence), evidence.shape[1]).squeeze(1)
    return total - _entropy_term(full_precision(evidence) + 1, 1).sum(1)


def two_class_kl(wrong: Tensor) -> Tensor:
    """KL(Dir(1, w) ‖ Dir(1, 1)) = ln w − 1 + 1/w, for w = wrong + 1."""
    return torch.log1p(wrong) - 1 + 1 / (wrong + 1)


def misleading_evidence_kl(evidence: Tensor, masks: Tensor) -> Tensor:
    """KL(Dir(α̃) ‖ Dir(1)) at each pixel, (B, R, *spatial), α̃ being α without the true class's evidence: equation 5."""
    classes = evidence.shape[2]
    _, wrong = _right_and_wrong(evidence, masks)
    if classes == 2:
        return two_class_kl(wrong.sum(2))
    total = strength(wrong, 2).squeeze(2)
    loss = _entropy_term(wrong + 1, 1).sum(2) - _entropy_term(total, classes) - math.lgamma(classes)
    return loss * ((masks >= 0) & (masks < classes))


def dice_loss(evidence: Tensor, masks: Tensor) -> Tensor:
    """Return each rater's Dice loss of α/S, (R,), over the batch's pixels and averaged over classes (equation 9)."""
    truth = one_hot(masks, evidence.shape[2])
    mean = (full_precision(evidence) + 1) / strength(evidence, 2) * truth.any(2, keepdim=True)
    pixels = (0, *range(3, evidence.ndim))
    overlap, sizes = batch_sums((mean * truth).sum(pixels), mean.sum(pixels) + truth.sum(pixels))
    return (1 - (2 * overlap + 1e-5) / (sizes + 1e-5)).mean(1)


def tms_loss(
    evidence: Tensor, masks: Tensor, rated: Tensor | None = None, *, kl_weight: float = 0.1, dice_weight: float = 0.1
) -> Tensor:
    """The TMS paper's loss (equations 10 and 11): each rater's mean over their rated pixels, summed over raters.

    `rated` is (B, R), false where a rater skipped a case. The paper raises `kl_weight` from 0 to 0.1 during training.
    """
    classes = evidence.shape[2]
    if masks.shape != evidence.shape[:2] + evidence.shape[3:]:
        raise ValueError(
            f"Evidence {tuple(evidence.shape)} needs masks of shape (B, R, *spatial), not {tuple(masks.shape)}."
        )
    masks = masks.long()
    if rated is not None:
        masks = masks.masked_fill(~rated.bool().view(*rated.shape, *[1] * (masks.ndim - 2)), -1)
    pixels = (0, *range(2, masks.ndim))
    counted = ((masks >= 0) & (masks < classes)).sum(pixels)
    per_pixel = expected_cross_entropy(evidence, masks) + kl_weight * misleading_evidence_kl(evidence, masks)
    return (batch_mean(per_pixel.sum(pixels), counted) + dice_weight * dice_loss(evidence, masks)).sum()


def likelihood_loss(evidence: Tensor, masks: Tensor, *, kl_weight: float, dice_weight: float) -> Tensor:
    """The default loss: −ln(α_y/S), a KL term on the wrong classes' evidence together, and Dice case by case.

    Dice within each case, and not over the batch, makes a small structure count as much as a large one.
    """
    evidence = full_precision(evidence)
    truth = one_hot(masks, evidence.shape[2]).to(evidence.dtype)
    classes, counted = evidence.shape[2], truth.sum(2)
    right, wrong = (evidence * truth).sum(2), (evidence * (1 - truth)).sum(2)
    total = right + wrong + classes
    per_pixel = (total / (right + 1)).log() + kl_weight * two_class_kl(wrong)
    mean = (evidence[:, :, 1:] + 1) * (counted / total).unsqueeze(2)
    pixels = (1, *range(3, evidence.ndim))
    overlap, drawn = (mean * truth[:, :, 1:]).sum(pixels), truth[:, :, 1:].sum(pixels)
    dice = 1 - (2 * overlap + 1) / (mean.sum(pixels) + drawn + 1)
    present = drawn > 0  # elsewhere Dice would only punish doubt, which the likelihood already weighs
    pixel_loss = batch_mean((per_pixel * counted).sum(), counted.sum())
    return pixel_loss + dice_weight * batch_mean((dice * present).sum(), present.sum())


def revival_loss(logits: Tensor, evidence: Tensor, masks: Tensor) -> Tensor:
    """Return a loss that revives vanished evidence: u · max(0, −z), for the true class's logit z and a fixed vacuity u.

    The likelihood's gradient by a logit is e/(e + 1), so evidence that has been pushed to nothing never comes back.
    This term's doesn't fade, and it acts only where the head has little evidence for any class.
    """
    classes, labels = evidence.shape[2], masks.long()
    counted = (labels >= 0) & (labels < classes)
    true_logit = full_precision(logits).gather(2, labels.clamp(0, classes - 1).unsqueeze(2)).squeeze(2)
    vacuity = classes / strength(evidence.detach(), 2).squeeze(2)
    return batch_mean((vacuity * counted * (-true_logit).relu()).sum(), counted.sum(dtype=true_logit.dtype))
