"""Time spent on a training command, and requests to stop it."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    started: float  # on time.monotonic
    budget: float = math.inf  # seconds

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.budget - self.elapsed


@contextmanager
def deferred_stop() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that the caller can save first. A second Ctrl-C stops at once.

    A second SIGTERM doesn't: one often comes from the scheduler, and another from torchrun.
    """
    asked = threading.Event()

    def note(kind: int, _: object) -> None:
        if asked.is_set() and kind == signal.SIGINT:
            raise KeyboardInterrupt
        asked.set()

    kinds = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {kind: signal.signal(kind, note) for kind in kinds}
    try:
        yield asked
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
