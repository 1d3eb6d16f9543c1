"""Trusted Multi-Rater Segmentation: a Dirichlet head for each rater, and fusion of their opinions."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.data.heads import Task
from trustseg.data.plan import Plan
from trustseg.errors import InputError
from trustseg.evidence import opinion
from trustseg.evidence.fusion import FUSIONS
from trustseg.evidence.losses import likelihood_loss, tms_loss
from trustseg.methods.protocol import Maps, by_head
from trustseg.methods.sampling import dirichlet_draws, level_sets
from trustseg.networks.build import build_network

_LARGEST_LOGIT = 40.0


class Tms:
    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        self._plan, self._settings = plan, plan.method
        self._sizes = [(len(task.raters), task.classes) for task in tasks]

    def build(self, pretrained: bool) -> nn.Module:
        network = build_network(self._plan, sum(raters * classes for raters, classes in self._sizes), pretrained)
        if self._settings.evidence == "exp":  # start from "probably background", as most pixels are
            start = [3.5 if index == 0 else -1.0 for r, k in self._sizes for index in list(range(k)) * r]
            network.head.bias = nn.Parameter(torch.tensor(start))
        return network

    def _evidence(self, output: Tensor) -> list[Tensor]:
        """For each task, (B, R, K, *spatial)."""
        logits = opinion.full_precision(output).contiguous()
        if self._settings.evidence == "exp":  # bounded in a way that leaves a gradient to bring an overshoot back
            evidence = (logits - (logits.detach() - _LARGEST_LOGIT).clamp(min=0)).exp()
        else:
            evidence = opinion.to_evidence(logits)
        parts = evidence.split([raters * classes for raters, classes in self._sizes], 1)
        return [part.unflatten(1, size) for part, size in zip(parts, self._sizes, strict=True)]

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        settings = self._settings
        loss = tms_loss if settings.loss == "paper" else likelihood_loss
        kl_weight = settings.kl_weight * (min(1.0, progress / settings.kl_ramp) if settings.kl_ramp else 1.0)
        panels = zip(self._evidence(output), masks.split([raters for raters, _ in self._sizes], 1), strict=True)
        return torch.stack(
            [loss(*panel, kl_weight=kl_weight, dice_weight=settings.dice_weight) for panel in panels]
        ).sum()

    def check_fusion(self, fusion: str | None) -> None:
        if fusion is not None and fusion not in FUSIONS:
            raise InputError(f"There is no fusion '{fusion}'.", f"Choose one of: {', '.join(FUSIONS)}.")

    def maps(self, output: Tensor, fusion: str | None = None) -> list[Maps[Tensor]]:
        return [self._task_maps(evidence, fusion or self._settings.fusion) for evidence in self._evidence(output)]

    def _task_maps(self, evidence: Tensor, fusion: str) -> Maps[Tensor]:
        fused, strength = FUSIONS[fusion](evidence), opinion.strength(evidence, 2)
        maps = {
            "probability": opinion.probability(fused),
            "aleatoric": opinion.aleatoric(fused)[:, None],
            "epistemic": opinion.epistemic(fused)[:, None],
            "heads": ((evidence[:, :, 1:] + 1) / strength).flatten(1, 2),
        }
        if self._settings.sampling == "dirichlet":
            maps["log_strength"] = strength[:, :, 0].log()
        return maps

    def sample(self, maps: Maps[np.ndarray], count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        if self._settings.sampling == "dirichlet":
            return dirichlet_draws(by_head(maps), maps["log_strength"], count, rng)
        return level_sets(by_head(maps), count, rng)
