"""Scoring a network during tuning, on the network's own grid and before any calibration."""

import math
from collections import defaultdict
from functools import partial

import numpy as np

from trustseg.inference.corruption_response import stress
from trustseg.inference.torch_source import TorchSource
from trustseg.metrics.confidence import confidence_mi, top_label_ece
from trustseg.metrics.overlap import dice
from trustseg.metrics.undefined import mean_of_defined
from trustseg.training.cache import Cache
from trustseg.training.validation import windows
from trustseg.tuning.rewards import LEAST_ECE
from trustseg.votes import majority, took_part, winner

_MOST_CORRUPTED = 20  # each kind at each severity


def judge(source: TorchSource, cache: Cache, reward: str) -> dict[str, float]:
    """Return the cases' mean `reward`, `dice`, `ece_top` and `mi`, and under the ood reward PR and BR too."""
    scores = defaultdict(list)
    for number in range(len(cache)):
        case = cache[number]
        start, size = next(windows(case, source.plan, number))
        box = tuple(slice(first, first + side) for first, side in zip(start, size, strict=True))
        image = case.image[:, *box].astype(np.float32)
        for maps, panel in zip(source.maps_of_prepared(image).probability_maps.values(), case.panels, strict=True):
            probability, masks = maps.probability, case.masks[panel, *box]
            if not np.isfinite(probability).all():
                return {"reward": math.nan, "dice": math.nan}
            if took_part(masks).any():
                scores["dice"].append(dice(winner(probability), majority(masks, len(probability))))
                scores["ece_top"].append(top_label_ece(probability, masks))
                scores["mi"].append(confidence_mi(probability, masks))
        if reward == "ood" and number < _MOST_CORRUPTED:
            for name, value in stress(partial(_epistemic, source), image, number).items():
                scores[name].append(value)
    means = {name: mean_of_defined(values) for name, values in scores.items()}
    return {"reward": _reward(means, reward), **means}


def _epistemic(source: TorchSource, image: np.ndarray) -> np.ndarray:
    return np.mean([np.asarray(maps.epistemic) for maps in source.maps_of_prepared(image).structures.values()], 0)


def _reward(means: dict[str, float], reward: str) -> float:
    """Return the reward of mean scores. For ood it averages the log ratios of an image and a box; a flat map gets 0."""
    if reward == "calibration":
        return -math.log(max(means["ece_top"], LEAST_ECE))
    box, flat = np.clip([means["br"], means["br_flat"]], 1e-9, 1 - 1e-9)
    return (math.log(means["pr"]) + math.log(box / flat * (1 - flat) / (1 - box))) / 2
