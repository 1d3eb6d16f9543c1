"""One pass of a network over an image: uncalibrated maps, and the features that novelty is judged by."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.data.heads import Task
from trustseg.data.plan import Plan
from trustseg.data.preprocess import network_input, prepare, restore, working_shape
from trustseg.errors import InputError
from trustseg.inference.device import available_memory, place_images
from trustseg.inference.tiling import tiles
from trustseg.io.image import Image
from trustseg.methods.maps import Maps
from trustseg.methods.protocol import Method
from trustseg.networks.build import padded_shape
from trustseg.trust.novelty import MOST_CHANNELS, feature_summary, image_summary

_FULL_PRECISION = ("probability", "aleatoric", "epistemic")
_LARGE = 2**22  # pixels; from here on, the heads' maps are held in half precision


@dataclass(frozen=True)
class Pass:
    maps: list[Maps[np.ndarray]]  # for each task
    summaries: list[np.ndarray]  # of the image, then of each level of features


@dataclass(frozen=True)
class Engine:
    plan: Plan
    tasks: tuple[Task, ...]
    method: Method
    network: nn.Module
    device: torch.device

    def run(self, image: Image, fusion: str | None = None, flips: bool = False) -> Pass:
        """Maps on the image's own grid."""
        self._check_memory(image)
        result = self.run_prepared(prepare(image, self.plan.input), fusion, flips)
        for maps in result.maps:
            for name in maps:
                maps[name] = restore(maps[name], image.geometry)
        return Pass(result.maps, [image_summary(image.array, self.plan.input), *result.summaries])

    @torch.inference_mode()
    def run_prepared(self, image: np.ndarray, fusion: str | None = None, flips: bool = False) -> Pass:
        """Maps on the network's grid. Opinions are fused tile by tile, so evidence is never held for a whole image."""
        self.network.eval()
        shape, count = image.shape[1:], 0
        moments: dict[int, np.ndarray] = {}
        blended: list[Maps[np.ndarray]] = [{} for _ in self.tasks]
        for box, weights in tiles(shape, self.plan.training.tile):
            window = network_input(
                image, [s.start for s in box], padded_shape(weights.shape, self.plan), self.plan.input
            )
            inputs = torch.from_numpy(window)[None]
            mirrors = self._mirrors() if flips else [()]
            for axes in mirrors:
                output, features = self.network(place_images(inputs.flip(axes), self.device))
                inside = (..., *map(slice, weights.shape))
                maps = self.method.maps(output.flip(axes)[inside], fusion)
                _blend(blended, maps, shape, box, weights / len(mirrors))
                if not axes:
                    count += 1
                    _add_moments(moments, features)
        return Pass(blended, [feature_summary(*total / count) for total in moments.values()])

    def _mirrors(self) -> list[tuple[int, ...]]:
        """Only the flips that training used: any other could swap a left structure with a right one."""
        axes = [axis + 2 for axis in self.plan.augmentation.flips]
        return [chosen for count in range(len(axes) + 1) for chosen in itertools.combinations(axes, count)]

    def _check_memory(self, image: Image) -> None:
        if len(image.geometry.shape) != self.plan.input.ndim:
            return  # `prepare` says so
        pixels = max(math.prod(image.geometry.shape), math.prod(working_shape(image.geometry, self.plan.input)))
        maps = sum(4 * (task.classes + 2) + 2 * len(task.raters) * (task.classes - 1) for task in self.tasks)
        needed = pixels * (maps + 4 * self.plan.input.channels + 16)
        if pixels > _LARGE and needed > (free := available_memory()):
            raise InputError(
                f"The maps of {image.source or 'the array'} need about {needed / 1e9:.1f} GB, "
                f"and {free / 1e9:.1f} GB of memory is free.",
                "Crop the image, close other programs, or use a machine with more memory.",
            )


def _add_moments(totals: dict[int, np.ndarray], features: list[Tensor]) -> None:
    """Summed in place: a small array kept for every tile would stop the allocator from reusing the large ones."""
    for level, maps in enumerate(features):
        values = maps[0, :MOST_CHANNELS].flatten(1).float()
        total = totals.setdefault(level, np.zeros((2, len(values)), np.float32))
        total += torch.stack([values.mean(1), values.square().mean(1)]).cpu().numpy()


def _blend(
    totals: list[Maps[np.ndarray]],
    parts: list[Maps[Tensor]],
    shape: Sequence[int],
    box: tuple[slice, ...],
    weights: np.ndarray,
) -> None:
    for total, part in zip(totals, parts, strict=True):
        for name, values in part.items():
            if name not in total:
                half = name not in _FULL_PRECISION and math.prod(shape) > _LARGE
                total[name] = np.zeros((values.shape[1], *shape), np.float16 if half else np.float32)
            torch.from_numpy(total[name])[:, *box] += values[0].cpu() * torch.from_numpy(weights)
