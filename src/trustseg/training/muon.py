"""The Muon optimiser (Jordan et al. 2024) for convolutions, with AdamW for all other weights."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS = 3
_QUINTIC = (3.4445, -4.775, 2.0315)  # Muon's coefficients, which lift small singular values fast
_TINY = 1e-30


class Muon(torch.optim.AdamW):
    """Moves the kernels of groups that are marked `orthogonal` about equally far in every direction of their momentum.

    Such a group's learning rate is a share of each kernel's norm. That norm stays as it is, in place of weight decay,
    so one rate suits kernels of any scale. `precision` is that of the two large matrix products.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], fused: bool, precision: torch.dtype) -> None:
        super().__init__(groups, fused=fused)
        self.defaults["precision"] = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Like torch's fused optimisers, divide the gradients by `grad_scale`, and change nothing if `found_inf`."""
        groups = self.param_groups
        for group in (group for group in groups if group.get("orthogonal")):
            for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
                self._update(kernel, group["lr"])
        self.param_groups = [group for group in groups if not group.get("orthogonal")]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _update(self, kernel: Tensor, rate: float) -> None:
        state = self.state[kernel]
        if not state:
            state["exp_avg"] = torch.zeros_like(kernel)
            state["step"] = torch.zeros(())  # unused, but AdamW loads no state without it
        taken = 1 - getattr(self, "found_inf", 0.0)
        gradient = torch.div(kernel.grad, getattr(self, "grad_scale", 1.0)).nan_to_num_(0, 0, 0)  # type: ignore[arg-type]
        momentum = state["exp_avg"].lerp_(gradient, (1 - _MOMENTUM) * taken)
        ahead = gradient.lerp_(momentum, _MOMENTUM).movedim(1, -1)  # Nesterov's, in the order that it has in memory
        direction = orthogonalised(ahead.flatten(1), self.defaults["precision"])
        norm = torch.linalg.vector_norm(kernel)
        length = rate * taken * norm / math.sqrt(min(direction.shape))
        kernel.movedim(1, -1).addcmul_(direction.reshape(ahead.shape), length, value=-1)
        kernel.mul_(norm / torch.linalg.vector_norm(kernel).clamp(min=_TINY))


def orthogonalised(matrix: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """Bring a matrix's singular values near 1, apart from the smallest, by Newton–Schulz iteration.

    The iteration runs on the Gram matrix, which for a kernel is far smaller than the matrix itself.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T, precision).T
    matrix = (matrix / torch.linalg.vector_norm(matrix).clamp(min=_TINY)).to(precision)
    gram = (matrix @ matrix.T).float()
    bound = torch.linalg.vector_norm(gram).clamp(min=_TINY)  # on the largest eigenvalue
    gram /= bound
    linear, cubic, quintic = _QUINTIC
    product = None
    for left in reversed(range(_ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal().add_(linear)
        product = factor * bound.rsqrt() if product is None else factor @ product
        if left:
            gram = factor @ gram @ factor
    return product.to(precision) @ matrix  # type: ignore[union-attr]
