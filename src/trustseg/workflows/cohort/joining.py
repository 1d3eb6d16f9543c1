"""Adding the columns of a user's table to the cases, by case or by patient."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from trustseg.errors import InputError
from trustseg.io.names import safe_name, stem
from trustseg.io.tables import read_tables
from trustseg.study.listing.manifests import PATIENT_WORDS, heading_word, is_filled
from trustseg.study.listing.rows import loosely
from trustseg.study.problems import count, some

_KEY_WORDS = ("case", *PATIENT_WORDS, "group", "id", "image", "scan", "file")  # the best first
_HEADER_WITHIN = 50  # rows
_NO_VALUE = ("", "na", "n/a", "#n/a", "nan")
_MOST_SUBSETS = 100
_NUMBER = re.compile(r"0*([0-9]+)([.,]0+)?")

Record = tuple[int, list[str]]  # a row's number and cells


@dataclass
class Joined:
    """The columns of a table for each case that it has a row for."""

    columns: dict[str, str] = field(default_factory=dict)  # each name in measurements.csv, with its heading
    cells: dict[str, dict[str, str]] = field(default_factory=dict)  # by case
    patients: dict[str, str] = field(default_factory=dict)  # by case, where the table names them
    notes: list[str] = field(default_factory=list)  # about what matched nothing, or had to be guessed

    def subsets(self, heading: str) -> dict[str, str]:
        """Return each case's value in a column, where it has one. Values that look alike get the first's spelling."""
        named = [name for name, own in self.columns.items() if loosely(heading) in (loosely(own), loosely(name))]
        if not named:
            fix = f"Choose one of: {some(self.columns, 20)}." if self.columns else "Add --join with such a table."
            raise InputError(f"There is no joined column '{heading}' to divide the cohort by.", fix)
        column = next((name for name in named if self.columns[name] == heading), named[0])
        values, spellings = {}, dict[str, str]()
        for case, cells in self.cells.items():
            text = " ".join(normalize("NFC", cells[column]).split())
            if text.casefold() not in _NO_VALUE:
                # "Ill" is "ill", but the genotype Aa is not AA.
                values[case] = spellings.setdefault(text.casefold() if len(text) > 2 else text, text)
        if not 0 < len(spellings) <= _MOST_SUBSETS:
            cause = f"The column '{heading}' has {count(len(spellings), 'different value')} among the cases."
            raise InputError(cause, "Give --by a column of categories, such as a diagnosis or an age group.")
        return values


def _match(cells: Collection[str], names: Collection[str]) -> dict[str, str]:
    """Find the name that each cell stands for, though a spreadsheet has made 7 of 007, or it is the image's file name.

    The closest spellings come first. A cell that could be either of two names is neither.
    """
    found: dict[str, str] = {}
    for spell in (str, _plain, _plain_stem):
        taken, spelt = set(found.values()), dict[str, list[str]]()
        for name in set(names):
            spelt.setdefault(spell(name), []).append(name)
        for cell in cells:
            if cell and cell not in found and len(fits := spelt.get(spell(cell), [])) == 1 and fits[0] not in taken:
                found[cell] = fits[0]
    return found


def _plain(name: str) -> str:
    return number[1] if (number := _NUMBER.fullmatch(name)) else loosely(safe_name(name))


def _plain_stem(name: str) -> str:
    return _plain(stem(name.replace("\\", "/")))


@dataclass(frozen=True)
class _Reading:
    """One way to read a table: its header, the rows below, and which names its key column holds."""

    header: list[str]
    records: list[Record]
    key: int
    names: Mapping[str, str]  # by case: its own, or its patient's
    matches: dict[str, str]  # the name that each cell stands for

    @property
    def merit(self) -> tuple[bool, int, bool, int, int]:
        """Names count before cases: a patient's name also reaches the scans that a table of cases leaves out."""
        names, word = set(self.matches.values()), heading_word(self.header[self.key])
        cases = sum(name in names for name in self.names.values())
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
    by_case = {case: rows[name] for case, name in reading.names.items() if name in rows}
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
        if heading_word(heading) in PATIENT_WORDS and not joined.patients:
            spellings = {loosely(cell): cell for cell in reversed(values.values())}
            joined.patients = {case: spellings[loosely(cell)] for case, cell in values.items() if is_filled(cell)}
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
    kinds = [{case: case for case in groups}, groups]
    for table in read_tables(path, notes):
        rows = [row for row in table if any(row[1])]
        first_wide = next((place for place, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), None)
        for place, (_, header) in enumerate(rows[:_HEADER_WITHIN]):
            words = list(map(heading_word, header))
            keys = [index for word in _KEY_WORDS for index, own in enumerate(words) if own == word]
            if not keys and place == first_wide and not _match(header[:1], [*groups, *groups.values()]):
                keys = [0]
            for key in keys:
                records = [(number, cells + [""] * (len(header) - len(cells))) for number, cells in rows[place + 1 :]]
                for names in kinds[::-1] if words[key] in (*PATIENT_WORDS, "group") else kinds:
                    matches = _match({cells[key] for _, cells in records}, names.values())
                    yield _Reading(header, records, key, names, matches)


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
