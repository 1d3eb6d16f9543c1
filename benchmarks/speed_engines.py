"""Ways to run a network on a CPU: the processor time of each, and what bf16 does to the scores on val.

OMP_NUM_THREADS=1 python benchmarks/speed_engines.py DATA lidc=MODEL cells=MODEL hearts=MODEL
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sets import hardware, manifest, part_of, rated_cases, table
from speed_data import images

import trustseg
from trustseg.inference.onnx.graph import convert
from trustseg.metrics.overlap import dice, soft_dice
from trustseg.runtime.device import place_images
from trustseg.runtime.memory import reuse_freed_memory
from trustseg.study.checks.inspection import inspect
from trustseg.trust.settings import Request
from trustseg.votes import majority

CASES = {"lidc": 120, "cells": 19, "hearts": 6}
WINDOWS = 8


def in_precision(source, bf16):
    training = source.plan.training.model_copy(update={"predict_bf16": bf16})
    return replace(source, plan=source.plan.model_copy(update={"training": training})).frozen()


def milliseconds(work):
    """For a window: the least of some runs, after those in which torch's compiler warms up."""
    times = []
    for _ in range(6):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return f"{1000 * min(times[2:]) / WINDOWS:.1f}"


@torch.no_grad()
def engine_rows(source):
    exact, quick, exported = in_precision(source, False), in_precision(source, True), convert(source, "the model")[0]
    shape = (WINDOWS, source.noise().shape[1], *source.plan.training.tile)
    batch = place_images(torch.randn(shape), source.device)
    fused = torch.jit.optimize_for_inference(torch.jit.trace(exact.faster[1], batch))
    windows = [window[None].contiguous().numpy() for window in batch]
    works = {
        "The network in float32, one by one": lambda: [exact.faster[1](window[None]) for window in batch],
        "In a batch": lambda: exact.faster[1](batch),
        "In a batch, with oneDNN's fusion": lambda: fused(batch),
        "In a batch, in bf16": lambda: quick.faster[1](batch),
        "With its maps: ONNX Runtime, one by one": lambda: exported.forward_all(windows),
        "With its maps: a batch in float32": lambda: exact.forward_all(windows),
        "With its maps: a batch in bf16": lambda: quick.forward_all(windows),
    }
    return [[label, milliseconds(work)] for label, work in works.items()]


def score_row(data, name, model, work):
    val = images(data, name, "val")
    chosen = set(val[:: max(len(val) // CASES[name], 1)][: CASES[name]])
    part = part_of(manifest(data, name), work / "val.csv", lambda row: "val" * (data / name / row["image"] in chosen))
    study = inspect(part, model.reading).study
    cases, scores = list(rated_cases(study, study.cases)), []
    for source in (in_precision(model.source, bf16) for bf16 in (False, True)):
        for (image, masks), raw in zip(cases, source.maps(image for image, _ in cases), strict=True):
            one = model.assess(image, raw, Request())
            overlaps = soft_dice(one.probability, masks), dice(one.mask, majority(masks, len(one.classes)))
            scores.append([*overlaps, one.expected_dice, one.novelty])
    exact, quick = np.reshape(scores, (2, len(cases), -1))
    pairs = zip(np.nanmean(quick - exact, 0), np.nanmax(np.abs(quick - exact), 0), strict=True)
    return [name, len(cases), *(f"{mean:+.4f} ({most:.3f})" for mean, most in pairs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", metavar="SET=MODEL", help="The first is timed.")
    options = parser.parse_args()
    reuse_freed_memory()
    models = {name: trustseg.load(folder, device="cpu") for name, folder in (own.split("=") for own in options.models)}
    print(table([hardware(), "ms a window"], engine_rows(next(iter(models.values())).source)), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as work:
        rows = [score_row(options.data, name, model, Path(work)) for name, model in models.items()]
    print(table(["bf16 less float32: mean (largest)", "Cases", "Soft Dice", "Dice", "Expected Dice", "Novelty"], rows))


if __name__ == "__main__":
    main()
