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
# Besides torch's allocators, cuBLAS and cuDNN take memory of their own, and Metal limits the size of one buffer.
_GPU_IS_FULL = re.compile(
    r"(CUDA|CUDA error:|HIP|MPS backend) out of memory|_STATUS_\w*ALLOC(ATION)?_FAILED|Invalid buffer size"
)


def gpu_is_full(error: Exception) -> bool:
    return bool(_GPU_IS_FULL.search(str(error)))


@contextmanager
def memory_explained(what: str, fix: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        if gpu_is_full(error):
            fix = f"{fix} Or close other programs that use the GPU, or add --device cpu."
            raise InputError(f"There is not enough memory on the GPU for {what}.", fix) from error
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
    """Stop glibc from handing every freed tensor back to the system, only to fault its pages in again next step.

    All threads share one heap, or each would keep the most that it ever needed.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        ctypes.CDLL(None).mallopt(arena_max, 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
