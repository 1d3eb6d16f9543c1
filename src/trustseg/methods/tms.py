"""Trusted Multi-Rater Segmentation: a Dirichlet head for each rater, and fusion of their opinions."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from trustseg.errors import InputError
from trustseg.evidence import opinion
from trustseg.evidence.fused_loss import LARGEST_LOGIT, fused_loss
from trustseg.evidence.fusion import FUSIONS
from trustseg.evidence.losses import likelihood_loss, revival_loss, tms_loss
from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.networks.build import build_network
from trustseg.plan.heads import Task
from trustseg.plan.presets import Settings
from trustseg.plan.schema import Plan


class Tms(Method):
    defaults: ClassVar[Settings] = {"method": {"revival_weight": 1.0}}  # plans without the setting had no such term
    reads = ("evidence", "loss", "kl_weight", "kl_ramp", "dice_weight", "revival_weight", "fusion", "sampling")
    predicts_raters = True

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        super().__init__(plan, tasks)
        self.sampling = plan.method.sampling
        self._sizes = [(self._heads(task), task.classes) for task in tasks]

    def _heads(self, task: Task) -> int:
        return len(task.raters)

    def build(self, pretrained: bool) -> nn.Module:
        network = build_network(self.plan, sum(raters * classes for raters, classes in self._sizes), pretrained)
        if self.settings.evidence == "exp":  # start from "probably background", as most pixels are
            start = [3.5 if index == 0 else -1.0 for r, k in self._sizes for index in list(range(k)) * r]
            network.head.bias = nn.Parameter(torch.tensor(start))
        return network

    def head_rows(self) -> list[tuple[str, str, int]]:
        heads = ((task, rater) for task in self.tasks for rater in (task.raters if self.predicts_raters else [""]))
        return [(task.structure.name, rater, label) for task, rater in heads for label in range(task.classes)]

    def evidence(self, output: Tensor) -> list[Tensor]:
        logits = opinion.full_precision(output).contiguous()
        if self.settings.evidence == "exp":  # bounded in a way that leaves a gradient to bring an overshoot back
            evidence = (logits - (logits.detach() - LARGEST_LOGIT).clamp(min=0)).exp()
        else:
            evidence = opinion.to_evidence(logits)
        return self._by_head(evidence)

    def _by_head(self, values: Tensor) -> list[Tensor]:
        parts = values.split([raters * classes for raters, classes in self._sizes], 1)
        return [part.unflatten(1, size) for part, size in zip(parts, self._sizes, strict=True)]

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        return self._loss(output, self.panels(masks), progress)

    def _loss(self, output: Tensor, panels: Sequence[Tensor], progress: float) -> Tensor:
        settings = self.settings
        loss = tms_loss if settings.loss == "paper" else likelihood_loss
        kl_weight = settings.kl_weight * (min(1.0, progress / settings.kl_ramp) if settings.kl_ramp else 1.0)
        losses = []
        if (settings.loss, settings.evidence) == ("likelihood", "exp"):
            weights = {"dice_weight": settings.dice_weight, "revival_weight": settings.revival_weight}
            for pair in zip(self._by_head(output), panels, strict=True):
                losses.append(fused_loss(*self._paired(*pair), kl_weight=kl_weight, **weights))
            return torch.stack(losses).sum()
        for logits, evidence, panel in zip(self._by_head(output), self.evidence(output), panels, strict=True):
            paired = self._paired(evidence, panel)
            losses.append(loss(*paired, kl_weight=kl_weight, dice_weight=settings.dice_weight))
            if settings.revival_weight and settings.loss == "likelihood":
                losses.append(settings.revival_weight * revival_loss(self._paired(logits, panel)[0], *paired))
        return torch.stack(losses).sum()

    def _paired(self, evidence: Tensor, panel: Tensor) -> tuple[Tensor, Tensor]:
        """A task's evidence and masks, so that each opinion faces the mask that it learns."""
        return evidence, panel

    def check_fusion(self, fusion: str | None) -> None:
        if fusion is not None and fusion not in FUSIONS:
            raise InputError(f"There is no fusion '{fusion}'.", f"Choose one of: {', '.join(FUSIONS)}.")

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        return [self._task_maps(evidence, fusion or self.settings.fusion) for evidence in self.evidence(output)]

    def _task_maps(self, evidence: Tensor, fusion: str) -> MapBatch[Tensor]:
        fused, strength = FUSIONS[fusion](evidence), opinion.strength(evidence, 2)
        return MapBatch(
            probability=opinion.probability(fused),
            aleatoric=opinion.aleatoric(fused)[:, None],
            epistemic=opinion.epistemic(fused)[:, None],
            heads=((evidence[:, :, 1:] + 1) / strength).flatten(1, 2),
            log_strength=strength[:, :, 0].log() if self.settings.sampling == "dirichlet" else None,
        )


class OneHead(Tms):
    """TMS with a single opinion for each structure, which the paper's two ablations teach in different ways."""

    predicts_raters = False
    check_fusion = Method.check_fusion

    def _heads(self, task: Task) -> int:
        return 1
