"""Writing files so that a crash never leaves half of one."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from trustseg.strict_json import plain

_LEFTOVER = re.compile(r"\.\d+\.partial\.")


class WriteGuard(Protocol):
    """Decides which files of a folder may be replaced or removed."""

    def place(self, temporary: Path, target: Path) -> None: ...

    def remove(self, path: Path) -> None: ...


_guards: dict[str, WriteGuard] = {}  # by how the paths in their folders begin


@contextmanager
def guarded_by(folder: Path, guard: WriteGuard) -> Iterator[None]:
    """Pass every write and removal under `folder`, from any thread, through `guard`."""
    key = os.path.join(os.path.normcase(folder.absolute()), "")  # noqa: PTH118
    if _guards.get(key) is guard:
        yield
        return
    _guards[key] = guard
    try:
        yield
    finally:
        _guards.pop(key, None)


def _guard_of(path: Path) -> WriteGuard | None:
    whole, guards = os.path.normcase(path.absolute()), _guards.copy()
    return guards.get(max(filter(whole.startswith, guards), key=len, default=""))


def discard(path: Path) -> None:
    """Remove a result that is out of date, if it is there."""
    if guard := _guard_of(path):
        guard.remove(path)
    else:
        path.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Half-written files of a run that was killed. A checkpoint's are large enough to fill a disk."""
    for path in folder.glob(".*.partial.*"):
        if _LEFTOVER.match(path.name) and path.is_file():
            path.unlink()


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target`, with the same ending, and rename it to `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{os.getpid()}.partial.{target.name}")
    try:
        yield temporary
        if guard := _guard_of(target):
            guard.place(temporary, target)
        else:
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    with replacing(target) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")  # file names may hold any bytes


def write_bytes(target: Path, content: bytes) -> None:
    """For what took hours to make: it reaches the disk before it takes the old file's place."""
    with replacing(target) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(target: Path, content: Any) -> None:
    """Write strict JSON: NumPy values become plain ones, and NaN and infinity become null."""
    write_text(target, json.dumps(plain(content), indent=2, ensure_ascii=False, allow_nan=False) + "\n")
