"""Reviewers' decisions and notes. A journal holds every one, so a table that was saved late can't take any back."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from trustseg.worklist.journal import Journal, now
from trustseg.worklist.records import CaseRecord

ACCEPT = "accepted"
NEEDS_CORRECTION = "correct"
EXCLUDE = "excluded"  # from the cohort; the note gives the reason
DECISION_WORDS = (ACCEPT, NEEDS_CORRECTION, EXCLUDE)
OTHER_MASK = "earlier"  # in place of a digest, for a decision that is known to be about another mask

_CODE_PAGES = ["utf-8", "mac-roman", "cp850", "cp932", "cp949", "gb18030", "cp950", "big5hkscs"]
_CODE_PAGES += [f"cp{number}" for number in range(1250, 1258)]
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.:]\d{1,4}){1,2}")
_RESPELT_DATE = re.compile(r"\d+([-/.:]\d+){1,2}( [AP]M)?|\d+月\d+日")
_WITH_MONTH = re.compile(r"\d+(-|\. ?)[^\W\d]{3,5}\.?(-\d+)?|[^\W\d]{3,5}-\d+")

Key = tuple[str, str]  # the reviewer and the case


class DecisionRow(NamedTuple):
    """A decision as a table gives it."""

    decision: str  # one of DECISION_WORDS, nothing, or a person's own word
    note: str
    time: str
    digest: str


class Decision(BaseModel):
    """A line of the journal: one reviewer's decision and note on one case, from `time` on."""

    reviewer: str
    case: str
    decision: str = ""
    note: str = ""
    time: str = ""
    digest: str = ""  # of the masks that were seen
    source: DecisionRow | None = None  # the row that it came from

    @property
    def row(self) -> DecisionRow:
        return DecisionRow(self.decision, self.note, self.time, self.digest)


class Decisions:
    """The journal of decisions. Change it only while the folder's lock on the tables is held."""

    def __init__(self, path: Path) -> None:
        self._journal = Journal(path, Decision)
        self._grouped: tuple[int, dict[Key, list[Decision]]] = (0, {})

    def keys(self) -> list[Key]:
        return list(self._histories())

    def latest(self, reviewer: str, case: str) -> Decision:
        """The reviewer's present decision, which is empty if there is none."""
        history = self._histories().get((reviewer, case))
        return history[-1] if history else Decision(reviewer=reviewer, case=case)

    def decide(self, reviewer: str, case: CaseRecord, decision: str | None, note: str | None) -> None:
        """Set the decision, the note or both. None leaves that part as it is."""
        before = self.latest(reviewer, case.name)
        row = before.row
        if note is not None:
            row = row._replace(note=note.replace("\0", ""))
        if decision is not None or not before.decision:
            row = row._replace(decision=decision or "", digest=case.row.mask_digest)
        if row != before.row and (before.time or row.decision or row.note):
            self._journal.append(Decision(reviewer=reviewer, case=case.name, **row._replace(time=now())._asdict()))

    def merge(self, rows: Iterable[tuple[str, CaseRecord, DecisionRow]]) -> int:
        """Take over what is new in a table's rows, each with its reviewer and case. Returns how many were."""
        histories = self._histories()
        last_rows = {(reviewer, case.name): (case, row) for reviewer, case, row in rows}
        entries = []
        changed = 0
        for key, (case, row) in last_rows.items():
            current = self.latest(*key).row
            base = _base(histories.get(key, []), row.time)
            if base and is_same_text(base.note, row.note):
                row = row._replace(note=base.note)
            merged = _with_changes(current, base, row, case) if base else _later(current, row, case)
            if merged is None:
                continue
            if merged._replace(time=current.time) == current:
                merged = current  # the row is still recorded, as the base of the table's next changes
            else:
                changed += 1
            entries.append(Decision(reviewer=key[0], case=key[1], source=row, **merged._asdict()))
        self._journal.append(*entries)
        return changed

    def _histories(self) -> dict[Key, list[Decision]]:
        entries = self._journal.entries()
        if len(entries) != self._grouped[0]:
            grouped: dict[Key, list[Decision]] = {}
            for entry in entries:
                grouped.setdefault((entry.reviewer, entry.case), []).append(entry)
            self._grouped = (len(entries), grouped)
        return self._grouped[1]


def _base(history: list[Decision], time: str) -> DecisionRow | None:
    """Find what a row with this time said when it was last read or written. A row typed by hand keeps an empty time."""
    read = (entry.source for entry in reversed(history) if entry.source and entry.source.time == time)
    written = (entry.row for entry in history if entry.time == time)
    return next(read, None) or next(written, None)


def _with_changes(current: DecisionRow, base: DecisionRow, row: DecisionRow, case: CaseRecord) -> DecisionRow | None:
    """Apply only the cells that a person has changed since `base`. None if there are none."""
    if (row.decision, row.note) == (base.decision, base.note):
        return None
    merged = current._replace(time=now())
    if row.decision != base.decision:
        merged = merged._replace(decision=row.decision, digest=case.row.mask_digest)
    if row.note != base.note:
        merged = merged._replace(note=row.note)
    return merged


def _later(current: DecisionRow, row: DecisionRow, case: CaseRecord) -> DecisionRow | None:
    """Take a row that was never seen before, unless it is empty or older. Its empty cells clear nothing."""
    moment = _moment(row.time)
    current_moment = _moment(current.time)
    if not (row.decision or row.note) or (moment and current_moment and moment < current_moment):
        return None
    note = current.note if not row.note or is_same_text(current.note, row.note) else row.note
    time = row.time if moment else now()
    if row.decision:
        return DecisionRow(row.decision, note, time, row.digest or case.row.mask_digest)
    return DecisionRow(current.decision, note, time, current.digest or row.digest or case.row.mask_digest)


def _moment(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def is_same_text(original: str, cell: str) -> bool:
    """Whether a cell is the original text, as a spreadsheet may save it without anybody's editing it.

    It may respell a number or a date, use a code page that is then misread, and put stand-ins for the letters it lacks.
    """
    if _visible(original) == _visible(cell):
        return True
    if original.isascii():
        is_truth_value = cell in ("TRUE", "FALSE") and original.upper() == cell
        return is_truth_value or _is_same_number(original, cell) or _is_same_date(original, cell)
    if re.fullmatch("".join(map(_stand_ins, _visible(original))), _visible(cell)):
        return True
    return any(
        _visible(original.encode(saved, "replace").decode(read, "replace")) == _visible(cell)
        for saved, read in product(_CODE_PAGES, repeat=2)
    )


def _is_same_number(original: str, cell: str) -> bool:
    """A spreadsheet saves 007 as 7, 2.5% as 2.50%, and a long number rounded, as 1.23E+12."""
    with suppress(ValueError):
        before, after = (float(text.replace(",", ".").removesuffix("%")) for text in (original, cell))
        is_rounded = "E+" in cell and math.isclose(before, after, rel_tol=0.005)
        return (before == after or is_rounded) and original.endswith("%") == cell.endswith("%")
    return False


def _is_same_date(original: str, cell: str) -> bool:
    """A spreadsheet saves 1/2 as 02-Jan or 01.02.2027, 2027-03-05 as 3/5/2027, and 9:30 as 09:30:00."""
    if not _DATE_OR_TIME.fullmatch(original):
        return False
    before, after = ([int(number) % 100 for number in re.findall(r"\d+", text)] for text in (original, cell))
    if _WITH_MONTH.fullmatch(cell):
        return set(after) <= set(before)
    if re.sub(r"\d", "", original) == re.sub(r"\d", "", cell):  # in the same form, the order is a person's choice
        return before == after
    return bool(_RESPELT_DATE.fullmatch(cell)) and set(before) <= set(after)


def _stand_ins(letter: str) -> str:
    """A pattern for a letter and what Excel writes in its place: ? or _, l for ł, = for ≥, and ?? for an emoji."""
    if letter.isascii():
        return re.escape(letter)
    if ord(letter) > 0xFFFF:
        return rf"(?:{letter}|[?_]{{1,2}})"
    return rf"[{letter}?_a-zA-Zµß]" if 0xFF < ord(letter) < 0x400 else rf"[{letter}?_=]"


def _visible(text: str) -> str:
    return "".join(letter for letter in text if letter.isprintable() and not letter.isspace()).lstrip("'")
