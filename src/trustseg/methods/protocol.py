"""What every method provides."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

import numpy as np
from torch import Tensor, nn

Array = TypeVar("Array", Tensor, np.ndarray)

# One structure's maps, each (C, *spatial), after a batch axis while they are tensors:
#   probability  K channels
#   aleatoric    one
#   epistemic    one
#   heads        R × (K − 1): each head's probability of each foreground class
# A method may add maps that its `sample` needs. All are blended between tiles and resampled alike.
Maps = dict[str, Array]


class Method(Protocol):
    def build(self, pretrained: bool) -> nn.Module:
        """A network from (B, C, *spatial) to its output and a list of feature maps."""

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        """`masks` is (B, heads, *spatial), task after task. `progress` runs from 0 to 1 during training."""

    def check_fusion(self, fusion: str | None) -> None:
        """Raise InputError unless `maps` can fuse this way."""

    def maps(self, output: Tensor, fusion: str | None = None) -> list[Maps[Tensor]]:
        """The maps of each task."""

    def sample(self, maps: Maps[np.ndarray], count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Outlines, (*spatial) uint8. Each run of R in a row is one plausible panel."""


def by_head(maps: Maps[np.ndarray]) -> np.ndarray:
    """The heads' foreground probabilities as (R, K − 1, *spatial)."""
    classes, *shape = maps["probability"].shape
    return maps["heads"].reshape(len(maps["heads"]) // (classes - 1), classes - 1, *shape)


def with_background(foreground: np.ndarray) -> np.ndarray:
    """(K − 1, *spatial) -> (K, *spatial) probabilities."""
    return np.concatenate([(1 - foreground.sum(0, keepdims=True)).clip(0), foreground])
