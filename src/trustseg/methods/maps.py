"""The maps that a method reads out of its network. Nothing here needs torch."""

from dataclasses import dataclass
from typing import Generic, TypeVar

Array = TypeVar("Array")


@dataclass(frozen=True)
class MapBatch(Generic[Array]):
    """One structure's `Maps` for a batch of windows, each as (B, C, *spatial). All are blended between tiles alike."""

    probability: Array
    aleatoric: Array
    epistemic: Array
    heads: Array  # H × (K − 1) channels
    log_strength: Array | None = None
    draws: Array | None = None
    gate: Array | None = None
    presence: Array | None = None  # channels as in `heads`
    novelty: Array | None = None

    def named(self) -> dict[str, Array]:
        return {name: values for name, values in vars(self).items() if values is not None}
