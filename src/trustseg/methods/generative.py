"""What the methods share whose draws imitate raters.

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
    """The network's output is the logits of `draws` draws, one after the other."""

    sampling = "whole"

    @property
    def draws(self) -> int:
        return cast(int, self.settings.draws)

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        draws = [logits.softmax(2) for logits in self.by_task(output, self.draws)]
        return [maps_of_draws(probabilities, probabilities.mean(1)) for probabilities in draws]


def maps_of_draws(probabilities: Tensor, mean: Tensor) -> MapBatch[Tensor]:
    """From (B, H, K, *spatial) and their mean. All their doubt is about the raters, so none of it is epistemic."""
    return replace(maps_of_one_head(mean, torch.zeros_like(mean[:, :1])), heads=probabilities[:, :, 1:].flatten(1, 2))


def even_noise(draws: int, size: int) -> Tensor:
    """(draws, size) standard normal values that cover the distribution more evenly than random ones would."""
    uniform = torch.quasirandom.SobolEngine(size, scramble=True, seed=0).draw(draws)
    return torch.special.ndtri((uniform.argsort(0).argsort(0) + 0.5) / draws)


def class_probabilities(logits: Tensor, tasks: Sequence[Task]) -> list[Tensor]:
    """(B, ΣK, ...) -> (B, K, ...) float32 for each task."""
    return [part.softmax(1) for part in logits.float().split([task.classes for task in tasks], 1)]


def doubt(probability: Tensor) -> Tensor:
    """(B, K, ...) -> (B, ...): the chance that two labels drawn at a pixel differ."""
    return 1 - probability.square().sum(1)


def pooled(features: Tensor, weights: Tensor, total: Tensor) -> Tensor:
    """(B, pixels, C) features, summed under (B, W, pixels) weights and divided by 1 + (B, W) `total`: (B, W × C).

    A plain mean would be mostly background, and would differ between a training patch and a whole image.
    """
    return ((weights / (total[..., None] + 1)) @ features).flatten(1)


def as_rows(maps: Tensor) -> Tensor:
    """(B, C, *spatial) -> (B, pixels, C), on which a linear layer is a 1×1 convolution in any number of dimensions."""
    return maps.flatten(2).transpose(1, 2)
