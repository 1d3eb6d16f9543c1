"""Monte Carlo dropout: dropout stays on at prediction, over several passes (Gal and Ghahramani 2016).

Whole channels drop, after the encoder, which runs once. The masks for prediction are fixed and balanced. The recipe
could not be confirmed against the authors' text or code.
"""

from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from trustseg.methods.softmax import Averaged
from trustseg.networks.unet import UNet
from trustseg.plan.presets import Config


class DroppingUNet(nn.Module):
    """Drops channels at every level below full resolution: of what the encoder hands over, and in the decoder.

    Training makes one pass with new masks. Prediction makes a pass with each of the stored masks.
    """

    masks: Tensor  # (draws, the channels of all those levels)

    def __init__(self, unet: UNet, widths: Sequence[int], rate: float, draws: int) -> None:
        super().__init__()
        self.unet, self.rate = unet, rate
        self.widths = [*unet.encoder_widths[1:], *reversed(widths[1:-1])]
        # Stratified, so that each channel is dropped in its fair share of the few passes.
        size = (draws, sum(self.widths))
        self.register_buffer("masks", self._kept((torch.rand(size).argsort(0) + torch.rand(size)) / draws))

    def _kept(self, uniform: Tensor) -> Tensor:
        return (uniform >= self.rate) / (1 - self.rate)

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        features = self.unet.down(inputs)
        if self.training:
            masks = self._kept(torch.rand(len(inputs), sum(self.widths), device=inputs.device))
            return self._decode(features, inputs, masks), features
        return torch.cat([self._decode(features, inputs, mask) for mask in self.masks.split(1)], 1), features

    def _decode(self, features: list[Tensor], inputs: Tensor, masks: Tensor) -> Tensor:
        first, *deeper = features
        gates = masks.to(first.dtype)[(..., *[None] * (inputs.ndim - 2))].split(self.widths, 1)
        dropped = [level * gate for level, gate in zip(deeper, gates, strict=False)]
        return self.unet.head(self.unet.up([first, *dropped], inputs, gates[len(deeper) :])[-1])


class McDropout(Averaged):
    defaults: ClassVar[Config] = {"method": {"dropout": 0.2, "draws": 10}}

    def build(self, pretrained: bool) -> nn.Module:
        unet, settings = self.backbone(pretrained), self.settings
        return DroppingUNet(unet, self.plan.network.widths, cast(float, settings.dropout), cast(int, settings.draws))
