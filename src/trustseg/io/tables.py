"""Spreadsheets: read as people save them, and written so that text stays text."""

import csv
import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.io.atomic import replacing
from trustseg.io.text import decode

Table = Iterable[tuple[int, list[str]]]  # (row number as a spreadsheet shows it, cells)

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
_SAVE_AGAIN = "Save it as CSV (UTF-8) or as .xlsx."
_MAX_TABLE_BYTES = 2**30
_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?%?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u202a\u202c\u2060\x1a"))


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any] | Mapping[str, Any]]) -> None:
    """Write a CSV file with a header. Each row is a sequence of cells, or a mapping from column names to cells."""
    cells = ([row.get(name) for name in columns] if isinstance(row, Mapping) else row for row in rows)
    with replacing(path) as temporary:
        temporary.write_bytes(encode_csv([columns, *cells]))


def encode_csv(rows: Iterable[Iterable[Any]], separator: str = ",") -> bytes:
    """Encode rows as CSV in UTF-8, with the byte-order mark without which Excel assumes the system's code page."""
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=separator).writerows(map(as_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig", errors="replace")


def as_cell(value: Any) -> Any:
    """Prepare a value for a spreadsheet: None and NaN are empty, and text that could run as a formula gets a quote."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return f"{value:.8g}" if math.isfinite(value) else ""
    if value is None or isinstance(value, int):
        return value
    text = str(value).replace("\0", "")  # no program reads a table that holds a NUL
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text


def read_tables(path: Path, notes: list[str] | None = None) -> Iterator[Table]:
    """Yield each way to read the file, for the caller to pick the one with the header it wants.

    That is each sheet of a workbook, or a text file under each separator. Cells are stripped text, never numbers.
    What had to be guessed is added to `notes`.
    """
    try:
        if path.stat().st_size > _MAX_TABLE_BYTES:
            raise InputError(f"{path} is over 1 GB, too large for a manifest.", "Give the manifest, not an archive.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}.", "Check the path and its permissions.") from error
    if content.startswith(b"PK\x03\x04"):
        yield from _sheets(path, content)
    elif content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old (.xls) or password-protected Excel file.", _SAVE_AGAIN)
    else:
        text, note = decode(content, path)
        text = text.rstrip("\0")
        if "\0" in text:
            raise InputError(f"{path} is not a table, or is damaged: it holds zero bytes.", _SAVE_AGAIN)
        if note and notes is not None:
            notes.append(note)
        yield from (_rows(path, text, separator) for separator in ",;\t| ")


def _rows(path: Path, text: str, separator: str) -> Table:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [_tidy(cell) for cell in cells]
    except csv.Error as error:
        cause = f"{path} can't be read at line {reader.line_num}: {error}."
        raise InputError(cause, "Look for a quotation mark left open.") from error


def _tidy(cell: str) -> str:
    cell = (cell if cell.isascii() and cell.isprintable() else cell.translate(_INVISIBLE)).strip()
    if cell.startswith('="') and cell.endswith('"'):  # how Excel is told to keep 007
        return cell[2:-1]
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _sheets(path: Path, content: bytes) -> Iterator[Table]:
    import openpyxl

    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > _MAX_TABLE_BYTES:
            raise ValueError("it unpacks to over 1 GB")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{path} is not an Excel workbook that can be read ({error}).", _SAVE_AGAIN) from error
    for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
        yield _filled_rows(sheet)


def _filled_rows(sheet: Any) -> Table:
    """The rows that hold something. `iter_rows` would make every cell up to the last formatted one."""
    rows: dict[int, dict[int, str]] = {}
    for (row, column), cell in sorted(sheet._cells.items()):
        if text := _shown(cell):
            rows.setdefault(row, {})[column] = text
    for merged in sheet.merged_cells.ranges:
        if text := rows.get(merged.min_row, {}).get(merged.min_col, ""):
            for row in rows.keys() & range(merged.min_row, merged.max_row + 1):
                rows[row][merged.min_col] = text
    columns = range(1, max(map(max, rows.values()), default=0) + 1)
    return ((row, [cells.get(column, "") for column in columns]) for row, cells in rows.items())


def _shown(cell: Any) -> str:
    """A cell's text as the spreadsheet shows it, so that 7 in the format 000 is 007."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else _tidy(str(value).removesuffix(" 00:00:00"))
