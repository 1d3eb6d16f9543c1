"""Training batches. Each is a function of the seed and the step alone, so a resumed run sees the same ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from trustseg.arrays import IGNORE
from trustseg.plan.schema import Plan
from trustseg.runtime.device import sent
from trustseg.training.cache import Cache, Cached
from trustseg.transforms import augment
from trustseg.transforms.preprocess import network_input, window

_WARP_MARGIN = 1.35
_LARGEST_WIDENED = 2048


@dataclass(frozen=True)
class Batch:
    images: Tensor  # (B, C, *spatial)
    masks: Tensor  # (B, heads, *spatial) uint8; IGNORE where a head has nothing to learn
    names: tuple[str, ...]
    unlabelled: Sequence[frozenset[tuple[str, int]]]  # for each image, as in `Case`


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, cases: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(cases)


def steps_per_epoch(cases: int, plan: Plan) -> int:
    return math.ceil(cases / plan.training.batch)


def widened(plan: Plan, cases: int, processes: int) -> Plan:
    """Give each process the batch that was planned for one, as far as an epoch keeps four steps."""
    batch = plan.training.batch
    each = math.ceil(min(batch * processes, max(batch, cases // 4), _LARGEST_WIDENED) / processes)
    return plan.with_training(batch=each * processes)


def training_batch(
    cache: Cache, plan: Plan, step: int, device: torch.device, rank: int = 0, processes: int = 1
) -> Batch:
    """Batches are always full: an epoch's last one wraps round, since batch normalisation fails on one sample.

    Of several processes, each gets the pixels of its own part of the same batch, and the names of all of it.
    """
    training, augmentation = plan.training, plan.augmentation
    rng = np.random.default_rng([training.seed, 1, step])
    epoch, within = divmod(step, steps_per_epoch(len(cache), plan))
    size, count = _layout(plan, rng, processes)
    places = np.arange(within * training.batch, within * training.batch + count)
    cases = [cache[index] for index in _order(training.seed, epoch, len(cache)).take(places, mode="wrap")]
    source = _source_size(size, cases, plan)
    local, pairs = np.arange(count) % processes == rank, []
    for case, wanted in zip(cases, local, strict=True):
        start = _start(case, plan.input.on_grid(source), plan, rng)
        if wanted:
            pairs.append(augment.mirror(cut(case, start, source, plan), augmentation, rng))
        else:  # the same numbers are drawn, and no pixel is read
            augment.mirror([np.empty((0, *source))], augmentation, rng)
    workplace = torch.device("cpu") if device.type == "mps" else device
    images, masks = (sent(np.array(arrays), workplace) for arrays in zip(*pairs, strict=True))
    if augment.warps(augmentation):
        matrices = augment.draw_warps(count, source, size, augmentation, rng)[local]
        images, masks = augment.warp(images, masks, size, sent(matrices, workplace))
    if augmentation.intensity:
        changes = augment.draw_intensities(count, plan.input.network_channels, augmentation.intensity, rng)[:, local]
        augment.vary_intensity(images, sent(changes, workplace))
    unlabelled = [case.unlabelled for case in cases[rank::processes]]
    return Batch(images.to(device), masks.to(device), tuple(case.name for case in cases), unlabelled)


@contextmanager
def batches_ahead(make: Callable[[int], Batch], device: torch.device) -> Iterator[Callable[[int], Batch]]:
    """Give `make` a thread that stays a step ahead, unless that would hold up torch's own threads."""
    if device.type == "mps" or (device.type == "cpu" and torch.get_num_threads() > 1):  # MPS allows only one thread
        yield make
        return
    coming: dict[int, Future[Batch]] = {}

    def batch_of(step: int) -> Batch:
        for later in (step, step + 1):
            if later not in coming:
                coming[later] = thread.submit(make, later)
        return coming.pop(step).result()

    with ThreadPoolExecutor(1) as thread:
        yield batch_of


def cut(case: Cached, start: Sequence[int], size: Sequence[int], plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """A window of the network's input, and of each head's mask."""
    masks = window(case.masks, start, plan.input.on_grid(size), IGNORE).reshape(-1, *size)
    if min(case.heads.tolist()) < 0:
        masks = np.concatenate([masks, np.full((1, *size), IGNORE, np.uint8)])
    return network_input(case.image, start, size, plan.input), masks[case.heads]


def layouts(plan: Plan, processes: int) -> list[tuple[tuple[int, ...], int]]:
    """The size and number of a batch's windows: of patches, and then of tiles if any step takes those."""
    training = plan.training
    growth = math.prod(training.tile) / math.prod(training.patch)
    count = min(training.batch, max(2, processes, round(training.batch / growth)))
    return [(training.patch, training.batch), (training.tile, count)][: 1 + bool(training.tile_share)]


def _layout(plan: Plan, rng: np.random.Generator, processes: int) -> tuple[tuple[int, ...], int]:
    """Mostly small patches, which are cheap. `tile_share` of the pixels come in windows as large as prediction's."""
    training, choices = plan.training, layouts(plan, processes)
    sides, count = choices[-1]
    odds = training.tile_share * training.batch / (count * (math.prod(sides) / math.prod(training.patch)))
    return choices[-1 if rng.random() * (odds + 1 - training.tile_share) < odds else 0]


def _source_size(size: Sequence[int], cases: Sequence[Cached], plan: Plan) -> tuple[int, ...]:
    """The window to cut out, with room for a rotation to draw on."""
    source = list(size)
    for axis in plan.augmentation.plane if augment.warps(plan.augmentation) else ():
        room = min(size[axis] * _WARP_MARGIN, max(case.image.shape[axis - len(size)] for case in cases))
        source[axis] += 2 * max(0, int(room - size[axis]) // 2)
    return tuple(source)


def _start(case: Cached, size: Sequence[int], plan: Plan, rng: np.random.Generator) -> list[int]:
    shape, start = case.image.shape[1:], []
    if case.locations and rng.random() < plan.training.foreground_share:
        locations = case.locations[rng.integers(len(case.locations))]
        location = locations[rng.integers(len(locations))].tolist()
        centre = [at + rng.uniform(-0.2, 0.2) * side + (side == 1) / 2 for at, side in zip(location, size, strict=True)]
    else:
        centre = [rng.uniform(0, length) for length in shape]
    for at, side, length in zip(centre, size, shape, strict=True):
        first = min(max(at - side / 2, min(length - side, 0)), max(length - side, 0))
        start.append(round(first + rng.uniform(-1, 1) * plan.augmentation.shift * side * (side > 1)))
    return start
