"""Doing one job for many items on all processors, where that is quicker than doing it here."""

import itertools
import logging
import math
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import current_process
from typing import Any, TypeVar

from trustseg.runtime.launch import current_launch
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
_LARGE = 1 << 22  # pixels of an image that is shared out among threads, and of all that are worked on side by side
_MOST_THREADS = 3  # each may hold arrays of the whole image
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_this_thread = threading.local()


def processors() -> int:
    return cpu_limit() or os.cpu_count() or 1


def thread_count() -> int:
    """How many threads the caller may keep busy."""
    if limit := getattr(_this_thread, "limit", 0):
        return limit
    asked = os.environ.get("OMP_NUM_THREADS", "")
    size = current_launch().size
    is_torchruns_default = size > 1 and asked == "1"
    if asked.isdecimal() and int(asked) and not is_torchruns_default:
        return int(asked)
    return min(max(processors() // size, 1), _MOST_WORKERS)


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """Keep the calling thread's work, and torch's part of it, to so many threads."""
    torch = sys.modules.get("torch")
    limit_before = getattr(_this_thread, "limit", 0)
    torch_before = torch.get_num_threads() if torch else 0
    _this_thread.limit = threads
    if torch:
        torch.set_num_threads(threads)
    try:
        yield
    finally:
        _this_thread.limit = limit_before
        if torch:
            torch.set_num_threads(torch_before)


def map_in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], pixels: Callable[[Item], int], threads: int, least: int = 0
) -> Generator[Result, None, None]:
    """Yield `work(item)` in order, with each item on a thread of its own. An error is raised when its turn comes.

    Threads that share one item wait for each other at every operation, so another program on one processor stalls them
    all. These never wait. A large or lone item is done by the caller, and may share out its parts in turn. So is one
    with fewer than `least` pixels.
    """
    count = len(items) if isinstance(items, Sized) else threads
    if min(threads, count) <= 1:
        yield from map(work, items)
        return

    def within_share(item: Item) -> Result:
        with thread_limit(max(threads // count, math.ceil(threads * pixels(item) / _LARGE))):
            return work(item)

    running: deque[tuple[Future[Result], int]] = deque()

    def make_room(size: int) -> Iterator[Result]:
        while running and (len(running) >= 2 * threads or size + sum(held for _, held in running) > _LARGE):
            yield running.popleft()[0].result()

    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if torch else 0
    pool = ThreadPoolExecutor(threads)
    rest = iter(items)
    try:
        while True:
            try:
                item = next(rest)
            except StopIteration:
                break
            except Exception:
                yield from make_room(_LARGE)
                raise
            if least <= (size := pixels(item)) < _LARGE:
                yield from make_room(size)
                running.append((pool.submit(within_share, item), size))
            else:
                yield from make_room(_LARGE)
                yield work(item)
            del item  # free a large scan before the next is read
        yield from make_room(_LARGE)
    finally:
        pool.shutdown(cancel_futures=True)
        if torch:  # whose new threads begin with the number that any thread set last
            torch.set_num_threads(torch_threads)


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
    if pixels < _LARGE:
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
