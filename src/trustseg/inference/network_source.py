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
from trustseg.inference.mosaic import LARGE, Mosaic
from trustseg.inference.tiling import Window, coarse_windows, has_many_windows, windows
from trustseg.methods.maps import MapBatch
from trustseg.plan.heads import Task
from trustseg.plan.schema import Plan
from trustseg.runtime.memory import available_memory
from trustseg.study.cases import Structure
from trustseg.transforms.preprocess import network_input, prepare, restore
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.novelty import feature_summary, image_summary

_BATCH_PIXELS = 2**16  # small windows go together, which keeps several threads busy
_ROUNDING = 1e-5  # that resampling leaves in a blank part of an image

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

    def forward_all(self, alike: Sequence[np.ndarray]) -> list[Outputs]:
        """For windows of one shape."""
        return [self.forward(window) for window in alike]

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
        inputs = self.plan.input
        image = np.random.default_rng(0).standard_normal((inputs.channels, *inputs.on_grid(shape)), np.float32)
        return network_input(image, [0] * inputs.ndim, shape, inputs)[None]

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
        shape, tile = image.shape[1:], self.plan.input.on_grid(self.plan.training.tile)
        mosaic, moments = Mosaic(shape, len(self.tasks)), list[np.ndarray]()
        coarse = self.plan.training.coarse_pass and has_many_windows(shape, tile)
        first = list((coarse_windows if coarse else windows)(shape, tile))
        for window, (batches, levels) in self._outputs(image, first):
            mosaic.add(window, batches)
            moments = moments or [np.zeros_like(level) for level in levels]
            for total, level in zip(moments, levels, strict=True):
                total += level  # in place: an array kept for each tile would stop the allocator's reuse
        for window, (batches, _) in self._outputs(image, mosaic.make_way(list(windows(shape, tile))) if coarse else []):
            mosaic.add(window, batches)
        pairs = zip(self.tasks, mosaic.totals, strict=True)
        structures = {task.structure.name: self._placed(task, totals, grid) for task, totals in pairs}
        return CaseMaps(structures, [feature_summary(*total / len(first)) for total in moments])

    def _outputs(self, image: np.ndarray, shown: Sequence[Window]) -> Iterator[tuple[Window, Outputs]]:
        """In batches, and not in order. A blank window that repeats the last blank one takes its outputs."""
        inputs, air = self.plan.input, dict[bytes, Outputs]()
        for padded, alike in itertools.groupby(sorted(shown, key=self._padded), self._padded):
            while batch := list(itertools.islice(alike, max(_BATCH_PIXELS // math.prod(padded), 1))):
                arrays = [network_input(image, [span.start for span in own.box], padded, inputs) for own in batch]
                keys = [_blank(array) or index for index, array in enumerate(arrays)]
                new = {key: array[None] for key, array in zip(keys, arrays, strict=True) if key not in air}
                found = air | dict(zip(new, self._mean_over_flips([*new.values()]), strict=True))
                air = {key: found[key] for key in keys if isinstance(key, bytes)} or air
                yield from ((window, found[key]) for window, key in zip(batch, keys, strict=True))

    def _padded(self, window: Window) -> list[int]:
        sides = [span.stop - span.start for span in window.box[-len(self.multiple) :]]
        return [side + -side % step for side, step in zip(sides, self.multiple, strict=True)]

    def _mean_over_flips(self, arrays: Sequence[np.ndarray]) -> list[Outputs]:
        if not arrays:
            return []
        means = self.forward_all(arrays)
        for count, axes in enumerate(self._mirrors(), start=2):
            flipped = self.forward_all([np.flip(array, axes).copy() for array in arrays])
            for (totals, _), (batches, _) in zip(means, flipped, strict=True):
                for mean, one in zip(totals, batches, strict=True):
                    for total, values in zip(mean.named().values(), one.named().values(), strict=True):
                        total += (np.flip(values, axes) - total) / count
        return means

    def _placed(self, task: Task, blended: dict[str, np.ndarray], grid: Geometry | None) -> Maps:
        slices, grid = self.plan.input.slices if grid else None, grid or Geometry(blended["probability"].shape[1:])
        for name in blended:  # one at a time, so that only one map is ever held twice
            blended[name] = restore(blended[name], grid, slices)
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
            presence=None if maps.presence is None else maps.presence.reshape(-1, task.classes - 1, *grid.shape),
            novelty=None if maps.novelty is None else maps.novelty[0],
        )

    def _mirrors(self) -> list[tuple[int, ...]]:
        """Only the flips that training used: any other could swap a left structure with a right one."""
        axes = [axis + 2 for axis in self.plan.augmentation.flips if self.flips]
        return [chosen for count in range(len(axes)) for chosen in itertools.combinations(axes, count + 1)]

    def _check_memory(self, image: Image) -> None:
        if len(image.geometry.shape) != self.plan.input.ndim:
            return  # `prepare` says so
        pixels = max(math.prod(image.geometry.shape), math.prod(self.plan.input.working_shape(image.geometry)))
        draws = self.plan.method.draws or self.plan.method.members or 0
        heads = sum(max(len(task.raters), draws) * (task.classes - 1) for task in self.tasks)
        maps = 4 * heads + sum(8 * (task.classes + 1) for task in self.tasks)  # before and after calibrating
        needed = pixels * (maps + 4 * self.plan.input.channels + 16)
        if pixels > LARGE and needed > (free := available_memory()):
            raise InputError(
                f"The maps of {image.source or 'the array'} need about {needed / 1e9:.1f} GB, "
                f"and {free / 1e9:.1f} GB of memory is free.",
                "Crop the image, close other programs, or use a machine with more memory.",
            )


def _blank(window: np.ndarray) -> bytes:
    """What tells one window of a single value from another; nothing for any other window."""
    first = float(window.flat[0])
    if any(np.abs(part - first).max() > _ROUNDING for part in (window[..., ::7, ::7], window)):
        return b""
    return repr((window.shape, round(first, 4))).encode()
