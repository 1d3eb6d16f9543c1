"""One training step on a batch that is split among processes, with the gradients that one process would get.

The losses' sums are added over the processes, forwards and backwards. Each process then holds N times its own cases'
part of the gradient, and DDP's mean of those is the whole. Batch statistics are shared on GPUs. On a CPU, where torch
can't share them, each process normalises by its own cases.
"""

import warnings
from contextlib import ExitStack
from typing import Any

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, distributed, nn
from torch.distributed import ProcessGroup
from torch.nn.modules.batchnorm import _BatchNorm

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


def _spare_single_values(norm: nn.Module, inputs: tuple[Tensor]) -> None:
    """One case may give a layer a single value for each channel, which has no variance. The running one serves."""
    if inputs[0].numel() == inputs[0].shape[1]:
        norm.eval()


class _Step(nn.Module):
    def __init__(self, source: TorchSource, group: ProcessGroup, synchronise: bool) -> None:
        super().__init__()
        self.network, self._method, self._group = source.network, source.method, group
        # DDP warns whenever it has looked for unused parameters in vain, and only some methods have them.
        self.unused = nn.Parameter(torch.zeros(1, device=source.device))
        self._norms: list[tuple[str, _BatchNorm, _BatchNorm]] = []
        for name, norm in self.network.named_modules():
            if isinstance(norm, _BatchNorm) and synchronise:
                self._norms.append((name, norm, convert_sync_batchnorm(norm, group)))  # which shares norm's tensors
            elif isinstance(norm, _BatchNorm):
                norm.register_forward_pre_hook(_spare_single_values)

    def forward(self, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        """Synchronised layers stand in for the step only: one process validates, folds and saves the plain ones."""
        with ExitStack() as restore, split_batch(lambda sums: _Sum.apply(sums, self._group)):
            for name, plain, synchronised in self._norms:
                synchronised.train(plain.training).momentum = plain.momentum
                self.network.set_submodule(name, synchronised)
                restore.callback(self.network.set_submodule, name, plain)
            return self._method.step(self.network, images, masks, progress)


def shared_step(source: TorchSource, group: ProcessGroup) -> nn.Module:
    """`Method.step` on DDP. All start from the first process's weights, and what a step leaves out gets no gradient."""
    # A 1×1 kernel lies in memory alike in either layout, but DDP compares the strides.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    step = _Step(source, group, synchronise=source.device.type == "cuda")
    return nn.parallel.DistributedDataParallel(step, process_group=group, find_unused_parameters=True)
