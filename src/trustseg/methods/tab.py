"""TAB (Liao et al., 2023): a transformer's queries steer one decoder towards the consensus or towards a rater.

It departs from the paper in having a width of 48, bounded attention and no diagonal noise. The consensus has another
loss, since the published one rewards having no spread. Only the consensus has a Gaussian, and the probability is the
mean of its draws. Sampled outlines are not calibrated.
"""

import math
from dataclasses import replace
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from trustseg.arrays import IGNORE
from trustseg.evidence.losses import one_hot
from trustseg.methods.generative import Generative, as_rows, even_noise
from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import OfNamedRaters
from trustseg.methods.shared import cross_entropy, soft_dice_loss, supervised_loss
from trustseg.networks.unet import UNet
from trustseg.plan.presets import Config

_WIDTH = 48
_HEADS = 8
_SAMPLES = 8  # of the consensus at each step, in mirrored pairs


def sine_positions(grid: Tensor) -> Tensor:
    """Return the sinusoidal position encoding (pixels, _WIDTH) of a (B, C, *spatial) grid, each axis from 0 to 1."""
    ones = torch.ones_like(grid[0, 0], dtype=torch.float32)
    places = torch.stack([(ones.cumsum(axis) - 0.5) / ones.sum(axis, keepdim=True) for axis in range(ones.ndim)], -1)
    rates = 2 * math.pi / 10000 ** torch.linspace(0, 1, _WIDTH // (2 * ones.ndim), device=grid.device)
    angles = (places.flatten(0, -2)[..., None] * rates).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], 1)


class Preferences(nn.Module):
    """A transformer that gives each query's attention maps over the bottleneck, (B, queries, _HEADS, pixels)."""

    def __init__(self, channels: int, queries: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Linear(channels, _WIDTH)
        self.relate = nn.TransformerEncoderLayer(_WIDTH, _HEADS, 2 * _WIDTH, dropout)
        self.ask = nn.TransformerDecoderLayer(_WIDTH, _HEADS, 2 * _WIDTH, dropout)
        self.queries = nn.Parameter(torch.randn(queries, 1, _WIDTH))
        self.keys = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, bottleneck: Tensor) -> Tensor:
        grid = self.relate((self.project(as_rows(bottleneck)) + sine_positions(bottleneck)).transpose(0, 1))
        answers = self.ask(self.queries.expand(-1, grid.shape[1], -1), grid)
        queries, keys = (values.unflatten(2, (_HEADS, -1)) for values in (answers, self.keys(grid)))
        # Not a softmax over the pixels, whose values would depend on the size of the window.
        return torch.einsum("qbhc,pbhc->bqhp", queries, keys).tanh()


class QueriedUNet(nn.Module):
    """TAB's network. Its output is the logits of the samples of the consensus (query 0), and then each rater's."""

    noise: Tensor  # (draws, rank)

    def __init__(self, backbone: UNet, raters: int, rank: int, draws: int, dropout: float) -> None:
        super().__init__()
        width, classes = backbone.head.in_channels, backbone.head.out_channels
        channels = backbone.encoder_widths[-1]
        self.backbone, self.preferences = backbone, Preferences(channels, raters + 1, dropout)
        self.steer = nn.Linear(_HEADS, channels, bias=False)
        self.factor_head = type(backbone.head)(width, rank * classes, 1)
        self.register_buffer("noise", even_noise(draws, rank))

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        levels = self.backbone.down(inputs)
        consensus, *raters = self.preferences(levels[-1]).unbind(1)
        draws = self.draw(self.decode(levels, inputs, consensus), self.noise[None]).flatten(1, 2)
        rater_logits = [self.backbone.head(self.decode(levels, inputs, attention)) for attention in raters]
        return torch.cat([draws.unflatten(2, inputs.shape[2:]), *rater_logits], 1), levels

    def decode(self, levels: list[Tensor], inputs: Tensor, attention: Tensor) -> Tensor:
        """Return the decoder's last features, steered by one query's attention maps for each image."""
        steered = levels[-1] + self.steer(attention.transpose(1, 2)).transpose(1, 2).reshape(levels[-1].shape)
        return self.backbone.up([*levels[:-1], steered], inputs)[-1]

    def draw(self, features: Tensor, noise: Tensor) -> Tensor:
        """Sample logits m + Pε, (B, draws, ΣK, pixels), for ε (B or 1, draws, rank) that the whole image shares."""
        mean, factor = self.backbone.head(features).flatten(2), self.factor_head(features)
        spread = noise @ factor.unflatten(1, (noise.shape[2], -1)).flatten(2)
        return mean[:, None] + spread.unflatten(2, mean.shape[1:])


def consensus_loss(logs: Tensor, panel: Tensor, dice_weight: float) -> Tensor:
    """Return the loss of the consensus's samples, from their (B, draws, K, pixels) log-probabilities.

    It sums their mean's cross-entropy, each whole mask's negative log-likelihood, and its Dice loss with the likeliest
    sample. A cross-entropy for each sample would be least with no spread at all.
    """
    truth = one_hot(panel, logs.shape[2]).float()
    whole = logs.flatten(2) @ truth.flatten(2).transpose(1, 2)
    likeliest = logs[torch.arange(len(logs), device=logs.device)[:, None], whole.argmax(1)].flatten(0, 1)
    dice = soft_dice_loss(likeliest.exp(), panel.flatten(0, 1)[:, None])
    log_draws = math.log(logs.shape[1])
    unlikely = (log_draws - whole.logsumexp(1)).sum() / truth.sum().clamp(min=1)
    return cross_entropy(logs.logsumexp(1) - log_draws, panel) + unlikely + dice_weight * dice


class Tab(OfNamedRaters, Generative):
    defaults: ClassVar[Config] = {
        "method": {"draws": 50, "latent": 7, "dropout": 0.1, "extra_weight": 1.0, "dice_weight": 0.1}
    }

    @property
    def _roster(self) -> list[str]:
        """The names of all raters, each once, since a rater has one query for all structures."""
        return list(dict.fromkeys(rater for task in self.tasks for rater in task.raters))

    def build(self, pretrained: bool) -> nn.Module:
        rank, dropout = cast(int, self.settings.latent), cast(float, self.settings.dropout)
        return QueriedUNet(self.backbone(pretrained), len(self._roster), rank, self.draws, dropout)

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        """Return the loss of the consensus and of one random rater for each case, at a cost fixed for any panel."""
        network, masks = cast(QueriedUNet, network), masks.flatten(2)
        chosen, rater_masks = self._one_rater(masks)
        levels = network.backbone.down(images)
        attention = network.preferences(levels[-1])
        attention = torch.cat([attention[:, 0], attention[torch.arange(len(images), device=images.device), chosen + 1]])
        # In one batch, or batch normalisation would take out what sets the two apart.
        *levels, inputs = (torch.cat([values, values]) for values in (*levels, images))
        consensus, rater = network.decode(levels, inputs, attention).chunk(2)
        noise = torch.randn(len(images), _SAMPLES // 2, network.noise.shape[1], device=images.device)
        draws = self.by_task(network.draw(consensus, torch.cat([noise, -noise], 1)).flatten(1, 2), _SAMPLES)
        rater_logits = self.by_task(network.backbone.head(rater).flatten(2))
        with torch.autocast(images.device.type, enabled=False):
            tasks = zip(draws, self.panels(masks), rater_logits, rater_masks, strict=True)
            return torch.stack([self._task_loss(*each) for each in tasks]).sum()

    def _one_rater(self, masks: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Pick a random rater of each case. Return their indices in the roster, and their masks for each task."""
        roster = self._roster
        by_name = masks.new_full((len(self.tasks), len(masks), len(roster), masks.shape[2]), IGNORE)
        for table, task, panel in zip(by_name, self.tasks, self.panels(masks), strict=True):
            table[:, [roster.index(rater) for rater in task.raters]] = panel
        rated = (by_name != IGNORE).any(3).any(0)
        chosen = (torch.rand(rated.shape, device=masks.device) + rated).argmax(1)
        return chosen, list(by_name[:, torch.arange(len(masks), device=masks.device), chosen, None])

    def _task_loss(self, draws: Tensor, panel: Tensor, rater_logits: Tensor, rater_mask: Tensor) -> Tensor:
        dice_weight = self.settings.dice_weight
        consensus = consensus_loss(draws.log_softmax(2), panel, dice_weight)
        rater = supervised_loss(rater_logits[:, 0].log_softmax(1), rater_mask, dice_weight)
        return consensus + cast(float, self.settings.extra_weight) * rater

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        roster = self._roster
        draws, raters = output.split([self.draws * self.classes, len(roster) * self.classes], 1)
        all_maps = []
        for maps, task, logits in zip(super().maps(draws), self.tasks, self.by_task(raters, len(roster)), strict=True):
            heads = logits[:, [roster.index(rater) for rater in task.raters]].softmax(2)
            all_maps.append(replace(maps, draws=maps.heads, heads=heads[:, :, 1:].flatten(1, 2)))
        return all_maps
