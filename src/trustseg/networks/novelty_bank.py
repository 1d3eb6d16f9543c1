"""Local novelty: how far each place's features lie from the nearest of a bank of prototypes.

It is the nearest-neighbour score of Galesso et al. (2023), with cluster centres in place of all training features.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_LINEAR = {2: "bilinear", 3: "trilinear"}
_POOL = {2: functional.avg_pool2d, 3: functional.avg_pool3d}
_ANCHOR = 0.3  # of a typical length


class NoveltyBank(nn.Module):
    """Turns a network's features, fine to coarse, into a novelty map from 0 to 1, (B, 1, *spatial).

    `level` is the coarser of the two levels that it reads, `spread` (C) is that of each of their channels, and
    `prototypes` is (N, C + 1). The map is 0.5 at the distance `alarm`, and its log odds grow by 1 with each `width`.
    """

    spread: Tensor
    prototypes: Tensor
    alarm: Tensor
    width: Tensor

    def __init__(self, level: Tensor, spread: Tensor, prototypes: Tensor, alarm: Tensor, width: Tensor) -> None:
        super().__init__()
        self._level = int(level)
        buffers = {"level": level, "spread": spread, "prototypes": prototypes, "alarm": alarm, "width": width}
        for name, values in buffers.items():
            self.register_buffer(name, values)

    def forward(self, features: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        novelty = ((self.distances(features) - self.alarm) / self.width).sigmoid()
        return functional.interpolate(novelty, shape, mode=_LINEAR[len(shape)])

    def distances(self, features: Sequence[Tensor]) -> Tensor:
        """Return each cell's distance to its nearest prototype, averaged with its neighbours': (B, 1, *cells)."""
        points, ndim = directions(cells(features, self._level), self.spread), features[0].ndim - 2
        closeness = functional.linear(points, 2 * self.prototypes, -self.prototypes.square().sum(1))
        nearest = (1 - closeness.amax(-1)).clamp(min=1e-4).sqrt()[:, None]
        return _POOL[ndim](functional.pad(nearest, (1, 1) * ndim, mode="replicate"), 3, 1)


def cells(features: Sequence[Tensor], level: int) -> Tensor:
    """Join one level's features with the next finer level's, on the coarser grid: (B, *cells, C) float32."""
    coarse = features[level]
    ndim, finer = coarse.ndim - 2, features[max(level - 1, 0) : level]
    parts = [
        *(functional.interpolate(values.float(), coarse.shape[2:], mode=_LINEAR[ndim]) for values in finer),
        coarse,
    ]
    return torch.cat([part.permute(0, *range(2, ndim + 2), 1).float() for part in parts], -1)


def directions(points: Tensor, spread: Tensor) -> Tensor:
    """Standardise (..., C) feature vectors, and turn them into unit vectors (..., C + 1).

    Strong edges give long vectors in any image, so it is the direction that tells what is new. A constant is added as
    one more coordinate, so that vectors near zero agree with each other, and very long ones still stand out.
    """
    scaled = points / (spread * spread.numel() ** 0.5)
    return functional.normalize(functional.pad(scaled, (0, 1), value=_ANCHOR), dim=-1)
