"""Trying on held-out cases whether a network can predict in bf16. Its trust is then fitted in the same precision."""

import logging
import math
from dataclasses import replace

import numpy as np

from trustseg.inference.network_source import Prepared
from trustseg.inference.torch_source import TorchSource
from trustseg.training.cache import Cache, Cached

log = logging.getLogger(__name__)

_LEAST_WEIGHTS = 500_000  # a smaller network gains nothing
_PIXELS = 2**19  # tried in all
_SAME = 0.01  # the share of the foreground's probability that may move


def frozen_in_best_precision(source: TorchSource, val: Cache) -> TorchSource:
    """Unless the plan has settled it: in bf16 if the network was trained so, and that hardly moves its maps."""
    exact, plan = source.frozen(), source.plan
    large = sum(values.numel() for values in source.network.parameters()) >= _LEAST_WEIGHTS
    if plan.training.predict_bf16 is not None or plan.training.precision != "bf16" or not large:
        return exact
    training = plan.training.model_copy(update={"predict_bf16": True})
    quick = replace(source, plan=plan.model_copy(update={"training": training})).frozen()
    tile = plan.input.on_grid(plan.training.tile)
    count = min(math.ceil(_PIXELS / math.prod(tile)), len(val))
    tiles = [Prepared(_tile(val[number * len(val) // count], tile)) for number in range(count)]
    moved, marked = np.zeros((2, len(source.tasks)))
    for one, other in zip(exact.maps_of_group(tiles), quick.maps_of_group(tiles), strict=True):
        for task, (name, maps) in enumerate(one.probability_maps.items()):
            moved[task] += np.abs(maps.probability - other.probability_maps[name].probability).sum() / 2
            marked[task] += (1 - maps.probability[0]).sum()
    if not (moved < _SAME * marked).all():
        return exact
    log.info("It predicts in bf16, which moves %.2f%% of the foreground's probability.", 100 * max(moved / marked))
    return quick


def _tile(case: Cached, tile: tuple[int, ...]) -> np.ndarray:
    """Around something that is marked."""
    shape = np.array(case.image.shape[1:])
    centre = case.spots[0][0] if case.spots else shape // 2
    start = np.clip(centre - np.array(tile) // 2, 0, np.maximum(shape - tile, 0))
    return case.image[:, *map(slice, start, start + tile)].astype(np.float32)
