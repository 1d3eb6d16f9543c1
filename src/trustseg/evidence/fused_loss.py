"""The default loss with its gradient written out, which takes a third of the time that autograd needs for it."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from trustseg.evidence.batch import batch_mean

LARGEST_LOGIT = 40.0


def fused_loss(
    logits: Tensor, masks: Tensor, /, *, kl_weight: float, dice_weight: float, revival_weight: float
) -> Tensor:
    """Return `likelihood_loss` plus `revival_loss` for the evidence exp(logits). Logits are (B, R, K, *spatial).

    A logit above LARGEST_LOGIT counts as that, and keeps the gradient that it would have there.
    """
    summed, overlap, marked, counted, drawn = _Sums.apply(
        logits.flatten(3), masks.flatten(2), kl_weight, revival_weight
    )
    dice, present = 1 - (2 * overlap + 1) / (marked + drawn + 1), drawn > 0
    return batch_mean(summed, counted) + dice_weight * batch_mean((dice * present).sum(), present.sum())


def _added(parts: Iterable[Tensor]) -> Tensor:
    """Sum the parts into a new tensor. For a few classes, this is twice as quick as a sum along their axis."""
    first, second, *others = parts
    return reduce(Tensor.add_, others, first + second)


class _Sums(torch.autograd.Function):
    """Computes the summed pixel loss, Σ p·t, Σ p, the number of rated pixels, and Σ t. Each Σ is by case and class.

    With α = e + 1, t the one-hot truth and p = α/S, `right` is α of the true class, and `wrong` is one more than the
    other classes' evidence. Classes are on the first axis, and pixels (B, R, N) on the rest.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, masks: Tensor, kl_weight: float, revival_weight: float) -> tuple[Tensor, ...]:
        classes, dtype = logits.shape[2], torch.promote_types(logits.dtype, torch.float32)
        logits = logits.movedim(2, 0).to(dtype, memory_format=torch.contiguous_format, copy=True)
        labels = torch.arange(classes, dtype=dtype, device=logits.device).view(-1, 1, 1, 1)
        truth = torch.eq(masks.to(dtype), labels, out=torch.empty_like(logits))
        counted, scratch = _added(truth), logits * truth
        below = _added(scratch).clamp_(max=0)  # the true class's logit, where it is negative
        evidence = logits.clamp_(max=LARGEST_LOGIT).exp_()
        right = _added(torch.mul(evidence, truth, out=scratch)).add_(1)
        wrong = _added(torch.sub(evidence, scratch, out=scratch)).add_(1)
        total = (right + wrong).add_(classes - 2)
        share = counted / total  # 1/S, or 0 at an ignored pixel
        per_pixel = total.div_(right).log_().add_(wrong.log(), alpha=kl_weight)
        per_pixel.add_(wrong.reciprocal_(), alpha=kl_weight).sub_(kl_weight).mul_(counted)
        per_pixel.addcmul_(below, share, value=-classes * revival_weight)
        mean = torch.addcmul(share, evidence[1:], share)
        overlap = torch.mul(mean, truth[1:], out=scratch[1:]).sum((2, 3))
        count, drawn = counted.sum(), truth[1:].sum((2, 3))

        # The pixel's loss by a wrong class's evidence, and by the true class's logit.
        by_wrong = torch.addcmul(share, counted.mul_(wrong), wrong.neg_().add_(1), value=kl_weight)
        by_right = right.reciprocal_().sub_(1)  # −e/α, to which e/S is added
        by_right.addcmul_(below.sign_(), share, value=classes * revival_weight)
        ctx.save_for_backward(evidence, truth, mean, share, by_wrong, by_right)
        ctx.mark_non_differentiable(count, drawn)
        return per_pixel.sum(), overlap, mean.sum((2, 3)), count, drawn

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, summed: Tensor, overlap: Tensor, marked: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        evidence, truth, mean, share, by_wrong, by_right = ctx.saved_tensors
        by_mean = (truth[1:] * overlap[..., None, None]).add_(marked[..., None, None])
        common = by_mean[0] * mean[0]
        for by_class, probability in zip(by_mean[1:], mean[1:], strict=True):
            common.addcmul_(by_class, probability)
        gradient = torch.lerp(by_wrong, share, truth).mul_(summed).sub_(common.mul_(share))
        gradient[1:].addcmul_(by_mean, share)
        gradient.mul_(evidence).addcmul_(truth, by_right * summed)
        return gradient.movedim(0, 2), None, None, None
