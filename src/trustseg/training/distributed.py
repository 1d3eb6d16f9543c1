"""The processes that torchrun started for one training. `ALONE` is a training in one process."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, distributed
from torch.distributed import ProcessGroup

from trustseg.errors import InputError
from trustseg.inference.torch_source import TorchSource
from trustseg.runtime.launch import Launch, absent_processes
from trustseg.training.synchronised_step import shared_step, summed

# Reading, validating and calibrating may take the first process hours. One that dies is noticed at once all the same.
_TO_WAIT = timedelta(days=7)
_TO_MEET = timedelta(minutes=30)  # at the start, and within a step
_LOST = re.compile(r"gloo.*(Connection (closed|reset)|Broken pipe|Timed out|(Read|Write) error)", re.I | re.S)
_meetings = itertools.count()


@dataclass(frozen=True)
class Processes:
    launch: Launch = field(default_factory=Launch)
    waits: ProcessGroup | None = None  # gloo, for all that happens between steps
    steps: ProcessGroup | None = None  # NCCL on GPUs

    def share(self, value: Any = None) -> Any:
        """The first process's `value`. The others wait for it."""
        box = [value]
        if self.waits is not None:
            distributed.broadcast_object_list(box, 0, self.waits)
        return box[0]

    def gather(self, value: Any) -> list[Any]:
        """Every process's `value`."""
        values = [value] * self.launch.size
        if self.waits is not None:
            distributed.all_gather_object(values, value, self.waits)
        return values

    def largest(self, *values: float) -> list[float]:
        """The largest of each value among the processes."""
        if self.waits is None:
            return list(values)
        numbers = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(numbers, distributed.ReduceOp.MAX, self.waits)
        return numbers.tolist()

    def mean(self, value: Tensor) -> Tensor:
        return value if self.steps is None else summed(value, self.steps) / self.launch.size

    def stepper(self, source: TorchSource) -> Callable[[Tensor, Tensor, float], Tensor]:
        """From this process's images and masks, and the progress, to a loss whose gradient is the whole batch's."""
        if self.steps is None:
            return partial(source.method.step, source.network)
        self.largest(0)  # NCCL must not be the one that waits for the slowest to decode
        return shared_step(source, self.steps)


ALONE = Processes()


@contextmanager
def joined(launch: Launch, device: torch.device) -> Iterator[Processes]:
    """After an error nothing is taken down, as that could wait for the others: they notice when this process ends."""
    if launch.size == 1:
        yield ALONE
        return
    if device.type == "cuda":
        _take_gpu(launch, device)
    first_to_join = not distributed.is_initialized()  # a user's script may have done it
    if first_to_join:
        _meet(launch)
    try:
        waits = distributed.new_group(backend="gloo", timeout=_TO_WAIT)
        steps = distributed.new_group(backend="nccl" if device.type == "cuda" else "gloo", timeout=_TO_MEET)
        processes = Processes(launch, cast(ProcessGroup, waits), cast(ProcessGroup, steps))
        yield processes
        processes.largest(0)
    except RuntimeError as error:
        if not _LOST.search(str(error)):
            raise
        raise InputError(
            "Another process of this training has ended, or can't be reached.",
            "Fix what it reported, if anything. Then add --resume to go on from the last checkpoint.",
        ) from error
    for group in (None,) if first_to_join else (steps, waits):
        distributed.destroy_process_group(group)


def _take_gpu(launch: Launch, device: torch.device) -> None:
    gpus = torch.cuda.device_count()
    if device.index != launch.local_rank % gpus or int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > gpus:
        raise InputError(
            f"Each process needs a GPU of its own, and this machine shows {gpus}.",
            "Start at most that many with --nproc-per-node, and choose GPUs by CUDA_VISIBLE_DEVICES, not by --device.",
        )
    torch.cuda.set_device(device)


def _meet(launch: Launch) -> None:
    try:
        store, _, _ = next(distributed.rendezvous("env://", timeout=_TO_MEET))
        # torchrun's store outlives a restart, with the addresses of processes that are gone.
        prefix = f"trustseg/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_meetings)}"
        store = distributed.PrefixStore(prefix, store)
        distributed.init_process_group("gloo", store=store, rank=launch.rank, world_size=launch.size, timeout=_TO_MEET)
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().split("\n")[0]
        raise absent_processes(f"The {launch.size} processes of this training didn't meet: {cause}") from error
