"""Noticing what other programs change in a predict folder, at a cost that doesn't grow with the number of cases."""

import os
import secrets
from collections import deque
from contextlib import suppress
from pathlib import Path

from trustseg.outputs.write_log import file_version
from trustseg.worklist.outside_edits import may_be_edit
from trustseg.worklist.records import RECORDS, CaseRecord
from trustseg.worklist.reviews import Reviews

CASES_PER_LOOK = 50


class Watch:
    """Each look covers the folder's tables, the case that the page has open, and the next few cases in turn."""

    def __init__(self, reviews: Reviews) -> None:
        self.in_view = ""  # the name of the case that the page has open
        self.version = secrets.token_hex(8)  # stays the same for as long as the page has nothing new to learn
        self._reviews = reviews
        self._worklist = reviews.worklist
        self._tables: object = None
        self._cases: dict[str, CaseRecord] = {}
        self._reviewers: list[tuple[Path, Path]] = []  # the folders of each one's journals and corrections
        self._versions: dict[str, object] = {}
        self._turns: deque[str] = deque()

    def note_change(self) -> None:
        self.version = secrets.token_hex(8)

    def forget(self) -> None:
        """Make the next look find everything changed."""
        self._tables = None

    def list_has_changed(self) -> bool:
        """Whether the cases, the reviewers or the decisions have changed since the last call. True the first time."""
        worklist = self._worklist
        journals, corrections = worklist.state("reviewers"), worklist.corrections
        folders = (worklist.path / RECORDS, journals, corrections)
        tables = list(map(file_version, (*folders, worklist.decisions, worklist.state("decisions.jsonl"))))
        if tables == self._tables:
            return False
        self._cases = worklist.records()
        names = {*self._reviews.reviewers(), *(path.name for path in corrections.glob("*/"))}
        self._reviewers = [(journals / name, corrections / name) for name in names]
        self._versions = {name: self._files_of(case) for name, case in self._cases.items()}
        self._turns = deque(self._cases)
        self._tables = tables
        return True

    def changed_cases(self) -> list[str]:
        """Look at some of the cases, and name those whose masks or journals have changed since their last turn."""
        names = {self.in_view} & self._cases.keys()
        for _ in range(min(CASES_PER_LOOK, len(self._turns))):
            names.add(self._turns[0])
            self._turns.rotate(-1)
        versions = {name: self._files_of(self._cases[name]) for name in names}
        changed = [name for name in names if versions[name] != self._versions[name]]
        self._versions |= versions
        return changed

    def _files_of(self, case: CaseRecord) -> object:
        root = self._worklist.path
        name = case.name
        subfolders = {"", *(structure.folder for structure in case.structures)}
        files = [root / RECORDS / f"{name}.json", *(journals / f"{name}.jsonl" for journals, _ in self._reviewers)]
        for subfolder in subfolders:
            files += filter(may_be_edit, _files_in(root / name / subfolder))
            files += [path for _, corrections in self._reviewers for path in _files_in(corrections / name / subfolder)]
        return hash(frozenset((path, file_version(path)) for path in files))


def _files_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [folder / name for name in os.listdir(folder)]  # noqa: PTH208 - several times quicker
    return []
