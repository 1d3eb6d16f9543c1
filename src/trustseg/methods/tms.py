"""Trusted Multi-Rater Segmentation: a Dirichlet head for each rater, and fusion of their opinions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from trustseg.errors import InputError
from trustseg.evidence import opinion
from trustseg.evidence.fused_loss import LARGEST_LOGIT, fused_loss
from trustseg.evidence.fusion import FUSIONS
from trustseg.evidence.losses import likelihood_loss, revival_loss, tms_loss
from trustseg.evidence.presence import presence_loss
from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.networks.build import build_network
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config
from trustseg.plan.schema import Plan

_PRESENCE_WEIGHT = 0.2


class Tms(Method):
    defaults: ClassVar[Config] = {"method": {"revival_weight": 1.0}}  # plans without the setting had no such term
    reads: ClassVar[tuple[str, ...]] = (
        "evidence", "loss", "kl_weight", "kl_ramp", "dice_weight", "revival_weight", "presence", "fusion", "sampling"
    )  # fmt: skip
    predicts_raters = True

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        super().__init__(plan, tasks)
        self.sampling = plan.method.sampling
        self._sizes = [(self._heads(task), task.classes) for task in tasks]
        self._logits = sum(raters * classes for raters, classes in self._sizes)  # those of presence come after them
        from_heads = self.predicts_raters and (self.sampling, plan.method.fusion) == ("levels", "pooled")
        learns_presence = plan.method.presence and from_heads
        self._presence_sizes = [(raters, classes - 1) for raters, classes in self._sizes if learns_presence]

    def _heads(self, task: Task) -> int:
        return len(task.raters)

    def build(self, pretrained: bool) -> nn.Module:
        network = build_network(self.plan, len(rows := self.head_rows()), pretrained)
        if self.settings.evidence == "exp":  # start from "probably background", as most pixels are
            start = [3.5 if label == 0 else -1.0 if label > 0 else 0.0 for _, _, label in rows]
            network.head.bias = nn.Parameter(torch.tensor(start))
        return network

    def head_rows(self) -> list[tuple[str, str, int]]:
        """List the head's outputs. One that predicts whether a class is present has the negative of its index."""
        heads = [(task, rater) for task in self.tasks for rater in (task.raters if self.predicts_raters else [""])]
        rows = [(task.structure.name, rater, label) for task, rater in heads for label in range(task.classes)]
        return rows + [(structure, rater, -label) for structure, rater, label in rows if label and self._presence_sizes]

    def evidence(self, output: Tensor) -> list[Tensor]:
        logits = opinion.full_precision(self._opinion_logits(output)).contiguous()
        if self.settings.evidence == "exp":  # bounded in a way that leaves a gradient to bring an overshoot back
            evidence = (logits - (logits.detach() - LARGEST_LOGIT).clamp(min=0)).exp()
        else:
            evidence = opinion.to_evidence(logits)
        return self._by_head(evidence)

    def _opinion_logits(self, output: Tensor) -> Tensor:
        return output[:, : self._logits] if self._presence_sizes else output

    def _by_head(self, values: Tensor) -> list[Tensor]:
        return _split(values, self._sizes)

    def _presence_logits(self, output: Tensor) -> list[Tensor]:
        return _split(output[:, self._logits :], self._presence_sizes) if self._presence_sizes else []

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        panels = self.panels(masks)
        loss = self._loss(self._opinion_logits(output), panels, progress)
        if self._presence_sizes:
            for logits, seen, panel in zip(
                self._presence_logits(output), self.evidence(output.detach()), panels, strict=True
            ):
                loss = loss + _PRESENCE_WEIGHT * presence_loss(logits, _foreground(seen), panel)
        return loss

    def _loss(self, output: Tensor, panels: Sequence[Tensor], progress: float) -> Tensor:
        settings = self.settings
        loss = tms_loss if settings.loss == "paper" else likelihood_loss
        kl_weight = settings.kl_weight * (min(1.0, progress / settings.kl_ramp) if settings.kl_ramp else 1.0)
        losses = []
        if (settings.loss, settings.evidence) == ("likelihood", "exp"):
            weights = {"dice_weight": settings.dice_weight, "revival_weight": settings.revival_weight}
            for logits, panel in map(self._paired, self._by_head(output), panels):
                losses.append(fused_loss(logits, panel, kl_weight=kl_weight, **weights))
            return torch.stack(losses).sum()
        for logits, evidence, panel in zip(self._by_head(output), self.evidence(output), panels, strict=True):
            paired = self._paired(evidence, panel)
            losses.append(loss(*paired, kl_weight=kl_weight, dice_weight=settings.dice_weight))
            if settings.revival_weight and settings.loss == "likelihood":
                losses.append(settings.revival_weight * revival_loss(self._paired(logits, panel)[0], *paired))
        return torch.stack(losses).sum()

    def _paired(self, evidence: Tensor, panel: Tensor) -> tuple[Tensor, Tensor]:
        """Return a task's evidence and masks, arranged so that each head lines up with the mask that it learns."""
        return evidence, panel

    def check_fusion(self, fusion: str | None) -> None:
        if fusion is not None and fusion not in FUSIONS:
            raise InputError(f"There is no fusion '{fusion}'.", f"Choose one of: {', '.join(FUSIONS)}.")

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        batches = [self._task_maps(evidence, fusion or self.settings.fusion) for evidence in self.evidence(output)]
        for task, logits in enumerate(self._presence_logits(output)):
            batches[task] = replace(batches[task], presence=logits.float().sigmoid().flatten(1, 2))
        return batches

    def _task_maps(self, evidence: Tensor, fusion: str) -> MapBatch[Tensor]:
        fused = FUSIONS[fusion](evidence)
        by_strength = self.settings.sampling == "dirichlet"
        return MapBatch(
            probability=opinion.probability(fused),
            aleatoric=opinion.aleatoric(fused)[:, None],
            epistemic=opinion.epistemic(fused)[:, None],
            heads=_foreground(evidence).flatten(1, 2),
            log_strength=opinion.strength(evidence, 2)[:, :, 0].log() if by_strength else None,
        )


def _split(values: Tensor, sizes: Sequence[tuple[int, int]]) -> list[Tensor]:
    """Split the channels into (B, heads, classes, *spatial) for each task."""
    parts = values.split([heads * classes for heads, classes in sizes], 1)
    return [part.unflatten(1, size) for part, size in zip(parts, sizes, strict=True)]


def _foreground(evidence: Tensor) -> Tensor:
    """Return each head's probabilities of the foreground classes."""
    return (evidence[:, :, 1:] + 1) / opinion.strength(evidence, 2)


class OneHead(Tms):
    """TMS with a single opinion for each structure, which the paper's two ablations teach in different ways."""

    predicts_raters = False
    check_fusion = Method.check_fusion

    def _heads(self, task: Task) -> int:
        return 1
