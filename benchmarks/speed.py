"""The time of training and predicting, each beside a yardstick in the same run. Keep the machine idle meanwhile.

    python benchmarks/speed.py DATA WORK [--nnunet PYTHON] [--device cuda] [--parts loop maps hearts]

PYTHON is that of an environment with nnunetv2. Weights play little part in the time, so the models are trained for
under a minute. They are kept as WORK/model-SET, where you may put others.
"""

import argparse
import copy
import json
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from sets import READING, command, flags, hardware, manifest, part_of, read_rows, table

import trustseg
from trustseg.image import ImageRef
from trustseg.io.read import read_image
from trustseg.methods import with_defaults
from trustseg.networks.build import padded_shape
from trustseg.plan.heads import assign_heads
from trustseg.plan.measure import measure
from trustseg.plan.planner import make_plan
from trustseg.runtime.clock import Clock
from trustseg.runtime.device import autocast, describe, full_precision, place_images
from trustseg.runtime.memory import reuse_freed_memory
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import assign_roles
from trustseg.training import loop
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Learner
from trustseg.training.new_network import new_source
from trustseg.transforms.preprocess import network_input, prepare

MINUTES = 0.6  # of each model's training
MOST_CASES = {"train": 600, "val": 150}  # of that training, which would otherwise spend its time reading
IMAGES, TURNS = 64, 3  # for all maps and scores
TURN = 10  # steps of the training loop, after which the bare network takes the same batches


def images(data, name, *splits):
    rows = read_rows(manifest(data, name))
    return list(dict.fromkeys(data / name / row["image"] for split in splits for row in rows if row["split"] == split))


def brief_model(options, name):
    data, folder = options.data, options.work / f"model-{name}"
    if not (folder / "model.json").exists():
        chosen = set()
        for split, most in MOST_CASES.items():
            paths = images(data, name, split)
            chosen.update(paths[:: len(paths) // most + 1])
        part = part_of(
            manifest(data, name),
            options.work / f"{name}.csv",
            lambda row: row["split"] if data / name / row["image"] in chosen else "",
        )
        command("train", part, "--out", folder, "--minutes", MINUTES, "--device", options.device, *flags(name))
    return trustseg.load(folder, device=str(options.device))


def waited(work, device):
    """The seconds of `work`, with what it left the device to do."""
    started = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started


def bare_forward(source, paths):
    """The network alone, on one image after another as it takes them, with batch normalisation folded in."""
    plan, network, windows = source.plan, source.faster[1], []
    for image in (prepare(read_image(ImageRef((path,))), plan.input) for path in paths):
        window = network_input(image, (0, 0), padded_shape(image.shape[1:], plan), plan.input)
        windows.append(place_images(torch.from_numpy(window)[None], source.device))

    def forward():
        with torch.inference_mode(), full_precision(source.device):
            for window in windows:
                network(window)

    return forward


def all_maps_and_scores(model, paths):
    for one in model.predict_many(paths):
        _ = one.mask, one.probability, one.aleatoric, one.epistemic, one.expected_dice, one.sizes, one.decision


def step_times(data, name, device):
    """The ms of a step of the training loop, and of the bare network's forward and backward pass on the same batch.

    The two take turns, so that whatever else slows the machine slows both. The first turn only warms them up.
    """
    study = inspect(manifest(data, name), DataOptions(**READING[name])).study
    roles, tasks = assign_roles(study), assign_heads(study)
    settings = with_defaults({"training": {"minutes": MINUTES}}) | {"data": study.options.model_dump()}
    plan = make_plan(measure(study), len(roles.train), describe(device), settings)
    learner = Learner(new_source(plan, tasks, device), "")
    network, batches, turns = copy.deepcopy(learner.source.network).train(), [], []
    make_batch = loop.training_batch

    def recorded_batch(*arguments):
        batch = make_batch(*arguments)
        batches.append(place_images(batch.images, device))
        return batch

    def bare_passes():
        for batch in batches:
            network.zero_grad()
            with autocast(device, plan.training.precision):
                output = network(batch)[0]
            output.backward(output.detach())

    def after_step(*_):
        if len(batches) >= TURN:
            waited(lambda: None, device)
            turns.append((len(batches), waited(bare_passes, device), time.perf_counter()))
            batches.clear()

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(loop, "training_batch", recorded_batch):
        train, val = (Cache(study, cases, tasks, plan, Path(folder)) for cases in (roles.train, roles.choose))
        loop.Loop(learner, train, val, Path(folder), Clock(time.monotonic(), 60 * MINUTES), progress=after_step).run()
    counts, bare, ends = np.transpose(turns)
    steps, bare_seconds = counts[1:].sum(), bare[1:].sum()
    return 1000 * (ends[-1] - ends[0] - bare_seconds) / steps, 1000 * bare_seconds / steps


def loop_rows(options):
    for name in ("lidc", "cells"):
        yield f"{name}: a training step / the bare passes, ms", *step_times(options.data, name, options.device)


def map_rows(options):
    for name in ("lidc", "cells"):
        model = brief_model(options, name)
        paths = images(options.data, name, "test", "val", "train")[:IMAGES]
        works = partial(all_maps_and_scores, model, paths), bare_forward(in_float32(model.source), paths)
        turns = [[1000 * waited(work, options.device) / IMAGES for work in works] for _ in range(1 + TURNS)]
        yield f"{name}: all maps and scores / the bare forward pass in float32, ms", *np.median(turns[1:], 0)


def in_float32(source):
    training = source.plan.training.model_copy(update={"predict_bf16": False})
    return replace(source, plan=source.plan.model_copy(update={"training": training})).frozen()


def heart_rows(options):
    model, paths = brief_model(options, "hearts"), images(options.data, "hearts", "test")
    with tempfile.TemporaryDirectory() as out:
        seconds = waited(lambda: trustseg.predict(model, paths, out), options.device)
    theirs = {"not run": np.nan}
    if options.nnunet:
        script, work = Path(__file__).with_name("nnunet_speed.py"), options.work / "nnunet"
        words = [manifest(options.data, "hearts"), work, "--device", str(options.device)]
        subprocess.run([options.nnunet, script, *words], stdout=subprocess.DEVNULL, check=True)
        theirs = json.loads((work / "seconds.json").read_text())
    for configuration, yardstick in theirs.items():
        yield f"{len(paths)} hearts / nnU-Net, {configuration}, s", seconds, yardstick


def main():
    parts = {"loop": loop_rows, "maps": map_rows, "hearts": heart_rows}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--nnunet", type=Path, metavar="PYTHON")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    reuse_freed_memory()  # as a command does
    rows = [[*row, row[1] / row[2]] for part in options.parts for row in parts[part](options)]
    where = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else hardware()
    print(table([where, "trustseg", "Yardstick", "Ratio"], rows))


if __name__ == "__main__":
    main()
