"""Settings of the whole process. Only the command line makes them: a Python caller's process is their own."""

import io
import os
import sys

import psutil

from trustseg.runtime.memory import reuse_freed_memory
from trustseg.runtime.quotas import cpu_limit


def set_up_process() -> None:
    """Call it before NumPy and torch are imported, which is when they count the processors."""
    _print_any_text()
    reuse_freed_memory()
    if (limit := cpu_limit()) and limit < (psutil.cpu_count(logical=False) or limit + 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(limit))


def _print_any_text() -> None:
    """On Windows, redirected output takes a code page that lacks most of the world's letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            kept = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if kept else "utf-8", errors="backslashreplace")
