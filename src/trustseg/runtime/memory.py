"""Using memory well, and saying so when there is too little."""

import ctypes
import gc
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from trustseg.errors import InputError
from trustseg.runtime.quotas import memory_left

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|Failed to allocate memory|bad_alloc")


@contextmanager
def memory_explained(what: str, fix: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise InputError(f"There is not enough memory for {what}.", fix) from error
        raise


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause garbage collection, which would take longer than making many small objects that stay."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def available_memory() -> int:
    return int(min(psutil.virtual_memory().available, memory_left()))


def reuse_freed_memory() -> None:
    """Stop glibc from handing every freed tensor back to the system, only to fault its pages in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
