"""Speed beside the TMS paper's recipe and an ensemble, in one run. Keep the machine idle meanwhile.

    python benchmarks/speed_paper.py DATA [--sets cells lidc] [--compile]

Weights play little part in the time, so the models are trained for a minute or less, and the paper's not at all.
"""

import argparse
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from fitting import Bench
from sets import hardware, table

from trustseg import evidence
from trustseg.evidence.losses import likelihood_loss
from trustseg.io.read import read_image
from trustseg.networks.batch_norm_folding import folded
from trustseg.networks.build import padded_shape
from trustseg.plan.config import combine
from trustseg.plan.presets import PRESETS
from trustseg.runtime.device import autocast, place_images
from trustseg.training.batches import training_batch
from trustseg.training.new_network import new_source
from trustseg.transforms.preprocess import network_input, prepare

CPU = torch.device("cpu")
MINUTES = 1  # in a shorter run, the eight validations would weigh far more than they do for a user
PAPER_BATCH = 2  # its 16 would take half a minute a step


def seconds(work, repeats=15):
    """The median, after a run to warm up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


def printed_loss(opinions, masks):
    """Equations 4, 5, 9 and 11 of the TMS paper, rater by rater, with nothing simplified."""
    total = 0
    for own, mask in zip(opinions.unbind(1), masks.unbind(1), strict=True):
        alpha, truth = own + 1, torch.nn.functional.one_hot(mask, own.shape[1]).movedim(-1, 1)
        strength, misleading = alpha.sum(1, keepdim=True), truth + (1 - truth) * alpha
        left = misleading.sum(1, keepdim=True)
        entropy = (truth * (strength.digamma() - alpha.digamma())).sum(1)
        divergence = left.lgamma()[:, 0] - torch.tensor(float(own.shape[1])).lgamma() - misleading.lgamma().sum(1)
        divergence = divergence + ((misleading - 1) * (misleading.digamma() - left.digamma())).sum(1)
        mean, axes = alpha / strength, (0, 2, 3)
        dice = 1 - (2 * (mean * truth).sum(axes) + 1e-5) / (mean.sum(axes) + truth.sum(axes) + 1e-5)
        total = total + (entropy + 0.1 * divergence).mean() + 0.1 * dice.mean()
    return total


def loss_rows():
    opinions = (3 * torch.randn(4, 6, 2, 256, 256)).exp().requires_grad_()
    masks = torch.randint(2, (4, 6, 256, 256))
    torch.testing.assert_close(printed_loss(opinions, masks), evidence.tms_loss(opinions, masks), rtol=1e-3, atol=0)
    default = partial(likelihood_loss, masks=masks.byte(), kl_weight=0.02, dice_weight=0.5)
    losses = (partial(printed_loss, masks=masks), default, partial(evidence.tms_loss, masks=masks))
    printed, ours, same = (seconds(lambda loss=loss: loss(opinions).backward(), 7) for loss in losses)
    return [
        ["formulas as printed / the default loss, 6 raters", printed, ours],
        ["formulas as printed / tms_loss", printed, same],
    ]


def forward(source, image):
    """The network alone, on the image as it takes it, with batch normalisation folded in as for prediction."""
    prepared = prepare(image, source.plan.input)
    window = network_input(prepared, (0, 0), padded_shape(prepared.shape[1:], source.plan), source.plan.input)
    inputs = place_images(torch.from_numpy(window)[None], CPU)
    return partial(torch.inference_mode()(folded(source.network.eval(), inputs)), inputs)


def paper_step(source):
    optimiser, shape = torch.optim.Adam(source.network.train().parameters()), source.plan.training.patch
    images, heads = torch.randn(PAPER_BATCH, 3, *shape), sum(len(task.raters) for task in source.tasks)
    masks = torch.randint(2, (PAPER_BATCH, heads, *shape))

    def step():
        optimiser.zero_grad()
        printed_loss(source.method.evidence(source.network(images)[0])[0], masks).backward()
        optimiser.step()

    return step


def bare_step(network, images, plan):
    network.zero_grad()
    with autocast(CPU, plan.training.precision):
        output = network(images)[0]
    output.backward(output.detach())


def compile_row(bench, name):
    plan = bench.plan({})
    network = new_source(plan, bench.tasks, CPU).network.train()
    images = place_images(training_batch(bench.caches(plan)[0], plan, 1, CPU).images, CPU)
    plain, compiled = (partial(bare_step, own, images, plan) for own in (network, torch.compile(network)))
    started = time.perf_counter()
    compiled()
    label = f"{name}, bare forward and backward / after {time.perf_counter() - started:.0f} s of torch.compile"
    return [label, seconds(plain), seconds(compiled)]


def loop_seconds(bench):
    """Of a step in the whole loop."""
    stamps = []
    state = bench.train({"training": {"minutes": MINUTES}}, lambda state: stamps.append(time.perf_counter()))
    return state, (stamps[-2] - stamps[0]) / (len(stamps) - 2)


def set_rows(bench, name):
    random_start = {"network": {"pretrained": False}}
    settings = combine(PRESETS["paper-lidc" if name == "lidc" else "paper-riga"], random_start)
    paper = new_source(bench.plan(settings), bench.tasks, CPU)
    ensemble = bench.train({"method": {"name": "ensemble"}, "training": {"minutes": MINUTES / 4}}).source
    state, step = loop_seconds(bench)
    model, image = bench.finish(state.source, 4, 0), read_image(bench.roles.choose[0].image)

    def everything(model):
        result = model.predict(image.array)
        return result.mask, result.probability, result.aleatoric, result.epistemic, result.expected_dice, result.sizes

    ours = seconds(partial(everything, model))
    plan, papers = state.source.plan, seconds(paper_step(paper), 2) / PAPER_BATCH
    patches = max(np.prod(prepare(image, plan.input).shape[1:]) / np.prod(plan.training.patch), 1)
    rows = {
        "training on an example: the paper's image / our patch": (papers, step / plan.training.batch),
        "the same, for as many patches as fill an image": (papers, patches * step / plan.training.batch),
        "the paper's forward / all our maps and scores": (seconds(forward(paper, image), 3), ours),
        "an ensemble's maps and scores / ours": (
            seconds(partial(everything, replace(model, source=ensemble.frozen()))),
            ours,
        ),
    }
    return [[f"{name}, {label}", *pair] for label, pair in rows.items()]


def start_row():
    commands = (["-m", "trustseg", "--help"], ["-c", "import torch"])
    runs = (partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True) for words in commands)
    return ["trustseg --help / import torch", *(seconds(run, 3) for run in runs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="*", default=["cells", "lidc"])
    parser.add_argument("--compile", action="store_true", help="Measure only what torch.compile would gain.")
    arguments = parser.parse_args()
    benches = ((Bench(arguments.data, name), name) for name in arguments.sets)
    if arguments.compile:
        rows = [compile_row(*bench) for bench in benches]
    else:
        rows = [*(row for bench in benches for row in set_rows(*bench)), *loss_rows(), start_row()]
    cells = [
        [label, f"{1000 * first:.1f}", f"{1000 * second:.1f}", f"{first / second:.2f}"] for label, first, second in rows
    ]
    print(table([hardware(), "ms", "ms", "ratio"], cells))


if __name__ == "__main__":
    main()
