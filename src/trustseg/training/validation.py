"""Scoring the network during training, on its own grid, and noticing a head that has no evidence for a class."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trustseg.inference.torch_source import TorchSource
from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.metrics.overlap import soft_dice
from trustseg.metrics.undefined import mean_of_defined
from trustseg.networks.build import padded_shape
from trustseg.plan.schema import Plan
from trustseg.runtime.device import autocast, place_images
from trustseg.training.batches import cut
from trustseg.training.cache import Cache, Cached
from trustseg.training.marginal_loss import marginalised
from trustseg.votes import took_part

LEAST_CASES = 4
_STACK = 96**3
_DEAD = 0.5  # evidence, which adds to a prior of 1
_WINDOWS_TO_TELL = 3


@dataclass(frozen=True)
class Validation:
    loss: float
    soft_dice: float
    standard_error: float  # of the soft Dice
    found_nothing: bool  # every prediction is empty or without evidence, though raters marked something
    cases: int
    dead: tuple[str, ...] = ()  # the heads and classes without evidence


@torch.inference_mode()
def validate(source: TorchSource, cache: Cache, count: int, seconds: float = math.inf) -> Validation:
    """Score the first `count` cases, or as many as `seconds` allow.

    A large one is judged on a tile around its structure, and a tile anywhere.
    """
    source.network.eval()
    losses, scores, marked, found, cases = [], [], False, False, 0
    peaks = []
    views = ((i, *view) for i in _in_time(count, seconds) for view in windows(cache[i], source.plan, i))
    for index, start, size in views:
        case, cases = cache[index], index + 1
        sides = size[-source.plan.input.network_ndim :]
        starts = [(start[0] + step, *start[1:]) for step in range(math.prod(size) // math.prod(sides))]
        pairs = (cut(case, corner, padded_shape(sides, source.plan), source.plan) for corner in starts)
        inputs, targets = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*pairs, strict=True))
        precision = source.plan.training.measuring_precision
        unlabelled = [case.unlabelled] * len(inputs)
        with autocast(source.device, precision), marginalised(source.network, source.method, unlabelled):
            output = source.network(place_images(inputs, source.device))[0].float()
        losses.append(float(source.method.loss(output, targets.to(source.device), 1.0)))
        if not output.isfinite().all():
            return Validation(np.nan, np.nan, 0.0, False, cases)
        peaks.append(peak_evidence(source.method, output, targets))
        box = tuple(slice(first, first + side) for first, side in zip(start, size, strict=True))
        all_maps = source.method.maps(output[..., *map(slice, sides)])
        for maps, panel in zip(all_maps, case.panels, strict=True):
            masks = case.masks[panel, *box]
            if len(masks) and took_part(masks).any():
                scores.append(soft_dice(maps.probability.transpose(0, 1).reshape(-1, *size).cpu().numpy(), masks))
            found = found or _finds_something(maps)
        marked = marked or bool(case.locations)
    error = float(np.std(scores) / np.sqrt(len(scores))) if scores else 0.0
    return Validation(
        float(np.mean(losses)), mean_of_defined(scores), error, marked and not found, cases, dead_heads(peaks)
    )


def _in_time(count: int, seconds: float) -> Iterator[int]:
    """The time runs from the second case, as the first also pays for setting up the device."""
    yield from range(min(count, 1))
    deadline = time.monotonic() + seconds
    yield from itertools.takewhile(lambda index: index < LEAST_CASES or time.monotonic() < deadline, range(1, count))


def window_size(case: Cached, plan: Plan) -> np.ndarray:
    """A tile, or a stack of slices of about the work of a 3D one."""
    tile = plan.training.tile
    return np.minimum(case.image.shape[1:], plan.input.on_grid(tile, max(_STACK // math.prod(tile), 1)))


def windows(case: Cached, plan: Plan, seed: int) -> Iterator[tuple[list[int], tuple[int, ...]]]:
    shape, size = np.array(case.image.shape[1:]), window_size(case, plan)
    centres = [case.locations[0][0] if case.locations else shape // 2]
    if shape.prod() > 2 * size.prod():
        centres.append(np.random.default_rng(seed).integers(shape))
    for centre in centres:
        yield np.clip(centre - size // 2, 0, shape - size).tolist(), tuple(size.tolist())


def _finds_something(maps: MapBatch[torch.Tensor]) -> bool:
    return bool(((maps.probability[:, :1] < 0.8) & (maps.epistemic < 0.95)).any())


def peak_evidence(method: Method, output: Tensor, masks: Tensor) -> dict[str, float]:
    """For each head and class that these masks show: the most evidence at any pixel."""
    peaks: dict[str, float] = {}
    opinions = method.evidence(output) if method.evidential else ()
    for task, evidence, panel in zip(method.tasks, opinions, method.panels(masks), strict=False):
        for head, by_class in enumerate(evidence.movedim((1, 2), (0, 1)).flatten(2).amax(2).tolist()):
            drawn, whose = panel, ""
            if method.predicts_raters:
                drawn, whose = panel[:, head], f" in the head '{task.raters[head]}'"
            for label in set(drawn.unique().tolist()) & set(range(1, task.classes)):
                title = f" ({task.structure.classes[label]})" if task.classes > 2 else ""
                peaks[task.structure.name + title + whose] = by_class[label]
    return peaks


def dead_heads(windows: Sequence[dict[str, float]]) -> tuple[str, ...]:
    names = sorted({name for peaks in windows for name in peaks})
    seen = {name: [peaks[name] for peaks in windows if name in peaks] for name in names}
    return tuple(name for name, values in seen.items() if len(values) >= _WINDOWS_TO_TELL and max(values) < _DEAD)
