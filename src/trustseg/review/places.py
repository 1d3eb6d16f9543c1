"""Where a review keeps things in a predict folder. No path that it gives leads out of that folder."""

import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from trustseg.errors import InputError
from trustseg.io.names import CORRECTIONS, DECISIONS, REVIEW_STATE, stem
from trustseg.review.cases import PredictedCase, PredictedStructure

RECORDS = ".trustseg-cases"
_ABANDONED = 3600 * 10**9  # nanoseconds


class Places:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.folder)

    def inside(self, *parts: str | Path) -> Path:
        if not self.holds(path := self.folder.joinpath(*parts)):
            raise InputError(
                f"{path} leads out of {self.folder}.", "Put the file or folder itself in the link's place."
            )
        return path

    def state(self, *parts: str) -> Path:
        return self.inside(REVIEW_STATE, *parts)

    @property
    def decisions(self) -> Path:
        return self.inside(self._unless_a_case(DECISIONS))

    @property
    def corrections(self) -> Path:
        return self.inside(self._unless_a_case(CORRECTIONS))

    def correction(self, reviewer: str, case: PredictedCase, structure: PredictedStructure) -> Path:
        """The folder of one reviewer's mask."""
        return self.inside(self.corrections, reviewer, case.name, structure.folder)

    def edits(self, reviewer: str, case: str) -> Path:
        return self.state("reviewers", reviewer, f"{case}.jsonl")

    def outlines(self, case: str) -> Path:
        return self.inside(RECORDS, f"{case}.npz")

    def reviewers(self) -> list[str]:
        return sorted(path.name for path in self.state("reviewers").glob("*/"))

    def lock(self, *parts: str) -> FileLock:
        """Held against other threads and other processes."""
        path = self.state("locks", *parts[:-1], f"{parts[-1]}.lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path, mode=0o666)  # reviewers may have accounts of their own

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the same disk, from which finished files are renamed into place."""
        (parent := self.state("partial")).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=parent))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def remove_leftovers(self) -> None:
        """The scratch folders of a server that was killed. A recent one may be another server's."""
        for folder in self.state("partial").glob("*/"):
            if (found := stamp(folder)) and time.time_ns() - found[-1] > _ABANDONED:
                shutil.rmtree(folder, ignore_errors=True)

    def _unless_a_case(self, name: str) -> str:
        """An older release may have given the name to a case."""
        while (self.folder / RECORDS / f"{name}.json").exists():
            name = f"_{name}"
        return name


def put_in_place(finished: Path, target: Path) -> None:
    with finished.open("r+b") as file:
        os.fsync(file.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    finished.replace(target)


def set_aside(path: Path) -> Path:
    """Rename a file that a person made to mask.earlier.png, mask.earlier-2.png and so on."""
    base = stem(path)
    marks = (f".earlier{f'-{number}' if number > 1 else ''}" for number in itertools.count(1))
    names = (path.with_name(f"{base}{mark}{path.name[len(base) :]}") for mark in marks)
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Changes when a file does. None if it is not there."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
