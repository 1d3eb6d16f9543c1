"""One pass of a network over an image, whatever runs it: uncalibrated maps, and summaries for novelty."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from trustseg.data.heads import Task
from trustseg.data.plan import Plan
from trustseg.data.preprocess import network_input, prepare, restore, working_shape
from trustseg.errors import InputError
from trustseg.inference.memory import available_memory
from trustseg.inference.tiling import tiles
from trustseg.io.image import Image
from trustseg.methods.maps import Maps
from trustseg.trust.novelty import feature_summary, image_summary

_FULL_PRECISION = ("probability", "aleatoric", "epistemic")
_LARGE = 2**22  # pixels; from here on, the heads' maps are held in half precision

# What a network gives for one window. By "<task>.<map>" each map (1, C, *spatial), and by "moments.<level>" the mean
# and mean square (2, C) of each level of features.
Outputs = dict[str, np.ndarray]
MOMENTS = "moments"


class ReadOut(Protocol):
    """What prediction needs of a method once the maps are made."""

    @property
    def predicts_raters(self) -> bool: ...

    def check_fusion(self, fusion: str | None) -> None: ...

    def sample(self, maps: Maps[np.ndarray], count: int, rng: np.random.Generator) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True)
class Pass:
    maps: list[Maps[np.ndarray]]  # for each task
    summaries: list[np.ndarray]  # of the image, then of each level of features


@dataclass(frozen=True)
class Runner(ABC):
    plan: Plan
    tasks: tuple[Task, ...]
    method: ReadOut

    @property
    @abstractmethod
    def multiple(self) -> tuple[int, ...]:
        """What each side of a window must be a multiple of."""

    @abstractmethod
    def forward(self, window: np.ndarray, fusion: str | None = None) -> Outputs:
        """`window` is (1, C, *spatial) float32. The caller may write to what is returned."""

    @property
    def fusion(self) -> str | None:
        """The model's own; None if its method has no opinions to fuse."""
        try:
            self.method.check_fusion(self.plan.method.fusion)
        except InputError:
            return None
        return self.plan.method.fusion

    def freeze(self) -> None:  # noqa: B027
        """Say that the weights will not change any more, which may make passes quicker."""

    def noise(self, extra: Sequence[int] = (0, 0, 0)) -> np.ndarray:
        """A small window to try the network on, with sides that are `extra` multiples longer."""
        shape = [step * (math.ceil(16 / step) + more) for step, more in zip(self.multiple, extra, strict=False)]
        image = np.random.default_rng(0).standard_normal((self.plan.input.channels, *shape), np.float32)
        return network_input(image, [0] * len(shape), shape, self.plan.input)[None]

    def run(self, image: Image, fusion: str | None = None, flips: bool = False) -> Pass:
        """Maps on the image's own grid."""
        self._check_memory(image)
        result = self.run_prepared(prepare(image, self.plan.input), fusion, flips)
        for maps in result.maps:
            for name in maps:
                if not np.isfinite(maps[name]).all():
                    raise InputError(
                        f"The model's {name} map of {image.source or 'the array'} holds NaN or infinite values.",
                        "Check the image's values. If other images fail too, the model is damaged: train it again.",
                    )
                maps[name] = restore(maps[name], image.geometry)
        return Pass(result.maps, [image_summary(image.array, self.plan.input), *result.summaries])

    def run_prepared(self, image: np.ndarray, fusion: str | None = None, flips: bool = False) -> Pass:
        """Maps on the network's grid. Opinions are fused tile by tile, so evidence is never held for a whole image."""
        shape, count, mirrors = image.shape[1:], 0, self._mirrors() if flips else [()]
        moments: dict[str, np.ndarray] = {}
        blended: list[Maps[np.ndarray]] = [{} for _ in self.tasks]
        for box, weights in tiles(shape, self.plan.training.tile):
            padded = [side + -side % step for side, step in zip(weights.shape, self.multiple, strict=True)]
            window = network_input(image, [span.start for span in box], padded, self.plan.input)[None]
            share = None if len(mirrors) == 1 and weights.shape == shape else weights / len(mirrors)
            count += 1
            for axes in mirrors:
                for key, values in self.forward(_mirrored(window, axes), fusion).items():
                    owner, _, name = key.partition(".")
                    if owner != MOMENTS:
                        inside = np.flip(values, axes)[0][tuple(map(slice, (None, *weights.shape)))]
                        _blend(blended[int(owner)], name, inside, shape, box, share)
                    elif not axes:
                        # In place: a small array kept for every tile would stop the allocator reusing the large ones.
                        moments.setdefault(name, np.zeros_like(values))[...] += values
        return Pass(blended, [feature_summary(*total / count) for total in moments.values()])

    def _mirrors(self) -> list[tuple[int, ...]]:
        """Only the flips that training used: any other could swap a left structure with a right one."""
        axes = [axis + 2 for axis in self.plan.augmentation.flips]
        return [chosen for count in range(len(axes) + 1) for chosen in itertools.combinations(axes, count)]

    def _check_memory(self, image: Image) -> None:
        if len(image.geometry.shape) != self.plan.input.ndim:
            return  # `prepare` says so
        pixels = max(math.prod(image.geometry.shape), math.prod(working_shape(image.geometry, self.plan.input)))
        draws = self.plan.method.draws or self.plan.method.members or 0
        heads = sum(max(len(task.raters), draws) * (task.classes - 1) for task in self.tasks)
        maps = 2 * heads + sum(4 * (task.classes + 2) for task in self.tasks)
        needed = pixels * (maps + 4 * self.plan.input.channels + 16)
        if pixels > _LARGE and needed > (free := available_memory()):
            raise InputError(
                f"The maps of {image.source or 'the array'} need about {needed / 1e9:.1f} GB, "
                f"and {free / 1e9:.1f} GB of memory is free.",
                "Crop the image, close other programs, or use a machine with more memory.",
            )


def _mirrored(window: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.flip(window, axes).copy() if axes else window


def _blend(
    maps: Maps[np.ndarray],
    name: str,
    values: np.ndarray,
    shape: Sequence[int],
    box: tuple[slice, ...],
    share: np.ndarray | None,
) -> None:
    """Add a window's share to a map. Without a share, the window is the whole map."""
    dtype = np.float16 if name not in _FULL_PRECISION and math.prod(shape) > _LARGE else np.float32
    if share is None:
        maps[name] = np.ascontiguousarray(values, dtype)
        return
    if name not in maps:
        maps[name] = np.zeros((len(values), *shape), dtype)
    for total, channel in zip(maps[name], values, strict=True):
        total[box] += channel * share
