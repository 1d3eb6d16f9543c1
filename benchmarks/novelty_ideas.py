"""Other designs of the novelty map, on one network. Choose by the pasted photos; the anomalies are only reported.

python benchmarks/novelty_ideas.py DATA MODEL
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from novelty_map import object_sets
from sets import manifest, table
from torch.nn import functional

import trustseg
from trustseg.inference import novelty_fitting
from trustseg.io.read import from_array
from trustseg.metrics import anomaly_scores
from trustseg.networks.build import padded_shape
from trustseg.networks.novelty_bank import cells
from trustseg.study.checks.inspection import inspect
from trustseg.study.roles import assign_roles
from trustseg.transforms.foreign_objects import other_camera
from trustseg.transforms.preprocess import network_input, prepare

STEP = 3  # pixels between those that are scored
RNG = np.random.default_rng(0)


def varied(image, plan):
    array = prepare(image, plan)
    return other_camera(array, RNG) if RNG.random() < 0.6 else array


def coarsest(features, level):
    return cells(features[level : level + 1], 0)


# What each replaces, while the bank is fitted and read.
BANKS = {
    "as shipped": {},
    "512 prototypes": {"inference.novelty_fitting._PROTOTYPES": 512},
    "a bank of zoomed and tinted images": {"inference.novelty_fitting.prepare": varied},
    "the coarsest level alone": {"inference.novelty_fitting.cells": coarsest, "networks.novelty_bank.cells": coarsest},
}
READ_OUTS = {
    "": lambda own: own,
    ", smoothed twice": lambda own: functional.avg_pool2d(own, 3, 1, 1, count_include_pad=False),
    ", over the image's median": lambda own: own / own.median(),
}


def seen(source, array, mask):
    image = prepare(from_array(array, 2, 3), source.plan.input)
    size = padded_shape(image.shape[1:], source.plan)
    return source.features(network_input(image, (0, 0), size, source.plan.input)[None]), size, mask


def auroc(cases, bank, read_out):
    maps = []
    for features, size, mask in cases:
        whole = functional.interpolate(read_out(bank.distances(features)), size, mode="bilinear")[0, 0].numpy()
        maps.append(whole[: mask.shape[0] : STEP, : mask.shape[1] : STEP])
    return anomaly_scores(maps, [mask[::STEP, ::STEP] for *_, mask in cases])[0]


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    source = trustseg.load(arguments.model).source
    study, rows = inspect(manifest(arguments.data, "streets"), source.plan.data).study, []
    sets = {name: [seen(source, *pair) for pair in own] for name, own in object_sets(arguments.data, True).items()}
    for name, changes in BANKS.items():
        with ExitStack() as stack:
            for target, value in changes.items():
                stack.enter_context(patch(f"trustseg.{target}", value))
            bank = novelty_fitting.with_novelty_map(source, study, assign_roles(study)).novelty_bank
            for suffix, read_out in READ_OUTS.items() if not changes else [("", READ_OUTS[""])]:
                rows.append([name + suffix, *(auroc(cases, bank, read_out) for cases in sets.values())])
    print(table(["AUROC", *sets], rows))


if __name__ == "__main__":
    main()
