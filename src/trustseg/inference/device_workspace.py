"""Blending, resampling and calibrating maps on the device that made them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trustseg.inference.workspace import Workspace


@dataclass(frozen=True)
class DeviceWorkspace(Workspace):
    device: torch.device

    def zeros(self, shape: Sequence[int], half: bool = False) -> Tensor:
        return torch.zeros(*shape, dtype=torch.float16 if half else torch.float32, device=self.device)

    def put(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def taken(self, tensor: Tensor) -> Tensor:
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
