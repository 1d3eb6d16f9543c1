"""Running a network with torch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.inference.device import place_images
from trustseg.inference.runner import MOMENTS, Outputs, Runner
from trustseg.methods.protocol import Method
from trustseg.networks.build import padded_shape
from trustseg.trust.novelty import MOST_CHANNELS


@dataclass(frozen=True)
class Engine(Runner):
    method: Method
    network: nn.Module
    device: torch.device

    @property
    def multiple(self) -> tuple[int, ...]:
        return padded_shape((1,) * self.plan.input.ndim, self.plan)

    @torch.inference_mode()
    def forward(self, window: np.ndarray, fusion: str | None = None) -> Outputs:
        if self.network.training:
            self.network.eval()
        outputs = self.outputs(place_images(torch.from_numpy(window), self.device), fusion)
        return _unshared({name: values.contiguous().cpu().numpy() for name, values in outputs.items()})

    def outputs(self, inputs: Tensor, fusion: str | None = None) -> dict[str, Tensor]:
        """All that is computed on tensors, and so all that an export holds."""
        output, features = self.network(inputs)
        tasks = enumerate(self.method.maps(output, fusion))
        maps = {f"{task}.{name}": values for task, own in tasks for name, values in own.items()}
        return maps | {f"{MOMENTS}.{level}": _moments(values) for level, values in enumerate(features)}


def _moments(features: Tensor) -> Tensor:
    values = features[0, :MOST_CHANNELS].flatten(1).float()
    return torch.stack([values.mean(1), values.square().mean(1)])


def _unshared(outputs: Outputs) -> Outputs:
    """Maps are calibrated in place, and a method may give one as a view of another."""
    own: Outputs = {}
    for name, values in outputs.items():
        own[name] = values.copy() if any(np.may_share_memory(values, other) for other in own.values()) else values
    return own
