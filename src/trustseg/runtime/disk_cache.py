"""A cache of decoded cases between commands. It holds patients' pixels, so it is off unless TRUSTSEG_CACHE is set.

An entry is a file, named by a digest of all that it depends on and ending in a checksum. One that a kill cut short, or
that another command is still writing, fails that checksum and is made again. Trouble with the folder stops nothing.
"""

import hashlib
import math
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import platformdirs
from isal.isal_zlib import crc32

from trustseg.errors import InputError
from trustseg.runtime.parallel import in_parallel

Item = TypeVar("Item")

_GIGABYTES = 10.0
_EXPIRY = 30 * 24 * 3600  # seconds without use
_IN_USE = 3600  # seconds since its last use, for which an entry doesn't give way to a new one
_BLOCK = 4096  # files take whole blocks of the disk
_FOLDER = "decoded-cases"
_ENTRY = re.compile(r"[0-9a-f]{32}\.entry")
_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n# Images that trustseg decoded. Backups skip this folder.\n"


@dataclass(frozen=True)
class Made:
    content: bytes
    entries: dict[str, bytes]  # to keep, by key
    memory: float = 0.0  # the bytes that making it took


def key_of(*parts: object) -> str:
    """Return a cache key: a digest of the parts' repr, which must therefore show their whole content."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


@cache
def code_version() -> str:
    """Return a digest of this package's source, Python's version and the installed packages' versions."""
    package = Path(__file__).parents[1]
    sources = [crc32(path.read_bytes()) for path in sorted(package.rglob("*.py"))]
    installed = {path.name for folder in sys.path for path in Path(folder).glob("*.dist-info")}
    return key_of(sources, sys.version, sorted(installed))


@dataclass(frozen=True)
class DiskCache:
    folder: str = ""  # none if the cache is off
    limit: float = 0.0  # bytes

    @classmethod
    def open(cls) -> "DiskCache":
        """Open the cache that TRUSTSEG_CACHE and TRUSTSEG_CACHE_GB ask for. It is off if it can't be made private."""
        root = os.path.expanduser(os.environ.get("TRUSTSEG_CACHE", ""))  # noqa: PTH111 (never raises)
        folder = Path(root).absolute() / _FOLDER
        _remove_default_cache(unless=folder if root else None)
        if not root or not (limit := _limit()):
            return cls()
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if os.name == "nt" or folder.stat().st_uid == os.getuid():
                folder.chmod(0o700)
                (folder / "CACHEDIR.TAG").write_text(_TAG, "ascii")
                return cls(str(folder), limit)
        return cls()

    def get(self, key: str | None) -> bytes | None:
        if not (self.folder and key):
            return None
        try:
            with open(self._path(key), "rb", buffering=0) as file:  # noqa: PTH123
                stored = file.read()
        except OSError:
            return None
        return content if _checksum(key, content := stored[:-4]) == stored[-4:] else None

    def touch(self, key: str | None) -> bool:
        """Note that an entry is in use, if there is one."""
        with suppress(OSError):
            if self.folder and key:
                os.utime(self._path(key))
                return True
        return False

    def contents(
        self, make: Callable[[Item], Made], items: Sequence[Item], keys: Sequence[str | None], parallel: bool = True
    ) -> Iterator[bytes]:
        """Yield each item's cached entry. Those that are missing are made on all processors, and stored."""
        present, room = [self.touch(key) for key in keys], _Evictor(self)
        missing = [item for item, there in zip(items, present, strict=True) if not there]
        fresh = in_parallel(make, missing, lambda made: made.memory) if parallel else (make(item) for item in missing)
        with closing(fresh):
            for item, key, there in zip(items, keys, present, strict=True):
                if not there or (content := self.get(key)) is None:
                    made = make(item) if there else next(fresh)
                    for name, entry in made.entries.items():
                        if self.folder and room.take(len(entry)):
                            self._put(name, entry)
                    content = made.content
                yield content
        if missing:
            _Evictor(self)  # other commands may have filled the same room

    def _put(self, key: str, content: bytes) -> None:
        with suppress(OSError), open(self._path(key), "wb", opener=_private) as file:
            file.write(content)
            file.write(_checksum(key, content))

    def _path(self, key: str) -> str:
        """Return an entry's path as text, since making a Path costs as much as reading a small entry."""
        return f"{self.folder}{os.sep}{key}.entry"


class _Evictor:
    """Evicts the least recently used entries, to hold the cache to its limit and to half of the free disk space.

    Those in use stay, or a study that is larger than the cache would push out each entry just before it is needed.
    """

    def __init__(self, cache: DiskCache) -> None:
        self._entries: list[tuple[float, int, str]] = []
        self._left = 0.0
        if not cache.folder:
            return
        with suppress(OSError), os.scandir(cache.folder) as listing:
            for entry in listing:
                with suppress(OSError):
                    if _ENTRY.fullmatch(entry.name):
                        self._entries.append((entry.stat().st_mtime, _blocks(entry.stat().st_size), entry.path))
            used = sum(size for _, size, _ in self._entries)
            self._left = min(cache.limit, (used + shutil.disk_usage(cache.folder).free) / 2) - used
        self._entries.sort(reverse=True)
        while self._entries and (self._left < 0 or self._unused_for(_EXPIRY)):
            self._remove_oldest()

    def take(self, size: int) -> bool:
        size = _blocks(size + 4)
        while self._left < size and self._entries and self._unused_for(_IN_USE):
            self._remove_oldest()
        fits = size <= self._left
        self._left -= size if fits else 0
        return fits

    def _unused_for(self, seconds: float) -> bool:
        return time.time() - self._entries[-1][0] > seconds

    def _remove_oldest(self) -> None:
        _, size, path = self._entries.pop()
        with suppress(OSError):
            Path(path).unlink(missing_ok=True)
            self._left += size


def _remove_default_cache(unless: Path | None) -> None:
    """Delete the entries that release 0.2.0 kept, unasked, in the user's home folder."""
    with suppress(OSError, RuntimeError):  # the latter for a user without a home
        folder = Path(platformdirs.user_cache_dir("trustseg", appauthor=False)) / _FOLDER
        if unless is not None and unless.resolve() == folder.resolve():
            return
        for path in folder.iterdir():
            if _ENTRY.fullmatch(path.name) or path.name == "CACHEDIR.TAG":
                path.unlink(missing_ok=True)
        folder.rmdir()


def _limit() -> float:
    text = os.environ.get("TRUSTSEG_CACHE_GB") or str(_GIGABYTES)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise InputError(f"TRUSTSEG_CACHE_GB is '{text}', which is no size.", "Give gigabytes, or 0 to turn the cache off.")


def _blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _checksum(key: str, content: bytes) -> bytes:
    return crc32(content, crc32(key.encode())).to_bytes(4, "little")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
