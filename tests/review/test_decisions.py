"""Decisions, and the table that people edit too."""

import csv
import re
from pathlib import Path

import pytest
from studies import write_rows


def said(page, case):
    state = page.state(case)
    return state["decision"], state["note"]


def test_decisions_outlive_added_scans_and_lapse_with_their_mask(predicted):
    page = predicted.page()
    page.decide("a", note="fine")
    assert [(row["case"], row["reviewer"], row["reviewer_decision"]) for row in predicted.table()] == [
        ("a", "ann", "accepted")
    ]
    before = page.wait().state()
    predicted.add("new").predict()
    assert page.state()["list"] != before["list"] and "new" in page.state()["cases"]
    assert said(page, "a") == ("accepted", "fine") and predicted.manifest()
    predicted.predict(level=100)
    assert said(page, "a") == (None, "fine") and page.state("a")["lapsed"] == "accepted"
    assert predicted.table()[0]["mask_changed"] == "yes"
    page.post("decision", 409, case="a", decision="accepted", digest=before["cases"]["a"]["digest"])
    assert page.post("decision", case="a", note="a note decides nothing")["lapsed"] == "accepted"
    assert page.decide("a")["decision"] == "accepted" and predicted.table()[0]["mask_changed"] == ""


def test_two_reviewers_see_each_other_only_if_they_ask(predicted):
    ann, bo = predicted.page("ann"), predicted.page("Bo Li")
    ann.decide("a", note="from ann"), ann.paint("b", 0, 3)
    bo.decide("a", "correct"), bo.paint("b", 9, 2), ann.wait(), bo.wait()
    assert all("from ann" not in answer.text for answer in (bo.get("state"), bo.client.get("")))
    assert (ann.plane("b")[0].sum(), bo.plane("b")[0].sum()) == (3, 2)
    others = bo.get("state", others=1).json()["others"]
    assert others["a"][0]["note"] == "from ann" and others["b"][0]["corrected"]
    assert len(predicted.table()) == 4 and len(predicted.manifest()) == 1
    assert said(predicted.page("ANN"), "a") == ("accepted", "from ann")


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8"), (";", "utf-16")])
def test_what_a_person_does_in_a_spreadsheet_is_kept(predicted, separator, encoding):
    page = predicted.page()
    page.decide("a", note="=1+1 é\nnext"), page.decide("b"), page.decide("007")
    rows = predicted.table()
    assert rows[0]["note"] == "'=1+1 é\nnext"
    page.decide("a", "correct"), page.post("decision", case="b", note="typed meanwhile")  # while the sheet is open

    def save_sheet():
        with (predicted.out / "decisions.csv").open("w", encoding=encoding, newline="") as file:
            writer = csv.DictWriter(file, ["shift", *rows[0]], delimiter=separator)
            writer.writeheader()
            writer.writerows(rows)
        page.wait()

    rows[1] |= {"reviewer_decision": "Needs correction", "shift": "-1.5"}
    rows[2] |= {"case": "7", "note": "blurred"}
    rows.append({"case": "not scanned yet", "note": "ask the ward"})
    save_sheet()
    assert [said(page, case) for case in ("a", "b", "007")] == [
        ("correct", "=1+1 é\nnext"),
        ("correct", "typed meanwhile"),
        ("accepted", "blurred"),
    ]
    rows[1]["reviewer_decision"] = "accepted"
    save_sheet()
    assert said(predicted.page(), "b") == ("accepted", "typed meanwhile")
    after = predicted.table(separator)
    assert [row["case"] for row in after] == ["a", "b", "007", "not scanned yet"]
    assert (after[0]["reviewer_decision"], after[1]["shift"], after[3]["note"]) == (
        "needs correction",
        "-1.5",
        "ask the ward",
    )


@pytest.mark.parametrize("name", ["libreoffice-utf-8.csv", "libreoffice-windows-1252.csv"])
def test_a_table_that_libreoffice_saved_changes_only_what_was_edited(project, name):
    """Calc 7.4 opened this test's table, with the last decision changed, and saved it with these two encodings."""
    notes = {"007": "größer µm; „ok“", "1e5": "=1+1", "2024-03": 'two\nlines, "quoted"', "a": "0.50"}
    project.add(*notes).predict()
    page = project.page()
    for case, note in notes.items():
        page.decide(case, note=note)
    table, varying = project.out / "decisions.csv", re.compile(rb"\d{4}-[-\d]+T[:.\d]+Z|#\w{16}")
    present = iter(varying.findall(table.read_bytes()))  # the times and the digests of this run
    table.write_bytes(varying.sub(lambda _: next(present), (Path(__file__).parent / "files" / name).read_bytes()))
    assert not page.wait().state()["problems"]
    assert [said(page, case) for case in notes] == list(
        zip([*["accepted"] * 3, "correct"], notes.values(), strict=True)
    )
    assert [row["case"] for row in project.table(";" if "1252" in name else ",")] == list(notes)


def test_a_row_typed_by_hand_is_read_and_an_unknown_word_is_pointed_out(predicted):
    header = ["Case", "reviewer", "reviewer_decision"]
    write_rows(predicted.out / "decisions.csv", [["Week 3"], header, ["a", "", "accept"], ["b", "ann", "maybe"]])
    page = predicted.page()
    assert said(page, "a") == ("accepted", "") and "'maybe' for b" in page.state()["problems"][0]
    text = (predicted.out / "decisions.csv").read_text(encoding="utf-8-sig")
    assert text.startswith("Week 3\nCase,") and "b,ann,maybe" in text


def test_a_table_that_cannot_be_read_is_left_alone(predicted):
    (table := predicted.out / "decisions.csv").write_text("patient,verdict\na,good\n")
    page = predicted.page()
    page.decide("a")
    assert table.read_text() == "patient,verdict\na,good\n" and "lacks the columns" in page.state()["problems"][0]
    table.unlink()
    assert not page.wait().state()["problems"] and predicted.table()[0]["reviewer_decision"] == "accepted"


@pytest.mark.parametrize("placed", [True, False])
def test_a_releases_export_is_read(predicted, placed):
    page = predicted.page()
    page.decide("b", "correct")
    export = (
        "\ufeffrank,case,reviewer_decision,note,time,model_decision,expected_dice,reason\r\n"
        "1,a,needs correction,'-leaks,2020-01-02T03:04:05Z,review,,Unsure.\r\n"
        "2,b,accepted,,2020-01-02T03:04:06Z,review,,Unsure.\r\n"
        "3,007,,,,review,,Unsure.\r\n"
        "4,gone,accepted,,2020-01-02T03:04:07Z,review,,Unsure.\r\n"
    )
    if placed:
        (predicted.out / "decisions.csv").write_text(export, encoding="utf-8", newline="")
        page.wait()
        assert [row["reason"] for row in predicted.table()] == ["Unsure."] * 4
    else:
        assert page.post("import", csv=export) == {"imported": 1, "skipped": 1, "unknown": ["gone"]}
    assert [said(page, case) for case in ("a", "b", "007")] == [("correct", "-leaks"), ("correct", ""), (None, "")]


def test_a_browsers_decisions_are_taken_over_once(predicted):
    page = predicted.page()
    export = "case,reviewer,reviewer_decision,time,mask_digest\n"
    export += "a,ann,accepted,2020-01-02T03:04:05Z,\nb,ann,accepted,2020-01-02T03:04:05Z,#other\n"
    assert page.post("import", csv=export)["imported"] == 2 and page.state("b")["lapsed"] == "accepted"
    page.decide("a", None)
    assert page.post("import", csv=export)["imported"] == 0 and said(page, "a") == (None, "")
