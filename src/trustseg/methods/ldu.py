"""Latent Discriminant deterministic Uncertainty: pixels are described by prototypes (Franchi et al. 2022).

Here the features are projected to 16 values on a sphere. The formulas are those of the authors' code for depth, as none
is published for segmentation.
"""

from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.methods.shared import background_first, maps_of_one_head, supervised_loss, votes
from trustseg.networks.build import build_network
from trustseg.networks.unet import CONVOLUTION
from trustseg.plan.presets import Config

_FEATURES = 16


class Prototypes(nn.Module):
    """LDU's network. Its output is ΣK logits, then for each task the logit of the loss that it expects."""

    def __init__(self, backbone: nn.Module, ndim: int, count: int, classes: int, tasks: int) -> None:
        super().__init__()
        convolution, norm = CONVOLUTION[ndim], nn.BatchNorm2d if ndim == 2 else nn.BatchNorm3d
        self.backbone = backbone
        # Only their directions count, and short vectors turn faster.
        self.prototypes = nn.Parameter(functional.normalize(torch.randn(count, _FEATURES)))
        self.norm, self.head = norm(count), convolution(count, classes, 1)
        last = convolution(count, tasks, 1)
        last.bias = nn.Parameter(torch.full((tasks,), -3.0))  # most pixels are easy
        self.doubt = nn.Sequential(convolution(count, count, 1), nn.ReLU(), last)  # a key of stored weights

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        latent, features = self.backbone(inputs)
        return self.read(self.similarity(latent)), features

    def similarity(self, latent: Tensor) -> Tensor:
        """Return each pixel's cosine with each prototype: (B, features, *spatial) -> (B, prototypes, *spatial)."""
        pixels = functional.normalize(latent.float().movedim(1, -1), dim=-1)
        return functional.linear(pixels, functional.normalize(self.prototypes)).movedim(-1, 1)

    def read(self, similarity: Tensor) -> Tensor:
        embedding = self.norm((-similarity).exp())
        return torch.cat([self.head(embedding), self.doubt(embedding)], 1)


def prototype_loss(prototypes: Tensor, similarity: Tensor) -> Tensor:
    """Return a loss that pushes the prototypes apart on the unit sphere, and spreads each pixel over them."""
    directions = functional.normalize(prototypes)
    distance = torch.linalg.vector_norm(directions[:, None] - directions, dim=2).mean()
    log_share = similarity.movedim(1, -1).log_softmax(-1)
    return (log_share.exp() * log_share).sum(-1).mean() - distance


def doubt_loss(doubt: Tensor, log_probability: Tensor, panel: Tensor) -> Tensor:
    """Return the loss of the logit `doubt` (B, *spatial) against each rated pixel's min-max scaled cross-entropy."""
    share = votes(panel, log_probability.shape[1])
    error, rated = -(share * log_probability.detach()).sum(1), share.sum(1) > 0
    highest = error.max()
    lowest = error.where(rated, highest).min()
    target = ((error - lowest) / (highest - lowest).clamp(min=1e-12)).clamp(min=0)
    losses = functional.binary_cross_entropy_with_logits(doubt, target, reduction="none")
    return (losses * rated).sum() / rated.sum().clamp(min=1)


class Ldu(Method):
    defaults: ClassVar[Config] = {"method": {"latent": 22, "extra_weight": 0.1}}

    def build(self, pretrained: bool) -> nn.Module:
        backbone, count = build_network(self.plan, _FEATURES, pretrained), cast(int, self.settings.latent)
        network = Prototypes(backbone, self.plan.input.network_ndim, count, self.classes, len(self.tasks))
        network.head.bias = background_first(self.tasks)
        return network

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        network = cast(Prototypes, network)
        latent, _ = network.backbone(images)
        with torch.autocast(images.device.type, enabled=False):
            similarity = network.similarity(latent)
            extra = cast(float, self.settings.extra_weight) * prototype_loss(network.prototypes, similarity)
            return self.loss(network.read(similarity), masks, progress) + extra

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        losses = [
            supervised_loss(log_probability, panel, self.settings.dice_weight)
            + cast(float, self.settings.extra_weight) * doubt_loss(doubt[:, 0], log_probability, panel)
            for (log_probability, doubt), panel in zip(self._split(output), self.panels(masks), strict=True)
        ]
        return torch.stack(losses).sum()

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        return [maps_of_one_head(logs.exp(), doubt.sigmoid()) for logs, doubt in self._split(output)]

    def _split(self, output: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Split the output into each task's log-probability and the logit of its uncertainty."""
        logits, doubts = self.by_task(output[:, : self.classes]), output[:, self.classes :].float().split(1, 1)
        return [(one[:, 0].log_softmax(1), doubt) for one, doubt in zip(logits, doubts, strict=True)]
