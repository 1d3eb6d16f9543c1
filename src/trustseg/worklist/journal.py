"""A file that only grows, with one JSON object on each line. What was appended is on the disk, whatever comes next."""

import json
import os
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel

T = TypeVar("T", bound=BaseModel)


class Journal(Generic[T]):
    """Reading needs no lock. Writers hold one, so that each has seen the others' lines before it adds its own.

    A line that can't be read is given as `damaged`, or passed over if that is None.
    """

    def __init__(self, path: Path, kind: type[T], damaged: T | None = None) -> None:
        self.path = path
        self._kind = kind
        self._damaged = damaged
        self._entries: tuple[T, ...] = ()
        self._bytes_read = 0
        self._reading = threading.Lock()

    def entries(self) -> tuple[T, ...]:
        """Return the whole lines. A last line that a kill cut short was never confirmed to anyone."""
        with self._reading:
            size = self.path.stat().st_size if self.path.exists() else 0
            if size < self._bytes_read:
                self._entries = ()
                self._bytes_read = 0
            if size > self._bytes_read:
                with self.path.open("rb") as file:
                    file.seek(self._bytes_read)
                    whole, end, _ = file.read().rpartition(b"\n")
                parsed = (self._parsed(line) for line in whole.splitlines() if line.strip())
                self._entries += tuple(entry for entry in parsed if entry is not None)
                self._bytes_read += len(whole) + len(end)
            return self._entries

    def append(self, *entries: T) -> None:
        if not entries:
            return
        is_new = not self.path.exists()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = "".join(f"{json.dumps(entry.model_dump(exclude_defaults=True))}\n" for entry in entries)
        self.entries()
        with self.path.open("ab") as file:
            if file.tell() > self._bytes_read:  # half a line, which would pass for damage once another follows it
                file.truncate(self._bytes_read)
            file.write(lines.encode())
            file.flush()
            os.fsync(file.fileno())
        if is_new:
            _sync_folder(self.path.parent)

    def _parsed(self, line: bytes) -> T | None:
        try:
            return self._kind.model_validate(json.loads(line))
        except ValueError:
            return self._damaged


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows neither allows nor needs it
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
