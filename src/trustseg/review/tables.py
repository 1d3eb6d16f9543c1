"""Keeping decisions.csv and the manifest up to date. A version that a person saved is never simply replaced."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

from trustseg.review.cases import PredictedCase
from trustseg.review.decision_table import DecisionTable
from trustseg.review.decisions import Decision, Decisions, Key
from trustseg.review.places import Places, put_in_place, set_aside, stamp

log = logging.getLogger(__name__)


class Tables:
    """Use it only while the folder's lock on the tables is held."""

    def __init__(self, places: Places, decisions: Decisions) -> None:
        self._places, self._decisions = places, decisions
        self._table = DecisionTable()
        self._read: tuple[object, set[str]] = (None, set())  # the file's stamp, and the cases known at the time

    def read_decisions(self, cases: Mapping[str, PredictedCase], reviewer: str) -> None:
        """Take in what people have changed in the file."""
        path = self._places.decisions
        if (current := (stamp(path), set(cases))) != self._read:
            self._table = DecisionTable.read(path) if path.exists() else DecisionTable()
            self._decisions.take_in(self._table.said(cases, reviewer))
            self._read = current

    def write_decisions(
        self, entries: Mapping[Key, tuple[Decision, bool, bool]], cases: Mapping[str, PredictedCase], reviewer: str
    ) -> None:
        """Call `read_decisions` first. If the file has changed since, it is left for the next round."""
        path = self._places.decisions
        if not entries or stamp(path) != self._read[0]:
            return
        self._table.update(entries, cases, reviewer)
        content, before = self._table.encode(), path.read_bytes() if path.exists() else None
        if content != before:
            if before is not None and not self._wrote(path, before):
                self._put(self._places.state("earlier", f"decisions-{_digest(before)[:12]}.csv"), before)
            self._write(path, content)
            self._read = (None, set())

    def write_manifest(self, path: Path, content: bytes | None) -> None:
        """None where there are no masks. One that a person edited stays until there is something new to list."""
        before = path.read_bytes() if path.exists() else None
        if content == before:
            return
        if before is not None and not self._wrote(path, before):
            if content is None or self._last(path)[-1:] == [_digest(content)]:
                return
            log.warning("%s was edited, and there is more to list. It is kept as %s.", path, set_aside(path).name)
        if content is None:
            path.unlink(missing_ok=True)
        else:
            self._write(path, content)

    def _write(self, path: Path, content: bytes) -> None:
        """Its digest is noted first, beside the one before, so that after a kill either file is known."""
        self._put(self._note(path), "\n".join([*self._last(path)[-1:], _digest(content)]).encode())
        self._put(path, content)

    def _wrote(self, path: Path, content: bytes) -> bool:
        return _digest(content) in self._last(path)

    def _last(self, path: Path) -> list[str]:
        return note.read_text().split() if (note := self._note(path)).exists() else []

    def _note(self, path: Path) -> Path:
        return self._places.state(f"{path.name}.sha256")

    def _put(self, path: Path, content: bytes) -> None:
        with self._places.scratch() as scratch:
            (scratch / path.name).write_bytes(content)
            put_in_place(scratch / path.name, path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
