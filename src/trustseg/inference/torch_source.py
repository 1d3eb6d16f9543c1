"""The source of maps that runs a network with torch."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.arrays import slabs
from trustseg.geometry import Geometry
from trustseg.inference.device_workspace import DeviceWorkspace
from trustseg.inference.network_source import NetworkSource, Outputs
from trustseg.inference.tiling import Workspace
from trustseg.methods.protocol import Method
from trustseg.networks.batch_norm_folding import folded
from trustseg.networks.bf16 import Bf16
from trustseg.networks.build import Folds, padded_shape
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
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.roles import Roles
from trustseg.trust.maps import CaseMaps
from trustseg.trust.novelty import MOST_CHANNELS

log = logging.getLogger(__name__)

_GPU_BATCH_PIXELS = 2**21
_FALLBACKS = ("its maps are put together in main memory", "its windows go one by one")


@dataclass(frozen=True)
class KeptFold:
    """A fold's weights, and the images that it held out. `train --from` can calibrate on those again."""

    weights: dict[str, Tensor]
    unseen: frozenset[int]

    @classmethod
    def of(cls, network: nn.Module, unseen: Iterable[int]) -> "KeptFold":
        """Copy a network's weights to the CPU, with the kernels in 16 bits to halve their size."""
        weights = {
            name: values.to("cpu", torch.half if values.ndim > 1 else values.dtype, copy=True)
            for name, values in network.state_dict().items()
        }
        return cls(weights, frozenset(unseen))


@dataclass(frozen=True)
class TorchSource(NetworkSource):
    """Runs a torch network on the windows that `NetworkSource` cuts. The way in is `forward_all`."""

    method: Method
    network: nn.Module
    device: torch.device
    ood_branch: OodBranch | None = None  # of a model tuned for corrupted images
    frozen_copy: tuple[nn.Module, nn.Module] | None = None  # `network`, and the copy that `frozen` made of it
    fallbacks: int = 0  # how many of _FALLBACKS are in use, after the device ran out of memory
    novelty_bank: NoveltyBank | None = None  # fitted to the features of the network as it is
    kept_folds: tuple[KeptFold, ...] = ()  # of the cross-fitting that its promises rest on

    stored_as = "model"

    @property
    def multiple(self) -> tuple[int, ...]:
        return padded_shape((1,) * self.plan.input.network_ndim, self.plan)

    @property
    def workspace(self) -> Workspace:
        """Where maps are blended. Not on Apple's GPU, which shares the main memory and can't resample volumes."""
        return Workspace() if self.device.type in ("cpu", "mps") or self.fallbacks else DeviceWorkspace(self.device)

    @property
    def batch_pixels(self) -> int:
        if self.fallbacks == len(_FALLBACKS):
            return 1
        return super().batch_pixels if self.device.type in ("cpu", "mps") else _GPU_BATCH_PIXELS

    @contextmanager
    def running(self) -> Iterator[int]:
        """Only the calling thread may use a GPU."""
        with super().running() as threads, full_precision(self.device):
            yield min(threads, torch.get_num_threads()) if self.device.type == "cpu" else 1

    def maps_of_group(self, images: list[np.ndarray], grids: Sequence[Geometry | None]) -> Iterator[CaseMaps]:
        """If the device runs out of memory, go on with the next of `_FALLBACKS`."""
        cases = super().maps_of_group(list(images), grids)
        try:
            while images:
                with torch.inference_mode():
                    ready = [next(cases)]
                del images[0]
                yield ready.pop()  # so that nothing here holds on to it
        except RuntimeError as error:
            if not is_out_of_memory(error) or self.fallbacks == len(_FALLBACKS):
                raise
        if images:  # outside the handler, whose traceback holds the tensors
            log.info("The device's memory is short for an image, so %s.", _FALLBACKS[self.fallbacks])
            yield from replace(self, fallbacks=self.fallbacks + 1).maps_of_group(images, grids[-len(images) :])

    def at_site(self, study: CheckedStudy, cases: list[Case], familiar: bool, seconds: float) -> "TorchSource":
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

    def of_kept_fold(self, number: int) -> "TorchSource":
        network = deepcopy(self.first_network)
        network.load_state_dict(self.kept_folds[number].weights)
        return replace(self, network=network, ood_branch=None, frozen_copy=None, novelty_bank=None, kept_folds=())

    def with_ood_branch(self, seed: int = 0) -> "TorchSource":
        """Return a copy with a new out-of-distribution branch, which changes no map until it is tuned."""
        with torch.no_grad(), full_precision(self.device), torch.random.fork_rng(devices=[]):
            _, features = self.first_network.eval()(place_images(torch.from_numpy(self.example_window()), self.device))
            torch.default_generator.manual_seed(seed)
            branch = OodBranch(self.plan.input.network_ndim, [level.shape[1] for level in features])
        return replace(self, ood_branch=place_network(branch, self.plan.input.network_ndim, self.device))

    def features(self, window: np.ndarray) -> list[Tensor]:
        """Return the encoder's features of a (1, C, *spatial) window, from fine to coarse."""
        with torch.no_grad(), full_precision(self.device):
            return _members(self._inference_network)[0].eval()(place_images(torch.from_numpy(window), self.device))[1]

    @property
    def first_network(self) -> nn.Module:
        """The network, or the first one of folds that are shipped together."""
        return _members(self.network)[0]

    def fold(self, number: int) -> "TorchSource":
        return replace(self, network=_members(self._inference_network)[number], frozen_copy=None)

    @property
    def _inference_network(self) -> nn.Module:
        return self.frozen_copy[1] if self.frozen_copy and self.frozen_copy[0] is self.network else self.network

    def frozen(self) -> "TorchSource":
        """Return a copy for inference, with batch normalisation folded in, and in bf16 if the plan asks for it."""
        with full_precision(self.device):
            probe = place_images(torch.from_numpy(self.example_window()), self.device)
            copies = [folded(member, probe) for member in _members(self.network.eval())]
        if self.plan.training.predict_bf16 and describe(self.device).precision == "bf16":
            copies = [Bf16(member).eval() for member in copies]
        copy = Folds(copies) if len(copies) > 1 else copies[0]
        return replace(self, frozen_copy=(self.network, place_network(copy, self.plan.input.network_ndim, self.device)))

    def forward(self, window: np.ndarray) -> Outputs:
        in_main_memory = replace(self, fallbacks=1)
        return in_main_memory.forward_all([window])[0]

    def forward_all(self, windows: Sequence[np.ndarray]) -> list[Outputs]:
        if self.network.training:
            self.network.eval()
        with torch.inference_mode(), full_precision(self.device):
            inputs = place_images(torch.from_numpy(np.concatenate(windows)), self.device)
            by_task, moments = self._run(self._inference_network, inputs, self._in_slabs)
        from_torch = self.workspace.from_torch
        arrays = [{name: from_torch(values) for name, values in maps.items()} for maps in by_task]
        levels = [from_torch(level) for level in moments]
        outputs = []
        for index in range(len(windows)):
            window_maps = [{name: values[index, None] for name, values in maps.items()} for maps in arrays]
            outputs.append((window_maps, [level[index] for level in levels]))
        return outputs

    def outputs(self, inputs: Tensor) -> Outputs:
        """Return the maps and feature moments of one window as tensors, for tracing to ONNX."""
        by_task, moments = self._run(self.network, inputs, lambda out: [one.named() for one in self.method.maps(out)])
        return by_task, [level[0] for level in moments]

    def _in_slabs(self, output: Tensor) -> list[dict[str, Tensor]]:
        """Turn the network's output into maps, on a CPU in slabs that fit its cache."""
        count, channels, *shape = output.shape
        whole: list[dict[str, Tensor]] = [{} for _ in self.tasks]
        for slab in slabs(shape, count * channels) if self.device.type == "cpu" else [slice(None)]:
            for maps, batch in zip(whole, self.method.maps(output[:, :, slab], self.fusion), strict=True):
                for name, values in batch.named().items():
                    if name not in maps:
                        maps[name] = torch.empty(*values.shape[:2], *shape, dtype=torch.float32, device=output.device)
                    maps[name][:, :, slab] = values
        return whole

    def _run(self, network: nn.Module, inputs: Tensor, maps_of: Callable[[Tensor], list[dict[str, Tensor]]]) -> Outputs:
        """Run a batch through the network, or through each fold's. `maps_of` turns an output into each task's maps."""
        first, *others = _members(network)
        output, features = first(inputs)
        by_task = maps_of(output)
        for count, member in enumerate(others, start=2):
            for mean, maps in zip(by_task, maps_of(member(inputs)[0]), strict=True):
                for name, values in maps.items():
                    mean[name] = mean[name] + (values - mean[name]) / count
        if self.ood_branch:
            shift = self.ood_branch(features, output.shape[2:])
            for maps in by_task:
                maps["epistemic"] = shifted(maps["epistemic"], shift)
        if self.novelty_bank:
            novelty = self.novelty_bank(features, output.shape[2:])
            for index, maps in enumerate(by_task):
                maps["novelty"] = novelty.clone() if index else novelty  # as each task's maps are changed in place
        levels = (level[:, :MOST_CHANNELS].flatten(2).float() for level in features)
        return by_task, [torch.stack([values.mean(2), values.square().mean(2)], 1) for values in levels]


def _members(network: nn.Module) -> list[nn.Module]:
    return list(network) if isinstance(network, Folds) else [network]
