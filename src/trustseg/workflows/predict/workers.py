"""Assess and write many small cases in worker processes. That takes longer than the network, and holds the GIL."""

import warnings
from collections.abc import Generator, Iterable
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import current_process
from pathlib import Path
from typing import TYPE_CHECKING

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.onnx.source import ExportedMethod, OnnxSource
from trustseg.io.atomic import guarded_by
from trustseg.runtime.memory import available_memory, reuse_freed_memory
from trustseg.runtime.parallel import map_in_threads, thread_count, worker_pool
from trustseg.worklist.records import CaseRecord, Failure

if TYPE_CHECKING:
    from trustseg.workflows.predict.pipeline import Mapped, Pipeline

_CASES_EACH = 200  # for fewer, a worker would not make up for the time that it takes to start
_MOST_WORKERS = 8  # this process can't read and send any faster
_WORKER_BYTES = 400e6  # twice what one takes
_LARGEST_IMAGE = 2**18  # pixels; a larger one's work lies in NumPy and zlib, which threads can run side by side

_pipeline: "Pipeline"  # in a worker


def worker_count(model: Model, cases: int) -> int:
    """How many worker processes pay for so many cases. Only a network's own maps are sent to them."""
    if not model.plan or current_process().daemon:
        return 0
    return min(thread_count(), cases // _CASES_EACH, int(available_memory() // _WORKER_BYTES), _MOST_WORKERS)


def finish_in_workers(
    pipeline: "Pipeline", cases: "Iterable[Mapped]", workers: int
) -> Generator[CaseRecord | Failure, None, None]:
    """Like `Pipeline.finish` for each case. A thread hands it to a worker, and waits."""

    def pixels(case: "Mapped") -> int:
        return case[0].image.array[0].size

    def finish(case: "Mapped") -> CaseRecord | Failure:
        if pixels(case) > _LARGEST_IMAGE:
            return pipeline.finish(case)
        result, kept_files = pool.submit(_finish_in_worker, case).result()
        pipeline.output.warnings.update(kept_files)
        return result

    try:
        with worker_pool(workers, partial(_set_up, _without_network(pipeline))) as pool:
            yield from map_in_threads(finish, cases, pixels, 2 * workers)  # so that each has its next case at hand
    except BrokenExecutor as error:
        cause = "A process that was writing cases has ended, as for lack of memory."
        raise InputError(cause, "Finished cases are kept. Run the same command to go on.") from error


def _without_network(pipeline: "Pipeline") -> "Pipeline":
    """Describe the network as an export describes itself, so that a worker needs no torch."""
    source = pipeline.model.source
    method = ExportedMethod(pipeline.options.fusion, source.method.sampling, source.method.predicts_raters)
    model = replace(pipeline.model, source=OnnxSource(source.plan, source.tasks, method, source.multiple, None, b""))
    return replace(pipeline, model=model, output=pipeline.output.for_worker())


def _set_up(pipeline: "Pipeline") -> None:
    global _pipeline
    warnings.simplefilter("ignore")
    reuse_freed_memory()
    _pipeline = replace(pipeline, output=pipeline.output.for_worker())


def _finish_in_worker(case: "Mapped") -> tuple[CaseRecord | Failure, dict[Path, str]]:
    """Return the result, and the warnings about files that were kept."""
    with guarded_by(_pipeline.output.path, _pipeline.output):
        return _pipeline.finish(case), _pipeline.output.warnings
