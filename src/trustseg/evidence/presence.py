"""Learning whether a rater marks an object at all, which a loss by pixel leaves almost wholly to the large objects."""

import torch
from torch import Tensor
from torch.nn import functional

from trustseg.arrays import IGNORE
from trustseg.evidence.batch import batch_mean
from trustseg.evidence.losses import one_hot

_CELL = 4  # pixels along each side. The loss is worked out by cell, and a mark counts for the cells beside it too
_REACH = 11  # cells along each side of the box within which the weights add up to about 1
_FAINTEST = 0.05  # the probability from which the model sees something
_LEAST_AREA = 3.0  # pixels; a fainter speck counts for less than an object


def presence_loss(logits: Tensor, probability: Tensor, masks: Tensor) -> Tensor:
    """Return the cross-entropy of "this rater marks an object here", wherever any head predicts one.

    `logits` and the heads' foreground `probability` are (B, R, K − 1, *spatial), and `masks` is (B, R, *spatial).
    Each object counts about once, whatever its size. The weights don't depend on the masks, so that the chance is
    right for the objects that the model will find.
    """
    raters, ndim = logits.shape[1], masks.ndim - 2
    with torch.no_grad():
        seen = probability.amax(1, keepdim=True)
        seen = seen * (seen > _FAINTEST)
        weights = seen * (masks != IGNORE).unsqueeze(2)
        marked = _cells(one_hot(masks, logits.shape[2] + 1)[:, :, 1:].float())
        targets = (_box_sums(marked, 3) > 0).float()
        shares, areas = _cells(weights), _box_sums(_cells(seen), _REACH) + _LEAST_AREA / _CELL**ndim
    means = _cells(weights * logits.float()) / shares.clamp(min=1e-12)
    losses = functional.binary_cross_entropy_with_logits(means, targets, reduction="none")
    return batch_mean((losses * shares / areas).sum(), losses.new_full((), len(masks) * raters))


def _cells(values: Tensor) -> Tensor:
    """Average (B, R, C, *spatial) over cells. Zeros pad the last ones, since MPS pools only by whole factors."""
    padding = [amount for side in reversed(values.shape[3:]) for amount in (0, -side % _CELL)]
    pool = functional.avg_pool2d if values.ndim == 5 else functional.avg_pool3d
    return pool(functional.pad(values.flatten(1, 2), padding), _CELL).unflatten(1, values.shape[1:3])


def _box_sums(values: Tensor, side: int) -> Tensor:
    sums = values.flatten(1, 2)  # MPS pads at most five axes
    for axis in range(2, sums.ndim):
        padding = [0, 0] * (sums.ndim - 1 - axis) + [side // 2] * 2
        sums = functional.pad(sums, padding).unfold(axis, side, 1).sum(-1)
    return sums.unflatten(1, values.shape[1:3])
