"""Taking hold of an output folder."""

import logging
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from trustseg.data.checks import Inspection
from trustseg.errors import InputError
from trustseg.io.atomic import write_text

log = logging.getLogger(__name__)

_RECORD = ".trustseg"  # the command that owns the folder, then the sub-folders that it made, one a line


def recorded(folder: Path) -> list[str]:
    record = folder / _RECORD
    return record.read_text(encoding="utf-8").split("\n") if record.is_file() else []


def record(folder: Path, names: Iterable[str]) -> None:
    write_text(folder / _RECORD, "\n".join(dict.fromkeys([*recorded(folder), *names])))


@contextmanager
def claimed(folder: Path, command: str, files: Iterable[str] = ()) -> Iterator[None]:
    """Make and lock the folder. Of `files`, only those that the same command wrote earlier may be replaced."""
    lock = FileLock(folder / f"{_RECORD}.lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}.", "Wait for it, or choose another --out.") from error
    except OSError as error:
        raise InputError(f"{folder} can't be written to: {error.strerror}.", "Choose another --out.") from error
    try:
        if recorded(folder)[:1] != [command]:
            if taken := [name for name in files if (folder / name).exists()]:
                raise InputError(f"{folder / taken[0]} exists, and {command} didn't write it.", "Choose another --out.")
            write_text(folder / _RECORD, command)
        yield
    finally:
        lock.release()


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
