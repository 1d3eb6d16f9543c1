"""The base of the torch and ONNX sources: preprocess an image, run the network on its windows, and blend the maps."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.inference.source import MORE_MEMORY, Source
from trustseg.inference.tiling import LARGE_IMAGE, Aggregator, Window, Workspace, planned_windows
from trustseg.plan.heads import Task
from trustseg.plan.schema import Plan, within_slices
from trustseg.runtime.memory import available_memory
from trustseg.runtime.parallel import map_in_threads, thread_count
from trustseg.study.cases import Structure
from trustseg.study.options import DataOptions
from trustseg.transforms.preprocess import network_input, prepare, restore
from trustseg.trust.calibration import Calibration
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.novelty import feature_summary, image_summary
from trustseg.trust.settings import TrustSettings

if TYPE_CHECKING:
    from trustseg.inference.onnx.source import ExportedMethod
    from trustseg.methods.protocol import Method

_BATCH_PIXELS = 2**16  # on a CPU: more would no longer fit in its cache, and be no quicker
_GROUP_PIXELS = 2**20  # of the images whose windows share batches: enough batches to keep the threads busy
_MOST_SHRUNK = 4  # an image that is shrunk further for the network counts as this many times smaller, to bound memory
_ROUNDING = 1e-5  # that resampling leaves in a blank part of an image

# For one window: each task's maps (1, C, *spatial) by their names in `Maps`, and the mean and mean square (2, C) of
# each level of features.
Outputs = tuple[list[dict[str, Any]], list[Any]]
# A window, and the index of its image in the group.
_Place = tuple[int, Window]

_thread_pools = cache(ThreadpoolController)


class _Batch(NamedTuple):
    alike: list[list[_Place]]  # for each of the network's inputs, the windows that look like it
    shape: tuple[int, ...]  # of those inputs

    def pixels(self) -> int:
        return len(self.alike) * math.prod(self.shape)


@dataclass(frozen=True)
class NetworkSource(Source):
    """A source that runs a network. `maps` is the way in, and a subclass gives `forward` or `forward_all`."""

    plan: Plan = field()  # `field` keeps it from taking the base class's None as its default
    tasks: tuple[Task, ...]  # each structure, with the raters that the network has a head for
    method: "Method | ExportedMethod"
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

    @contextmanager
    def running(self) -> Iterator[int]:
        """Make the settings of the whole process that the network runs under. Yields how many threads may run it."""
        with _one_blas_thread():
            yield thread_count()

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
            grids = [image.geometry for image, _ in group]
            cases = self.maps_of_group([prepared for _, prepared in group], grids)
            summaries = [self.summary(image) for image, _ in group]
            group.clear()  # so that a large scan's prepared copy is freed before the caller works on its maps
            for summary in summaries:
                yield _with_summary(next(cases), summary)

    def _groups(self, images: Iterable[Image]) -> Iterator[list[tuple[Image, np.ndarray]]]:
        """Preprocess images, and group those that share batches. A bad one raises after those before it are yielded."""
        group: list[tuple[Image, np.ndarray]] = []
        pixels = 0.0
        try:
            for image in images:
                self._check_memory(image)
                with _one_blas_thread():
                    group.append((image, prepare(image, self.plan.input)))
                size = max(group[-1][1][0].size, image.array[0].size / _MOST_SHRUNK)
                pixels += size
                if pixels + size > max(self.batch_pixels, _GROUP_PIXELS):  # another like it would not fit
                    yield group
                    group = []
                    pixels = 0
        except InputError:
            yield group
            raise
        yield group

    def summary(self, image: Image) -> np.ndarray:
        """Return the image's own vector for judging novelty. It comes before those of the network's features."""
        inputs = self.plan.input
        fixed = (float(np.mean(inputs.mean)), float(np.mean(inputs.std))) if inputs.normalisation == "fixed" else None
        return image_summary(image.array, inputs.clip, fixed)

    def maps_of_prepared(self, image: np.ndarray) -> CaseMaps:
        """Return the maps of a preprocessed image, on the network's grid."""
        return next(self.maps_of_group([image], [None]))

    def maps_of_group(self, images: list[np.ndarray], grids: Sequence[Geometry | None]) -> Iterator[CaseMaps]:
        """Yield the maps of each preprocessed image on its grid, or for None on the network's. Empties `images`."""
        aggregators = [Aggregator(image.shape[1:], len(self.tasks), self.workspace) for image in images]
        with self.running() as threads:
            for (index, window), outputs in self._run_windows(images, threads):
                aggregators[index].add(window, *outputs)
        images.clear()
        for grid in grids:
            yield self._case_maps(aggregators.pop(0), grid)

    def _run_windows(self, images: Sequence[np.ndarray], threads: int) -> Iterator[tuple[_Place, Outputs]]:
        """Yield the outputs of every window. They run in batches, each batch on a thread of its own."""

        def run(batch: _Batch) -> list[tuple[_Place, Outputs]]:
            outputs = self._mean_over_flips([self._cut(images, places[0], batch.shape)[None] for places in batch.alike])
            return [(place, shared) for places, shared in zip(batch.alike, outputs, strict=True) for place in places]

        for results in map_in_threads(run, self._batches(images), _Batch.pixels, threads):
            yield from results

    def _batches(self, images: Sequence[np.ndarray]) -> list[_Batch]:
        """Sort the images' windows into batches of one shape. An image's blank windows need to run only once."""
        multiple = self.multiple
        by_shape: dict[tuple[int, ...], dict[object, list[_Place]]] = {}
        for index, image in enumerate(images):
            for number, window in enumerate(planned_windows(image.shape[1:], self.plan)):
                part = image[:, *window.box]
                shape = window.padded(multiple)
                is_blank = _is_constant(part) and _is_constant(self._cut(images, (index, window), shape))
                key = f"blank at {part.flat[0]:.4f}" if is_blank else number
                by_shape.setdefault(shape, {}).setdefault((index, key), []).append((index, window))
        batches = []
        for shape, found in sorted(by_shape.items()):
            distinct, size = list(found.values()), max(self.batch_pixels // math.prod(shape), 1)
            batches += [_Batch(distinct[start : start + size], shape) for start in range(0, len(distinct), size)]
        return batches

    def _cut(self, images: Sequence[np.ndarray], place: _Place, shape: Sequence[int]) -> np.ndarray:
        index, window = place
        corner = [span.start for span in window.box]
        return network_input(images[index], corner, shape, self.plan.input)

    def _mean_over_flips(self, arrays: Sequence[np.ndarray]) -> list[Outputs]:
        means = self.forward_all(arrays)
        for count, axes in enumerate(self._flip_axes(), start=2):
            flipped = self.forward_all([np.flip(array, axes).copy() for array in arrays])
            for (mean_by_task, _), (flipped_by_task, _) in zip(means, flipped, strict=True):
                for mean, maps in zip(mean_by_task, flipped_by_task, strict=True):
                    for name, values in maps.items():
                        mean[name] = mean[name] + (self.workspace.flipped(values, axes) - mean[name]) / count
        return means

    def _flip_axes(self) -> list[tuple[int, ...]]:
        """List the sets of axes to flip. A flip that training didn't use could swap left and right structures."""
        axes = [axis + 2 for axis in self.plan.augmentation.flips if self.flips]
        return [chosen for count in range(len(axes)) for chosen in itertools.combinations(axes, count + 1)]

    def _case_maps(self, aggregator: Aggregator, grid: Geometry | None) -> CaseMaps:
        pairs = zip(self.tasks, aggregator.totals, strict=True)
        with _one_blas_thread():
            structures = {task.structure.name: self._resampled(task, totals, grid) for task, totals in pairs}
        return CaseMaps(structures, [feature_summary(*level) for level in aggregator.moments()])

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
        calibrated = calibration != Calibration() and self.workspace.calibrate(blended, calibration, fused)
        for name in blended:
            blended[name] = restore(self.workspace.fetch(blended[name]), grid, slices)
        for name in blended.keys() & {"aleatoric", "epistemic", "novelty"}:  # which have one channel
            blended[name] = blended[name][0]
        for name in blended.keys() & {"heads", "draws", "presence"}:  # whose channels run by head, then by class
            blended[name] = blended[name].reshape(-1, task.classes - 1, *grid.shape)
        return Maps(
            grid,
            raters=task.raters if self.method.predicts_raters and not task.anonymous else (),
            panel=len(task.raters),
            sampling=self.method.sampling,
            calibrated=calibrated,
            **blended,
        )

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
                MORE_MEMORY,
            )


def _one_blas_thread() -> AbstractContextManager[object]:
    """Resampling is many small products, at each of which BLAS's threads would wait for each other."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _with_summary(case: CaseMaps, summary: np.ndarray) -> CaseMaps:
    return replace(case, summaries=[summary, *case.summaries])


def _is_constant(window: np.ndarray) -> bool:
    """A few pixels are looked at first, which settles it for most windows."""
    return all(np.ptp(part) <= _ROUNDING for part in (window[..., ::7, ::7], window))
