"""An image's maps, put together from those of its windows."""

import math
from collections.abc import Sequence

import numpy as np

from trustseg.inference.tiling import Window
from trustseg.methods.maps import MapBatch

LARGE = 2**22  # pixels; from here on, the heads' maps are held in half precision
_FULL_PRECISION = ("probability", "aleatoric", "epistemic")
_FOUND = 0.05  # a foreground probability at which a coarse pass has found something
_MARGIN = 2  # pixels or slices round it that are looked at too


class Mosaic:
    def __init__(self, shape: Sequence[int], tasks: int) -> None:
        self._shape = tuple(shape)
        self.totals: list[dict[str, np.ndarray]] = [{} for _ in range(tasks)]

    def add(self, window: Window, batches: Sequence[MapBatch[np.ndarray]]) -> None:
        """Each map is (1, C, *spatial), as the network gave it: padded, and for a slice without its axis."""
        sides = [span.stop - span.start for span in window.box]
        weights = window.weights if window.overlaps else None
        for totals, batch in zip(self.totals, batches, strict=True):
            for name, (padded,) in batch.named().items():
                values = (padded if padded.ndim > len(sides) else padded[:, None])[:, *map(slice, sides)]
                if name not in totals:
                    half = name not in _FULL_PRECISION and math.prod(self._shape) > LARGE
                    totals[name] = np.zeros((len(values), *self._shape), np.float16 if half else np.float32)
                for total, channel in zip(totals[name], values, strict=True):
                    if weights is None:
                        total[window.target] = channel.astype(total.dtype, copy=False)
                    else:
                        total[window.target] += channel * weights

    def make_way(self, windows: Sequence[Window]) -> list[Window]:
        """Those of `windows` that lie where something was found. The maps so far keep only the other ones' share."""
        closer = [window for window in windows if self._found_near(window)]
        shared = [window for window in closer if window.overlaps]
        taken = np.zeros(self._shape, np.float32)  # takes memory only where it is written to
        for window in shared:
            taken[window.target] += window.weights
        for window in shared:
            share = (1 - taken[window.target]).clip(0)
            for channel in (channel for totals in self.totals for values in totals.values() for channel in values):
                channel[window.target] *= share
            taken[window.target] = 0
        return closer

    def _found_near(self, window: Window) -> bool:
        near = tuple(slice(max(span.start - _MARGIN, 0), span.stop + _MARGIN) for span in window.box)
        return any(not totals["probability"][0][near].min() > 1 - _FOUND for totals in self.totals)
