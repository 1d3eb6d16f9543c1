"""decisions.csv, which people also edit. Their own rows and columns stay as they are."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trustseg.errors import InputError
from trustseg.io.names import folded, safe_name
from trustseg.io.tables import as_cell, read_tables
from trustseg.review.cases import PredictedCase
from trustseg.review.decisions import ACCEPT, CORRECT, OTHER_MASK, Decision, Key, Said

COLUMNS = ("case", "reviewer", "reviewer_decision", "note", "time", "mask_changed", "mask_corrected", "mask_digest")
_WRITTEN = {ACCEPT: "accepted", CORRECT: "needs correction"}
_READ = {"accept": ACCEPT, "accepted": ACCEPT, "correct": CORRECT, "needs correction": CORRECT}
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?%?")
_SAME_DICE = 2e-4


@dataclass
class DecisionTable:
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    above: list[list[str]] = field(default_factory=list)  # titles
    separator: str = ","

    def __post_init__(self) -> None:
        width = max(map(len, [self.header, *self.rows]))
        self.header += [""] * (width - len(self.header))
        self.header += [name for name in COLUMNS if name not in map(str.casefold, self.header)]
        self.rows = [row + [""] * (len(self.header) - len(row)) for row in self.rows]
        self._columns = {name.casefold(): column for column, name in reversed(list(enumerate(self.header)))}

    @classmethod
    def read(cls, path: Path) -> "DecisionTable":
        for separator, table in zip(",;\t", read_tables(path), strict=False):
            rows = [cells for _, cells in table if any(cells)]
            if not rows:
                return cls()
            for place, cells in enumerate(rows):
                if {"case", "reviewer_decision"} <= set(map(str.casefold, cells)):
                    return cls(cells, rows[place + 1 :], rows[:place], separator)
        raise InputError(
            f"{path.name} lacks the columns case and reviewer_decision.", "Give them those names, or rename the file."
        )

    def said(self, cases: Mapping[str, PredictedCase], reviewer: str) -> Iterator[tuple[str, PredictedCase, Said]]:
        """The rows about known cases. Those that name no reviewer, as a release's export doesn't, are `reviewer`'s."""
        for (name, _), case, row in self._keyed(cases, reviewer):
            word, digest = self._cell(row, "reviewer_decision"), self._cell(row, "mask_digest").removeprefix("#")
            if not digest and self._is_of_another_mask(row, case):
                digest = OTHER_MASK
            decision = _READ.get(" ".join(word.casefold().split()), word)
            yield name, case, Said(decision, self._cell(row, "note"), self._cell(row, "time"), digest)

    def unknown(self, cases: Mapping[str, PredictedCase]) -> list[str]:
        known = {id(row) for _, _, row in self._keyed(cases, "")}
        filled = (row for row in self.rows if self._cell(row, "reviewer_decision") or self._cell(row, "note"))
        return [self._cell(row, "case") for row in filled if id(row) not in known]

    def update(
        self, entries: Mapping[Key, tuple[Decision, bool, bool]], cases: Mapping[str, PredictedCase], reviewer: str
    ) -> None:
        """`entries` also say whether each decision has lapsed, and whether the mask was corrected."""
        last = {key: row for key, _, row in self._keyed(cases, reviewer)}
        last = {(self._cell(row, "reviewer"), self._cell(row, "case")): row for row in self.rows} | last
        for key, (entry, lapsed, corrected) in entries.items():
            if (row := last.get(key)) is None:
                self.rows.append(row := [""] * len(self.header))
            flags = ("yes" * lapsed, "yes" * corrected)
            digest = entry.digest and f"#{entry.digest}"  # a spreadsheet would take 12e34 for a number
            decision = _WRITTEN.get(entry.decision, entry.decision)
            cells = (entry.case, entry.reviewer, decision, entry.note, entry.time, *flags, digest)
            for name, cell in zip(COLUMNS, cells, strict=True):
                row[self._columns[name]] = cell

    def encode(self) -> bytes:
        """With the mark by which Excel knows UTF-8, and with no text that could run as a formula."""
        text = io.StringIO(newline="")
        rows = (*self.above, self.header, *self.rows)
        csv.writer(text, delimiter=self.separator).writerows(
            [cell if _NUMBER.fullmatch(cell) else as_cell(cell) for cell in row] for row in rows
        )
        return text.getvalue().encode("utf-8-sig", errors="replace")

    def _cell(self, row: list[str], name: str) -> str:
        return row[self._columns[name]] if name in self._columns else ""

    def _keyed(
        self, cases: Mapping[str, PredictedCase], reviewer: str
    ) -> Iterator[tuple[Key, PredictedCase, list[str]]]:
        loosely: dict[str, list[PredictedCase]] = {}
        for each in cases.values():
            loosely.setdefault(_loose(each.name), []).append(each)
        for row in self.rows:
            name, named = self._cell(row, "case"), self._cell(row, "reviewer")
            found = [cases[name]] if name in cases else loosely.get(_loose(name), [])
            if len(found) > 1 or (not found and name):  # a spreadsheet has made a date or a number of it
                digest = self._cell(row, "mask_digest").removeprefix("#")
                found = [each for each in found or cases.values() if digest and each.row.mask_digest == digest]
                found = found if re.fullmatch(r"[\d\W]+(\w{3}|E\+\d+)?[\d\W]*", name) else []
            if len(found) == 1:
                yield (safe_name(named) if named else reviewer, found[0].name), found[0], row

    def _is_of_another_mask(self, row: list[str], case: PredictedCase) -> bool:
        """A release's export has no digest, but another mask comes with another expected Dice."""
        with suppress(ValueError):
            return abs(float(self._cell(row, "expected_dice").replace(",", ".")) - case.row.expected_dice) > _SAME_DICE
        return False


def _loose(name: str) -> str:
    """A spreadsheet saves 007 as 7."""
    return folded(name.lstrip("0") or name[:1] if name.isdecimal() else name)
