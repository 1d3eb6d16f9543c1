"""The speed of training: the loop against the bare network, and the time to the first step. Keep the machine idle.

    python benchmarks/training_speed.py DATA [--sets lidc cells] [--earlier SRC] [--only loop|start]

SRC is the `src` folder of an earlier version, whose start is timed beside this one's.
"""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import psutil
from sets import command_of, flags, hardware, manifest, table

import trustseg

MINUTES = 0.75  # for the loop and the bare passes together
TURN = 10  # steps of the loop, after which the bare network takes the same batches
PARTS = ("batch", "loss", "optimiser", "validation", "checkpoints", "the rest")


def loop_times(data, name, device="cpu", minutes=MINUTES):
    """The ms of a step, of the bare passes, and of each of PARTS. On a GPU, a part is only the time to queue it.

    The loop and the bare passes take turns, so that whatever else slows the machine slows both.
    On one core, only processor time counts.
    """
    import torch
    from fitting import Bench

    from trustseg.evidence.fused_loss import _Sums
    from trustseg.runtime.device import autocast, place_images
    from trustseg.runtime.parallel import processors
    from trustseg.training import loop
    from trustseg.training.checkpoint import State
    from trustseg.training.stepping import Stepper

    now = time.process_time if processors() == 1 and device == "cpu" else time.perf_counter
    seconds, batches, bare, stamps, device = Counter(), [], [], [], torch.device(device)
    wait = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize

    def timed(part, function):
        def call(*arguments):
            started = now()
            result = function(*arguments)
            seconds[part] += (now() - started) * bool(stamps)
            if part == "batch":
                batches.append(place_images(result.images, device))
            return result

        return call

    def bare_passes(state):
        network = bare[0] if bare else copy.deepcopy(state.source.network).train()
        bare[:] = [network]
        for images in batches:
            network.zero_grad()
            with autocast(device, state.source.plan.training.precision):
                output = network(images)[0]
            output.backward(output.detach())
        batches.clear()
        wait(device)

    def watch(state):
        """The first turn only warms both up."""
        if state.position.step % TURN == 0 or state.position.progress >= 1:
            wait(device)
            timed("bare", bare_passes)(state)
            stamps.append(now())

    parts = {
        "batch": [(loop, "training_batch")],
        "loss": [(_Sums, "forward"), (_Sums, "backward")],
        "optimiser": [(Stepper, "_update")],
        "validation": [(loop, "validate")],
        "checkpoints": [(State, "save")],
    }
    with ExitStack() as patches:
        for part, places in parts.items():
            for owner, attribute in places:
                patches.enter_context(mock.patch.object(owner, attribute, timed(part, getattr(owner, attribute))))
        steps = Bench(data, name, device).train({"training": {"minutes": minutes}}, watch).position.step - TURN
    whole = stamps[-1] - stamps[0] - seconds["bare"]
    figures = [whole, seconds["bare"], *(seconds[part] for part in parts), whole - seconds.total()]
    return [1000 * each / steps for each in figures]


def loop_row(data, name):
    times = loop_times(data, name)
    return [name, f"{times[0] / times[1]:.2f}", *(f"{each:.1f}" for each in times)]


def start_cost(source, study):
    """Until the checkpoint that follows the first step. Processor time and memory are those of all its processes."""
    with tempfile.TemporaryDirectory() as folder:
        train = command_of(source, "train", *study, "--epochs", 10, "--out", folder)
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(**train, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while not Path(folder, "checkpoint.safetensors").exists():
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, train["args"])
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.1)
        seconds, busy = time.perf_counter() - started, sum(process.cpu_times()[:4])
        process.kill()
        process.wait()
    return seconds, busy, peak / 2**20


def start_row(label, source, study):
    seconds, busy, peak = start_cost(source, study)
    return [label, f"{seconds:.1f}", f"{busy:.1f}", f"{peak:.0f}"]


def import_row():
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch, timm; os._exit(0)"], check=True)
    return ["`import torch, timm` alone", f"{time.perf_counter() - started:.1f}", "", ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["lidc", "cells"], help="The start is timed on the first.")
    parser.add_argument("--earlier", type=Path, metavar="SRC")
    parser.add_argument("--only", choices=["loop", "start"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRUSTSEG_CACHE"], name = cache, options.sets[0]
        if options.only != "loop":
            study, own = [str(manifest(options.data, name)), *flags(name)], Path(trustseg.__file__).parents[1]
            runs = {"the earlier version": options.earlier, "the first time": own, "the second time": own}
            rows = [start_row(label, source, study) for label, source in runs.items() if source]
            print(table([f"{name}, to the first step", "s", "processor s", "MiB"], [*rows, import_row()]), flush=True)
        if options.only != "start":
            rows = [loop_row(options.data, name) for name in options.sets]
            print(table([hardware(), "loop / bare", "ms a step", "bare passes", *PARTS], rows))


if __name__ == "__main__":
    main()
