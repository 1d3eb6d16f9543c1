"""Shared code of the generative methods, whose samples (draws) each imitate a rater's mask.

Their networks predict a bank of draws from noise that is stored with the weights, so that tiles agree.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.methods.shared import maps_of_one_head
from trustseg.plan.heads import Task


class Generative(Method):
    """A method whose network gives the logits of `draws` samples, concatenated along the channels."""

    sampling = "whole"

    @property
    def draws(self) -> int:
        return cast(int, self.settings.draws)

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        draws = [logits.softmax(2) for logits in self.by_task(output, self.draws)]
        return [maps_of_draws(probabilities, probabilities.mean(1)) for probabilities in draws]


def maps_of_draws(probabilities: Tensor, mean: Tensor) -> MapBatch[Tensor]:
    """Make maps of (B, H, K, *spatial) samples and their mean. Their spread is all aleatoric, so epistemic is 0."""
    return replace(maps_of_one_head(mean, torch.zeros_like(mean[:, :1])), heads=probabilities[:, :, 1:].flatten(1, 2))


def even_noise(draws: int, size: int) -> Tensor:
    """Return (draws, size) quasi-random standard normal values, which are spread more evenly than random ones."""
    uniform = torch.quasirandom.SobolEngine(size, scramble=True, seed=0).draw(draws)
    return torch.special.ndtri((uniform.argsort(0).argsort(0) + 0.5) / draws)


def class_probabilities(logits: Tensor, tasks: Sequence[Task]) -> list[Tensor]:
    """Turn logits (B, ΣK, ...) into probabilities (B, K, ...) for each task, in float32."""
    return [part.softmax(1) for part in logits.float().split([task.classes for task in tasks], 1)]


def gini_impurity(probability: Tensor) -> Tensor:
    """Return the Gini impurity of (B, K, ...) probabilities: the chance that two labels drawn at a pixel differ."""
    return 1 - probability.square().sum(1)


def pooled(features: Tensor, weights: Tensor, total: Tensor) -> Tensor:
    """Pool (B, pixels, C) features under (B, W, pixels) weights, divided by 1 + (B, W) `total`, to (B, W × C).

    A plain mean would be mostly background, and would differ between a training patch and a whole image.
    """
    return ((weights / (total[..., None] + 1)) @ features).flatten(1)


def as_rows(maps: Tensor) -> Tensor:
    """Reshape (B, C, *spatial) to (B, pixels, C), on which a linear layer is a 1×1 convolution in 2D and 3D."""
    return maps.flatten(2).transpose(1, 2)
