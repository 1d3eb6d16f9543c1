"""A file that only grows, one JSON object a line. What was appended is on the disk, whatever happens next."""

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
    """Reading needs no lock. Writers hold one, so that each has seen the other's lines before it adds its own."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self.path, self._kind = path, kind
        self._entries: tuple[T, ...] = ()
        self._read = 0
        self._reading = threading.Lock()

    def entries(self) -> tuple[T, ...]:
        """A line that a kill cut short was never confirmed to anyone, and is passed over."""
        with self._reading:
            size = self.path.stat().st_size if self.path.exists() else 0
            if size < self._read:
                self._entries, self._read = (), 0
            if size > self._read:
                with self.path.open("rb") as file:
                    file.seek(self._read)
                    whole, end, _ = file.read().rpartition(b"\n")
                found = []
                for line in whole.splitlines():
                    with suppress(ValueError):
                        found.append(self._kind.model_validate(json.loads(line)))
                self._entries += tuple(found)
                self._read += len(whole) + len(end)
            return self._entries

    def append(self, *entries: T) -> None:
        if not entries:
            return
        is_new = not self.path.exists()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = "".join(f"{json.dumps(entry.model_dump(exclude_defaults=True))}\n" for entry in entries)
        with self.path.open("ab") as file:
            if file.tell() > self._read:  # it may end in half a line
                lines = f"\n{lines}"
            file.write(lines.encode())
            file.flush()
            os.fsync(file.fileno())
        if is_new:
            _sync_folder(self.path.parent)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows neither allows nor needs it
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
