"""Losses and read-outs that several methods share. Masks hold IGNORE where there is nothing to learn."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trustseg.arrays import IGNORE
from trustseg.evidence.batch import batch_mean
from trustseg.evidence.losses import one_hot
from trustseg.methods.maps import MapBatch
from trustseg.plan.heads import Task


def one_rater(panel: Tensor) -> Tensor:
    """Pick for each case the mask of a random rater who rated it: (B, R, *spatial) -> (B, 1, *spatial)."""
    rated = (panel != IGNORE).flatten(2).any(2)
    chosen = (torch.rand(rated.shape, device=panel.device) + rated).argmax(1)
    return panel[torch.arange(len(panel), device=panel.device), chosen][:, None]


def votes(panel: Tensor, classes: int) -> Tensor:
    """Return each class's vote share, or 0 where nobody voted: (B, R, *spatial) -> (B, K, *spatial)."""
    counts = one_hot(panel, classes).sum(1, dtype=torch.float32)
    return counts / counts.sum(1, keepdim=True).clamp(min=1)


def cross_entropy(log_probability: Tensor, panel: Tensor) -> Tensor:
    """Return the mean cross-entropy of (B, K, *spatial) with the votes of (B, R, *spatial) masks, where rated."""
    share = votes(panel, log_probability.shape[1])
    return batch_mean(-(share * log_probability).sum(), share.sum())


def soft_dice_loss(probability: Tensor, panel: Tensor) -> Tensor:
    """Return 1 − Dice with the votes within each case, averaged over the foreground classes that were drawn."""
    share = votes(panel, probability.shape[1])
    probability, pixels = probability * share.sum(1, keepdim=True), tuple(range(2, probability.ndim))
    overlap, drawn = (probability * share)[:, 1:].sum(pixels), share[:, 1:].sum(pixels)
    dice = 1 - (2 * overlap + 1) / (probability[:, 1:].sum(pixels) + drawn + 1)
    return batch_mean((dice * (drawn > 0)).sum(), (drawn > 0).sum())


def entropy(probability: Tensor, dim: int = 1) -> Tensor:
    """Return the entropy in nats, with the class axis `dim` kept at length 1."""
    return -(probability * probability.clamp(min=1e-30).log()).sum(dim, keepdim=True)


def supervised_loss(log_probability: Tensor, panel: Tensor, dice_weight: float) -> Tensor:
    """Return the cross-entropy plus the weighted Dice loss of (B, K, *spatial) against (B, R, *spatial) masks."""
    return cross_entropy(log_probability, panel) + dice_weight * soft_dice_loss(log_probability.exp(), panel)


def maps_of_one_head(probability: Tensor, epistemic: Tensor) -> MapBatch[Tensor]:
    """Make maps of (B, K, *spatial) probabilities and a (B, 1, *spatial) epistemic map. Their entropy is aleatoric."""
    return MapBatch(probability, entropy(probability), epistemic, probability[:, 1:])


def background_first(tasks: Sequence[Task]) -> nn.Parameter:
    """Return the initial bias of a head with ΣK logits, which favours the background, as most pixels are that."""
    return nn.Parameter(torch.tensor([3.0 * (label == 0) for task in tasks for label in range(task.classes)]))
