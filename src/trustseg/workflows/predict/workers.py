"""Assess and write many small cases in worker processes. That takes longer than the network, and holds the GIL."""

import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import current_process
from pathlib import Path
from typing import Any, TypeVar

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.inference.model import Model
from trustseg.inference.onnx.source import ExportedMethod, OnnxSource
from trustseg.io.atomic import guarded_by
from trustseg.outputs.folder import OutputFolder
from trustseg.runtime.memory import available_memory, reuse_freed_memory
from trustseg.runtime.parallel import map_in_threads, thread_count, worker_pool
from trustseg.trust.settings import PredictOptions

T = TypeVar("T")
R = TypeVar("R")

_CASES_EACH = 200  # for fewer, a worker would not make up for the time that it takes to start
_MOST_WORKERS = 8  # this process can't read and send any faster
_WORKER_BYTES = 400e6  # twice what one takes
_LARGEST_IMAGE = 2**18  # pixels; a larger one's work lies in NumPy and zlib, which threads can run side by side

_worker_state: tuple[Model, PredictOptions, OutputFolder]  # sent to each worker once


def worker_count(model: Model, cases: int) -> int:
    """How many worker processes pay for so many cases. Only a network's own maps are sent to them."""
    if not model.plan or current_process().daemon:
        return 0
    return min(thread_count(), cases // _CASES_EACH, int(available_memory() // _WORKER_BYTES), _MOST_WORKERS)


def map_in_workers(
    work: Callable[..., R],
    model: Model,
    options: PredictOptions,
    output: OutputFolder,
    mapped: Iterable[tuple[T, Any]],
    image_of: Callable[[T], Image],
    workers: int,
) -> Generator[R, None, None]:
    """Yield `work(model, options, output, case, maps)` for each case. A thread hands it to a worker, and waits."""

    def pixels(pair: tuple[T, Any]) -> int:
        return image_of(pair[0]).array[0].size

    def hand_over(pair: tuple[T, Any]) -> R:
        if pixels(pair) > _LARGEST_IMAGE:
            return work(model, options, output, *pair)
        result, kept_files = pool.submit(_in_worker, work, *pair).result()
        output.warnings.update(kept_files)
        return result

    set_up = partial(_set_up, _without_network(model, options), options, output.for_worker())
    try:
        with worker_pool(workers, set_up) as pool:
            yield from map_in_threads(hand_over, mapped, pixels, 2 * workers)  # so that each has its next case at hand
    except BrokenExecutor as error:
        cause = "A process that was writing cases has ended, as for lack of memory."
        raise InputError(cause, "Finished cases are kept. Run the same command to go on.") from error


def _without_network(model: Model, options: PredictOptions) -> Model:
    """Describe the network as an export describes itself, so that a worker needs no torch."""
    source = model.source
    method = ExportedMethod(options.fusion, source.method.sampling, source.method.predicts_raters)
    return replace(model, source=OnnxSource(source.plan, source.tasks, method, source.multiple, None, b""))


def _set_up(model: Model, options: PredictOptions, output: OutputFolder) -> None:
    global _worker_state
    warnings.simplefilter("ignore")
    reuse_freed_memory()
    _worker_state = model, options, output.for_worker()


def _in_worker(work: Callable[..., R], case: Any, maps: Any) -> tuple[R, dict[Path, str]]:
    """Return the result, and the warnings about files that were kept."""
    model, options, output = _worker_state
    with guarded_by(output.path, output):
        return work(model, options, output, case, maps), output.warnings
