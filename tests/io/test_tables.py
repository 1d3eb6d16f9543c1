import csv

import numpy as np
import openpyxl
import pytest

from trustseg.errors import InputError
from trustseg.io.tables import read_tables, write_csv


def test_text_never_becomes_a_formula_and_numbers_stay_numbers(tmp_path):
    rows = [["=1+1", -2], {"b": np.float32(0.25), "a": "@x"}, [" -3+4", float("nan")], ["<b>é,", None]]
    write_csv(tmp_path / "t.csv", ["a", "b"], rows)
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["a", "b"], ["'=1+1", "-2"], ["'@x", "0.25"], ["' -3+4", ""], ["<b>é,", ""]]


def test_a_table_has_the_mark_by_which_excel_knows_utf_8(tmp_path):
    write_csv(tmp_path / "t.csv", ["case", "unit", "note"], [["Müller", "mm³", "a\0b"], ["x", "-1,5", "-1+1"]])
    text = 'case,unit,note\r\nMüller,mm³,ab\r\nx,"-1,5",\'-1+1\r\n'
    assert (tmp_path / "t.csv").read_bytes() == b"\xef\xbb\xbf" + text.encode()


def test_guarded_text_reads_back_as_it_was(tmp_path):
    write_csv(tmp_path / "t.csv", ["a"], [["=1+1"], ["007"]])
    assert list(next(read_tables(tmp_path / "t.csv"))) == [(1, ["a"]), (2, ["=1+1"]), (3, ["007"])]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xd0\xcf\x11\xe0...", "old"),
        (b"PK\x03\x04cut", "not an Excel"),
        (b"some\0binary content", "not text"),
        (b"a,b\n" * 99 + b"\0,b\n", "zero bytes"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        list(read_tables(tmp_path / "t"))


def test_a_workbook_costs_only_its_filled_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["image", None, "mask"])
    book.active["C900000"] = "far.png"
    book.active["XFD1048576"].number_format = "0"
    book.save(tmp_path / "t.xlsx")
    assert list(next(read_tables(tmp_path / "t.xlsx"))) == [(1, ["image", "", "mask"]), (900000, ["", "", "far.png"])]
