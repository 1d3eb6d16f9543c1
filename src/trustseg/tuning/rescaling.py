"""Changing how sure a head is, and never which class it prefers: each logit z becomes s·z + v·f + c.

f is the pixel's features. All classes share s, v and c, and these fold into the head's own weights.
The rows of presence stay as they are: no reward watches them, and they decide which objects are drawn.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


class _Rescaled(nn.Module):
    def __init__(self, log_scale: nn.Parameter, like: Tensor, kept: Sequence[int]) -> None:
        super().__init__()
        self.log_scale, self.shift = log_scale, nn.Parameter(torch.zeros_like(like[:1]))
        self._kept = torch.zeros_like(like, dtype=torch.bool)
        self._kept[list(kept)] = True

    def forward(self, values: Tensor) -> Tensor:
        return values.where(self._kept, self.log_scale.exp() * values + self.shift / math.sqrt(self.shift.numel()))


@contextmanager
def rescalable(network: nn.Module, kept: Sequence[int] = ()) -> Iterator[list[nn.Parameter]]:
    """Yield the parameters s, v and c of the head's rescaling. On exit, fold them into all its rows but the `kept`."""
    head = network.get_submodule("head")
    log_scale = nn.Parameter(head.get_parameter("bias").new_zeros(()))
    parts = {name: _Rescaled(log_scale, values, kept) for name, values in head.named_parameters()}
    for name, part in parts.items():
        parametrize.register_parametrization(head, name, part)
    try:
        yield [log_scale, *(part.shift for part in parts.values())]
    finally:
        for name in parts:
            parametrize.remove_parametrizations(head, name)


@torch.no_grad()
def rescale_alike(before: nn.Module, after: nn.Module, others: Sequence[nn.Module], kept: Sequence[int] = ()) -> None:
    """Apply to the `others` the scale s and shift c that turned the network `before` into `after`, where v was 0."""
    old, new = (network.get_submodule("head") for network in (before, after))
    rows = [row for row in range(len(old.get_parameter("bias"))) if row not in kept]
    scale = new.get_parameter("weight")[rows].norm() / old.get_parameter("weight")[rows].norm()
    shift = (new.get_parameter("bias") - scale * old.get_parameter("bias"))[rows].mean()
    for network in others:
        weight, bias = (network.get_parameter(f"head.{name}") for name in ("weight", "bias"))
        weight[rows], bias[rows] = scale * weight[rows], scale * bias[rows] + shift
