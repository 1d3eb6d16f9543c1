"""A U-Net for 2D and 3D that is cheap at full resolution, on its own encoder or one from timm."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_THIN = 6


class Conv3d(nn.Conv3d):
    """A 3D convolution that runs in fp32 on thin inputs on a CPU, where torch's bf16 gives corrupt gradients."""

    def forward(self, features: Tensor) -> Tensor:
        if features.device.type == "cpu" and torch.is_autocast_enabled("cpu") and min(features.shape[2:]) < _THIN:
            with torch.autocast("cpu", enabled=False):
                return super().forward(features.float())
        return super().forward(features)


CONVOLUTION: dict[int, Any] = {2: nn.Conv2d, 3: Conv3d}
_NORM: dict[int, Any] = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}


def _block(ndim: int, inputs: int, outputs: int, stride: Sequence[int] | int = 1) -> nn.Sequential:
    convolution = CONVOLUTION[ndim](inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, _NORM[ndim](outputs), nn.ReLU(inplace=True))


class PlainEncoder(nn.Module):
    """A convolutional encoder on the U-Net's stem features. Each level halves the axes that `strides` names."""

    def __init__(self, widths: Sequence[int], strides: Sequence[Sequence[int]]) -> None:
        super().__init__()
        ndim, self.channels = len(strides[0]), list(widths[1:])
        self.levels = nn.ModuleList(
            nn.Sequential(_block(ndim, inputs, outputs, stride=tuple(stride)), _block(ndim, outputs, outputs))
            for inputs, outputs, stride in zip(widths[:-1], widths[1:], strides, strict=True)
        )

    def forward(self, image: Tensor, first: Tensor) -> list[Tensor]:
        features = [first]
        for level in self.levels:
            features.append(level(features[-1]))
        return features[1:]


class UNet(nn.Module):
    """A U-Net whose skip connections are added, not concatenated, which halves the decoder's work.

    The input's last `position` channels say where a pixel lies. They bypass a pretrained encoder.
    """

    def __init__(
        self, ndim: int, channels: int, position: int, widths: Sequence[int], encoder: Any, outputs: int
    ) -> None:
        super().__init__()
        convolution, skips = CONVOLUTION[ndim], [widths[0], *encoder.channels]
        self.channels, self.encoder_widths = channels, skips
        self.stem = _block(ndim, channels + position, widths[0])
        self.encoder = encoder
        self.place = convolution(position, widths[-2], 1) if position else None
        coarser = [*widths[1:-1], skips[-1]]
        self.reduce = nn.ModuleList(convolution(wide, width, 1) for wide, width in zip(coarser, widths, strict=False))
        self.skip = nn.ModuleList(
            nn.Identity() if wide == width else convolution(wide, width, 1, bias=False)
            for wide, width in zip(skips, widths[:-1], strict=False)
        )
        self.decode = nn.ModuleList(_block(ndim, width, width) for width in widths[:-1])
        self.head = convolution(widths[0], outputs, 1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return logits (B, outputs, *spatial), and the encoder's features from fine to coarse."""
        features = self.down(inputs)
        return self.head(self.up(features, inputs)[-1]), features

    def down(self, inputs: Tensor) -> list[Tensor]:
        """Run the encoder, and return its features from fine to coarse."""
        first = self.stem(inputs)
        return [first, *self.encoder(inputs[:, : self.channels], first)]

    def up(self, features: list[Tensor], inputs: Tensor, gates: Sequence[Tensor] = ()) -> list[Tensor]:
        """Run the decoder, and return its features from coarse to fine. `gates` multiply the first few."""
        decoded = features[-1]
        levels: list[Tensor] = []
        for level in reversed(range(len(self.decode))):
            skip = self.skip[level](features[level])
            decoded = functional.interpolate(self.reduce[level](decoded), skip.shape[2:]) + skip
            if self.place is not None and level == len(self.decode) - 1:
                place = functional.interpolate(inputs[:, self.channels :], skip.shape[2:], mode="area")
                decoded = decoded + self.place(place)
            decoded = self.decode[level](decoded)
            if len(levels) < len(gates):
                decoded = decoded * gates[len(levels)]
            levels.append(decoded)
        return levels
