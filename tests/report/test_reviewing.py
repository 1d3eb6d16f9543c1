"""The review page from disk: deciding without slips, seeing what matters, and keeping decisions with their cases."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browsing import (
    AMBER,
    SQUARE,
    browser_context,
    colours,
    evaluate,
    export,
    import_table,
    is_tinted,
    listed,
    on_screen,
    press,
    review,
    visit,
    watched_page,
)
from playwright.sync_api import expect
from report_samples import AWKWARD, box, row, structure, view

from trustseg.geometry import Geometry
from trustseg.report.views import StructureView
from trustseg.worklist.upgrade import upgrade_folder

STORED = Path(__file__).parents[1] / "stored"
RELEASED_LIST = "04a64b71e15bdf33"  # the id in stored/predict-1/report.html


@pytest.fixture(scope="module")
def context():
    with browser_context() as made:
        yield made


@pytest.fixture
def page(context):
    with watched_page(context) as made:
        yield made


def rows_of(*names, digest="first"):
    return [replace(row(name), mask_digest=f"{digest} {name}") for name in names]


def said(page):
    """Each case's decision, lapsed decision and note."""
    script = "REPORT.cases.map((item) => [item.name, decisions.of(item)])"
    return {name: (one["decision"], one["lapsed"], one["note"]) for name, one in evaluate(page, script)}


def test_no_slip_reaches_the_next_case(page, tmp_path):
    visit(page, review(tmp_path, rows_of(*"wxyz")))
    page.keyboard.type("acnleaks a lot")
    for _ in range(4):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    press(page)
    for _ in range(4):
        page.keyboard.down("a")
    page.keyboard.up("a")
    press(page, "ArrowRight")
    page.dblclick("#accept")
    press(page, "Escape", "Space")
    page.tap("#correct")
    page.wait_for_timeout(700)
    page.tap("#correct")
    press(page, "Space", "Space")
    expected = {"w": ("correct", None, "leaks a lot"), "x": ("accepted", None, ""), "y": ("correct", None, "")}
    assert said(page) == expected | {"z": (None, None, "")}
    press(page, "ArrowRight", "Control+z")
    assert said(page)["y"][0] == "accepted"
    page.click("#undo")
    page.click("#undo")
    expect(page.locator("#name")).to_have_text("x")
    assert [decision for decision, _, _ in said(page).values()] == ["correct", None, None, None]
    press(page, "k")
    page.tap("#clear")
    assert said(page)["w"] == (None, None, "leaks a lot")


def test_the_reviewer_keeps_their_place(page, tmp_path):
    reason = "The outline of the optic cup is less certain than the model needs, and raters would differ on it. " * 2
    rows = [row(f"case {n}", 0.3 + n / 100, reason=reason[: 5 * n]) for n in range(40)]
    visit(page, review(tmp_path, rows, [view("case 38", structure(SQUARE))]))
    page.focus("#sort")
    page.select_option("#sort", "highDice")
    press(page, "ArrowDown", "ArrowRight", "ArrowLeft", "+")
    page.reload()
    press(page)
    assert (page.input_value("#sort"), page.text_content("#name")) == ("highDice", "case 38")
    assert evaluate(page, "viewer.stage.zoom") == 1.5
    whole = "(row) => row.querySelector('.why').getBoundingClientRect().bottom < row.getBoundingClientRect().bottom"
    assert page.locator(".row").evaluate_all(f"(rows) => rows.length > 3 && rows.every({whole})")
    page.fill("#search", "case 12")
    assert (listed(page), page.text_content("#name")) == (["case 12"], "case 38")
    press(page, "Enter")
    expect(page.locator("#name")).to_have_text("case 12")
    page.click("text=Back to case 38")
    assert (page.input_value("#search"), page.text_content("#name")) == ("", "case 38")


def test_a_case_opens_filled_on_the_structure_of_its_reason(page, tmp_path):
    rim = box((64, 64), (40, 60), (4, 24))
    parts = structure(SQUARE, name="disc"), structure(rim + 2 * SQUARE, 1 + 0 * rim, "cup", ("none", "rim", "floor"))
    visit(page, review(tmp_path, [replace(row("eye"), structure="cup")], [view("eye", *parts)]))
    expect(page.locator("#structure option:checked")).to_have_text("cup")
    places = [on_screen(page, down / 64, across / 64) for down, across in ((50, 14), (24, 40), (56, 56))]
    assert [is_tinted(page, place) for place in places] == [True, True, False]
    page.get_by_role("button", name="floor").click()
    press(page)
    assert [is_tinted(page, place) for place in places] == [False, True, False]


def test_a_bare_mask_shows_where_the_second_reader_differs_and_doubt_leads_there(page, tmp_path):
    mask = box((12, 64, 64), (2, 10), (16, 40), (16, 40))
    reader = mask | box((12, 64, 64), (9, 10), (40, 56), (16, 40))
    given = StructureView("lesion", ("background", "lesion"), mask, references=[("Reader", reader)], reader=reader)
    visit(page, review(tmp_path, [row("case")], [view("case", given)]))
    press(page, *["ArrowDown"] * 3)
    expect(page.locator("#slice-label")).not_to_have_text("Slice 10 of 12")
    page.get_by_role("button", name="Difference").click()
    press(page, "i")
    page.locator("#to-doubt").click()
    expect(page.locator("#slice-label")).to_have_text("Slice 10 of 12")
    page.locator("#fit").click()
    press(page)
    assert [is_tinted(page, on_screen(page, down / 64, 28 / 64)) for down in (24, 48)] == [False, True]


def test_a_second_opinion_shows_at_once_and_unknown_maps_never(page, tmp_path):
    given = structure(SQUARE, references=[("The model", box((64, 64), (8, 32), (32, 48)))])
    shown = [view("case", replace(given, aleatoric=None, epistemic=None))]
    visit(page, review(tmp_path, [row("case")], shown, cautions=["<b>Few cases."], measure="agreement"))
    press(page, "3")
    assert AMBER in colours(page, on_screen(page, 8 / 64, 40 / 64))
    expect(page.locator("#unknown")).to_have_text("Not known for these outputs: disagreement, model doubt and novelty.")
    page.mouse.move(*on_screen(page, 24 / 64, 40 / 64))
    expect(page.locator("#readout")).to_have_text("Probability 0.80")
    expect(page.locator(".caution")).to_have_text("<b>Few cases.")
    expect(page.locator("#facts")).to_contain_text("Expected agreement")
    press(page, "e")
    expect(page.locator("#banners")).to_contain_text("trustseg review")


@pytest.mark.parametrize("spacing", [(1.0, 1.0, -2.0), (1.0, 2.0, 1.0), (-2.0, 1.0, 1.0)])
def test_three_planes_stand_as_radiologists_see_them(page, tmp_path, spacing):
    """A cube of 40 mm, in thick slices of each plane in turn, with a lesion at the right, front and top."""
    shape = tuple(round(40 / abs(step)) for step in spacing)
    world = [(np.arange(size) * abs(step))[:: int(np.sign(step))] for size, step in zip(shape, spacing, strict=True)]
    right, front, top = np.meshgrid(*world, indexing="ij")
    mask = ((right >= 24) & (front >= 24) & (top >= 24)).astype(np.uint8)
    geometry = Geometry.placed(shape, np.diag([*spacing, 1.0]), columns_first=True)
    visit(page, review(tmp_path, [row("scan")], [view("scan", structure(mask, mask), geometry=geometry)]))
    press(page, "m")
    for plane, letters, axis in (("Axial", "APRL", 2), ("Coronal", "SIRL", 1), ("Sagittal", "SIAP", 0)):
        page.get_by_role("button", name=plane).click()
        press(page)
        expect(page.locator("#letters")).to_have_text(letters)
        corners = [on_screen(page, down, across) for down in (0.2, 0.8) for across in (0.2, 0.8)]
        assert [is_tinted(page, corner) for corner in corners] == [True, False, False, False]
        _, number, _, count = page.text_content("#slice-label").split()
        assert int(count) == shape[axis]
        assert mask.take(int(number) - 1, axis).any()


def test_the_wheel_and_the_window_serve_a_ct_on_a_tablet(page, tmp_path):
    shape = (12, 40, 40)
    array = np.where(box(shape, (0, 12), (0, 20)), 140, -1000).astype(np.int16)[None]
    views = [view(name, structure(box(shape, (5, 6), (30, 34))), array=array, format="nrrd") for name in "xy"]
    page.set_viewport_size({"width": 768, "height": 1024})
    visit(page, review(tmp_path, rows_of(*"xy"), views))
    assert page.locator("#canvas").bounding_box()["height"] > 600
    page.mouse.move(*on_screen(page, 0.5, 0.5))
    page.mouse.wheel(0, -100)
    expect(page.locator("#slice-label")).to_have_text("Slice 7 of 12")
    page.select_option("#preset", label="Lung")
    page.get_by_label("Level", exact=True).fill("40")
    page.get_by_label("Window", exact=True).fill("400")
    page.tap("text=Cases")
    page.locator(".row", has_text="y").last.tap()
    press(page)
    assert page.text_content("#name") == "y"
    assert colours(page, on_screen(page, 0.25, 0.5))[2] == [191] * 3  # 255 × (140 + 160) / 400


def test_decisions_stay_with_their_cases_and_their_folder(page, tmp_path):
    visit(page, review(tmp_path / "here", rows_of("x", "y")))
    page.keyboard.type("anfine\n")
    press(page, "a")
    visit(page, review(tmp_path / "here", [*rows_of("new", "x"), *rows_of("y", digest="second")]))
    assert said(page) == {"new": (None, None, ""), "x": ("accepted", None, "fine"), "y": (None, "accepted", "")}
    page.click("text=1 decision lapsed")
    expect(page.locator("#lapsed")).to_contain_text("“Accepted” has lapsed")
    with watched_page(page.context) as second:
        visit(second, tmp_path / "here" / "report.html")
        press(second, "c")
        expect(page.locator("#pills")).to_have_text("Needs correction")
    visit(page, review(tmp_path / "there", rows_of("x", "y")))
    expect(page.locator("#decided")).to_have_text("0 decided")


def test_exported_decisions_come_back_whole(page, tmp_path):
    visit(page, review(tmp_path / "here", rows_of(*AWKWARD)))
    notes = ["=1+1", "'=2", 'a; "b", c', "é ✓", "", "last"]
    for note in notes:
        press(page, "c")
        page.fill("#note", note)
        press(page, "Enter")
    export(page, tmp_path / "decisions.csv")
    visit(page, review(tmp_path / "there", [*rows_of(*AWKWARD[:4]), *rows_of(AWKWARD[4], digest="second")]))
    news = import_table(page, tmp_path / "decisions.csv", "mine")
    assert "Imported 5 rows from decisions.csv. Not in this list: __proto__." in news
    assert list(said(page).values()) == [*(("correct", None, note) for note in notes[:4]), (None, "correct", "")]
    assert export(page, tmp_path / "again.csv")[AWKWARD[4]]["mask_changed"] == "yes"


def test_a_colleagues_rows_stay_theirs(page, tmp_path):
    for name, key in (("ben", "c"), ("ann", "a")):
        visit(page, review(tmp_path / name, rows_of("x", "y")))
        page.fill("#own-name", name)
        page.keyboard.press("Enter")
        page.keyboard.type(f"{key}nby {name}")
        export(page, tmp_path / f"{name}.csv")
    assert "Those of ben are kept apart" in import_table(page, tmp_path / "ben.csv")
    import_table(page, b"case,reviewer_decision,time,expected_dice\ny,accepted,2999-01-01T00:00:00Z,0.5", "chen")
    page.reload()
    assert said(page) == {"x": ("accepted", None, "by ann"), "y": (None, None, "")}
    expect(page.locator("#others")).to_be_empty()
    page.check("#show-others")
    expect(page.locator("#others")).to_have_text("ben: Needs correction. “by ben”")
    export(page, tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(encoding="utf-8-sig", newline="") as file:
        exported = {(line["reviewer"], line["case"]): line["reviewer_decision"] for line in csv.DictReader(file)}
    own = {("ann", "x"): "accepted", ("ann", "y"): ""}
    assert exported == own | {("ben", "x"): "needs correction", ("chen", "y"): "accepted"}


def test_a_table_survives_excel(page, tmp_path):
    visit(page, review(tmp_path / "here", rows_of("007")))
    page.fill("#own-name", "=Zoë")
    page.click("#correct")
    page.fill("#note", "größer\0 µm")
    line = export(page, tmp_path / "decisions.csv")["007"]
    assert (line["reviewer"], line["note"]) == ("'=Zoë", "größer µm")
    text = (tmp_path / "decisions.csv").read_text(encoding="utf-8")
    assert text.startswith("\ufeff")
    visit(page, review(tmp_path / "there", rows_of("007")))
    page.fill("#own-name", "=Zoë")
    saved_again = text.replace(",007,", ",7,").replace(",", ";")
    assert "CSV UTF-8" in import_table(page, saved_again[1:].encode("cp1252"))
    import_table(page, saved_again.encode())
    assert said(page) == {"007": ("correct", None, "größer µm")}


def test_a_table_of_the_first_release_is_imported(page, tmp_path):
    visit(page, review(tmp_path, rows_of(*"xyz")))
    press(page, "a")
    lines = [
        "rank;case;reviewer_decision;note;time;model_decision;expected_dice;reason",
        "1;x;needs correction;older;2020-01-01T00:00:00Z;review;0,5;",
        '2;y;needs correction;"two\nlines";2020-01-01T00:00:00Z;review;0,5;',
        "3;z;accepted;;2020-01-01T00:00:00Z;review;0,61;",
    ]
    assert "was not imported" in import_table(page, b"a,b\n1,2")
    assert "Imported 3 rows" in import_table(page, "\r\n".join(lines).encode(), "mine")
    assert list(said(page).values()) == [
        ("accepted", None, "older"),
        ("correct", None, "two\nlines"),
        (None, "accepted", ""),
    ]


def test_what_the_second_release_left_in_a_browser_is_found(page, tmp_path):
    visit(page, review(tmp_path, rows_of("x")))
    entry = '{"decision":"correct","note":"leaks","time":"2026-12-31T10:00:00Z","digest":"first x"}'
    evaluate(page, f"localStorage[`trustseg/cases/${{REPORT.folder}}/x`] = '{entry}'")
    page.reload()
    assert said(page) == {"x": ("correct", None, "leaks")}


def test_what_the_first_release_left_in_a_browser_is_taken_over(page, tmp_path, monkeypatch, run):
    for name in ("predict-1", "study-1"):
        shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "predict-1" / "report.html"
    assert RELEASED_LIST in path.read_text(encoding="utf-8")
    visit(page, path)
    press(page, "a", "c")
    # Another patient takes the name c09, so that its decision lapses, and one more is added.
    shutil.copy("study-1/images/c03.png", "study-1/images/c09.png")
    for names in (["c09"], ["c10"]):
        images = [f"study-1/images/{name}.png" for name in names]
        assert run("predict", STORED / "format-1" / "model", *images, "--out", "predict-1").exit_code == 0
    visit(page, path)
    assert said(page) == {"c08": ("accepted", None, ""), "c09": (None, "correct", ""), "c10": (None, None, "")}
    page.locator(".row", has_text="c08").click()
    press(page, "u")
    key = f"trustseg/{RELEASED_LIST}/c08"
    older = json.loads(page.evaluate("(key) => localStorage[key]", key))
    assert older["decision"] == "accepted"
    # That release kept whole seconds, so its time may differ from the later one only in lacking the fraction.
    older["time"] = evaluate(page, "decisions.entries.get('c08').time").partition(".")[0] + "Z"
    page.evaluate("([key, entry]) => localStorage.setItem(key, entry)", [key, json.dumps(older)])
    page.reload()
    assert said(page)["c08"][0] is None


def test_pictures_of_the_first_release_still_show(page, tmp_path):
    shutil.copytree(STORED / "predict-1", tmp_path / "out")
    upgrade_folder(tmp_path / "out")
    visit(page, review(tmp_path / "out", rows_of("c08"), views=[]))
    press(page, "p", "r", "3")
    page.mouse.move(*on_screen(page, 0.5, 0.5))
    expect(page.locator("#readout")).to_contain_text("Disagreement")
    expect(page.locator("#accept")).to_be_enabled()
