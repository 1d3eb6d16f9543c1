"""Running a network with torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.inference.device import full_precision, place_images, place_network
from trustseg.inference.folding import folded
from trustseg.inference.runner import MOMENTS, Outputs, Runner
from trustseg.methods.protocol import Method
from trustseg.networks.build import padded_shape
from trustseg.networks.doubt import Doubt, shifted
from trustseg.trust.calibration import slabs
from trustseg.trust.novelty import MOST_CHANNELS


@dataclass(frozen=True)
class Engine(Runner):
    method: Method
    network: nn.Module
    device: torch.device
    doubt: Doubt | None = None  # of a model tuned for spoiled images
    _frozen: list[nn.Module] = field(default_factory=list, init=False, repr=False)  # `replace` leaves it behind

    @property
    def multiple(self) -> tuple[int, ...]:
        return padded_shape((1,) * self.plan.input.ndim, self.plan)

    def with_doubt(self, seed: int = 0) -> "Engine":
        """With a new branch, which changes nothing yet."""
        with torch.no_grad(), full_precision(self.device), torch.random.fork_rng(devices=[]):
            _, features = self.network.eval()(place_images(torch.from_numpy(self.noise()), self.device))
            torch.default_generator.manual_seed(seed)
            doubt = Doubt(self.plan.input.ndim, [level.shape[1] for level in features])
        return replace(self, doubt=place_network(doubt, self.plan.input.ndim, self.device))

    def freeze(self) -> None:
        if not self._frozen:
            probe = place_images(torch.from_numpy(self.noise()), self.device)
            with full_precision(self.device):
                faster = folded(self.network.eval(), probe)
            self._frozen.append(place_network(faster, self.plan.input.ndim, self.device))

    def forward(self, window: np.ndarray, fusion: str | None = None) -> Outputs:
        with torch.inference_mode(), full_precision(self.device):
            return self._forward(window, fusion)

    def _forward(self, window: np.ndarray, fusion: str | None) -> Outputs:
        if self.network.training:
            self.network.eval()
        network = self._frozen[0] if self._frozen else self.network
        output, features = network(place_images(torch.from_numpy(window), self.device))
        _, channels, *shape = output.shape
        maps: dict[str, Tensor] = {}
        # Maps take many small steps, which a CPU runs far sooner on what fits in its cache.
        for slab in slabs(shape, channels) if self.device.type == "cpu" else [slice(None)]:
            for name, values in self._maps(output[:, :, slab], fusion).items():
                if name not in maps:
                    maps[name] = torch.empty(*values.shape[:2], *shape, dtype=torch.float32)
                maps[name][:, :, slab] = values
        return {name: values.cpu().numpy() for name, values in self._completed(maps, features, shape).items()}

    def outputs(self, inputs: Tensor) -> dict[str, Tensor]:
        """`forward` in one piece, to be exported."""
        output, features = self.network(inputs)
        return self._completed(self._maps(output, None), features, output.shape[2:])

    def _maps(self, output: Tensor, fusion: str | None) -> dict[str, Tensor]:
        tasks = enumerate(self.method.maps(output, fusion))
        return {f"{task}.{name}": values for task, maps in tasks for name, values in maps.items()}

    def _completed(self, maps: dict[str, Tensor], features: list[Tensor], shape: Sequence[int]) -> dict[str, Tensor]:
        if self.doubt:
            shift, names = self.doubt(features, shape), [name for name in maps if name.endswith(".epistemic")]
            maps = maps | {name: shifted(maps[name], shift.to(maps[name].device)) for name in names}
        return maps | _moments(features)


def _moments(features: list[Tensor]) -> dict[str, Tensor]:
    levels = enumerate(level[0, :MOST_CHANNELS].flatten(1).float() for level in features)
    return {f"{MOMENTS}.{level}": torch.stack([values.mean(1), values.square().mean(1)]) for level, values in levels}
