"""Adam with a weight for each parameter, taken from its Fisher information."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

_MOST_WEIGHT = 10.0  # Fisher information spans many orders of magnitude, and a few parameters would take all


def fisher_information(parameters: Sequence[nn.Parameter], log_likelihoods: Iterable[Tensor]) -> list[Tensor]:
    """Return the diagonal of the Fisher information, up to a factor: the sum of the squared gradients."""
    totals = [torch.zeros_like(parameter) for parameter in parameters]
    for value in log_likelihoods:
        for total, gradient in zip(totals, torch.autograd.grad(value, parameters, allow_unused=True), strict=True):
            if gradient is not None:
                total.addcmul_(gradient, gradient)
    return totals


def step_weights(fisher: Sequence[Tensor]) -> list[Tensor]:
    """Return the paper's weights: in proportion to the Fisher information, with mean 1 before they are capped."""
    mean = sum(float(part.sum()) for part in fisher) / sum(part.numel() for part in fisher)
    return [(part / (mean or 1)).clamp(max=_MOST_WEIGHT) for part in fisher]


def gradient_weights(fisher: Sequence[Tensor]) -> list[Tensor]:
    """Return the weights of the authors' code: in proportion to 1/√F, and summing to 1 within each tensor."""
    return [(inverse := (part + 1e-20).rsqrt()) / inverse.sum() for part in fisher]


class WeightedAdam:
    """Adam with weights on its steps or its gradients. It normalises gradients, so only `on_step` has much effect."""

    def __init__(
        self, parameters: Sequence[nn.Parameter], on_step: Sequence[Tensor] = (), on_gradient: Sequence[Tensor] = ()
    ) -> None:
        self._parameters, self._on_step, self._on_gradient = parameters, on_step, on_gradient
        self._adam = torch.optim.Adam(parameters, maximize=True, fused=parameters[0].device.type != "mps")

    def ascend(self, objective: Tensor, learning_rate: float) -> None:
        """Take one step up the objective's gradient, unless that is not finite."""
        self._adam.zero_grad()
        objective.backward(inputs=self._parameters)
        for parameter, weight in zip(self._parameters, self._on_gradient, strict=False):
            if parameter.grad is not None:
                parameter.grad *= weight
        if not torch.stack([p.grad.sum() for p in self._parameters if p.grad is not None]).sum().isfinite():
            return
        with torch.no_grad():
            before = [parameter.clone() for parameter in self._parameters] if self._on_step else []
            self._adam.param_groups[0]["lr"] = learning_rate
            self._adam.step()
            for parameter, old, weight in zip(self._parameters, before, self._on_step, strict=False):
                parameter.sub_(old).mul_(weight).add_(old)
