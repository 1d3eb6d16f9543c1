"""MoSE (Gao et al., 2023): a gated mixture of stochastic experts, matched to the raters by optimal transport.

It departs from the paper in having two codes an expert in training, cross-entropy added to the cost, and a two-layer
head. The limit on one mask's share starts at 1/8, not 1/2, and is gone by mid-run. The gate pools the last features
under an inner expert's mask, not the bottleneck.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from trustseg.evidence.losses import one_hot
from trustseg.methods.generative import Generative, as_rows, class_probabilities, even_noise, maps_of_draws, pooled
from trustseg.methods.maps import MapBatch
from trustseg.networks.unet import UNet
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config

EXPERTS = 4
_CODES = 2  # for each expert at each step
_HIDDEN = 64
_FREE_FROM = 0.5  # the progress from which one mask may take all the raters


class Mixture(nn.Module):
    """MoSE's network. Its output is the logits of each expert's samples, then each task's gate at every pixel."""

    noise: Tensor  # (draws of an expert, latent)

    def __init__(self, backbone: UNet, tasks: Sequence[Task], latent: int, draws: int) -> None:
        super().__init__()
        width = backbone.head.in_channels
        self.backbone, self.tasks = backbone, tasks
        # Evenly apart: experts that start alike stay alike, or one takes every rater.
        # The gate pools under the middle expert's mask, so it starts inside: an outer one learns the empty mask.
        order = torch.stack([torch.arange(EXPERTS), *(torch.randperm(EXPERTS) for _ in range(latent - 1))], 1)
        self.means = nn.Parameter(2 * order / (EXPERTS - 1) - 1)
        self.log_deviations = nn.Parameter(torch.full((EXPERTS, latent), math.log(1 / 4)))
        self.modulation = nn.Linear(latent, 2 * width, bias=False)
        nn.init.normal_(self.modulation.weight, std=0.3 / math.sqrt(latent))
        self.mix = nn.Linear(width, width)
        self.gate_net = nn.Sequential(
            nn.Linear(len(tasks) * width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(),
            nn.Linear(_HIDDEN, len(tasks) * EXPERTS),
        )  # fmt: skip
        self.register_buffer("noise", even_noise(draws // EXPERTS, latent))

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        logits, gates, levels = self.draw(inputs, self.noise)
        gates = gates.flatten(1)[..., None].expand(-1, -1, logits.shape[2])
        return torch.cat([logits, gates], 1).unflatten(2, inputs.shape[2:]), levels

    def draw(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return logits (B, draws × ΣK, pixels), gate logits (B, tasks, experts) and the encoder's features."""
        levels = self.backbone.down(inputs)
        features = as_rows(self.backbone.up(levels, inputs)[-1])
        codes = (self.means[:, None] + self.log_deviations.exp()[:, None] * noise).flatten(0, 1)
        draws = [self._decode(features, *both.chunk(2)) for both in self.modulation(codes).unbind()]
        central = class_probabilities(draws[len(draws) // 2].detach(), self.tasks)
        marked = torch.stack([1 - probability[:, 0] for probability in central], 1)
        gates = self.gate_net(pooled(features, marked, marked.sum(2)))
        return torch.cat(draws, 1), gates.unflatten(1, (-1, EXPERTS)), levels

    def _decode(self, features: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        """Apply two 1×1 convolutions to (f + shift)(1 + scale), with a skip connection past the first.

        The modulation is folded into their weights, which spares a pass over the features.
        """
        head, scale = self.backbone.head.weight.flatten(1), 1 + scale
        hidden = functional.linear(features, self.mix.weight * scale, self.mix(shift * scale)).relu_()
        direct = functional.linear(features, head * scale, head @ (shift * scale) + self.backbone.head.bias)
        return (direct + functional.linear(hidden, head)).transpose(1, 2)


def transport(cost: Tensor, mass: Tensor, room: float) -> Tensor:
    """Return a greedy transport plan for a cost (B, masks, R), raters' masses (B, R), and `room` in each mask.

    Raters go in the order of their cheapest mask, and each fills the cheapest masks that have room left.
    """
    plan, free = torch.zeros_like(cost), torch.full_like(cost[..., 0], room)
    cases = torch.arange(len(cost), device=cost.device)
    for rater in cost.amin(1).argsort(1).unbind(1):
        order = cost[cases, :, rater].argsort(1)
        space = free.gather(1, order)
        poured = (mass[cases, rater, None] - space.cumsum(1) + space).clamp(min=0).minimum(space)
        plan[cases, :, rater] = poured = torch.zeros_like(free).scatter(1, order, poured)
        free = free - poured
    return plan


def matching_cost(logits: Tensor, panel: Tensor) -> Tensor:
    """Return 1 − soft IoU plus the mean cross-entropy, (B, masks, R), of (B, masks, K, pixels) and (B, R, pixels)."""
    truth, logs = one_hot(panel, logits.shape[2]).float(), logits.log_softmax(2)
    rated, marked, drawn = truth.sum(2), logs[:, :, 1:].exp(), truth[:, :, 1:]
    overlap = torch.einsum("bnkp,brkp->bnrk", marked, drawn)
    union = torch.einsum("bnkp,brp->bnrk", marked, rated) + drawn.sum(3)[:, None] - overlap
    cross_entropy = -torch.einsum("bnkp,brkp->bnr", logs, truth) / rated.sum(2).clamp(min=1)[:, None]
    return 1 - ((overlap + 1) / (union + 1)).mean(3) + cross_entropy


class Mose(Generative):
    defaults: ClassVar[Config] = {"method": {"draws": 48, "latent": 1, "extra_weight": 1.0}}
    reads = ()
    sampling = "gated"

    @property
    def draws(self) -> int:
        return EXPERTS * math.ceil(super().draws / EXPERTS)

    def build(self, pretrained: bool) -> nn.Module:
        return Mixture(self.backbone(pretrained), self.tasks, cast(int, self.settings.latent), self.draws)

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        network = cast(Mixture, network)
        noise = torch.randn(_CODES, network.means.shape[1], device=images.device)
        logits, gates, _ = network.draw(images, noise)
        # At first every mask must take its share, so that no expert dies before it has learnt anything.
        room = (EXPERTS * _CODES) ** -max(1 - progress / _FREE_FROM, 0)
        tasks = zip(self.by_task(logits, EXPERTS * _CODES), gates.unbind(1), self.panels(masks.flatten(2)), strict=True)
        with torch.autocast(images.device.type, enabled=False):
            return torch.stack([self._task_loss(*each, room) for each in tasks]).sum()

    def _task_loss(self, logits: Tensor, gate: Tensor, panel: Tensor, room: float) -> Tensor:
        cost, rated = matching_cost(logits, panel), (panel < logits.shape[2]).any(2)
        plan = transport(cost.detach(), rated / rated.sum(1, keepdim=True).clamp(min=1), room)
        shares = plan.sum(2).unflatten(1, (EXPERTS, _CODES)).sum(2)
        mismatch = functional.kl_div(gate.float().log_softmax(1), shares, reduction="sum") / plan.shape[1]
        total = (plan * cost).sum() + cast(float, self.settings.extra_weight) * mismatch
        return total / rated.any(1).sum().clamp(min=1)

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        draws, gates = output.split([self.draws * self.classes, EXPERTS * len(self.tasks)], 1)
        all_maps = []
        for logits, gate in zip(self.by_task(draws, self.draws), gates.float().split(EXPERTS, 1), strict=True):
            probabilities, shares = logits.softmax(2), gate.softmax(1)
            mean = (probabilities.unflatten(1, (EXPERTS, -1)).mean(2) * shares[:, :, None]).sum(1)
            all_maps.append(replace(maps_of_draws(probabilities, mean), gate=shares))
        return all_maps
