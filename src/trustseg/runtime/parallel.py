"""Doing one job for many items on all processors, where that is quicker than doing it here."""

import itertools
import logging
import math
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from multiprocessing import current_process
from typing import Any, TypeVar

from trustseg.runtime.memory import available_memory
from trustseg.runtime.quotas import cpu_limit

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_TRIAL = 0.2  # seconds of work here, which tell how long the rest will take
_WORTH_WORKERS = 3.0  # seconds of work left; a worker takes about one to start
_CHUNK = 0.1  # seconds of work sent at a time
_IDLE = 120  # seconds after which a worker ends, should this process have been killed
_MOST_WORKERS = 32
_WORKER_BYTES = 150e6  # before it holds any item
_WORTH_THREADS = 1 << 22  # pixels
_MOST_THREADS = 3  # each may hold arrays of the whole image
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def processors() -> int:
    return cpu_limit() or os.cpu_count() or 1


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], memory: Callable[[Result], float] = lambda result: 0
) -> Generator[Result, None, None]:
    """Yield `work(item)` in order, from worker processes if that pays. `memory` gives the bytes that a result took."""
    done, seconds, largest = 0, 0.0, 0.0
    while done < len(items) and seconds < _TRIAL:
        started = time.perf_counter()
        result = work(items[done])
        if done:  # the first also pays for imports
            seconds += time.perf_counter() - started
        done, largest = done + 1, max(largest, memory(result))
        yield result
    pace = seconds / max(done - 1, 1)
    left = pace * (len(items) - done)
    if left > _WORTH_WORKERS and not current_process().daemon:  # which may have no children
        fitting = available_memory() / 2 // (_WORKER_BYTES + largest)
        if (workers := int(min(processors(), _MOST_WORKERS, len(items) - done, 2 + left, fitting))) > 1:
            try:
                for result in _by_workers(work, items[done:], workers, math.ceil(_CHUNK / pace)):
                    done += 1
                    yield result
            except BrokenExecutor:
                log.warning("A process that was reading files has ended, as for lack of memory. Going on with one.")
    yield from map(work, items[done:])


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], pixels: int) -> list[Result]:
    """Do work that releases the GIL, such as SciPy's on each class of an image, in threads if the image is large."""
    if pixels < _WORTH_THREADS:
        return [work(item) for item in items]
    with ThreadPoolExecutor(min(processors(), _MOST_THREADS)) as pool:
        return list(pool.map(work, items))


def worker_pool(workers: int, set_up: Callable[[], None] = lambda: None) -> Any:
    """Start a pool of loky workers. Unlike multiprocessing's, they neither fork nor run the user's script again."""
    import loky

    return loky.ProcessPoolExecutor(workers, timeout=_IDLE, initializer=_begin, initargs=(set_up,), env=_ONE_THREAD)


def _begin(set_up: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the first process to answer
    set_up()


def _by_workers(work: Callable[[Item], Result], items: Sequence[Item], workers: int, size: int) -> Iterator[Result]:
    pool = worker_pool(workers)
    try:
        sent = (pool.submit(_each, work, items[start : start + size]) for start in range(0, len(items), size))
        waiting = deque(itertools.islice(sent, 2 * workers))
        while waiting:
            results = waiting.popleft().result()
            waiting.extend(itertools.islice(sent, 1))
            yield from results
    finally:
        pool.shutdown(kill_workers=True)


def _each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [work(item) for item in items]
