"""Messages, progress bars and errors on the terminal. Users' text is never read as markup.

Under torchrun the first process speaks for all, and the others only of an error that is theirs alone.
"""

import logging
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich import progress as bars
from rich.console import Console

from trustseg import cli
from trustseg.errors import InputError
from trustseg.runtime.launch import current_launch
from trustseg.runtime.progress import Watcher, silent, watched_by

BAD_INPUT = 2
INTERRUPTED = 130
_SECONDS_BETWEEN_LINES = 30
_SECONDS_TO_YIELD = 5

_out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def say(*lines: str) -> None:
    for line in lines if current_launch().leads else ():
        _out.print(line)


def _labelled(label: str, text: str) -> str:
    return f"{label}: " + textwrap.indent(text.rstrip(), " " * (len(label) + 2)).lstrip()


def complain(label: str, text: str) -> None:
    if current_launch().leads:
        _err.print(_labelled(label, text), style="red" if label == "error" else "yellow")


def _failed(text: str) -> typer.Exit:
    launch = current_launch()
    if not launch.leads:
        time.sleep(_SECONDS_TO_YIELD)  # if the first process fails too, it says why, and torchrun ends this one
    _err.print(_labelled("error" if launch.leads else f"error in process {launch.rank}", text), style="red")
    return typer.Exit(BAD_INPUT)


class _Messages(logging.Handler):
    _last = ""

    def emit(self, record: logging.LogRecord) -> None:
        before, self._last = self._last, record.getMessage()
        if record.levelno < logging.WARNING:
            say(self._last)
        elif self._last != before:  # each fold of a training may warn alike
            complain(record.levelname.lower(), self._last)


class _Bar:
    """Shows the progress of one stage at a time: as a bar on a terminal, and as an occasional line in a log file."""

    def __init__(self, display: bars.Progress) -> None:
        self._display, self._task = display, display.add_task("", total=1, detail="", visible=False)
        self._stage, self._printed = "", time.monotonic()

    def __call__(self, stage: str, share: float, detail: str) -> None:
        if stage != self._stage:
            self._stage = stage
            self._display.reset(self._task, description=stage, visible=True, detail=detail)
        self._display.update(self._task, completed=share, detail=detail, visible=share < 1)
        if self._display.disable and time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed, left = time.monotonic(), self._display.tasks[0].time_remaining
            parts = [f"{stage} {share:.0%}", detail, f"{left / 60:.1f} min left" if left else ""]
            _err.print(", ".join(filter(None, parts)))


@contextmanager
def session(interrupted: str) -> Iterator[None]:
    """Show a command's log and progress, and end bad input with a message in place of a traceback."""
    logger, handler = logging.getLogger("trustseg"), _Messages(logging.INFO)
    level, leads = logger.level, current_launch().leads
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left  {task.fields[detail]}", markup=False),
        console=_err,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=_out.is_terminal,
        disable=not (leads and _err.is_terminal),
    )
    try:
        progress = _Bar(display) if leads else silent
        with display, watched_by(Watcher(progress, cli.STARTED)):
            yield
    except InputError as error:
        raise _failed(str(error)) from None
    except ModuleNotFoundError as error:  # of an installation for exports alone
        fix = "In your copy of trustseg, run: pip install ."
        raise _failed(f"This needs the package {error.name}, which is not installed.\n{fix}") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        fix = "Check the path, its permissions and the free disk space."
        raise _failed(f"{where}{error.strerror or error}.\n{fix}") from None
    except KeyboardInterrupt:
        if leads:
            _err.print(interrupted)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
