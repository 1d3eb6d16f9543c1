"""Score and write cases in worker processes. For small images this takes longer than the network, and holds the GIL."""

import warnings
from collections.abc import Generator, Iterable
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from multiprocessing import current_process
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_info, threadpool_limits

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.onnx.source import ExportedMethod, OnnxSource
from trustseg.io.atomic import guarded_by
from trustseg.runtime.launch import current_launch
from trustseg.runtime.memory import available_memory, reuse_freed_memory
from trustseg.runtime.parallel import processors, worker_pool
from trustseg.trust.maps import CaseMaps
from trustseg.worklist.records import CaseRecord, Failure

if TYPE_CHECKING:
    from trustseg.workflows.predict.pipeline import CaseResult, PendingCase, Pipeline

_CASES_EACH = 200  # for fewer, a worker would not make up for the time that it takes to start
_MOST_WORKERS = 8  # this process can't read and send any faster
_WORKER_BYTES = 400e6  # twice what one takes
_JOB_VALUES = 2**19  # in the probabilities and heads that are sent at a time
_LARGEST_CASE = 2**22  # a larger one's work lies in NumPy and zlib, which a thread can run alongside

_pipeline: "Pipeline"  # in a worker


def worker_count(model: Model, cases: int) -> int:
    """How many worker processes pay for so many cases. Only a network's own maps are sent to them."""
    if not model.plan or current_process().daemon:
        return 0
    return min(_processors() // 2, cases // _CASES_EACH, int(available_memory() // _WORKER_BYTES), _MOST_WORKERS)


def finish_in_workers(
    pipeline: "Pipeline", stream: "Iterable[PendingCase | CaseResult]", workers: int
) -> "Generator[PendingCase | CaseResult, None, None]":
    """Replace the stream's small pending cases by their results. While all workers are busy, cases stay pending."""
    sent: list[Future[tuple[list[CaseResult], dict[Path, str]]]] = []
    job: list[PendingCase] = []
    pool = None

    def received(wait: bool) -> "Iterable[CaseResult]":
        for future in [future for future in sent if wait or future.done()]:
            sent.remove(future)
            results, kept_files = future.result()
            pipeline.output.warnings |= kept_files
            yield from results

    try:
        with ExitStack() as stack:  # no worker writes after it, when the folder's lock may be gone
            for case in stream:
                if isinstance(case, CaseRecord | Failure) or not 0 < _values(case) <= _LARGEST_CASE:
                    yield case
                    continue
                job.append(case)
                if sum(map(_values, job)) < _JOB_VALUES:
                    continue
                yield from received(wait=False)
                if len(sent) > 2 * workers:
                    yield from _finish(pipeline, job)
                else:
                    if pool is None:
                        pool = worker_pool(workers, partial(_set_up, _without_network(pipeline)))
                        stack.callback(pool.shutdown)
                        threads = min(_processors() - workers, *(one["num_threads"] for one in threadpool_info()))
                        stack.enter_context(threadpool_limits(threads))
                    sent.append(pool.submit(_finish_in_worker, job))
                job = []
            yield from job
            yield from received(wait=True)
    except BrokenExecutor as error:
        cause = "A process that was writing cases has ended, as for lack of memory."
        raise InputError(cause, "Finished cases are kept. Run the same command to go on.") from error


def _processors() -> int:
    return processors() // current_launch().size


def _values(case: "PendingCase") -> int:
    if not isinstance(case.maps, CaseMaps):
        return 0
    return sum(maps.probability.size + maps.heads.size for maps in case.maps.probability_maps.values())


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


def _finish_in_worker(job: "list[PendingCase]") -> "tuple[list[CaseResult], dict[Path, str]]":
    """Return the results, and the warnings about files that were kept."""
    with guarded_by(_pipeline.output.path, _pipeline.output):
        return _finish(_pipeline, job), _pipeline.output.warnings


def _finish(pipeline: "Pipeline", job: "list[PendingCase]") -> "list[CaseResult]":
    results = []
    for case in job:
        prediction = pipeline.assess(case)
        results.append(prediction if isinstance(prediction, Failure) else pipeline.write(case, prediction))
    return results
