"""The maps that every method gives. Nothing here needs torch."""

from typing import TypeVar

import numpy as np

Array = TypeVar("Array")

# One structure's maps, each (C, *spatial), after a batch axis while they are tensors:
#   probability  K channels
#   aleatoric    one, from 0 to ln K
#   epistemic    one, from 0 to 1
#   heads        H × (K − 1): the foreground probabilities of each rater's head, member or draw
# A method may add maps that its sampler needs. All are blended between tiles and resampled alike.
Maps = dict[str, Array]


def by_head(maps: Maps[np.ndarray]) -> np.ndarray:
    """The heads' foreground probabilities as (H, K − 1, *spatial)."""
    classes, *shape = maps["probability"].shape
    return maps["heads"].reshape(len(maps["heads"]) // (classes - 1), classes - 1, *shape)


def with_background(foreground: np.ndarray) -> np.ndarray:
    """(K − 1, *spatial) -> (K, *spatial) probabilities."""
    return np.concatenate([(1 - foreground.sum(0, keepdims=True)).clip(0), foreground])
