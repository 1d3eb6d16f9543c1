"""The write log of a folder: which command wrote which file, with a digest of its content."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from trustseg.io.atomic import write_text
from trustseg.io.names import WRITE_LOG

LOCK = ".trustseg.lock"
UNKNOWN = ""  # in place of a digest, for a file from before folders had a write log
CHANGED = "edited"  # for such a file that is known to have been edited


class FileStatus(Enum):
    MISSING = auto()
    WRITTEN = auto()  # by trustseg, and unchanged since
    EDITED = auto()
    UNVERIFIED = auto()  # by a release that kept no digest, so it may have been edited
    FOREIGN = auto()


@dataclass(frozen=True)
class FileOrigin:
    command: str
    digests: tuple[str, ...]  # the newest last: a run may be killed between noting a file and putting it in place


def digest_of(path: Path) -> str | None:
    """Return a file's SHA-256, or None for what can't be read as a file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def file_version(path: Path) -> tuple[int, int, int] | None:
    """Return a file's inode, size and time of change, which differ whenever its content does. None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class WriteLog:
    """Reads a folder's write log, which needs no lock, and appends to it.

    `file` is where this process appends. Processes that write at once each take their own, with a name that begins
    with WRITE_LOG, so that a shared disk can't mix their lines. All such files beside it are read.
    """

    def __init__(self, folder: Path, file: Path | None = None) -> None:
        self.folder = folder
        self.entries: dict[str, FileOrigin] = {}
        self._file = file or folder / WRITE_LOG
        self._prefix = f"{folder.as_posix()}/"
        self._versions: dict[Path, object] = {}
        self.refresh()

    def refresh(self) -> None:
        """Read the log again if another process has added to it."""
        versions: dict[Path, object] = {path: file_version(path) for path in self._files()}
        if versions != self._versions:
            self.entries = {}
            self._versions = versions
            for path in versions:
                self._read(path)

    def name(self, path: Path) -> str:
        if (whole := path.as_posix()).startswith(self._prefix):  # as below, in a tenth of the time
            return whole.removeprefix(self._prefix)
        return path.relative_to(self.folder).as_posix()

    def entry(self, path: Path) -> FileOrigin | None:
        return self.entries.get(self.name(path))

    def status(self, path: Path) -> FileStatus:
        """Tell whether a file is as trustseg wrote it."""
        if not (path.exists() or path.is_symlink()):
            return FileStatus.MISSING
        if (entry := self.entry(path)) is None or (digest := digest_of(path)) is None:
            return FileStatus.FOREIGN
        if digest in entry.digests:
            return FileStatus.WRITTEN
        return FileStatus.UNVERIFIED if UNKNOWN in entry.digests else FileStatus.EDITED

    def note(self, command: str, files: Iterable[tuple[Path, str]]) -> None:
        """Log files with their digests. Call it before they take their places, so that a kill leaves none unknown."""
        lines = [(self.name(path), command, digest) for path, digest in files]
        with self._file.open("ab") as file:
            file.write("".join(f"\n{json.dumps(line)}" for line in lines).encode("ascii"))
        self._versions[self._file] = file_version(self._file)
        self.entries |= {name: FileOrigin(command, (digest,)) for name, _, digest in lines}

    def compact(self) -> None:
        """Merge the processes' files into one, without the files that are gone and the contents that were replaced."""
        files = self._files()
        lines = []
        for name, entry in sorted(WriteLog(self.folder).entries.items()):
            if (path := self.folder / name).exists():
                logged = set(entry.digests)
                present = logged & {digest_of(path)} if len(logged) > 1 else None
                digests = present or logged - {UNKNOWN} or logged
                lines += [json.dumps([name, entry.command, digest]) for digest in sorted(digests)]
        if files:
            write_text(self.folder / WRITE_LOG, "\n".join(lines))
        for path in files:
            if path.name != WRITE_LOG:
                path.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        place = self._file.parent
        with suppress(OSError):
            if (place / LOCK).exists() or (place / WRITE_LOG).exists():  # to spare listing other folders
                return sorted(place.glob(f"{WRITE_LOG}*"))
        return []

    def _read(self, file: Path) -> None:
        """Add a log file's entries. A broken line is skipped, so its file counts as someone else's, which is safe."""
        with suppress(OSError):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    name, command, digest = json.loads(line)
                    before = self.entries[name].digests if name in self.entries else ()
                    self.entries[name] = FileOrigin(command, (*before, digest))
