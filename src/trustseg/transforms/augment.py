"""Random changes to a batch: images (B, C, *spatial) and masks (B, R, *spatial).

Where they are only part of a batch, `own` marks them in it. Numbers are drawn for all of it, so the parts add up.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trustseg.arrays import IGNORE
from trustseg.plan.schema import AugmentationPlan


def warps(plan: AugmentationPlan) -> bool:
    return bool(plan.rotation or plan.zoom)


def mirror(arrays: Sequence[np.ndarray], plan: AugmentationPlan, rng: np.random.Generator) -> list[np.ndarray]:
    """Flip and transpose one case's (C, *spatial) arrays alike. No pixel is interpolated."""
    axes = tuple(axis + 1 for axis in plan.flips if rng.random() < 0.5)
    first, second = (axis + 1 for axis in plan.plane)
    if plan.transpose and arrays[0].shape[first] == arrays[0].shape[second] and rng.random() < 0.5:
        arrays = [array.swapaxes(first, second) for array in arrays]
    return [np.flip(array, axes) for array in arrays]


def warp(
    images: Tensor,
    masks: Tensor,
    size: Sequence[int],
    plan: AugmentationPlan,
    rng: np.random.Generator,
    own: np.ndarray | None = None,
) -> tuple[Tensor, Tensor]:
    """Rotate and zoom in the plan's plane, about the centre, and cut out `size`. What comes from outside is ignored."""
    ndim, own = len(size), np.ones(len(images), bool) if own is None else own
    matrices = np.tile(np.eye(ndim, ndim + 1), (len(own), 1, 1))
    for matrix in matrices:
        if rng.random() < 0.2:  # some stay as sharp as the images that will be predicted
            continue
        angle = math.radians(rng.uniform(-plan.rotation, plan.rotation))
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        matrix[np.ix_(plan.plane, plan.plane)] = turn * (1 + plan.zoom) ** rng.uniform(-1, 1)
    matrices[:, :, :ndim] *= np.asarray(size) / np.asarray(images.shape[2:])[:, None]
    matrices[:, :, :ndim] = matrices[:, ::-1, ndim - 1 :: -1].copy()  # grids count axes from the last
    theta = torch.from_numpy(matrices[own]).float().to(images.device)
    grid = functional.affine_grid(theta, [len(images), 1, *size], align_corners=False)
    images = functional.grid_sample(images, grid, align_corners=False)
    masks = functional.grid_sample((IGNORE - masks).float(), grid, mode="nearest", align_corners=False)
    return images, IGNORE - masks.to(torch.uint8)


def vary_intensity(images: Tensor, channels: int, amount: float, rng: np.random.Generator, own: np.ndarray) -> None:
    """Change the contrast and brightness of the first `channels` in place, mostly together and a little apart."""
    shape = (2, len(own), channels, *[1] * (images.ndim - 2))
    change = amount * (rng.uniform(-1, 1, (*shape[:2], 1, *shape[3:])) + rng.uniform(-0.3, 0.3, shape))
    gain, offset = torch.from_numpy(change[:, own]).float().to(images.device)
    images[:, :channels] = images[:, :channels] * gain.exp() + offset
