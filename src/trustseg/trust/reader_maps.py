"""What the second reader sees of one structure in an image, and how far a mask agrees with that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trustseg.arrays import flat, index_on_grid
from trustseg.geometry import Geometry
from trustseg.votes import winner

MOST_VALUES = 2**25  # voxels times classes of a reader's probability; a larger image is read on a coarser grid
_LEAST_PIXELS = 10  # of the reader's probability; less is haze, which a mask may rightly lack


@dataclass(frozen=True)
class Agreement:
    """One class of a mask beside the reader's probability of it. Sizes are in pixels of the image."""

    shared: float  # the probability, summed over the mask
    mask_size: float
    reader_size: float  # the probability, summed over the image

    @property
    def is_shown(self) -> bool:
        """Whether the mask or the reader has the class."""
        return self.mask_size > 0 or self.reader_size >= _LEAST_PIXELS

    @property
    def dice(self) -> float:
        """The soft Dice. It is 1 if neither has the class."""
        return 2 * self.shared / (self.mask_size + self.reader_size) if self.is_shown else 1.0


@dataclass(frozen=True, eq=False)
class ReaderMaps:
    """The reader's probability of one structure with K classes.

    The reader's grid covers the image with the image's own axes. It is the image's grid, or a coarser one where that
    would hold more than `MOST_VALUES`.
    """

    grid: Geometry  # the image's
    probability: np.ndarray  # (K, *reader's shape); 0 for a class that the reader sees nowhere

    @property
    def shape(self) -> tuple[int, ...]:
        return self.probability.shape[1:]

    @cached_property
    def labels(self) -> np.ndarray:
        """The reader's outline on its own grid."""
        return winner(self.probability)

    @property
    def mask(self) -> np.ndarray:
        """The reader's outline on the image's grid."""
        return _nearest(self.labels, self.grid.shape)

    def on_reader_grid(self, mask: np.ndarray) -> np.ndarray:
        """Bring a (*spatial) mask from the image's grid to the reader's."""
        return _nearest(mask, self.shape)

    def agreement(self, labels: np.ndarray) -> list[Agreement]:
        """Compare each foreground class of a mask, which lies on the reader's grid, with the reader."""
        classes, pixels = len(self.probability), np.prod(np.divide(self.grid.shape, self.shape))
        where = np.nonzero((labels > 0) & (labels < classes))
        marked = labels[where]
        shared = np.bincount(marked, self.probability[(marked, *where)], classes)
        sizes = np.stack([shared, np.bincount(marked, minlength=classes), self._sizes], 1) * pixels
        return [Agreement(*row) for row in sizes[1:].tolist()]

    @cached_property
    def _sizes(self) -> np.ndarray:
        return flat(self.probability).sum(1)


def _nearest(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    for axis, (old, new) in enumerate(zip(labels.shape, shape, strict=True)):
        if old != new:
            labels = labels.take(index_on_grid(np.arange(new), new, old), axis)
    return labels
