"""One training step on a batch that is split among processes, with the gradients that one process would get.

Batch statistics and the losses' sums are added over the processes, forwards and backwards. Each process then holds
N times its own cases' part of the gradient, and DDP's mean of those is the whole.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed import ProcessGroup
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trustseg.evidence.batch import split_batch
from trustseg.inference.torch_source import TorchSource


def summed(values: Tensor, group: ProcessGroup) -> Tensor:
    total = values.detach().clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group)
    return total


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group = group
        return summed(values, group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return summed(gradient, ctx.group), None


def _all_but_channels(values: Tensor) -> tuple[int, ...]:
    return (0, *range(2, values.ndim))


class _Normalise(torch.autograd.Function):
    """Batch normalisation by `statistics` of the whole batch. Like torch's own, it keeps only its input for later."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor, bias: Tensor, statistics: Tensor, eps: float, group: ProcessGroup
    ) -> Tensor:
        ctx.save_for_backward(values, weight, statistics)
        ctx.eps, ctx.group = eps, group
        return functional.batch_norm(values, statistics[1], statistics[2], weight, bias, False, 0.0, eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, statistics = ctx.saved_tensors
        axes, shape = _all_but_channels(values), (-1, *[1] * (values.ndim - 2))
        count, mean, variance = (row.view(shape) for row in statistics)
        scale, gradient = (variance + ctx.eps).rsqrt(), gradient.to(weight.dtype)
        normal = (values - mean) * scale
        own = torch.stack([(gradient * normal).sum(axes), gradient.sum(axes)])
        slope, shift = (row.view(shape) / count for row in summed(own, ctx.group))
        result = (gradient - shift - normal * slope) * (weight.view(shape) * scale)
        return result.to(values.dtype), own[0], own[1], None, None, None


class _WholeBatchNorm(TorchFunctionMode):
    """Takes over the function and not the layers, so that timm's own kinds of layer work, and on a CPU as on a GPU."""

    def __init__(self, group: ProcessGroup) -> None:
        super().__init__()
        self._group = group

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (self._batch_norm if func is functional.batch_norm else func)(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        values: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if not training:
            return functional.batch_norm(values, running_mean, running_var, weight, bias, False, momentum, eps)
        statistics = self._statistics(values.detach())
        count, mean, variance = statistics
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1), momentum)
        weight = torch.ones_like(mean) if weight is None else weight
        bias = torch.zeros_like(mean) if bias is None else bias
        return _Normalise.apply(values, weight, bias, statistics, eps, self._group)

    def _statistics(self, values: Tensor) -> Tensor:
        """Each channel's count, mean and variance. They are pooled in float64, where the squares don't cancel."""
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        variance, mean = (part.double() for part in torch.var_mean(values, _all_but_channels(values), correction=0))
        own = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (values.numel() // len(mean))
        count, total, squares = summed(own, self._group)
        mean = total / count
        return torch.stack([count, mean, (squares / count - mean**2).clamp(min=0)]).to(values.dtype)


class _Step(nn.Module):
    def __init__(self, source: TorchSource, group: ProcessGroup) -> None:
        super().__init__()
        self.network, self._method, self._group = source.network, source.method, group
        # DDP warns whenever it has looked for unused parameters in vain, and only some methods have them.
        self.unused = nn.Parameter(torch.zeros(1, device=source.device))

    def forward(self, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        with _WholeBatchNorm(self._group), split_batch(lambda sums: _Sum.apply(sums, self._group)):
            return self._method.step(self.network, images, masks, progress)


def shared_step(source: TorchSource, group: ProcessGroup) -> nn.Module:
    """`Method.step` on DDP. All start from the first process's weights, and what a step leaves out gets no gradient."""
    # A 1×1 kernel lies in memory alike in either layout, but DDP compares the strides.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    return nn.parallel.DistributedDataParallel(_Step(source, group), process_group=group, find_unused_parameters=True)
