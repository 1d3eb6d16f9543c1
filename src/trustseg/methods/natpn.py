"""The Natural Posterior Network: evidence is the density of a pixel's latent code (Charpentier et al. 2022).

Here the flow alone learns in the first 3% and the last 10% of the run, and the loss takes the class proportions and the
evidence apart. Its use for each pixel could not be confirmed against the authors' text or code.
"""

import math
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from trustseg.arrays import IGNORE
from trustseg.evidence import opinion
from trustseg.evidence.losses import dirichlet_entropy
from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.methods.shared import background_first, cross_entropy, maps_of_one_head, supervised_loss
from trustseg.networks.build import build_network
from trustseg.plan.presets import Config

_LAYERS = 8
_LARGEST_LOG_EVIDENCE = 30.0
_JOINT = (0.03, 0.9)  # the part of training in which everything learns. Before and after it, only the flow does
_CODE_SCALE = 0.25  # codes start well inside the flow's base: in its tails a pixel has no evidence


class RadialFlow(nn.Module):
    """A normalising flow of radial layers, from codes (..., D) to a standard normal. It starts as the identity."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(_CODE_SCALE * torch.randn(_LAYERS, size) / math.sqrt(size))
        self.reach, self.push = nn.Parameter(torch.zeros(_LAYERS)), nn.Parameter(torch.zeros(_LAYERS))

    def transform(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the codes in the base distribution's space, and the log-determinant (..., 1) of the Jacobian."""
        reaches, size = functional.softplus(self.reach), self.centres.shape[1]
        pushes = functional.softplus(self.push) - reaches
        log_determinant = torch.zeros_like(codes[..., :1])
        for centre, reach, push in zip(self.centres.unbind(), reaches.unbind(), pushes.unbind(), strict=True):
            offset = codes - centre
            nearness = 1 / (reach + torch.linalg.vector_norm(offset, dim=-1, keepdim=True))
            stretch = push * nearness
            codes = codes + stretch * offset
            log_determinant = log_determinant + (size - 1) * stretch.log1p() + (stretch * reach * nearness).log1p()
        return codes, log_determinant

    def forward(self, codes: Tensor) -> Tensor:
        """Return the codes' log-density, (..., 1)."""
        base, log_determinant = self.transform(codes)
        return log_determinant - (base.square() + math.log(2 * math.pi)).sum(-1, keepdim=True) / 2


class Posterior(nn.Module):
    """NatPN's network. Its output is ΣK logits of the class proportions, then a log-density for all tasks."""

    def __init__(self, backbone: nn.Module, size: int, classes: int) -> None:
        super().__init__()
        self.backbone, self.flow, self.head = backbone, RadialFlow(size), nn.Linear(size, classes)
        nn.init.normal_(self.head.weight, std=2 / math.sqrt(size))  # so that classes part without leaving the base

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        latent, features = self.backbone(inputs)
        return self.read(latent), features

    def read(self, latent: Tensor) -> Tensor:
        pixels = latent.float().movedim(1, -1)
        return torch.cat([self.head(pixels), self.flow(_CODE_SCALE * pixels)], -1).movedim(-1, 1)


class Natpn(Method):
    defaults: ClassVar[Config] = {"method": {"latent": 16, "extra_weight": 1e-5}}

    def build(self, pretrained: bool) -> nn.Module:
        size = cast(int, self.settings.latent)
        network = Posterior(build_network(self.plan, size, pretrained), size, self.classes)
        network.head.bias = background_first(self.tasks)
        return network

    def evidence(self, output: Tensor) -> list[Tensor]:
        log_count = output[:, -1:].float() + cast(int, self.settings.latent) / 2 * math.log(4 * math.pi)
        plain = log_count.detach()  # the gradient passes the bound
        count = (plain.clamp(-_LARGEST_LOG_EVIDENCE, _LARGEST_LOG_EVIDENCE) + (log_count - plain)).exp()
        return [count[:, None] * logits.softmax(2) for logits in self._logits(output)]

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        network, joint = cast(Posterior, network), _JOINT[0] <= progress < _JOINT[1]
        with torch.set_grad_enabled(joint):
            latent, _ = network.backbone(images)
        with torch.autocast(images.device.type, enabled=False):
            if joint:
                return self.loss(network.read(latent), masks, progress)
            return _mean_where_rated(-network.flow(_CODE_SCALE * latent.float().movedim(1, -1))[..., 0], masks)

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        tasks = zip(self.evidence(output), self._logits(output), self.panels(masks), strict=True)
        losses = [self._task_loss(evidence[:, 0], logits[:, 0], panel) for evidence, logits, panel in tasks]
        return torch.stack(losses).sum()

    def _logits(self, output: Tensor) -> list[Tensor]:
        return self.by_task(output[:, :-1].contiguous())

    def _task_loss(self, evidence: Tensor, logits: Tensor, panel: Tensor) -> Tensor:
        """Return the Bayesian loss, the supervised loss of the class proportions, and ln(1 + 1/n) of the evidence n.

        The first alone has no gradient where the true class has no evidence, which soon happens to a rare class.
        """
        expected_log = torch.digamma(evidence + 1) - torch.digamma(opinion.strength(evidence))
        scarcity = functional.softplus(-evidence.sum(1).log())
        spread = cast(float, self.settings.extra_weight) * dirichlet_entropy(evidence)
        usual = supervised_loss(logits.log_softmax(1), panel, self.settings.dice_weight)
        return cross_entropy(expected_log, panel) + _mean_where_rated(scarcity - spread, panel) + usual

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        opinions = [evidence[:, 0] for evidence in self.evidence(output)]
        return [maps_of_one_head(opinion.probability(one), opinion.epistemic(one)[:, None]) for one in opinions]


def _mean_where_rated(values: Tensor, masks: Tensor) -> Tensor:
    rated = (masks != IGNORE).any(1)
    return (values * rated).sum() / rated.sum().clamp(min=1)
