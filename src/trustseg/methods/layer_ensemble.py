"""Layer Ensembles: heads at several depths of one network, and one pass (Kushibar et al. 2022).

Unlike the paper's, it averages the heads and has no AULA case score. That the paper's heads lie on the decoder and are
fused by STAPLE could not be confirmed against the authors' text or code.
"""

from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from trustseg.errors import InputError
from trustseg.methods.shared import background_first
from trustseg.methods.softmax import Averaged
from trustseg.networks.unet import UNet
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config
from trustseg.plan.schema import Plan


class LayerHeads(nn.Module):
    """A U-Net with `early` heads on the stages just before its last, which keeps the U-Net's head."""

    def __init__(self, unet: UNet, early: Sequence[nn.Module]) -> None:
        super().__init__()
        self.unet, self.early_heads = unet, nn.ModuleList(early)

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        features = self.unet.down(inputs)
        *stages, last = *features, *self.unet.up(features, inputs)
        mode = "bilinear" if inputs.ndim == 4 else "trilinear"
        logits = [
            functional.interpolate(head(stage), inputs.shape[2:], mode=mode)
            for head, stage in zip(self.early_heads, stages[-len(self.early_heads) :], strict=True)
        ]
        return torch.cat([*logits, self.unet.head(last)], 1), features


class LayerEnsemble(Averaged):
    defaults: ClassVar[Config] = {"method": {"members": 3}}

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        super().__init__(plan, tasks)
        self._heads = cast(int, plan.method.members)
        stages = 2 * len(plan.network.widths) - 1
        if self._heads > stages:
            cause = f"The method layer-ensemble can't put {self._heads} heads on a network of {stages} stages."
            raise InputError(cause, f"Set method.members to at most {stages}, or give more network.widths.")

    def build(self, pretrained: bool) -> nn.Module:
        unet = self.backbone(pretrained)
        widths = [*unet.encoder_widths, *reversed(self.plan.network.widths[:-1])]
        early = [type(unet.head)(width, self.classes, 3, padding=1) for width in widths[-self._heads : -1]]
        for head in early:
            head.bias = background_first(self.tasks)
        return LayerHeads(unet, early)
