"""A network as a source of maps, whatever runs it: from an image to windows, and from their maps back."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.inference.tiling import tiles
from trustseg.methods.maps import MapBatch
from trustseg.plan.heads import Task
from trustseg.plan.schema import Plan
from trustseg.runtime.memory import available_memory
from trustseg.study.cases import Structure
from trustseg.transforms.preprocess import network_input, prepare, restore
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.novelty import feature_summary, image_summary

_FULL_PRECISION = ("probability", "aleatoric", "epistemic")
_LARGE = 2**22  # pixels; from here on, the heads' maps are held in half precision

# For one window: each task's maps, and the mean and mean square (2, C) of each level of features.
Outputs = tuple[list[MapBatch[np.ndarray]], list[np.ndarray]]


class ReadOut(Protocol):
    """What prediction needs of a method besides its maps."""

    @property
    def predicts_raters(self) -> bool: ...

    @property
    def sampling(self) -> str: ...

    def check_fusion(self, fusion: str | None) -> None: ...


@dataclass(frozen=True)
class NetworkSource(ABC):
    plan: Plan
    tasks: tuple[Task, ...]
    method: ReadOut
    fusion: str | None = field(default=None, kw_only=True)  # in place of the plan's
    flips: bool = field(default=False, kw_only=True)

    @property
    @abstractmethod
    def multiple(self) -> tuple[int, ...]:
        """What each side of a window must be a multiple of."""

    @abstractmethod
    def forward(self, window: np.ndarray) -> Outputs:
        """`window` is (1, C, *spatial) float32."""

    @property
    def structures(self) -> list[Structure]:
        return [task.structure for task in self.tasks]

    @property
    def own_fusion(self) -> str | None:
        """None if the method has no opinions to fuse."""
        try:
            self.method.check_fusion(self.plan.method.fusion)
        except InputError:
            return None
        return self.plan.method.fusion

    def varied(self, fusion: str | None, flips: bool) -> Self:
        self.method.check_fusion(fusion)
        return replace(self, fusion=fusion, flips=flips)

    def noise(self, extra: Sequence[int] = (0, 0, 0)) -> np.ndarray:
        """A small window to try the network on, with sides that are `extra` multiples longer."""
        shape = [step * (math.ceil(16 / step) + more) for step, more in zip(self.multiple, extra, strict=False)]
        image = np.random.default_rng(0).standard_normal((self.plan.input.channels, *shape), np.float32)
        return network_input(image, [0] * len(shape), shape, self.plan.input)[None]

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        inputs = self.plan.input
        fixed = (float(np.mean(inputs.mean)), float(np.mean(inputs.std))) if inputs.normalisation == "fixed" else None
        for image in images:
            self._check_memory(image)
            case = self.maps_of_prepared(prepare(image, inputs), image.geometry)
            yield replace(case, summaries=[image_summary(image.array, inputs.clip, fixed), *case.summaries])
            del case

    def maps_of_prepared(self, image: np.ndarray, grid: Geometry | None = None) -> CaseMaps:
        """On `grid`, or else the network's. Opinions are fused tile by tile, so a whole image's are never held."""
        shape, count, mirrors = image.shape[1:], 0, self._mirrors() if self.flips else [()]
        moments: list[np.ndarray] = []
        blended: list[dict[str, np.ndarray]] = [{} for _ in self.tasks]
        for box, weights in tiles(shape, self.plan.training.tile):
            padded = [side + -side % step for side, step in zip(weights.shape, self.multiple, strict=True)]
            window = network_input(image, [span.start for span in box], padded, self.plan.input)[None]
            share = None if len(mirrors) == 1 and weights.shape == shape else weights / len(mirrors)
            count += 1
            for axes in mirrors:
                batches, levels = self.forward(np.flip(window, axes).copy() if axes else window)
                for totals, batch in zip(blended, batches, strict=True):
                    for name, values in batch.named().items():
                        inside = np.flip(values, axes)[0][tuple(map(slice, (None, *weights.shape)))]
                        _blend(totals, name, inside, shape, box, share)
                if not axes:
                    moments = moments or [np.zeros_like(level) for level in levels]
                    for total, level in zip(moments, levels, strict=True):
                        total += level  # in place: an array kept for each tile would stop the allocator's reuse
        pairs = zip(self.tasks, blended, strict=True)
        structures = {
            task.structure.name: self._placed(task, totals, grid or Geometry(shape)) for task, totals in pairs
        }
        return CaseMaps(structures, [feature_summary(*total / count) for total in moments])

    def _placed(self, task: Task, blended: dict[str, np.ndarray], grid: Geometry) -> Maps:
        for name in blended:  # one at a time, so that only one map is ever held twice
            blended[name] = restore(blended[name], grid)
        maps = MapBatch(**blended)
        return Maps(
            grid,
            maps.probability,
            maps.aleatoric[0],
            maps.epistemic[0],
            maps.heads.reshape(-1, task.classes - 1, *grid.shape),
            task.raters if self.method.predicts_raters and not task.anonymous else (),
            len(task.raters),
            self.method.sampling,
            maps.log_strength,
            None if maps.draws is None else maps.draws.reshape(-1, task.classes - 1, *grid.shape),
            maps.gate,
        )

    def _mirrors(self) -> list[tuple[int, ...]]:
        """Only the flips that training used: any other could swap a left structure with a right one."""
        axes = [axis + 2 for axis in self.plan.augmentation.flips]
        return [chosen for count in range(len(axes) + 1) for chosen in itertools.combinations(axes, count)]

    def _check_memory(self, image: Image) -> None:
        if len(image.geometry.shape) != self.plan.input.ndim:
            return  # `prepare` says so
        pixels = max(math.prod(image.geometry.shape), math.prod(self.plan.input.working_shape(image.geometry)))
        draws = self.plan.method.draws or self.plan.method.members or 0
        heads = sum(max(len(task.raters), draws) * (task.classes - 1) for task in self.tasks)
        maps = 4 * heads + sum(8 * (task.classes + 1) for task in self.tasks)  # before and after calibrating
        needed = pixels * (maps + 4 * self.plan.input.channels + 16)
        if pixels > _LARGE and needed > (free := available_memory()):
            raise InputError(
                f"The maps of {image.source or 'the array'} need about {needed / 1e9:.1f} GB, "
                f"and {free / 1e9:.1f} GB of memory is free.",
                "Crop the image, close other programs, or use a machine with more memory.",
            )


def _blend(
    totals: dict[str, np.ndarray],
    name: str,
    values: np.ndarray,
    shape: Sequence[int],
    box: tuple[slice, ...],
    share: np.ndarray | None,
) -> None:
    """Add a window's share to a map. Without a share, the window is the whole map."""
    dtype = np.float16 if name not in _FULL_PRECISION and math.prod(shape) > _LARGE else np.float32
    if share is None:
        totals[name] = np.ascontiguousarray(values, dtype)
        return
    if name not in totals:
        totals[name] = np.zeros((len(values), *shape), dtype)
    for total, channel in zip(totals[name], values, strict=True):
        total[box] += channel * share
