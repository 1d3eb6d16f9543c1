"""MRNet (Ji et al., 2021): segment under given weights of the raters, then refine by where they would disagree.

It departs from the paper in having one weight vector for each case, a two-layer network in place of VGG-16, a separable
9-tap kernel in place of 31×31, softmax and one optimiser. The attention is not rescaled, and there is no consistency
term. Its outlines come from trustseg's sampler, on each rater's map.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from trustseg.arrays import IGNORE
from trustseg.methods.generative import class_probabilities
from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import OfNamedRaters
from trustseg.methods.shared import cross_entropy, supervised_loss
from trustseg.networks.unet import UNet
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config

_STATE = 32
_WIDTH = 16
_TAPS = 9


class Conditioning(nn.Module):
    """One ConvLSTM step, whose input is the bottleneck and whose hidden and cell states come from the weights."""

    def __init__(self, convolution: type[nn.Conv2d], channels: int, raters: int) -> None:
        super().__init__()
        self.state = nn.Linear(raters, _STATE)
        nn.init.normal_(self.state.weight)
        self.of_input, self.of_state = convolution(channels, 4 * _STATE, 1), nn.Linear(_STATE, 4 * _STATE, bias=False)
        self.back = convolution(_STATE, channels, 1, bias=False)
        nn.init.normal_(self.back.weight, std=0.5)

    def forward(self, bottleneck: Tensor, weights: Tensor) -> Tensor:
        state = self.state(weights)
        gates = self.of_input(bottleneck) + _tiled(self.of_state(state), bottleneck)
        input_gate, forget_gate, output_gate, new = gates.chunk(4, 1)
        cell = forget_gate.sigmoid() * _tiled(state, bottleneck) + input_gate.sigmoid() * new.tanh()
        return bottleneck + self.back(output_gate.sigmoid() * cell.tanh())


def _tiled(values: Tensor, maps: Tensor) -> Tensor:
    return values[(..., *[None] * (maps.ndim - 2))]


class Reconstruction(nn.Module):
    """Predicts every rater's mask from the image, the coarse logits and the raters' weights that gave those."""

    def __init__(self, convolution: type[nn.Conv2d], inputs: int, raters: int, outputs: int) -> None:
        super().__init__()
        self.near, self.of_weights = convolution(inputs, _WIDTH, 3, padding=1), nn.Linear(raters, _WIDTH)
        self.far, self.head = convolution(_WIDTH, _WIDTH, 3, padding=2, dilation=2), convolution(_WIDTH, outputs, 1)

    def forward(self, image: Tensor, coarse: Tensor, weights: Tensor) -> Tensor:
        near = self.near(torch.cat([image, (coarse / 4).tanh()], 1))
        near = (near + _tiled(self.of_weights(weights), near)).relu_()
        return self.head(near + self.far(near).relu_())


class SoftAttention(nn.Module):
    """Computes max(A, G * A) for each map A, where G is a learnt separable blur that starts as a Gaussian."""

    def __init__(self) -> None:
        super().__init__()
        self.log_taps = nn.Parameter(-((torch.arange(_TAPS) - _TAPS // 2) / 2).square() / 2)

    def forward(self, maps: Tensor) -> Tensor:
        taps = self.log_taps.softmax(0).unbind()
        blurred, ndim = maps, maps.ndim - 2
        for axis in range(ndim):  # as shifted sums, which are far quicker than a convolution of one channel
            padded = functional.pad(blurred, [0, 0] * (ndim - 1 - axis) + [_TAPS // 2] * 2)
            shifted = [padded.narrow(axis + 2, start, maps.shape[axis + 2]) for start in range(_TAPS)]
            blurred = torch.stack([tap * part for tap, part in zip(taps, shifted, strict=True)]).sum(0)
        return torch.maximum(maps, blurred)


def disagreement(probabilities: Tensor) -> Tensor:
    """Return the raters' standard deviation as a share of its maximum: (B, R, K, *spatial) -> (B, 1, *spatial)."""
    variance = (probabilities - probabilities.mean(1, keepdim=True)).square().mean(1).sum(1, keepdim=True)
    return (variance / (1 - 1 / probabilities.shape[2])).sqrt()


class MrNetwork(nn.Module):
    """MRNet. It gives refined logits under equal weights, each task's disagreement, and each rater's coarse logits.

    Weights are (B, ΣR), task after task. The n-th raters of all tasks are predicted in one pass.
    """

    def __init__(self, backbone: UNet, tasks: Sequence[Task]) -> None:
        super().__init__()
        convolution = type(backbone.head)
        width, classes = backbone.head.in_channels, backbone.head.out_channels
        self.backbone, self.tasks = backbone, tasks
        self.sizes = [(len(task.raters), task.classes) for task in tasks]
        raters, outputs = sum(r for r, _ in self.sizes), sum(r * k for r, k in self.sizes)
        self.conditioning = Conditioning(convolution, backbone.encoder_widths[-1], raters)
        self.reconstruction = Reconstruction(convolution, backbone.channels + classes, raters, outputs)
        self.attention = SoftAttention()
        self.refining_head = convolution(width, 2 * len(tasks) * classes, 3, padding=1)
        for parameter in self.refining_head.parameters():  # the refined logits start as the coarse ones
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        levels = self.backbone.down(inputs)
        counts = [raters for raters, _ in self.sizes]
        equal = inputs.new_tensor([[1 / count for count in counts for _ in range(count)]])
        _, _, spread, refined = self.segment(levels, inputs, equal)
        rater_logits = []
        for turn in range(max(counts)):
            alone = inputs.new_tensor([[float(rater == turn % count) for count in counts for rater in range(count)]])
            rater_logits.append(self.backbone.head(self._decode(levels, inputs, alone)))
        return torch.cat([refined, spread, *rater_logits], 1), levels

    def segment(
        self, levels: list[Tensor], inputs: Tensor, weights: Tensor
    ) -> tuple[Tensor, list[Tensor], Tensor, Tensor]:
        """Return coarse logits, each task's (B, R, K, *spatial) log-probabilities, disagreement and refined logits.

        Each of the three stages learns by itself: no gradient flows between them.
        """
        features = self._decode(levels, inputs, weights)
        coarse = self.backbone.head(features)
        fixed = coarse.detach()
        changes = self.reconstruction(inputs[:, : self.backbone.channels], fixed, weights).float().contiguous()
        changes = changes.split([r * k for r, k in self.sizes], 1)
        bases = fixed.split([k for _, k in self.sizes], 1)
        raters = [
            (change.unflatten(1, size) + base[:, None]).log_softmax(2)
            for change, base, size in zip(changes, bases, self.sizes, strict=True)
        ]
        spread = torch.cat([disagreement(logs.detach().exp()) for logs in raters], 1)
        marked = [1 - probability[:, :1] for probability in class_probabilities(fixed, self.tasks)]
        attention = 1 + self.attention(torch.cat([*marked, spread], 1))
        views = self.refining_head(features.detach()).unflatten(1, (attention.shape[1], -1))
        return coarse, raters, spread, fixed + (views * attention[:, :, None]).sum(1)

    def _decode(self, levels: list[Tensor], inputs: Tensor, weights: Tensor) -> Tensor:
        return self.backbone.up([*levels[:-1], self.conditioning(levels[-1], weights)], inputs)[-1]


def weighted_panel(panel: Tensor) -> tuple[Tensor, Tensor]:
    """Draw weights (B, R) for each case's raters, and return them with the masks resampled by those weights.

    Half the cases get equal weights, a third random ones, and a sixth one rater alone.
    """
    rated, everyone = (panel != IGNORE).flatten(2).any(2), torch.arange(panel.shape[1], device=panel.device)
    drawn = (torch.rand(*rated.shape, len(everyone), device=panel.device) + rated[:, None]).argmax(2)
    kind = torch.rand(len(panel), 1, device=panel.device)
    members = torch.where(kind < 3 / 6, everyone, torch.where(kind < 5 / 6, drawn, drawn[:, :1]))
    counts = (members[..., None] == everyone).sum(1) * rated
    cases = torch.arange(len(panel), device=panel.device)[:, None]
    return counts / counts.sum(1, keepdim=True).clamp(min=1), panel[cases, members]


class Mrnet(OfNamedRaters):
    defaults: ClassVar[Config] = {"method": {"dice_weight": 0.1}}

    def build(self, pretrained: bool) -> nn.Module:
        return MrNetwork(self.backbone(pretrained), self.tasks)

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        network, panels = cast(MrNetwork, network), self.panels(masks)
        weights, targets = zip(*map(weighted_panel, panels), strict=True)
        coarse, raters, _, refined = network.segment(network.backbone.down(images), images, torch.cat(weights, 1))
        # Dice speeds up learning but hardens a soft target, so the refined stage learns by cross-entropy alone.
        losses = [
            supervised_loss(logits[:, 0].contiguous().log_softmax(1), target, dice_weight)
            for stage, dice_weight in ((coarse, self.settings.dice_weight), (refined, 0.0))
            for logits, target in zip(self.by_task(stage), targets, strict=True)
        ]
        for logs, panel in zip(raters, panels, strict=True):
            losses.append(cross_entropy(logs.flatten(0, 1), panel.flatten(0, 1)[:, None]))
        return torch.stack(losses).sum()

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        turns = max(len(task.raters) for task in self.tasks)
        refined, spreads, rater_logits = output.float().split([self.classes, len(self.tasks), turns * self.classes], 1)
        probabilities = class_probabilities(refined, self.tasks)
        parts = zip(self.tasks, probabilities, spreads.split(1, 1), self.by_task(rater_logits, turns), strict=True)
        return [
            MapBatch(
                probability=probability,
                aleatoric=spread * math.log(task.classes),
                epistemic=torch.zeros_like(spread),
                heads=logits[:, : len(task.raters)].softmax(2)[:, :, 1:].flatten(1, 2),
            )
            for task, probability, spread, logits in parts
        ]
