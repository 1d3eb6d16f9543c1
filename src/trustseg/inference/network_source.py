"""The base of the torch and ONNX sources: preprocess an image, run the network on its windows, and blend the maps."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Protocol, Self

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.inference.source import Source
from trustseg.inference.tiling import LARGE_IMAGE, Aggregator, Window, Workspace, windows
from trustseg.methods.maps import MapBatch
from trustseg.plan.heads import Task
from trustseg.plan.schema import Plan, within_slices
from trustseg.runtime.memory import available_memory
from trustseg.study.cases import Structure
from trustseg.study.options import DataOptions
from trustseg.transforms.preprocess import network_input, prepare, restore
from trustseg.trust.calibration import Calibration
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.novelty import feature_summary, image_summary
from trustseg.trust.settings import TrustSettings

_BATCH_PIXELS = 2**17  # on a CPU: more would no longer fit in its cache, and be no quicker
_HELD_BATCHES = 4  # images that are shrunk for the network wait with at most this many batches' worth of pixels
_ROUNDING = 1e-5  # that resampling leaves in a blank part of an image

# For one window: each task's maps, and the mean and mean square (2, C) of each level of features.
Outputs = tuple[list[MapBatch[Any]], list[Any]]


@dataclass(frozen=True)
class PreparedImage:
    image: np.ndarray  # normalised, on the network's grid
    grid: Geometry | None = None  # the grid to resample its maps to; None leaves them on the network's
    summaries: Sequence[np.ndarray] = ()  # as in `CaseMaps`


class MethodTraits(Protocol):
    """The part of a training method that prediction asks about. An export has it too, without torch."""

    @property
    def predicts_raters(self) -> bool: ...

    @property
    def sampling(self) -> str: ...

    def check_fusion(self, fusion: str | None) -> None: ...


@dataclass(frozen=True)
class NetworkSource(Source):
    """A source that runs a network. `maps` is the way in, and a subclass gives `forward`."""

    plan: Plan = field()  # `field` keeps it from taking the base class's None as its default
    tasks: tuple[Task, ...]  # each structure, with the raters that the network has a head for
    method: MethodTraits
    fusion: str | None = field(default=None, kw_only=True)  # in place of the plan's
    flips: bool = field(default=False, kw_only=True)
    calibrations: Mapping[str, Calibration] = field(default_factory=dict, kw_only=True)  # by structure, for a GPU

    @property
    @abstractmethod
    def multiple(self) -> tuple[int, ...]:
        """The number that each side of a window must be a multiple of."""

    @abstractmethod
    def forward(self, window: np.ndarray) -> Outputs:
        """Run the network on one window, (1, C, *spatial) float32."""

    def forward_all(self, batch: Sequence[np.ndarray]) -> list[Outputs]:
        """Run the network on windows of one shape. The outputs are arrays of the `workspace`."""
        return [self.forward(window) for window in batch]

    @property
    def workspace(self) -> Workspace:
        return Workspace()

    @property
    def batch_pixels(self) -> int:
        return _BATCH_PIXELS

    @property
    def structures(self) -> list[Structure]:
        return [task.structure for task in self.tasks]

    @property
    def trained_fusion(self) -> str | None:
        """The fusion in the plan, or None if the method has no opinions to fuse."""
        try:
            self.method.check_fusion(self.plan.method.fusion)
        except InputError:
            return None
        return self.plan.method.fusion

    def with_fusion_and_flips(self, fusion: str | None, flips: bool) -> Self:
        self.method.check_fusion(fusion)
        return replace(self, fusion=fusion, flips=flips)

    def fold(self, number: int) -> Self:
        """Return a copy that runs only one of the networks that are shipped together."""
        raise InputError("The second reader is an export of its folds, which can't be run apart.", "Give its folder.")

    def image_form(self) -> tuple[int, int]:
        return self.plan.input.ndim, self.plan.input.channels

    def calibrating(self, calibrations: Mapping[str, Calibration]) -> Self:
        return replace(self, calibrations=calibrations)

    def with_settings(self, data: DataOptions, trust: TrustSettings) -> Self:
        return replace(self, plan=self.plan.model_copy(update={"data": data, "trust": trust}))

    def example_window(self, extra: Sequence[int] = (0, 0, 0)) -> np.ndarray:
        """Return a small window of noise to try the network on, with sides that are `extra` multiples longer."""
        shape = [step * (math.ceil(16 / step) + more) for step, more in zip(self.multiple, extra, strict=False)]
        inputs = self.plan.input
        image = np.random.default_rng(0).standard_normal((inputs.channels, *inputs.on_grid(shape)), np.float32)
        return network_input(image, [0] * inputs.ndim, shape, inputs)[None]

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        for group in filter(None, self._groups(images)):
            cases = self.maps_of_group(group)
            yield from itertools.islice(cases, len(group) - 1)
            last = list(cases)
            group.clear()  # free a large scan's prepared copy before the caller works on its maps
            yield last.pop()

    def _groups(self, images: Iterable[Image]) -> Iterator[list[PreparedImage]]:
        """Preprocess images, and group as many as fill a batch. A bad one raises after those before it are yielded."""
        group: list[PreparedImage] = []
        pixels = 0.0
        try:
            for image in images:
                self._check_memory(image)
                group.append(self.preprocess(image))
                size = max(group[-1].image[0].size, image.array[0].size / _HELD_BATCHES)
                pixels += size
                if pixels + size > self.batch_pixels:  # another like it would not fit
                    yield group
                    group = []
                    pixels = 0
        except InputError:
            yield group
            raise
        yield group

    def preprocess(self, image: Image) -> PreparedImage:
        inputs = self.plan.input
        fixed = (float(np.mean(inputs.mean)), float(np.mean(inputs.std))) if inputs.normalisation == "fixed" else None
        summary = image_summary(image.array, inputs.clip, fixed)
        return PreparedImage(prepare(image, inputs), image.geometry, [summary])

    def maps_of_prepared(self, image: np.ndarray) -> CaseMaps:
        """Return the maps of a preprocessed image, on the network's grid."""
        return next(self.maps_of_group([PreparedImage(image)]))

    def maps_of_group(self, group: Sequence[PreparedImage]) -> Iterator[CaseMaps]:
        """Run the network on every window of these images, and yield each image's blended maps."""
        aggregators = [Aggregator(prepared.image.shape[1:], len(self.tasks), self.workspace) for prepared in group]
        for index, window, outputs in self._run_windows([prepared.image for prepared in group]):
            aggregators[index].add(window, *outputs)
        for prepared in group:
            yield self._case_maps(aggregators.pop(0), prepared)

    def _case_maps(self, aggregator: Aggregator, prepared: PreparedImage) -> CaseMaps:
        pairs = zip(self.tasks, aggregator.totals, strict=True)
        structures = {task.structure.name: self._resampled(task, totals, prepared.grid) for task, totals in pairs}
        return CaseMaps(structures, [*prepared.summaries, *(feature_summary(*level) for level in aggregator.moments())])

    def _run_windows(self, images: Sequence[np.ndarray]) -> Iterator[tuple[int, Window, Outputs]]:
        """Yield each window with its image's index and its outputs, running windows of one shape in batches.

        A blank window that repeats its image's last blank one reuses those outputs.
        """
        inputs = self.plan.input
        multiple = self.multiple
        tile = inputs.on_grid(self.plan.training.tile)
        listed = [
            (_padded(window, multiple), number, window)
            for number, image in enumerate(images)
            for window in windows(image.shape[1:], tile)
        ]
        blanks: dict[tuple[int, bytes | int], Outputs] = {}
        for padded, same_shape in itertools.groupby(sorted(listed, key=itemgetter(0)), itemgetter(0)):
            while batch := list(itertools.islice(same_shape, max(self.batch_pixels // math.prod(padded), 1))):
                keys = []
                to_run = {}
                for index, (_, number, window) in enumerate(batch):
                    array = network_input(images[number], [span.start for span in window.box], padded, inputs)
                    key = (number, _blank_key(array) or index)
                    keys.append(key)
                    if key not in blanks:
                        to_run[key] = array[None]
                found = blanks | dict(zip(to_run, self._mean_over_flips([*to_run.values()]), strict=True))
                blanks = {key: found[key] for key in keys if isinstance(key[1], bytes)} or blanks
                yield from ((number, window, found[key]) for (_, number, window), key in zip(batch, keys, strict=True))

    def _mean_over_flips(self, arrays: Sequence[np.ndarray]) -> list[Outputs]:
        if not arrays:
            return []
        means = self.forward_all(arrays)
        for count, axes in enumerate(self._flip_axes(), start=2):
            flipped = self.forward_all([np.flip(array, axes).copy() for array in arrays])
            for (totals, _), (batches, _) in zip(means, flipped, strict=True):
                for mean, one in zip(totals, batches, strict=True):
                    for total, values in zip(mean.named().values(), one.named().values(), strict=True):
                        total += (self.workspace.flipped(values, axes) - total) / count
        return means

    def _resampled(self, task: Task, blended: dict[str, Any], grid: Geometry | None) -> Maps:
        """Resample one structure's maps from the network's grid to the image's."""
        slices = self.plan.input.slices if grid else None
        grid = grid or Geometry(tuple(blended["probability"].shape[1:]))
        shape = grid.canonical().shape
        axis = slices or 0
        for name in blended:  # one at a time, so that only one map is ever held twice
            blended[name] = self.workspace.resized(blended[name], (shape[axis], *within_slices(shape, axis)))
        calibration = self.calibrations.get(task.structure.name, Calibration())
        fused = self.fusion in (None, self.plan.method.fusion)
        calibrated = calibration != Calibration() and self.workspace.calibrate(MapBatch(**blended), calibration, fused)
        for name in blended:
            blended[name] = restore(self.workspace.fetch(blended[name]), grid, slices)
        maps = MapBatch(**blended)
        return Maps(
            grid,
            maps.probability,
            maps.aleatoric[0],
            maps.epistemic[0],
            maps.heads.reshape(-1, task.classes - 1, *grid.shape),
            raters=task.raters if self.method.predicts_raters and not task.anonymous else (),
            panel=len(task.raters),
            sampling=self.method.sampling,
            log_strength=maps.log_strength,
            draws=None if maps.draws is None else maps.draws.reshape(-1, task.classes - 1, *grid.shape),
            gate=maps.gate,
            calibrated=calibrated,
            presence=None if maps.presence is None else maps.presence.reshape(-1, task.classes - 1, *grid.shape),
            novelty=None if maps.novelty is None else maps.novelty[0],
        )

    def _flip_axes(self) -> list[tuple[int, ...]]:
        """List the sets of axes to flip. A flip that training didn't use could swap left and right structures."""
        axes = [axis + 2 for axis in self.plan.augmentation.flips if self.flips]
        return [chosen for count in range(len(axes)) for chosen in itertools.combinations(axes, count + 1)]

    def _check_memory(self, image: Image) -> None:
        if len(image.geometry.shape) != self.plan.input.ndim:
            return  # `prepare` refuses such an image
        pixels = max(math.prod(image.geometry.shape), math.prod(self.plan.input.working_shape(image.geometry)))
        draws = self.plan.method.draws or self.plan.method.members or 0
        heads = sum(max(len(task.raters), draws) * (task.classes - 1) for task in self.tasks)
        maps = 4 * heads + sum(8 * (task.classes + 1) for task in self.tasks)  # before and after calibrating
        maps += 2 * heads * self.plan.method.presence
        needed = pixels * (maps + 4 * self.plan.input.channels + 16)
        if pixels > LARGE_IMAGE and needed > (free := available_memory()):
            raise InputError(
                f"The maps of {image.source or 'the array'} need about {needed / 1e9:.1f} GB, "
                f"and {free / 1e9:.1f} GB of memory is free.",
                "Crop the image, close other programs, or use a machine with more memory.",
            )


def _padded(window: Window, multiple: Sequence[int]) -> list[int]:
    sides = [span.stop - span.start for span in window.box[-len(multiple) :]]
    return [side + -side % step for side, step in zip(sides, multiple, strict=True)]


def _blank_key(window: np.ndarray) -> bytes:
    """Return a key for a window of one constant value, and empty bytes for any other window."""
    first = float(window.flat[0])
    if any(np.abs(part - first).max() > _ROUNDING for part in (window[..., ::7, ::7], window)):
        return b""
    return repr((window.shape, round(first, 4))).encode()
