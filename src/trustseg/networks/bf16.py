"""Predicting in bfloat16, which takes about half the time on a processor that has instructions for it."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn


class Bf16(nn.Module):
    """A copy of a network that runs in bfloat16. Its heads stay in float32, so that logits don't come in steps."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network, {id(values): values for values in network.parameters()})  # shared
        for name, layer in self.network.named_modules():
            if "head" in name and isinstance(layer, nn.Conv2d | nn.Conv3d | nn.Linear):
                layer.forward = partial(_in_float32, layer.forward)  # type: ignore[method-assign]

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            output, features = self.network(inputs)
        return output.float(), [level.float() for level in features]


def _in_float32(layer: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return layer(features.float())
