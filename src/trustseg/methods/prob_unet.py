"""The Probabilistic U-Net (Kohl et al., 2018): a conditional VAE whose code says how the whole image is outlined.

Unlike the paper's, the prior and the posterior are light networks on the U-Net's features. `extra_weight` is β, which
is 1 in the paper.
"""

from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from trustseg.methods.generative import Generative, as_rows, class_probabilities, even_noise, gini_impurity, pooled
from trustseg.methods.shared import one_rater, supervised_loss, votes
from trustseg.networks.unet import UNet
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config

_HIDDEN = 64


class LatentUNet(nn.Module):
    """A U-Net with a latent code. Its prior and posterior read the features, pooled where the outline is uncertain."""

    noise: Tensor  # (draws, latent)

    def __init__(self, backbone: UNet, tasks: Sequence[Task], latent: int, draws: int) -> None:
        super().__init__()
        width, classes = backbone.head.in_channels, backbone.head.out_channels
        self.backbone, self.tasks = backbone, tasks
        self.prior_net = _gaussian_layers(len(tasks) * width, latent)
        self.posterior_net = _gaussian_layers(classes * width, latent)
        self.of_features, self.of_code = nn.Linear(width, width), nn.Linear(latent, width, bias=False)
        self.mix = nn.Linear(width, width)
        self.register_buffer("noise", even_noise(draws, latent))

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        features, levels = self.features(inputs)
        mean, deviation = self.prior(features, self.guess(features))
        return self.bank(features, mean, deviation).unflatten(2, inputs.shape[2:]), levels

    def bank(self, features: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        """Decode all samples, one at a time, so that only one's hidden layers are in memory."""
        return torch.cat([self.decode(features, mean + deviation * noise) for noise in self.noise.unbind()], 1)

    def features(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the last decoder features as (B, pixels, C), and the encoder's features."""
        levels = self.backbone.down(inputs)
        return as_rows(self.backbone.up(levels, inputs)[-1]), levels

    def decode(self, features: Tensor, code: Tensor, weight: Tensor | None = None) -> Tensor:
        """Return logits (B, ΣK, pixels) by three 1×1 convolutions. `weight` replaces that of the last."""
        head = self.backbone.head
        hidden = features + self.mix((self.of_features(features) + self.of_code(code)[:, None]).relu())
        logits = functional.linear(hidden, head.weight.flatten(1) if weight is None else weight, head.bias)
        return logits.transpose(1, 2).contiguous()

    def guess(self, features: Tensor) -> list[Tensor]:
        """Return each task's probabilities (B, K, pixels) at the code 0, which say where to pool the features."""
        code = features.new_zeros(features.shape[0], self.of_code.in_features)
        return class_probabilities(self.decode(features.detach(), code).detach(), self.tasks)

    def prior(self, features: Tensor, guess: list[Tensor]) -> tuple[Tensor, Tensor]:
        weights = torch.stack([gini_impurity(probability) for probability in guess], 1)
        return _gaussian(self.prior_net(pooled(features, weights, weights.sum(2))))

    def posterior(self, features: Tensor, guess: list[Tensor], masks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and deviation, from how each task's mask (B, 1, pixels) differs from `guess`."""
        summaries = []
        for probability, mask in zip(guess, masks, strict=True):
            truth = votes(mask, probability.shape[1])
            unsure = gini_impurity(probability)[:, None]
            surprise = (truth - probability * truth.sum(1, keepdim=True))[:, 1:]
            weights = torch.cat([unsure, surprise], 1)
            summaries.append(pooled(features, weights, (weights.abs() + unsure).sum(2) / 2))
        return _gaussian(self.posterior_net(torch.cat(summaries, 1)))


def _gaussian_layers(inputs: int, latent: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 2 * latent))


def _gaussian(output: Tensor) -> tuple[Tensor, Tensor]:
    mean, spread = output.float().chunk(2, 1)
    return mean, functional.softplus(spread) + 1e-3


class ProbUnet(Generative):
    """The Probabilistic U-Net. β is 10: at the paper's 1, a short training leaves the prior far from the posteriors."""

    defaults: ClassVar[Config] = {"method": {"draws": 50, "latent": 6, "extra_weight": 10.0}}

    def build(self, pretrained: bool) -> nn.Module:
        return LatentUNet(self.backbone(pretrained), self.tasks, cast(int, self.settings.latent), self.draws)

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        network = cast(LatentUNet, network)
        features = network.features(images)[0]
        beta = cast(float, self.settings.extra_weight)
        return self._bound(network, features, masks.flatten(2), beta)[0]

    def _bound(
        self, network: LatentUNet, features: Tensor, masks: Tensor, beta: float, weight: Tensor | None = None
    ) -> tuple[Tensor, Normal]:
        """Return the negative ELBO per pixel of a random rater's masks, plus a Dice loss; and the prior."""
        drawn, guess = [one_rater(panel) for panel in self.panels(masks)], network.guess(features)
        prior = Normal(*network.prior(features, guess), validate_args=False)
        posterior = Normal(*network.posterior(features, guess, drawn), validate_args=False)
        pairs = zip(self.by_task(network.decode(features, posterior.rsample(), weight)), drawn, strict=True)
        fit = [supervised_loss(logits[:, 0].log_softmax(1), mask, self.settings.dice_weight) for logits, mask in pairs]
        return torch.stack(fit).sum() + beta * kl_divergence(posterior, prior).sum(1).mean() / masks.shape[2], prior
