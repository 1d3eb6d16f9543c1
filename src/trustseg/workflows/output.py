"""Taking hold of an output folder."""

import codecs
import errno
import logging
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trustseg.data.checks import Inspection
from trustseg.data.study import Study
from trustseg.errors import InputError
from trustseg.io.atomic import write_text

log = logging.getLogger(__name__)

_RECORD = ".trustseg"  # the command that owns the folder, then the sub-folders that it made, one a line
_LEFTOVER = re.compile(r"\.\d+\.partial\.")  # how io/atomic.py names a file until it is whole


def recorded(folder: Path) -> list[str]:
    record = folder / _RECORD
    return record.read_text(encoding="utf-8").split("\n") if record.is_file() else []


def record(folder: Path, names: Iterable[str]) -> None:
    write_text(folder / _RECORD, "\n".join(dict.fromkeys([*recorded(folder), *names])))


def remove_leftovers(folder: Path) -> None:
    """Half-written files of a run that was killed. A checkpoint's are large enough to fill a disk."""
    for path in folder.glob(".*.partial.*"):
        if _LEFTOVER.match(path.name) and path.is_file():
            path.unlink()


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
        remove_leftovers(folder)
        yield
    finally:
        lock.release()


@contextmanager
def full_disk_explained(folder: Path, fix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(f"The disk that holds {folder} is full, or your quota on it is.", fix) from error
        raise


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A line that finds no room is no reason for a traceback. The next file that is written reports it."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


@contextmanager
def logged_to(path: Path) -> Iterator[None]:
    """Add the run's messages to a log, which is only ever appended to."""
    if not path.exists():
        write_text(path, "")  # so that the folder's owner knows it
    logger, handler = logging.getLogger("trustseg"), _LogFile(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        with suppress(OSError):
            handler.close()


def files_of(study: Study) -> Iterator[Path]:
    """What a run on this study reads, for `Owner.protect`."""
    yield from study.tables
    for case in study.cases:
        yield from case.image.paths
        yield from (rating.mask.path for rating in case.ratings)


def has_columns(table: Path, columns: Iterable[str]) -> bool:
    """Whether a table begins as a command's does. That is all there is to know `check`'s and `fuse`'s oldest by."""
    with suppress(OSError), table.open("rb") as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).startswith(",".join(columns).encode())
    return False


def log_problems(inspection: Inspection) -> None:
    for severity, text in inspection.summary():
        if severity == "note":
            log.info("note: %s", textwrap.indent(text, " " * len("note: ")).lstrip())
        else:
            log.warning("%s", text)
