"""decisions.csv, which people also edit. Their own rows and columns stay as they are."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trustseg.errors import InputError
from trustseg.io.names import folded, safe_name
from trustseg.io.tables import encode_csv, read_tables
from trustseg.worklist.case_review import CaseReview
from trustseg.worklist.decisions import ACCEPT, EXCLUDE, NEEDS_CORRECTION, OTHER_MASK, DecisionRow, Key, is_same_text
from trustseg.worklist.records import CaseRecord

COLUMNS = ("case", "reviewer", "reviewer_decision", "note", "time", "mask_changed", "mask_corrected", "mask_digest")
_WRITTEN = {ACCEPT: "accepted", NEEDS_CORRECTION: "needs correction"}
_READ = dict.fromkeys(("accept", "accepted", "corrected"), ACCEPT)
_READ |= dict.fromkeys(("correct", "needs correction"), NEEDS_CORRECTION)
_READ |= dict.fromkeys(("exclude", "excluded"), EXCLUDE)
_DATE_OR_NUMBER = re.compile(r"[\d\W]+(\w{3}|E\+\d+)?[\d\W]*")
_SAME_DICE = 2e-4

Cells = list[str]
# The reviewer, if named; the case; the decision; and whether the row says that the mask is corrected.
TableRow = tuple[str, CaseRecord, DecisionRow, bool]


@dataclass
class DecisionTable:
    header: Cells = field(default_factory=list)
    rows: list[Cells] = field(default_factory=list)
    titles: list[Cells] = field(default_factory=list)  # the rows above the header
    separator: str = ","

    def __post_init__(self) -> None:
        width = max(map(len, [self.header, *self.rows]))
        self.header += [""] * (width - len(self.header))
        self.header += [name for name in COLUMNS if name not in map(str.casefold, self.header)]
        self.rows = [row + [""] * (len(self.header) - len(row)) for row in self.rows]
        self._columns = {name.casefold(): column for column, name in reversed(list(enumerate(self.header)))}

    @classmethod
    def read(cls, path: Path, notes: list[str] | None = None) -> "DecisionTable":
        """Read the file. If its encoding had to be guessed, that is added to `notes`."""
        for separator, table in zip(",;\t", read_tables(path, notes), strict=False):
            rows = [cells for _, cells in table if any(cells)]
            if not rows:
                return cls()
            for place, cells in enumerate(rows):
                if {"case", "reviewer_decision"} <= set(map(str.casefold, cells)):
                    return cls(cells, rows[place + 1 :], rows[:place], separator)
        raise InputError(
            f"{path.name} lacks the columns case and reviewer_decision.", "Give them those names, or rename the file."
        )

    def encode(self) -> bytes:
        return encode_csv([*self.titles, self.header, *self.rows], self.separator)

    def restore_text(self, written: "DecisionTable") -> None:
        """Give back its text, as last `written`, to each cell that only a spreadsheet's saving has changed."""
        for cells, originals in zip([self.header, *self.titles], [written.header, *written.titles], strict=False):
            cells[:] = [next((text for text in originals if is_same_text(text, cell)), cell) for cell in cells]
        by_names = {written._names(row): row for row in written.rows}
        by_digest: dict[str, list[Cells]] = {}
        for row in written.rows:
            by_digest.setdefault(written._cell(row, "mask_digest"), []).append(row)
        for row in self.rows:
            if (original := by_names.get(self._names(row))) is None:
                alike = by_digest.get(self._cell(row, "mask_digest"), [])
                alike = [other for other in alike if all(map(is_same_text, written._names(other), self._names(row)))]
                if len(alike) > 1:  # as when two names have both become "??"
                    alike = [other for other in alike if written._cell(other, "time") == self._cell(row, "time")]
                if len(alike) != 1:
                    continue
                (original,) = alike
            for column, name in enumerate(self.header):
                if is_same_text(text := written._cell(original, name.casefold()), row[column]):
                    row[column] = text

    def decisions(self, cases: Mapping[str, CaseRecord]) -> Iterator[TableRow]:
        """Yield the rows that are about known cases."""
        for case, row in self._known_rows(cases):
            word = self._cell(row, "reviewer_decision")
            plain = " ".join(word.casefold().split())
            digest = self._cell(row, "mask_digest").removeprefix("#")
            if not digest and self._has_another_expected_dice(row, case):
                digest = OTHER_MASK
            decision = DecisionRow(_READ.get(plain, word), self._cell(row, "note"), self._cell(row, "time"), digest)
            says_corrected = plain == "corrected" or self._cell(row, "mask_corrected") == "yes"
            yield self._cell(row, "reviewer"), case, decision, says_corrected

    def unknown_cases(self, cases: Mapping[str, CaseRecord]) -> list[str]:
        known = {id(row) for _, row in self._known_rows(cases)}
        filled = (row for row in self.rows if self._cell(row, "reviewer_decision") or self._cell(row, "note"))
        return [self._cell(row, "case") for row in filled if id(row) not in known]

    def update(self, reviews: Iterable[CaseReview], cases: Mapping[str, CaseRecord], unnamed: str) -> None:
        """Fill in each review's row. Rows that name no reviewer are those of `unnamed`."""
        rows = {(folded(self._cell(row, "reviewer")), self._cell(row, "case")): row for row in self.rows}
        for case, known in self._known_rows(cases):
            rows[folded(safe_name(self._cell(known, "reviewer") or unnamed)), case.name] = known
        for review in reviews:
            entry = review.decision
            if (row := rows.get((folded(entry.reviewer), entry.case))) is None:
                if not (entry.time or review.corrected):
                    continue
                row = [""] * len(self.header)
                self.rows.append(row)
            cells = {
                "case": entry.case,
                "reviewer": entry.reviewer,
                "reviewer_decision": _WRITTEN.get(entry.decision, entry.decision),
                "note": entry.note,
                "time": entry.time,
                "mask_changed": "yes" if review.lapsed else "",
                "mask_corrected": "yes" if review.corrected else "",
                "mask_digest": f"#{entry.digest}" if entry.digest else "",  # a spreadsheet would make 12e34 a number
            }
            for column, cell in cells.items():
                row[self._columns[column]] = cell

    def _cell(self, row: Cells, name: str) -> str:
        return row[self._columns[name]] if name in self._columns else ""

    def _names(self, row: Cells) -> Key:
        return self._cell(row, "reviewer"), self._cell(row, "case")

    def _known_rows(self, cases: Mapping[str, CaseRecord]) -> Iterator[tuple[CaseRecord, Cells]]:
        """Yield the rows with their cases, also where a spreadsheet has made a number or a date of the name."""
        by_plain_name: dict[str, list[CaseRecord]] = {}
        for case in cases.values():
            by_plain_name.setdefault(_plain_name(case.name), []).append(case)
        for row in self.rows:
            name = self._cell(row, "case")
            found = [cases[name]] if name in cases else by_plain_name.get(_plain_name(name), [])
            if len(found) != 1 and _DATE_OR_NUMBER.fullmatch(name):
                digest = self._cell(row, "mask_digest").removeprefix("#")
                found = [case for case in found or cases.values() if digest and case.row.mask_digest == digest]
            if len(found) == 1:
                yield found[0], row

    def _has_another_expected_dice(self, row: Cells, case: CaseRecord) -> bool:
        """In a table without digests, that shows a row to be about another mask."""
        with suppress(ValueError):
            return abs(float(self._cell(row, "expected_dice").replace(",", ".")) - case.row.expected_dice) > _SAME_DICE
        return False


def _plain_name(name: str) -> str:
    """A spreadsheet saves 007 as 7."""
    return str(int(name)) if name.isdecimal() else folded(name)
