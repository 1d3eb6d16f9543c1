"""How long jobs report their progress, and where it is shown: by the calling command, in a notebook, or nowhere."""

import html
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

# (stage, share done from 0 to 1, detail)
Progress = Callable[[str, float, str], None]
_SECONDS_BETWEEN_UPDATES = 0.25  # Jupyter drops output that comes too fast


def silent(stage: str, share: float, detail: str) -> None:
    """Ignore a report of progress."""


def counting(progress: Progress, stage: str) -> Callable[[int, int], None]:
    """Adapt `progress` for a stage that reports (done, total)."""
    return lambda done, total: progress(stage, done / max(total, 1), f"{done:,} of {total:,}")


@dataclass(frozen=True)
class Watcher:
    progress: Progress = silent
    started: float | None = None  # when the command began, on time.monotonic


_command: ContextVar[Watcher | None] = ContextVar("command", default=None)


@contextmanager
def watched_by(command: Watcher) -> Iterator[None]:
    token = _command.set(command)
    try:
        yield
    finally:
        _command.reset(token)


@contextmanager
def watching() -> Iterator[Watcher]:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if _command.get() or not hasattr(shell, "kernel"):
        yield _command.get() or Watcher()
        return
    bar = _NotebookBar()
    try:
        with warnings.catch_warnings():  # loading timm asks for notebook widgets, which nothing here uses
            warnings.filterwarnings("ignore", "IProgress not found")
            yield Watcher(bar)
    finally:
        bar.show("")


class _NotebookBar:
    """A progress bar for notebooks in plain HTML, which needs no widgets."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._stage = ""
        self._began = self._from = self._shown = 0.0

    def __call__(self, stage: str, share: float, detail: str) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._began, self._from = stage, now, share
        elif now - self._shown < _SECONDS_BETWEEN_UPDATES and share < 1:
            return
        self._shown, words = now, [detail]
        if self._from < share < 1 and now - self._began > 5:
            words.append(f"{(now - self._began) * (1 - share) / (share - self._from) / 60:.1f} min left")
        text = html.escape(", ".join(filter(None, words)))
        self.show(f'{html.escape(stage)} <progress value="{share:.3f}" max="1"></progress> {text}')

    def show(self, content: str) -> None:
        from IPython.display import HTML, display

        if self._handle:
            self._handle.update(HTML(content))
        elif content:
            self._handle = display(HTML(content), display_id=True)
