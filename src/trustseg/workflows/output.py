"""Taking hold of an output folder."""

import logging
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from trustseg.data.checks import Inspection
from trustseg.errors import InputError

log = logging.getLogger(__name__)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and refuse it if another run is writing there."""
    lock = FileLock(folder / ".trustseg.lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}.", "Wait for it, or choose another --out.") from error
    except OSError as error:
        raise InputError(f"{folder} can't be written to: {error.strerror}.", "Choose another --out.") from error
    try:
        yield
    finally:
        lock.release()


def refuse_other_results(folder: Path, *markers: str) -> None:
    """Every command writes a report.html, so one must not write into the folder of another."""
    for marker in markers:
        if (folder / marker).exists():
            raise InputError(f"{folder} holds another command's results ({marker}).", "Choose another --out.")


@contextmanager
def logged_to(path: Path) -> Iterator[None]:
    logger, handler = logging.getLogger("trustseg"), logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()


def log_problems(inspection: Inspection) -> None:
    for severity, text in inspection.summary():
        if severity == "note":
            log.info("note: %s", textwrap.indent(text, " " * len("note: ")).lstrip())
        else:
            log.warning("%s", text)
