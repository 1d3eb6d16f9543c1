"""Training batches. Each is a function of the seed and the step alone, so a resumed run sees the same ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from trustseg.arrays import IGNORE
from trustseg.plan.schema import Plan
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


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, cases: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(cases)


def steps_per_epoch(cases: int, plan: Plan) -> int:
    return math.ceil(cases / plan.training.batch)


def widened(plan: Plan, cases: int, processes: int) -> Plan:
    """Give each process the batch that was planned for one, as far as an epoch keeps four steps."""
    batch = plan.training.batch
    each = math.ceil(min(batch * processes, max(batch, cases // 4), _LARGEST_WIDENED) / processes)
    return plan.model_copy(update={"training": plan.training.model_copy(update={"batch": each * processes})})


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
    workplace = device if device.type == "cuda" else torch.device("cpu")
    source = _source_size(size, cases, plan)
    own, pairs = np.arange(count) % processes == rank, []
    for case, wanted in zip(cases, own, strict=True):
        start = _start(case, plan.input.on_grid(source), plan, rng)
        if wanted:
            pairs.append(augment.mirror(cut(case, start, source, plan), augmentation, rng))
        else:  # the same numbers are drawn, and no pixel is read
            augment.mirror([np.empty((0, *source))], augmentation, rng)
    images, masks = (torch.from_numpy(np.stack(arrays)).to(workplace) for arrays in zip(*pairs, strict=True))
    if augment.warps(augmentation):
        images, masks = augment.warp(images, masks, size, augmentation, rng, own)
    if augmentation.intensity:
        augment.vary_intensity(images, plan.input.network_channels, augmentation.intensity, rng, own)
    return Batch(images.to(device), masks.to(device), tuple(case.name for case in cases))


def cut(case: Cached, start: Sequence[int], size: Sequence[int], plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """A window of the network's input, and of each head's mask."""
    drawn = window(case.masks, start, plan.input.on_grid(size), IGNORE).reshape(-1, *size)
    masks = np.concatenate([drawn, np.full((1, *size), IGNORE, np.uint8)])
    return network_input(case.image, start, size, plan.input), masks[case.heads]


def _layout(plan: Plan, rng: np.random.Generator, processes: int) -> tuple[tuple[int, ...], int]:
    """Mostly small patches, which are cheap. `tile_share` of the pixels come in windows as large as prediction's."""
    training = plan.training
    growth = math.prod(training.tile) / math.prod(training.patch)
    count = min(training.batch, max(2, processes, round(training.batch / growth)))
    odds = training.tile_share * training.batch / (count * growth)
    if rng.random() * (odds + 1 - training.tile_share) < odds:
        return training.tile, count
    return training.patch, training.batch


def _source_size(size: Sequence[int], cases: Sequence[Cached], plan: Plan) -> tuple[int, ...]:
    """The window to cut out, with room for a rotation to draw on."""
    source = list(size)
    for axis in plan.augmentation.plane if augment.warps(plan.augmentation) else ():
        room = min(size[axis] * _WARP_MARGIN, max(case.image.shape[axis - len(size)] for case in cases))
        source[axis] += 2 * max(0, int(room - size[axis]) // 2)
    return tuple(source)


def _start(case: Cached, size: Sequence[int], plan: Plan, rng: np.random.Generator) -> list[int]:
    shape, sides = np.array(case.image.shape[1:]), np.array(size)
    if case.spots and rng.random() < plan.training.foreground_share:
        spots = case.spots[rng.integers(len(case.spots))]
        centre = spots[rng.integers(len(spots))] + rng.uniform(-0.2, 0.2, len(sides)) * sides + (sides == 1) / 2
    else:
        centre = rng.uniform(0, shape)
    start = np.clip(centre - sides / 2, np.minimum(shape - sides, 0), np.maximum(shape - sides, 0))
    return (
        np.rint(start + rng.uniform(-1, 1, len(sides)) * plan.augmentation.shift * sides * (sides > 1))
        .astype(int)
        .tolist()
    )
