"""What `launches.launch` runs in each process."""

import errno
import itertools
import os
import pkgutil
import signal
from importlib.util import find_spec
from unittest import mock

import torch
from launches import loopback_store
from safetensors.torch import save_file
from torch.distributed import run as torchrun

from trustseg.cli import terminal
from trustseg.cli.commands import app
from trustseg.methods.tms import Tms
from trustseg.plan.heads import assign_heads
from trustseg.runtime.launch import current_launch
from trustseg.study.roles import assign_roles
from trustseg.training.batches import training_batch
from trustseg.training.distributed import joined
from trustseg.training.loop import Loop
from trustseg.training.new_network import new_source
from trustseg.training.run import decode
from trustseg.training.stepping import seed_step

CPU = torch.device("cpu")
TRAINING_MODE = "trustseg.training.loop._training_mode"


def command(words, mishap=None):
    """`mishap` is (rank, function, call, what): a signal or a full disk meets that process at that call."""
    terminal._SECONDS_TO_YIELD = 0
    if mishap and mishap[0] == current_launch().rank:
        _, name, when, what = mishap
        function, calls = pkgutil.resolve_name(name), itertools.count(1)

        def unlucky(*arguments, **options):
            if next(calls) == when:
                if what == "full disk":
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                for kind in what:
                    signal.raise_signal(kind)
            return function(*arguments, **options)

        mock.patch(name, unlucky).start()
    app([str(word) for word in words])


def frozen_norms(network, step=0):
    """On a CPU each process has its own batch statistics, so only without them do several equal one."""
    for module in network.train().modules():
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            module.eval()


def command_with_frozen_norms(*arguments):
    with mock.patch(TRAINING_MODE, frozen_norms):
        command(*arguments)


def command_that_averages(words, folder):
    """Each process notes its learning rate at every step."""
    rates, step = [], Loop._step

    def noting(loop):
        step(loop)
        rates.append(loop.learner.optimiser.param_groups[0]["lr"])

    with (
        mock.patch("trustseg.training.averaging.LEAST_STEPS_BEFORE", 2),
        mock.patch.object(Loop, "_step", noting),
    ):
        try:
            command(words)
        finally:
            torch.save(rates, folder / f"rates-{current_launch().rank}.pt")


def under_torchrun(size, words):
    store = loopback_store()  # torchrun finds this server on its port, and uses it
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        del os.environ[name]
    place = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", store.port]
    program = ["--start-method", "fork", "--run-path", find_spec("trustseg.__main__").origin]  # as -m, less the imports
    torchrun.main([str(word) for word in ("--nproc-per-node", size, *place, *program, *words)])


def one_step(study, plan, folder, processes):
    """The loss, the gradients and the buffers of a step, with batch normalisation frozen."""
    source = new_source(plan, assign_heads(study), CPU)
    train, _ = decode(study, assign_roles(study), plan, folder, lambda *_: None)
    batch = training_batch(train, plan, 0, CPU, processes.launch.rank, processes.launch.size)
    frozen_norms(source.network)
    step = processes.stepper(source)
    with torch.autocast("cpu", enabled=plan.training.precision == "bf16"):
        loss = step(batch.images, batch.masks, 0.5)
    loss.backward()
    gradients = {name: value.grad for name, value in source.network.named_parameters() if value.grad is not None}
    found = {"loss": processes.mean(loss).detach(), **gradients, **dict(source.network.named_buffers())}
    return {name: value.contiguous() for name, value in found.items()}


def steps(runs, folder):
    with joined(current_launch(), CPU) as processes:
        for name, run in runs.items():
            save_file(one_step(*run, folder, processes), folder / f"{name}-{processes.launch.rank}.safetensors")


def short_of_memory(words):
    """The second process has room for two cases. Each says which file holds its cache, and its passes' sizes."""
    sizes, loss, run = set(), Tms.loss, Loop.run

    def short(method, output, masks, progress):
        if current_launch().rank and len(output) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        sizes.update([len(output)] * (output.requires_grad and bool(masks.any())))
        return loss(method, output, masks, progress)

    def telling(loop):
        run(loop)
        os.write(1, f"[file {loop.train._address[2].st_ino}, passes of {sorted(sizes)}]\n".encode())

    with mock.patch.object(Tms, "loss", short), mock.patch.object(Loop, "run", telling):
        command(words)


def hurried(words):
    """Only steps take time: two seconds on the first process's clock, and an hour on the others'."""
    now = [1000.0]

    def slow(*arguments):
        now[0] += 3600 if current_launch().rank else 2
        seed_step(*arguments)

    with (
        mock.patch("time.monotonic", lambda: now[0]),
        mock.patch("trustseg.cli.STARTED", now[0]),
        mock.patch("trustseg.training.loop.seed_step", slow),
    ):
        command(words)
