"""Stand-ins for the torch functions that ONNX lacks, or would compute less exactly."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_SMALL = 0.03  # below it, four terms of a series are exact in float32; above it, adding 1 loses little


def _expm1(x: Tensor) -> Tensor:
    return torch.where(x.abs() < _SMALL, x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24))), x.exp() - 1)


def _log1p(x: Tensor) -> Tensor:
    return torch.where(x.abs() < _SMALL, x * (1 - x * (1 / 2 - x * (1 / 3 - x / 4))), (x + 1).log())


def _interpolate(values: Tensor, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """ONNX pools by a fixed kernel only. A window's sides are multiples of every level's, so that will do."""
    if options.get("mode") != "area" or size is None:
        return functional.interpolate(values, size, **options)
    pool = functional.avg_pool2d if len(size) == 2 else functional.avg_pool3d
    return pool(values, [int(old // new) for old, new in zip(values.shape[2:], size, strict=True)])


def _movedim(values: Tensor, source: int, destination: int) -> Tensor:
    """The exporter would hand negative axes to ONNX as they are."""
    return values.movedim(source % values.ndim, destination % values.ndim)


def _unflatten(values: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """After torch's own, the exporter takes all sizes for constants."""
    dim %= values.ndim
    return values.reshape(*values.shape[:dim], *sizes, *values.shape[dim + 1 :])


def _attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Any:
    """Where the keys are the values, torch projects both at once and calls `unflatten` where no mode can see."""
    return functional.multi_head_attention_forward(query, key, value.clone(), *args, **options)


_METHODS = {"expm1": _expm1, "log1p": _log1p, "movedim": _movedim, "unflatten": _unflatten}
_STAND_INS: dict[Any, Any] = {
    **{getattr(owner, name): stand_in for name, stand_in in _METHODS.items() for owner in (torch, Tensor)},
    functional.interpolate: _interpolate,
    functional.multi_head_attention_forward: _attention,
}


class StandIns(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _STAND_INS.get(func, func)(*args, **(kwargs or {}))
