"""Working on several cases' maps at once, while the source makes the next ones."""

import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor
from functools import partial
from multiprocessing import current_process
from typing import Any, TypeVar

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.inference.source import Source
from trustseg.runtime.memory import available_memory, reuse_freed_memory
from trustseg.runtime.parallel import map_in_threads, thread_count, worker_pool

T = TypeVar("T")
M = TypeVar("M")
R = TypeVar("R")

_WORTH_A_THREAD = 2**15  # pixels; the work on a smaller image is mostly Python's, at which threads only take turns
_LARGEST_SENT = 2**18  # pixels; a larger image's work lies in NumPy and zlib, which threads can run side by side
_CASES_EACH = 200  # for fewer, a worker would not make up for the time that it takes to start
_MOST_WORKERS = 8  # this process can't read and send any faster
_WORKER_BYTES = 400e6  # twice what one takes

_work_of_worker: Callable[[Any, Any], Any]  # sent to each worker once


def for_each_case(
    source: Source,
    work: Callable[[T, M], R],
    mapped: Iterable[tuple[T, M]],
    image_of: Callable[[T], Image],
    sendable: int = 0,
) -> Generator[R, None, None]:
    """Yield `work(item, maps)` for each pair that `with_maps` gives, in order, and in threads where that pays.

    `sendable` is the number of items, if they and `work` can be sent to another process: see `Model.without_network`.
    Many small images of a network are then worked on in processes, since that work holds the GIL.
    """

    def pixels(pair: tuple[T, M]) -> int:
        return image_of(pair[0]).array[0].size

    def here(pair: tuple[T, M]) -> R:
        return work(*pair)

    def hand_over(pair: tuple[T, M]) -> R:
        return here(pair) if pixels(pair) > _LARGEST_SENT else pool.submit(_in_worker, *pair).result()

    workers = min(thread_count(), sendable // _CASES_EACH, int(available_memory() // _WORKER_BYTES), _MOST_WORKERS)
    if source.reader:  # whose network runs when the work asks for its maps
        with source.reader.model.source.running() as threads:
            yield from map_in_threads(here, mapped, pixels, threads)
    elif source.plan and workers > 1 and not current_process().daemon:  # which may have no children
        try:
            with worker_pool(workers, partial(_set_up, work)) as pool:
                yield from map_in_threads(hand_over, mapped, pixels, 2 * workers)  # so that each has a case waiting
        except BrokenExecutor as error:
            cause = "A process that was working on cases has ended, as for lack of memory."
            raise InputError(cause, "Close other programs, and run the same command again.") from error
    else:
        yield from map_in_threads(here, mapped, pixels, thread_count(), _WORTH_A_THREAD)


def _set_up(work: Callable[[Any, Any], Any]) -> None:
    global _work_of_worker
    warnings.simplefilter("ignore")
    reuse_freed_memory()
    _work_of_worker = work


def _in_worker(item: Any, maps: Any) -> Any:
    return _work_of_worker(item, maps)
