"""Settings of the whole process. Only the command line makes them: a Python caller's process is their own."""

import atexit
import gc
import io
import os
import sys

import psutil

from trustseg.runtime.memory import reuse_freed_memory
from trustseg.runtime.quotas import cpu_limit


def set_up_process() -> None:
    """Set the output encoding, memory use and threads. Call it before importing NumPy and torch."""
    _print_any_text()
    reuse_freed_memory()
    gc.set_threshold(20_000)  # each full collection walks all of torch's and timm's objects, for a third of a second
    atexit.register(gc.freeze)  # which spares those on leaving
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # what an Apple GPU lacks then runs on the CPU
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's products are small, and its other threads only spin
    if (limit := cpu_limit()) and limit < (psutil.cpu_count(logical=False) or limit + 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(limit))


def _print_any_text() -> None:
    """Make redirected output UTF-8. On Windows it would take a code page that lacks most letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            kept = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if kept else "utf-8", errors="backslashreplace")
