"""Training networks at the same time on one CPU, each in a process with a share of the threads.

A small network gains little from more threads, so two on a thread each take far more steps than one on two.
"""

import logging
import math
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from logging.handlers import BufferingHandler
from multiprocessing import current_process
from pathlib import Path

import torch

from trustseg.plan.schema import Plan
from trustseg.runtime.memory import available_memory
from trustseg.runtime.parallel import processors, worker_pool
from trustseg.runtime.progress import Progress

Work = Callable[[Progress], None]

_WORTH_MINUTES = 1.0  # a process takes about five seconds to start
_WORTH_PIXELS = 5e6  # that one network learns from
_PROCESS_BYTES, _BYTES_A_PIXEL = 1e9, 4e3  # the latter for each pixel of a batch


def room_for(networks: int, plan: Plan, cases: int, device: torch.device) -> tuple[int, int]:
    """How many networks to train at once, and the threads of each. Only the latter shape the weights."""
    training, threads = plan.training, torch.get_num_threads()
    patch = math.prod(training.patch)
    long = (training.minutes or math.inf) >= _WORTH_MINUTES
    large = (training.epochs or math.inf) * cases * patch >= _WORTH_PIXELS
    able = device.type == "cpu" and sys.platform == "linux" and not current_process().daemon  # to share the cache
    at_once = min(networks, threads, processors())
    fitting = int(available_memory() // (_PROCESS_BYTES + _BYTES_A_PIXEL * training.batch * patch))
    if not (long and large and able) or min(at_once, fitting) < 2:
        return 1, threads
    return min(at_once, fitting), threads // at_once


def side_by_side(works: Sequence[Work], threads: int, progress: Progress) -> None:
    """Do the first work here, and each other in a new process. If one fails or is stopped, all save and stop.

    A work must go on from its checkpoints when it is called again, as happens here if its process was killed.
    """
    pool, before = worker_pool(max(len(works) - 1, 1)), torch.get_num_threads()
    futures: list[Future[list[tuple[str, int, str]]]] = []

    def watching(stage: str, share: float, detail: str) -> None:
        for future in futures:
            if future.done() and (error := future.exception()) and not isinstance(error, BrokenExecutor):
                raise error
        progress(stage, share, detail)

    try:
        torch.set_num_threads(threads)
        with tempfile.NamedTemporaryFile() as wanted:
            futures += [pool.submit(_in_worker, work, threads, Path(wanted.name), os.getpid()) for work in works[1:]]
            works[0](watching)
            for work, future in zip(works[1:], futures, strict=True):
                try:
                    for name, level, message in future.result():
                        logging.getLogger(name).log(level, "%s", message)
                except BrokenExecutor:
                    work(progress)
    finally:
        torch.set_num_threads(before)
        try:
            wait(futures)
        finally:
            pool.shutdown(kill_workers=True)


def _in_worker(work: Work, threads: int, wanted: Path, parent: int) -> list[tuple[str, int, str]]:
    """Work for as long as the file `wanted` exists, and return what was logged."""

    def check(stage: str, share: float, detail: str) -> None:
        if os.getppid() != parent:  # it was killed, and no longer holds the folder
            os._exit(1)
        if not wanted.exists():
            signal.raise_signal(signal.SIGTERM)  # on which a training saves and stops

    torch.set_num_threads(threads)
    logger, handler = logging.getLogger("trustseg"), BufferingHandler(sys.maxsize)
    logger.setLevel(logging.DEBUG)
    logger.handlers = [handler]
    work(check)
    return [(record.name, record.levelno, record.getMessage()) for record in handler.buffer]
