"""Hu et al. (2019): a Probabilistic U-Net with variational dropout, whose spread is supervised by the raters'.

The prior and the posterior are those of `prob_unet`, with β fixed at 1. `extra_weight` is γ. Its term trains the
decoder and not the prior, and the weights' KL term is divided by 1,000. Anything but the idea could not be confirmed
against the authors' text or code.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from trustseg.methods.generative import even_noise, gini_impurity
from trustseg.methods.maps import MapBatch
from trustseg.methods.prob_unet import LatentUNet, ProbUnet
from trustseg.methods.shared import cross_entropy
from trustseg.networks.unet import UNet
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config

_WEIGHT_DRAWS = 8  # of the prior's mean, for the epistemic map
_CODES = 4  # from the prior at each step, in mirrored pairs
_CASES = 1000  # stands in for the size of the training set, which the weights' KL term is shared among


def dropout_kl(log_alpha: Tensor) -> Tensor:
    """Return each weight's KL from N(θ, αθ²) to a log-uniform prior, as approximated by Molchanov et al. (2017)."""
    return 0.63576 * torch.sigmoid(-1.87320 - 1.48695 * log_alpha) + functional.softplus(-log_alpha) / 2


class DropoutLatentUNet(LatentUNet):
    """A Probabilistic U-Net whose last convolution has the noisy weights θ(1 + √α ε).

    Its output is the samples' logits, and then those of the prior's mean under several draws of the weights.
    """

    weight_noise: Tensor  # (draws + _WEIGHT_DRAWS, ΣK, C)

    def __init__(self, backbone: UNet, tasks: Sequence[Task], latent: int, draws: int, rate: float) -> None:
        super().__init__(backbone, tasks, latent, draws)
        shape = backbone.head.weight.shape[:2]
        self.log_alpha = nn.Parameter(torch.full(shape, math.log(rate / (1 - rate))))
        noise = torch.cat([torch.randn(draws, shape.numel()), even_noise(_WEIGHT_DRAWS, shape.numel())])
        self.register_buffer("weight_noise", noise.unflatten(1, shape))

    def weights(self, noise: Tensor) -> Tensor:
        return self.backbone.head.weight.flatten(1) * (1 + (self.log_alpha / 2).exp() * noise)

    def bank(self, features: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        codes = [mean + deviation * noise for noise in self.noise.unbind()] + [mean] * _WEIGHT_DRAWS
        pairs = zip(codes, self.weights(self.weight_noise).unbind(), strict=True)
        return torch.cat([self.decode(features, *pair) for pair in pairs], 1)


class Hu2019(ProbUnet):
    defaults: ClassVar[Config] = {"method": {"draws": 50, "latent": 6, "dropout": 0.05, "extra_weight": 1.0}}

    def build(self, pretrained: bool) -> nn.Module:
        latent, rate = cast(int, self.settings.latent), cast(float, self.settings.dropout)
        return DropoutLatentUNet(self.backbone(pretrained), self.tasks, latent, self.draws, rate)

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        network = cast(DropoutLatentUNet, network)
        features, masks = network.features(images)[0], masks.flatten(2)
        weight = network.weights(torch.randn_like(network.log_alpha))
        bound, prior = self._bound(network, features, masks, 1.0, weight)
        codes = prior.sample((_CODES // 2,))
        draws = torch.cat(
            [network.decode(features, code, weight) for code in (*codes, *(2 * prior.mean.detach() - codes))], 1
        )
        # A mean that matches the votes matches their variance too.
        means = [logits.log_softmax(2).logsumexp(1) - math.log(_CODES) for logits in self.by_task(draws, _CODES)]
        spread = torch.stack([cross_entropy(*pair) for pair in zip(means, self.panels(masks), strict=True)]).sum()
        weights_kl = dropout_kl(network.log_alpha).sum() / (_CASES * masks.shape[2])
        return bound + weights_kl + cast(float, self.settings.extra_weight) * spread

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        """Split the labels' variance into the weights' part (epistemic) and the rest (aleatoric), each rescaled."""
        draws, central = output.split([self.draws * self.classes, _WEIGHT_DRAWS * self.classes], 1)
        all_maps = []
        for maps, logits in zip(super().maps(draws), self.by_task(central, _WEIGHT_DRAWS), strict=True):
            classes = logits.shape[2]
            of_weights = logits.softmax(2).var(1, correction=0).sum(1, keepdim=True) / (1 - 1 / classes)
            total = gini_impurity(maps.probability)[:, None] / (1 - 1 / classes)
            rest = (total - of_weights).clamp(min=0) * math.log(classes)
            all_maps.append(replace(maps, epistemic=of_weights, aleatoric=rest))
        return all_maps
