"""Spreadsheets: read as people save them, and written so that text stays text."""

import codecs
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

Table = Iterable[tuple[int, list[str]]]  # (row number as a spreadsheet shows it, cells)

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
_SAVE_AGAIN = "Save it as CSV (UTF-8) or as .xlsx."
_MAX_TABLE_BYTES = 2**30
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u202a\u202c\u2060\x1a"))
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any] | Mapping[str, Any]]) -> None:
    """Write rows, as sequences or by column name. None and NaN are left empty, and no text can run as a formula."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_written, columns))
        for row in rows:
            writer.writerow(map(_written, [row.get(name) for name in columns] if isinstance(row, Mapping) else row))


def _written(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return f"{value:.8g}" if math.isfinite(value) else ""
    if value is None or isinstance(value, int):
        return value
    text = str(value)
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")) else text


def read_tables(path: Path) -> Iterator[Table]:
    """Yield each way to read the file, for the caller to pick the one with the header it wants.

    That is each sheet of a workbook, or a text file under each separator. Cells are stripped text, never numbers.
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
        text = _decode(path, content)
        yield from (_rows(path, text, separator) for separator in ",;\t| ")


def _decode(path: Path, content: bytes) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and content[:200].count(0) > len(content[:200]) / 4:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        text = _decode_legacy(path, content)
    text = text.rstrip("\0")
    if "\0" in text:
        raise InputError(f"{path} is not a table.", "Give a manifest (CSV, TSV or xlsx), a folder, or an export.")
    return text.lstrip("\ufeff")


def _decode_legacy(path: Path, content: bytes) -> str:
    """Old encodings can't be told apart by their bytes alone: prefer the one under which the named files exist."""
    from charset_normalizer import from_bytes

    guesses = [match.encoding for match in from_bytes(content)]
    western = max(map(len, re.findall(rb"[\x80-\xff]+", content)), default=0) <= 2
    order = ["cp1252", *guesses] if western else [*guesses, "cp1252"]
    texts = []
    for encoding in dict.fromkeys([*order, "mac_roman", "cp850", "cp1250", "cp1251", "cp932", "gbk", "latin-1"]):
        try:
            texts.append(content.decode(encoding))
        except UnicodeDecodeError:
            continue
    return max(texts, key=lambda text: _files_named(path.parent, text))


def _files_named(folder: Path, text: str) -> int:
    cells = [cell.strip(' "') for cell in re.split(r"[,;\t|\r\n]", text[:200_000]) if not cell.isascii()]
    return sum((folder / cell.replace("\\", "/")).exists() for cell in cells[:50] if len(cell) < 80)


def _rows(path: Path, text: str, separator: str) -> Table:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [_tidy(cell) for cell in cells]
    except csv.Error as error:
        raise InputError(
            f"{path} can't be read at line {reader.line_num}: {error}.", "Look for a quotation mark left open."
        ) from error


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
        rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows(min_row=1, min_col=1)]
        for merged in sheet.merged_cells.ranges:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        yield enumerate(rows, 1)


def _shown(cell: Any) -> str:
    """A cell's text as the spreadsheet shows it, so that 7 in the format 000 is 007."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else _tidy(str(value).removesuffix(" 00:00:00"))
