"""The record of which command wrote which file of a folder, by content."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from trustseg.io.atomic import write_text

LEDGER = ".trustseg-files"  # a JSON list on each line: the path in the folder, the command, the SHA-256
LOCK = ".trustseg.lock"
UNKNOWN = ""  # in place of a digest, for a file from before folders had a ledger
CHANGED = "edited"  # for such a file that is known to have been edited


class Status(Enum):
    MISSING = auto()
    WRITTEN = auto()  # by trustseg, and unchanged since
    EDITED = auto()
    UNVERIFIED = auto()  # by a release that kept no digest, so it may have been edited
    FOREIGN = auto()


@dataclass(frozen=True)
class FileOrigin:
    command: str
    digests: frozenset[str]  # several where a run was killed between noting a file and putting it in place


def digest_of(path: Path) -> str | None:
    """None for what can't be read as a file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


class Ledger:
    """Reading needs no lock. Each process appends to a journal of its own, so a shared disk can't mix their lines."""

    def __init__(self, folder: Path, journal: str = "") -> None:
        self.folder, self._journal = folder, folder / f"{LEDGER}{journal}"
        self._start = f"{folder.as_posix()}/"
        self.entries: dict[str, FileOrigin] = {}
        for path in self._journals():
            self._read(path)

    def name(self, path: Path) -> str:
        if (whole := path.as_posix()).startswith(self._start):  # as below, in a tenth of the time
            return whole.removeprefix(self._start)
        return path.relative_to(self.folder).as_posix()

    def entry(self, path: Path) -> FileOrigin | None:
        return self.entries.get(self.name(path))

    def status(self, path: Path) -> Status:
        """Whether a file is as trustseg wrote it."""
        if not (path.exists() or path.is_symlink()):
            return Status.MISSING
        if (entry := self.entry(path)) is None or (digest := digest_of(path)) is None:
            return Status.FOREIGN
        if digest in entry.digests:
            return Status.WRITTEN
        return Status.UNVERIFIED if UNKNOWN in entry.digests else Status.EDITED

    def note(self, command: str, files: Iterable[tuple[Path, str]]) -> None:
        """Call before the files take their places: after a kill, both the old and the new content then count."""
        lines = [(self.name(path), command, digest) for path, digest in files]
        with self._journal.open("ab") as journal:
            journal.write("".join(f"\n{json.dumps(line)}" for line in lines).encode("ascii"))
        self.entries |= {name: FileOrigin(command, frozenset([digest])) for name, _, digest in lines}

    def compact(self) -> None:
        """Merge the journals, and forget the files that are gone and the contents that were replaced."""
        journals, lines = self._journals(), []
        for name, entry in sorted(Ledger(self.folder).entries.items()):
            if (path := self.folder / name).exists():
                present = entry.digests & {digest_of(path)} if len(entry.digests) > 1 else None
                digests = present or entry.digests - {UNKNOWN} or entry.digests
                lines += [json.dumps([name, entry.command, digest]) for digest in sorted(digests)]
        if journals:
            write_text(self.folder / LEDGER, "\n".join(lines))
        for path in journals:
            if path.name != LEDGER:
                path.unlink(missing_ok=True)

    def _journals(self) -> list[Path]:
        with suppress(OSError):
            if (self.folder / LOCK).exists() or (self.folder / LEDGER).exists():  # to spare listing other folders
                return sorted(self.folder.glob(f"{LEDGER}*"))
        return []

    def _read(self, journal: Path) -> None:
        """A line that can't be read is passed over. Its file then counts as someone else's, which is safe."""
        with suppress(OSError):
            for line in journal.read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    name, command, digest = json.loads(line)
                    before = self.entries[name].digests if name in self.entries else frozenset()
                    self.entries[name] = FileOrigin(command, before | {digest})
