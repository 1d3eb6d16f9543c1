"""Adding the columns of a user's table to the cases, by case or by patient."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trustseg.errors import InputError
from trustseg.io.names import safe_name, stem
from trustseg.io.tables import read_tables
from trustseg.study.listing.manifests import heading_word
from trustseg.study.listing.rows import loosely
from trustseg.study.problems import count, some

_PATIENT_WORDS = ("patient", "subject")
_KEY_WORDS = ("case", *_PATIENT_WORDS, "group", "id", "image", "scan", "file")  # the best first
_HEADER_WITHIN = 50  # rows
_NUMBER = re.compile(r"0*([0-9]+)([.,]0+)?")

Record = tuple[int, list[str]]  # a row's number and cells


@dataclass
class Joined:
    """The columns of a table for each case that it has a row for."""

    columns: dict[str, str] = field(default_factory=dict)  # each name in measurements.csv, with its heading
    cells: dict[str, dict[str, str]] = field(default_factory=dict)  # by case
    patients: dict[str, str] = field(default_factory=dict)  # by case, where the table names them
    notes: list[str] = field(default_factory=list)  # about what matched nothing, or had to be guessed

    def column(self, heading: str) -> str:
        """Return the name in measurements.csv of the column that the user means."""
        for same in (str, loosely):
            for name, own in self.columns.items():
                if same(heading) in (same(own), same(name)):
                    return name
        fix = f"Choose one of: {some(self.columns.values(), 20)}." if self.columns else "Add --join with such a table."
        raise InputError(f"There is no joined column '{heading}' to divide the cohort by.", fix)


class _Names:
    """Finds the name that a cell stands for, though a spreadsheet has made 7 of 007, or it is the image's file name."""

    def __init__(self, cases: Mapping[str, str]) -> None:
        """`cases` gives each case's name of this kind: its own, or its patient's."""
        self.cases: dict[str, list[str]] = {}
        for case, name in cases.items():
            self.cases.setdefault(name, []).append(case)
        self._by_spelling: list[dict[str, list[str]]] = [{} for _ in _SPELLINGS]
        for name in self.cases:
            for spell, names in zip(_SPELLINGS, self._by_spelling, strict=True):
                names.setdefault(spell(name), []).append(name)

    def match(self, cells: Collection[str]) -> dict[str, str]:
        """Match cells to names, the closest spellings first. A cell that could be either of two names is neither."""
        found: dict[str, str] = {}
        for spell, names in zip(_SPELLINGS, self._by_spelling, strict=True):
            taken = set(found.values())
            for cell in cells:
                if cell and cell not in found and len(fits := names.get(spell(cell), [])) == 1 and fits[0] not in taken:
                    found[cell] = fits[0]
        return found


def _plain(name: str) -> str:
    return number[1] if (number := _NUMBER.fullmatch(name)) else loosely(safe_name(name))


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, _plain, lambda name: _plain(stem(name.replace("\\", "/"))))


@dataclass(frozen=True)
class _Reading:
    """One way to read a table: its header, the rows below, and which names its key column holds."""

    header: list[str]
    records: list[Record]
    key: int
    names: _Names
    matches: dict[str, str]

    @property
    def merit(self) -> tuple[bool, int, bool, int, int]:
        """Names count before cases: a patient's name also reaches the scans that a table of cases leaves out."""
        names, word = set(self.matches.values()), heading_word(self.header[self.key])
        cases = sum(len(self.names.cases[name]) for name in names)
        return bool(names and word in _KEY_WORDS), len(names), word == "case", cases, sum(map(bool, self.header))


def join_table(path: Path, groups: Mapping[str, str], reserved: Collection[str]) -> Joined:
    """Join a CSV or Excel table to the cases, which `groups` gives with their patients. Cells stay text.

    A column whose name is `reserved`, or taken, gets the ending _joined.
    """
    joined = Joined()
    reading = max(_readings(path, groups, joined.notes), key=lambda one: one.merit, default=None)
    if reading is None or not reading.matches:
        raise InputError(
            f"No row of {path} matches a case or a patient.",
            f"Give it a header, and a column 'case' with names such as {some(groups, 2)}, or a column 'patient'.",
        )
    header, key = reading.header, reading.key
    rows = _rows_by_name(path, reading)
    by_case = {case: cells for name, cells in rows.items() for case in reading.names.cases[name]}
    for index, heading in enumerate(header):
        values = {case: cells[index] for case, cells in by_case.items()}
        repeats_ours = heading.casefold() == "group" and all(groups[case] == cell for case, cell in values.items())
        if index == key or repeats_ours or not (heading or any(values.values())):
            continue
        name = heading or f"column {index + 1}"
        while name.casefold() in map(str.casefold, (*reserved, *joined.columns)):
            name += "_joined"
        if heading not in ("", name):
            joined.notes.append(f"The column '{heading}' of {path.name} is called {name}, as its name is taken.")
        joined.columns[name] = heading or name
        for case, cell in values.items():
            joined.cells.setdefault(case, {})[name] = cell
        if heading_word(heading) in _PATIENT_WORDS and not joined.patients:
            joined.patients = {case: cell for case, cell in values.items() if cell}
    if heading_word(header[key]) not in _KEY_WORDS:
        joined.notes.append(f"{path.name} has no column 'case' or 'patient', so it is joined by '{header[key]}'.")
    if spare := [
        cells[key] or f"row {number}" for number, cells in reading.records if cells[key] not in reading.matches
    ]:
        joined.notes.append(f"{count(len(spare), 'row')} of {path.name} matched nothing: {some(spare, 20)}.")
    if lacking := [case for case in groups if case not in by_case]:
        joined.notes.append(f"{path.name} has no row for {count(len(lacking), 'case')}: {some(lacking, 20)}.")
    return joined


def _readings(path: Path, groups: Mapping[str, str], notes: list[str]) -> Iterator[_Reading]:
    """Try each sheet or separator, each header under any titles, and each column that may name cases or patients."""
    kinds = [_Names({case: case for case in groups}), _Names(groups)]
    for table in read_tables(path, notes):
        rows = [row for row in table if any(row[1])]
        first_wide = next((place for place, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), None)
        for place, (_, header) in enumerate(rows[:_HEADER_WITHIN]):
            words = list(map(heading_word, header))
            keys = [index for word in _KEY_WORDS for index, own in enumerate(words) if own == word]
            if not keys and place == first_wide and not any(names.match(header[:1]) for names in kinds):
                keys = [0]
            for key in keys:
                records = [(number, cells + [""] * (len(header) - len(cells))) for number, cells in rows[place + 1 :]]
                for names in kinds[::-1] if words[key] in (*_PATIENT_WORDS, "group") else kinds:
                    yield _Reading(header, records, key, names, names.match({cells[key] for _, cells in records}))


def _rows_by_name(path: Path, reading: _Reading) -> dict[str, list[str]]:
    """Return the cells of each matched case or patient. A row may be repeated, but not contradicted."""
    first: dict[str, Record] = {}
    for number, cells in reading.records:
        if any(cells[len(reading.header) :]):
            raise InputError(
                f"Row {number} of {path} has more cells than the header has columns.",
                "Give every column a heading, and quote cells that hold the separator.",
            )
        if name := reading.matches.get(cells[reading.key]):
            earlier, other = first.setdefault(name, (number, cells))
            differing = [head for at, head in enumerate(reading.header) if at != reading.key and cells[at] != other[at]]
            if differing:
                raise InputError(
                    f"Rows {earlier} and {number} of {path} are both about {name}, but differ in {some(differing)}.",
                    "Keep one row for each case, named in a column 'case', or one row for each patient.",
                )
    return {name: cells for name, (_, cells) in first.items()}
