"""Other processes that score and write small cases. That outlasts the network, and threads would take turns at it."""

import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from multiprocessing import current_process
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info, threadpool_limits

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.onnx.source import ExportedMethod, OnnxSource
from trustseg.io.atomic import guarded_by
from trustseg.outputs.folder import OutputFolder
from trustseg.runtime.launch import current_launch
from trustseg.runtime.memory import available_memory, reuse_freed_memory
from trustseg.runtime.parallel import processors, worker_pool
from trustseg.trust.maps import CaseMaps
from trustseg.workflows.predict.finishing import Begun, Finisher, Result
from trustseg.workflows.predict.setting import Setting

_CASES_EACH = 200  # for fewer, a worker would not make up for the time that it takes to start
_MOST_WORKERS = 8  # this process can't read and send any faster
_WORKER_BYTES = 400e6  # twice what one takes
_JOB_VALUES = 2**19  # in the probabilities and heads that are sent at a time
_LARGEST_CASE = 2**22  # a larger one's work lies in NumPy and zlib, which a thread can run alongside

Job = list[tuple[Begun, CaseMaps]]
Answer = tuple[list[Result], list[tuple[Path, str]]]  # with what the folder's owner has to tell


class Workers:
    """They start with the first case that suits them. While they are all busy, this process takes a job itself."""

    def __init__(self, model: Model, setting: Setting, output: OutputFolder, cases: int) -> None:
        self._model, self._setting, self._output = model, setting, output
        self._processors = processors() // current_launch().size
        fitting = int(available_memory() // _WORKER_BYTES)
        able = bool(model.plan) and not model.given and not current_process().daemon
        self._count = able * min(self._processors // 2, cases // _CASES_EACH, fitting, _MOST_WORKERS)
        self._job: Job = []
        self._sent: list[Future[Answer]] = []
        self._pool: Any = None
        self._exit = ExitStack()

    def suit(self, case: Begun, maps: CaseMaps) -> bool:
        return self._count > 0 and bool(case.source.paths) and _values(maps) <= _LARGEST_CASE

    def add(self, case: Begun, maps: CaseMaps) -> Iterator[Result]:
        """Yields the results that have come in."""
        self._job.append((case, maps))
        if sum(_values(own) for _, own in self._job) < _JOB_VALUES:
            return
        for future in [future for future in self._sent if future.done()]:
            yield from self._received(future)
        if len(self._sent) > 2 * self._count:
            yield from self._finish_here()
        else:
            self._pool = self._pool or self._start()
            with _loss_explained():
                self._sent.append(self._pool.submit(_finish, self._job))
            self._job = []

    def rest(self) -> Iterator[Result]:
        yield from self._finish_here()
        while self._sent:
            yield from self._received(self._sent[0])

    def close(self) -> None:
        """No worker writes after this, when the folder's lock may be gone."""
        self._exit.close()

    def _finish_here(self) -> list[Result]:
        job, self._job = self._job, []
        return Finisher(self._model, self._setting, self._output)(job)

    def _received(self, future: Future[Answer]) -> list[Result]:
        self._sent.remove(future)
        with _loss_explained():
            results, told = future.result()
        for path, text in told:
            self._output.tell(path, text)
        return results

    def _start(self) -> Any:
        given = _without_network(self._model, self._setting), self._setting, self._output
        pool = worker_pool(self._count, partial(_set_up, *given))
        self._exit.callback(pool.shutdown)
        threads = min(self._processors - self._count, *(one["num_threads"] for one in threadpool_info()))
        self._exit.enter_context(threadpool_limits(threads))
        return pool


def _values(maps: CaseMaps) -> int:
    return sum(own.probability.size + own.heads.size for own in maps.probability_maps.values())


@contextmanager
def _loss_explained() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        cause = "A process that was writing cases has ended, as for lack of memory."
        raise InputError(cause, "Finished cases are kept. Run the same command to go on.") from error


def _without_network(model: Model, setting: Setting) -> Model:
    """Described as an export describes itself, so that a worker needs no torch."""
    source = model.source
    method = ExportedMethod(setting.request.fusion, source.method.sampling, source.method.predicts_raters)
    return replace(model, source=OnnxSource(source.plan, source.tasks, method, source.multiple, None, b""))


_here: list[tuple[Finisher, OutputFolder]] = []  # in a worker


def _set_up(model: Model, setting: Setting, main: OutputFolder) -> None:
    warnings.simplefilter("ignore")
    reuse_freed_memory()
    _here.append((Finisher(model, setting, output := main.for_worker()), output))


def _finish(job: Job) -> Answer:
    ((finisher, output),) = _here
    with guarded_by(output.path, output):
        return finisher(job), list(output.warnings.items())
