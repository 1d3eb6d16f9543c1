"""Blending, resampling and calibrating maps on the device that made them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trustseg.inference.tiling import Workspace
from trustseg.trust.calibration import FLOOR, Calibration

_AT_ONCE = 2**24  # probabilities that are calibrated together


@dataclass(frozen=True)
class DeviceWorkspace(Workspace):
    device: torch.device

    def zeros(self, shape: Sequence[int], half: bool = False) -> Tensor:
        return torch.zeros(*shape, dtype=torch.float16 if half else torch.float32, device=self.device)

    def put(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def from_torch(self, tensor: Tensor) -> Tensor:
        return tensor

    def fetch(self, values: Tensor) -> np.ndarray:
        return values.cpu().numpy()

    def flipped(self, values: Tensor, axes: tuple[int, ...]) -> Tensor:
        return values.flip(axes)

    def resized(self, values: Tensor, shape: Sequence[int]) -> Tensor:
        """With the weights of `transforms.resample.resize`."""
        if values.shape[1:] == tuple(shape):
            return values
        batch = values[None].float()
        if len(shape) == 2:
            return functional.interpolate(batch, shape, mode="bilinear", antialias=True)[0].to(values.dtype)
        averaged = [new if old >= 2 * new else old for old, new in zip(values.shape[1:], shape, strict=True)]
        batch = functional.interpolate(batch, averaged, mode="area")
        return functional.interpolate(batch, shape, mode="trilinear")[0].to(values.dtype)

    def calibrate(self, maps: dict[str, Tensor], calibration: Calibration, fused: bool) -> bool:
        """As `Calibration.calibrated` does. Each map is (C, *spatial)."""
        classes, *shape = maps["probability"].shape
        bias = self.put(np.array(calibration.bias or [0], np.float32)).reshape(-1, *[1] * len(shape))

        def applied(probability: Tensor) -> Tensor:
            return (probability.clamp(min=FLOOR).log() * calibration.scale + bias).softmax(-len(shape) - 1)

        if fused:
            maps["probability"].copy_(applied(maps["probability"]))
        heads = maps["heads"].unflatten(0, (-1, classes - 1))
        least = torch.finfo(maps["heads"].dtype).eps / 4
        for some in heads.split(max(_AT_ONCE // maps["probability"].numel(), 1)):
            background = (1 - some.float().sum(1, keepdim=True)).clamp(min=least)
            some.copy_(applied(torch.cat([background, some.float()], 1))[:, 1:])
        return True
