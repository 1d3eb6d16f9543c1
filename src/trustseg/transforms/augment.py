"""Random changes to a batch: images (B, C, *spatial) and masks (B, R, *spatial). They are drawn, then applied."""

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
    flipped = [axis for axis in plan.flips if rng.random() < 0.5]
    first, second = (axis + 1 for axis in plan.plane)
    if plan.transpose and arrays[0].shape[first] == arrays[0].shape[second] and rng.random() < 0.5:
        arrays = [array.swapaxes(first, second) for array in arrays]
    steps = [slice(None, None, -1 if axis in flipped else 1) for axis in range(arrays[0].ndim - 1)]
    return [array[:, *steps] for array in arrays]


def draw_warps(
    count: int, source: Sequence[int], size: Sequence[int], plan: AugmentationPlan, rng: np.random.Generator
) -> np.ndarray:
    """Draw affine matrices for `warp`: rotations and zooms in the plan's plane, about the centre of a `source` box."""
    ndim, (first, second) = len(size), plan.plane
    matrices = np.tile(np.eye(ndim, ndim + 1), (count, 1, 1))
    for matrix in matrices:
        if rng.random() < 0.2:  # some stay as sharp as the images that will be predicted
            continue
        angle = math.radians(rng.uniform(-plan.rotation, plan.rotation))
        zoom = (1 + plan.zoom) ** rng.uniform(-1, 1)
        matrix[first, first] = matrix[second, second] = math.cos(angle) * zoom
        matrix[first, second], matrix[second, first] = -math.sin(angle) * zoom, math.sin(angle) * zoom
    matrices[:, :, :ndim] *= np.asarray(size) / np.asarray(source)[:, None]
    matrices[:, :, :ndim] = matrices[:, ::-1, ndim - 1 :: -1].copy()  # grids count axes from the last
    return matrices.astype(np.float32)


def warp(images: Tensor, masks: Tensor, size: Sequence[int], matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Warp images and masks by affine matrices, to windows of `size`. Mask pixels from outside become IGNORE."""
    grid = functional.affine_grid(matrices, [len(images), 1, *size], align_corners=False)
    images = functional.grid_sample(images, grid, align_corners=False)
    masks = functional.grid_sample((IGNORE - masks).float(), grid, mode="nearest", align_corners=False)
    return images, IGNORE - masks.to(torch.uint8)


def draw_intensities(count: int, channels: int, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Draw log gains and offsets, (2, count, channels). They differ only a little between an image's channels."""
    changes = rng.uniform(-1, 1, (2, count, 1)) + rng.uniform(-0.3, 0.3, (2, count, channels))
    return (amount * changes).astype(np.float32)


def vary_intensity(images: Tensor, changes: Tensor) -> None:
    """Change the contrast and brightness of the first channels in place."""
    gain, offset = changes[..., *[None] * (images.ndim - 2)]
    images[:, : gain.shape[1]].mul_(gain.exp()).add_(offset)
