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
_FOUND = 0.05  # a foreground probability at which a coarse pass has found something
_MARGIN = 2  # pixels or slices round it that are looked at too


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
                    totals[name][:, *window.target] = values
                else:
                    totals[name][:, *window.target] += values * weights

    def count(self, moments: Sequence[Any]) -> None:
        """Take one window's moments of the features into their means."""
        self._moments = self._moments or [self._workspace.zeros(level.shape) for level in moments]
        for total, level in zip(self._moments, moments, strict=True):
            total += level  # in place: an array kept for each tile would stop the allocator's reuse
        self._counted += 1

    def moments(self) -> list[np.ndarray]:
        return [self._workspace.fetch(total) / self._counted for total in self._moments]

    def make_way(self, windows: Sequence[Window]) -> list[Window]:
        """Those of `windows` that lie where something was found. The maps so far keep only the other ones' share."""
        closer = [window for window in windows if self._found_near(window)]
        shared = [window for window in closer if window.overlaps]
        taken = self._workspace.zeros(self._shape)  # takes memory only where it is written to
        for window in shared:
            taken[window.target] += self._workspace.put(window.weights)
        for window in shared:
            share = (1 - taken[window.target]).clip(0)
            for values in (values for totals in self.totals for values in totals.values()):
                values[:, *window.target] *= share
            taken[window.target] = 0
        return closer

    def _found_near(self, window: Window) -> bool:
        near = tuple(slice(max(span.start - _MARGIN, 0), span.stop + _MARGIN) for span in window.box)
        return any(not totals["probability"][0][near].min() > 1 - _FOUND for totals in self.totals)
