"""An image's maps, put together from those of its windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trustseg.inference.tiling import Window
from trustseg.inference.workspace import Workspace
from trustseg.methods.maps import MapBatch

LARGE = 2**22  # pixels; from here on, the heads' maps are held in half precision
_FULL_PRECISION = ("probability", "aleatoric", "epistemic")


class Mosaic:
    def __init__(self, shape: Sequence[int], tasks: int, workspace: Workspace) -> None:
        self._shape, self._workspace = tuple(shape), workspace
        self.totals: list[dict[str, Any]] = [{} for _ in range(tasks)]
        self._moments: list[Any] = []
        self._counted = 0

    def add(self, window: Window, batches: Sequence[MapBatch[Any]]) -> None:
        """Each map is (1, C, *spatial), as the network gave it: padded, and for a slice without its axis."""
        sides = [span.stop - span.start for span in window.box]
        weights = self._workspace.put(window.weights) if window.overlaps else None
        for totals, batch in zip(self.totals, batches, strict=True):
            for name, (padded,) in batch.named().items():
                values = (padded if padded.ndim > len(sides) else padded[:, None])[:, *map(slice, sides)]
                if name not in totals:
                    half = name not in _FULL_PRECISION and math.prod(self._shape) > LARGE
                    totals[name] = self._workspace.zeros((len(values), *self._shape), half)
                if weights is None:
                    totals[name][:, *window.box] = values
                else:
                    totals[name][:, *window.box] += values * weights

    def count(self, moments: Sequence[Any]) -> None:
        """Take one window's moments of the features into their means."""
        self._moments = self._moments or [self._workspace.zeros(level.shape) for level in moments]
        for total, level in zip(self._moments, moments, strict=True):
            total += level  # in place: an array kept for each tile would stop the allocator's reuse
        self._counted += 1

    def moments(self) -> list[np.ndarray]:
        return [self._workspace.fetch(total) / self._counted for total in self._moments]
