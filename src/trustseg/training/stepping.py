"""One step of the optimiser, which reads nothing back from the device, so that a GPU never runs out of work."""

import logging
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.errors import InputError
from trustseg.runtime.device import autocast, is_out_of_memory, place_images
from trustseg.training.batches import Batch, layouts
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Learner
from trustseg.training.distributed import Processes
from trustseg.training.marginal_loss import marginalised
from trustseg.training.shards import Shards
from trustseg.transforms.preprocess import POSITION_CHANNELS

log = logging.getLogger(__name__)

LossOf = Callable[[Tensor, Tensor, float], Tensor]

LEAST_IN_PART = 2  # cases in a part of a batch: batch normalisation fails on one
_RUNS_APART, _PROCESSES_APART = 0x85EBCA6B, 0x9E3779B1


class Stepper:
    """A batch goes through the network in parts, whose gradients add up, for `shards` or for lack of room."""

    def __init__(self, learner: Learner, train: Cache, processes: Processes, shards: Shards | None = None) -> None:
        self._shards = shards
        self._learner = learner
        self._processes = processes
        self._plan = learner.source.plan.training
        self._parameters = list(learner.source.network.parameters())
        if not learner.source.method.head_rows() and any(train[index].unlabelled for index in range(len(train))):
            raise InputError(
                f"The method {learner.source.plan.method.name} can't learn from a study that lacks a class.",
                "Outline every class in every study, or use the default method.",
            )
        self.parts = len(shards.networks) if shards else 1
        if processes.launch.size > 1:
            self._rehearse()
        self._loss_of = processes.stepper(learner.source)

    def step(self, batch: Batch, progress: float) -> Tensor:
        """The loss, on the device. It is NaN if the step was skipped because it, or its gradient, was not finite."""
        learner, size = self._learner, self._processes.launch.size
        passes = self._fitting_passes if size == 1 else self._passes
        loss = self._processes.mean(passes(self._loss_of, batch, len(batch.names) // size, progress))
        learner.scaler.unscale_(learner.optimiser)
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        finite = (loss + norm).isfinite()  # alike in all processes
        self._update(gradients, ((norm + 1e-6) / (self._plan.clip_gradient or math.inf)).clamp(min=1), finite)
        learner.scaler.update()
        return loss if learner.scaler.is_enabled() else loss.where(finite, math.nan)  # the scaler expects overflows

    def _update(self, gradients: list[Tensor], excess: Tensor, finite: Tensor) -> None:
        """The fused optimiser divides the gradients and skips a step by itself, as it does for torch's GradScaler."""
        optimiser = self._learner.optimiser
        if optimiser.defaults["fused"]:
            vars(optimiser).update(grad_scale=excess, found_inf=(~finite).float())
            optimiser.step()
        elif finite:
            torch._foreach_div_(gradients, excess)
            optimiser.step()

    def _passes(self, loss_of: LossOf, batch: Batch, fewest: int, progress: float) -> Tensor:
        """`fewest` is the least number of cases that a process has, since all must take the same number of passes."""
        learner, source = self._learner, self._learner.source
        count = max(min(self.parts, fewest // LEAST_IN_PART), 1)
        parts = [slice(indices[0], indices[-1] + 1) for indices in np.array_split(range(len(batch.images)), count)]

        def forward(network: nn.Module, loss_of: LossOf, part: slice) -> Tensor:
            images = place_images(batch.images[part], source.device)
            with (
                autocast(source.device, self._plan.precision),
                marginalised(network, source.method, batch.unlabelled[part]),
            ):
                return loss_of(images, batch.masks[part], progress) / count

        learner.optimiser.zero_grad()
        if self._shards:
            pairs = zip(self._shards.networks, parts, strict=False)
            losses = self._shards.backward(
                [partial(forward, network, partial(source.method.step, network), part) for network, part in pairs]
            )
        else:
            losses = []
            for part in parts:
                loss = forward(source.network, loss_of, part)
                learner.scaler.scale(loss).backward()
                losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _fitting_passes(self, loss_of: LossOf, batch: Batch, fewest: int, progress: float) -> Tensor:
        while True:
            try:
                return self._passes(loss_of, batch, fewest, progress)
            except RuntimeError as error:
                if not is_out_of_memory(error) or self._shards or self.parts >= fewest // LEAST_IN_PART:
                    raise
            self.parts = min(2 * self.parts, fewest // LEAST_IN_PART)
            if self._processes.launch.size == 1:
                self._say_parts(len(batch.images))

    def _say_parts(self, cases: int) -> None:
        message = "A batch of %d doesn't fit in the device's memory, so it now goes through the network %d at a time."
        log.warning(message, cases, math.ceil(cases / self.parts))

    def _rehearse(self) -> None:
        """Settle the parts beforehand: a process that tried again within a step would leave the others waiting."""
        source, size = self._learner.source, self._processes.launch.size
        inputs, heads = source.plan.input, sum(len(task.raters) for task in source.tasks)
        buffers = [buffer.clone() for buffer in source.network.buffers()]
        source.network.train()
        for sides, count in layouts(source.plan, size):
            cases = max(math.ceil(count / size), LEAST_IN_PART)
            images = torch.randn(
                cases, inputs.network_channels + POSITION_CHANNELS * inputs.position, *sides, device=source.device
            )
            batch = Batch(images, images.new_zeros((cases, heads, *sides), dtype=torch.uint8), (), ())
            self._fitting_passes(lambda *given: source.method.step(source.network, *given), batch, cases, 0.5)
        restore(source.network, buffers)
        self.parts = int(self._processes.largest(self.parts)[0])
        if self.parts > 1 and self._processes.launch.leads:
            self._say_parts(math.ceil(self._plan.batch / size))


def shard_count(learner: Learner, processes: Processes) -> int:
    """Into how many parts threads split a batch. A GPU needs none, and torchrun's processes split it themselves."""
    plan = learner.source.plan.training
    by_threads = learner.source.device.type == "cpu" and processes.launch.size == 1 and plan.precision != "fp16"
    return min(plan.shards, plan.batch // LEAST_IN_PART) if by_threads else 1


def restore(network: nn.Module, buffers: list[Tensor]) -> None:
    for buffer, kept in zip(network.buffers(), buffers, strict=True):
        buffer.copy_(kept)


def seed_step(seed: int, step: int, rank: int = 0) -> None:
    """Seed torch for one step, so that dropout survives a resume. The CPU reads only a seed's lowest 32 bits."""
    accelerated = torch.cuda.is_initialized() or torch.backends.mps.is_available()
    set_seed = torch.manual_seed if accelerated else torch.default_generator.manual_seed  # which is far quicker
    set_seed((seed * _RUNS_APART + rank * _PROCESSES_APART + step) % 2**32)
