"""A network that torch runs, as a source of maps."""

import logging
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.arrays import slabs
from trustseg.inference.device_workspace import DeviceWorkspace
from trustseg.inference.network_source import NetworkSource, Outputs, Prepared
from trustseg.inference.workspace import Workspace
from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.networks.batch_norm_folding import folded
from trustseg.networks.bf16 import Bf16
from trustseg.networks.build import padded_shape
from trustseg.networks.fold_ensemble import Folds
from trustseg.networks.novelty_bank import NoveltyBank
from trustseg.networks.ood_branch import OodBranch, shifted
from trustseg.runtime.device import (
    able_to_run,
    choose_device,
    describe,
    full_precision,
    is_out_of_memory,
    place_images,
    place_network,
)
from trustseg.study.cases import Case, Study
from trustseg.study.roles import Roles
from trustseg.trust.maps import CaseMaps
from trustseg.trust.novelty import MOST_CHANNELS

log = logging.getLogger(__name__)

_GPU_BATCH_PIXELS = 2**21
_WHEN_SHORT = ("its maps are put together in main memory", "its windows go one by one")


@dataclass(frozen=True)
class TorchSource(NetworkSource):
    method: Method
    network: nn.Module
    device: torch.device
    ood_branch: OodBranch | None = None  # of a model tuned for corrupted images
    faster: tuple[nn.Module, nn.Module] | None = None  # a network, and a quicker copy that stands in for it
    thrift: int = 0  # how many of the measures against a shortage of the device's memory are taken
    novelty_bank: NoveltyBank | None = None  # fitted to the features of the network as it is

    stored_as = "model"

    @property
    def multiple(self) -> tuple[int, ...]:
        return padded_shape((1,) * self.plan.input.network_ndim, self.plan)

    @property
    def workspace(self) -> Workspace:
        """Apple's GPU shares the main memory, and lacks the resampling of volumes."""
        return Workspace() if self.device.type in ("cpu", "mps") or self.thrift else DeviceWorkspace(self.device)

    @property
    def batch_pixels(self) -> int:
        if self.thrift == len(_WHEN_SHORT):
            return 1
        return super().batch_pixels if self.device.type in ("cpu", "mps") else _GPU_BATCH_PIXELS

    def maps_of_group(self, group: Sequence[Prepared]) -> Iterator[CaseMaps]:
        cases, left = super().maps_of_group(group), list(group)
        try:
            while left:
                with torch.inference_mode():
                    ready = [next(cases)]
                del left[0]
                yield ready.pop()  # so that nothing here holds on to it
        except RuntimeError as error:
            if not is_out_of_memory(error) or self.thrift == len(_WHEN_SHORT):
                raise
        if left:  # outside the handler, whose traceback holds the tensors
            log.info("The device's memory is short for an image, so %s.", _WHEN_SHORT[self.thrift])
            yield from replace(self, thrift=self.thrift + 1).maps_of_group(left)

    def at_site(self, study: Study, cases: list[Case], familiar: bool, seconds: float) -> "TorchSource":
        from trustseg.inference.novelty_fitting import with_novelty_map

        if familiar and self.novelty_bank:
            return self
        return with_novelty_map(self, study, Roles(cases, [], []), seconds)

    def torch_copy(self, device: str | None = None) -> "TorchSource":
        ndim = self.plan.input.network_ndim
        place = able_to_run(choose_device(device), ndim) if device else self.device
        network = place_network(deepcopy(self.network), ndim, place)
        branch = self.ood_branch and place_network(deepcopy(self.ood_branch), ndim, place)
        bank = self.novelty_bank and deepcopy(self.novelty_bank).to(place)
        return replace(self, network=network, ood_branch=branch, novelty_bank=bank, device=place)

    def with_ood_branch(self, seed: int = 0) -> "TorchSource":
        """With a new branch, which changes nothing yet."""
        with torch.no_grad(), full_precision(self.device), torch.random.fork_rng(devices=[]):
            _, features = self.first_network.eval()(place_images(torch.from_numpy(self.noise()), self.device))
            torch.default_generator.manual_seed(seed)
            branch = OodBranch(self.plan.input.network_ndim, [level.shape[1] for level in features])
        return replace(self, ood_branch=place_network(branch, self.plan.input.network_ndim, self.device))

    def features(self, window: np.ndarray) -> list[Tensor]:
        """Of a (1, C, *spatial) window, from fine to coarse."""
        with torch.no_grad(), full_precision(self.device):
            return _members(self._quickest)[0].eval()(place_images(torch.from_numpy(window), self.device))[1]

    @property
    def first_network(self) -> nn.Module:
        """The network, or the first one of folds that are shipped together."""
        return _members(self.network)[0]

    @property
    def _quickest(self) -> nn.Module:
        return self.faster[1] if self.faster and self.faster[0] is self.network else self.network

    def frozen(self) -> "TorchSource":
        """Quicker, for weights that will not change any more. In bf16 if the plan says so and the device has it."""
        with full_precision(self.device):
            probe = place_images(torch.from_numpy(self.noise()), self.device)
            copies = [folded(member, probe) for member in _members(self.network.eval())]
        if self.plan.training.predict_bf16 and describe(self.device).precision == "bf16":
            copies = [Bf16(member).eval() for member in copies]
        copy = Folds(copies) if len(copies) > 1 else copies[0]
        return replace(self, faster=(self.network, place_network(copy, self.plan.input.network_ndim, self.device)))

    def forward(self, window: np.ndarray) -> Outputs:
        return replace(self, thrift=1).forward_all([window])[0]

    def forward_all(self, alike: Sequence[np.ndarray]) -> list[Outputs]:
        if self.network.training:
            self.network.eval()
        with torch.inference_mode(), full_precision(self.device):
            inputs = place_images(torch.from_numpy(np.concatenate(alike)), self.device)
            batches, moments = self._run(self._quickest, inputs, self._in_slabs)
        taken = self.workspace.taken
        arrays = [{name: taken(own) for name, own in batch.named().items()} for batch in batches]
        levels = [taken(level) for level in moments]
        return [
            (
                [MapBatch(**{name: own[at, None] for name, own in maps.items()}) for maps in arrays],
                [level[at] for level in levels],
            )
            for at in range(len(alike))
        ]

    def outputs(self, inputs: Tensor) -> tuple[list[MapBatch[Tensor]], list[Tensor]]:
        """`forward` in one piece, to be exported."""
        batches, moments = self._run(self.network, inputs, self.method.maps)
        return batches, [level[0] for level in moments]

    def _in_slabs(self, output: Tensor) -> list[MapBatch[Tensor]]:
        """Maps take many small steps, which a CPU runs far sooner on what fits in its cache."""
        count, channels, *shape = output.shape
        whole: list[dict[str, Tensor]] = [{} for _ in self.tasks]
        for slab in slabs(shape, count * channels) if self.device.type == "cpu" else [slice(None)]:
            for maps, batch in zip(whole, self.method.maps(output[:, :, slab], self.fusion), strict=True):
                for name, values in batch.named().items():
                    if name not in maps:
                        maps[name] = torch.empty(*values.shape[:2], *shape, dtype=torch.float32, device=output.device)
                    maps[name][:, :, slab] = values
        return [MapBatch(**maps) for maps in whole]

    def _run(
        self, network: nn.Module, inputs: Tensor, read_out: Callable[[Tensor], list[MapBatch[Tensor]]]
    ) -> tuple[list[MapBatch[Tensor]], list[Tensor]]:
        first, *others = _members(network)
        output, features = first(inputs)
        batches, shape = read_out(output), output.shape[2:]
        for count, member in enumerate(others, start=2):
            pairs = zip(batches, read_out(member(inputs)[0]), strict=True)
            batches = [_running_mean(mean, one, count) for mean, one in pairs]
        if self.ood_branch:
            shift = self.ood_branch(features, shape)
            batches = [replace(batch, epistemic=shifted(batch.epistemic, shift)) for batch in batches]
        if self.novelty_bank:
            novelty = self.novelty_bank(features, shape)  # copied, as each task's maps are changed in place
            batches = [replace(batch, novelty=novelty.clone() if at else novelty) for at, batch in enumerate(batches)]
        levels = (level[:, :MOST_CHANNELS].flatten(2).float() for level in features)
        return batches, [torch.stack([values.mean(2), values.square().mean(2)], 1) for values in levels]


def _members(network: nn.Module) -> list[nn.Module]:
    return list(network) if isinstance(network, Folds) else [network]


def _running_mean(mean: MapBatch[Tensor], one: MapBatch[Tensor], count: int) -> MapBatch[Tensor]:
    return MapBatch(**{name: own + (one.named()[name] - own) / count for name, own in mean.named().items()})
