"""An open predict folder: its cases as they are now, and where a review keeps its files."""

import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from trustseg.errors import InputError
from trustseg.io.atomic import replacing
from trustseg.io.names import CORRECTIONS, DECISIONS, REVIEW_STATE, WRITE_LOG
from trustseg.outputs.folder import OutputFolder
from trustseg.outputs.write_log import FileStatus, digest_of, file_version
from trustseg.report.review.page import PICTURE_FILE, PICTURES, VERDICTS, ReviewPages
from trustseg.worklist.records import (
    NAMES_RECORD,
    RECORDS,
    CaseRecord,
    ListRecord,
    inside,
    is_inside,
    load_case,
    load_list,
)
from trustseg.worklist.upgrade import upgrade_folder

_ABANDONED = 3600 * 10**9  # nanoseconds


class Worklist:
    """Opens a folder that `predict` wrote, and upgrades it if an older release did. No path that it gives leads out.

    Other processes may be writing there, so `cases` and `records` look for changes at every call.
    """

    def __init__(self, folder: Path) -> None:
        if not (folder / RECORDS).is_dir():
            what = "is not a folder that predict wrote" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {what}.", f"Give predict's --out, with its hidden folder {RECORDS}.")
        self.path = folder.resolve()
        upgrade_folder(self.path)
        names = inside(self.path, RECORDS, NAMES_RECORD)
        self._names: dict[str, str] = json.loads(names.read_bytes()) if names.exists() else {}
        self._guard = OutputFolder(self.path, "review", log_file=self.path / REVIEW_STATE / WRITE_LOG)
        self._reading = threading.Lock()
        self._versions: dict[str, object] = {}
        self._records: dict[str, CaseRecord] = {}
        self._cases: dict[str, CaseRecord] = {}
        self._list = ListRecord()

    def cases(self) -> dict[str, CaseRecord]:
        """The cases on the review list, the most in need of review first."""
        self._refresh()
        return self._cases

    def records(self) -> dict[str, CaseRecord]:
        """Every case that the folder knows, also one whose last prediction failed or whose files were deleted."""
        self._refresh()
        return self._records

    def is_current(self, case: CaseRecord) -> bool:
        """Whether one of `records` is still as it was read. Only its own file is looked at."""
        version = file_version(self.path / RECORDS / f"{case.name}.json")
        return self._records.get(case.name) is case and version == self._versions.get(case.name)

    def list_record(self) -> ListRecord:
        self._refresh()
        return self._list

    def served_page(self) -> str:
        rows = [case.row for case in self.cases().values()]
        about = self._list
        texts = {"promises": about.promises, "failures": about.failures, "cautions": about.all_cautions}
        return ReviewPages(self.path).served(rows, about.measure, about.added, model=about.model, **texts)

    def picture(self, name: str) -> Path | None:
        """One of the files that the page loads its previews from."""
        path = self.path / PICTURES / name
        return path if PICTURE_FILE.fullmatch(name) and is_inside(self.path, path) and path.is_file() else None

    @property
    def decisions(self) -> Path:
        return inside(self.path, self._names.get(DECISIONS, DECISIONS))

    @property
    def corrections(self) -> Path:
        return inside(self.path, self._names.get(CORRECTIONS, CORRECTIONS))

    def state(self, *parts: str) -> Path:
        """A path in the hidden folder of journals and locks."""
        return inside(self.path, REVIEW_STATE, *parts)

    def load_address(self, reviewer: str) -> str:
        """Read the secret address of a reviewer's server. It is empty if others could read it too, as in a copy."""
        with suppress(OSError, ValueError):
            path = self.state("reviewers", reviewer, "address")
            status = path.stat()
            if os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o077):
                return path.read_text()
        return ""

    def save_address(self, reviewer: str, text: str) -> None:
        with replacing(self.state("reviewers", reviewer, "address")) as temporary:
            temporary.touch(0o600)
            temporary.write_text(text)

    def lock(self, *parts: str) -> FileLock:
        """A lock against other threads and other processes."""
        path = self.state("locks", *parts[:-1], f"{parts[-1]}.lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path, mode=0o666)  # reviewers may have accounts of their own

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty folder on the same disk, from which finished files are renamed into place."""
        parent = self.state("partial")
        parent.mkdir(parents=True, exist_ok=True)
        for other in parent.glob("*/"):  # of a process that was killed; a recent one may be in use
            if (version := file_version(other)) and time.time_ns() - version[-1] > _ABANDONED:
                shutil.rmtree(other, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def place(self, finished: Path, target: Path, keep: bool = False) -> Path | None:
        """Rename one of a review's files into place. A person's file there, or with `keep` any, is set aside first.

        Returns where that file went.
        """
        with finished.open("r+b") as file:
            os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        digest = digest_of(finished) or ""
        with self._guarded() as guard:
            aside = None if digest_of(target) == digest else guard.make_way(target, keep)
            guard.write_log.note(guard.command, [(target, digest)])
            finished.replace(target)
        return aside

    def write(self, target: Path, content: bytes) -> Path | None:
        """Write a review's table through `place`."""
        with self.scratch() as scratch:
            (scratch / target.name).write_bytes(content)
            return self.place(scratch / target.name, target)

    def save_verdicts(self, script: str) -> None:
        """Replace the script from which report.html reads the decisions. It is hidden, and only a copy of them."""
        target = self.path / VERDICTS
        if not (target.is_file() and target.read_bytes() == script.encode()):
            with self.scratch() as scratch:
                (scratch / VERDICTS).write_bytes(script.encode())
                (scratch / VERDICTS).replace(target)

    def remove(self, path: Path, keep: bool = False) -> None:
        """Delete one of a review's files. A person's file, or with `keep` any, is set aside instead."""
        with self._guarded() as guard:
            guard.make_way(path, keep)
            path.unlink(missing_ok=True)

    def is_edited(self, path: Path) -> bool:
        """Whether a person has saved the file that lies where a review writes."""
        with self._guarded() as guard:
            return guard.write_log.status(path) not in (FileStatus.WRITTEN, FileStatus.MISSING)

    def last_written(self, path: Path) -> str:
        """The digest of what a review last wrote there."""
        with self._guarded() as guard:
            entry = guard.write_log.entry(path)
        return entry.digests[-1] if entry else ""

    @contextmanager
    def _guarded(self) -> Iterator[OutputFolder]:
        with self.lock("files"):
            self._guard.write_log.refresh()
            yield self._guard

    def _refresh(self) -> None:
        """Read the records that have changed since the last call."""
        with self._reading:
            files = sorted(inside(self.path, RECORDS).glob("*.json"))
            versions: dict[str, object] = {path.stem: file_version(path) for path in files}
            if versions == self._versions:
                return
            records = {}
            for name, version in versions.items():
                is_unchanged = version == self._versions.get(name)
                if record := self._records.get(name) if is_unchanged else load_case(self.path, name):
                    records[name] = record
            self._list = load_list(self.path)
            listed = [self._list.listed(case) for case in records.values() if case.key and case.has_folder(self.path)]
            ranks = {name: rank for rank, name in enumerate(self._list.order)}
            is_ranked = all(case.name in ranks for case in listed)
            listed.sort(key=lambda case: ranks[case.name] if is_ranked else -case.urgency)
            self._cases = {case.name: case for case in listed}
            self._records = records
            self._versions = versions
