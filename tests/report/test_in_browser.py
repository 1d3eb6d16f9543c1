"""The pages in headless Chromium. Every test also fails on a console error or a request that leaves the disk."""

import csv
import io
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browsing import (
    AMBER,
    CYAN,
    SQUARE,
    browser_context,
    colours,
    export,
    import_table,
    listed,
    on_screen,
    press,
    review,
    visit,
    watched_page,
)
from playwright.sync_api import expect
from pypdf import PdfReader
from report_samples import AWKWARD, audited, box, compared, evaluated, row, structure, view

from trustseg.geometry import Geometry
from trustseg.metrics.summary import summarise
from trustseg.report.check.page import write_audit
from trustseg.report.comparison.page import write_comparison
from trustseg.report.evaluation.page import write_evaluation
from trustseg.report.evaluation.promises import check_promise
from trustseg.report.training.page import write_training
from trustseg.report.tuning.page import write_tuning
from trustseg.report.views import LesionView, SizeView
from trustseg.study.problems import Problem

PRINTED_WIDTH = 703  # A4 less its margins, in CSS pixels


@pytest.fixture(scope="module")
def context():
    with browser_context() as made:
        yield made


@pytest.fixture
def page(context):
    with watched_page(context) as made:
        yield made


def test_decisions_survive_a_reload_and_export_as_text(page, tmp_path):
    rows = [row(name, reason="<b>why") for name in AWKWARD]
    visit(page, review(tmp_path, rows, failures=[("<b>lost", "<b>cut short")]))
    assert listed(page) == list(AWKWARD)
    press(page, "a", "Enter", "n")
    page.keyboard.type('@check, "a" c')
    press(page, "Escape", "c", "Enter", "a", "Escape", "u", "j", "j", "j", "c")
    page.reload()
    expect(page.locator("#decided")).to_have_text("3 decided")
    expect(page.locator("#name")).to_have_text("__proto__")
    with page.expect_download() as download:
        page.click("#export")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        exported = [(line["case"], line["reviewer_decision"], line["note"]) for line in csv.DictReader(file)]
    assert exported == [
        ("<b>x", "accepted", ""),
        ("</script><b>y", "needs correction", '\'@check, "a" c'),
        ("'=1+1", "", ""),
        ('a "quoted", name', "", ""),
        ("$\\oops$", "", ""),
        ("__proto__", "needs correction", ""),
    ]
    page.click("text=1 input failed")
    expect(page.locator(".failures")).to_have_text("<b>lost <b>cut short")
    assert page.locator("b:not(:empty)").count() == 0
    visit(page, review(tmp_path / "another model", rows))
    expect(page.locator("#decided")).to_have_text("0 decided")


def test_the_worklist_sorts_filters_and_searches(page, tmp_path):
    rows = [row("c10", 0.6, 5, unfamiliar=True), row("c9", 0.3, 50, "Nearly empty."), row("c2", 0.9, 20)]
    visit(page, review(tmp_path, rows))
    for order, names in (("lowDice", "c10 c9 c2"), ("large", "c9 c2 c10"), ("name", "c2 c9 c10")):
        page.select_option("#sort", order)
        assert listed(page) == names.split()
    page.tap("#accept")
    for shown, names in (("review", "c9 c10"), ("unfamiliar", "c10"), ("accepted", "c2"), ("undecided", "c9 c10")):
        page.select_option("#filter", shown)
        assert listed(page) == names.split()
    page.fill("#search", "EMPTY")
    assert listed(page) == ["c9"]
    press(page, "Enter")
    expect(page.locator("#facts")).to_contain_text("0.30 likely 0.20–0.35Size of lesion50 px raters might draw 40–60")


def test_spot_checks_are_blind_until_decided_and_a_case_can_be_excluded(page, tmp_path):
    rows = [row("worst", 0.2), row("poor", 0.3, reason="Too small."), row("bad", 0.4), row("fine", 0.8), row("x", 0.9)]
    facts = zip(rows, (0, 2, 0, 0, 1), (1, 9, 5, 7, 3), strict=True)
    visit(page, review(tmp_path, [replace(one, spot_check=place, size_error=error) for one, place, error in facts]))
    assert listed(page) == ["worst", "x", "bad", "poor", "fine"] and "Too small" not in page.content()
    assert page.locator(".row .dice").all_text_contents() == ["0.20", "hidden", "0.40", "hidden", "0.80"]
    expect(page.locator("#left")).to_have_text("4 left (2 spot checks)")
    expect(page.locator("h1")).to_have_text("Review advised for 2 of 3 cases, plus 2 spot checks")
    blind = export(page, tmp_path / "blind.csv")["poor"]
    assert [blind[column] for column in ("rank", "model_decision", "expected_dice")] == ["", "", ""]
    page.select_option("#sort", "sizeError")
    assert listed(page) == ["fine", "bad", "worst", "x", "poor"]
    page.locator(".row", has_text="poor").click()
    assert not any(word in page.inner_text(".case-head") for word in ("Too small", "advised", "0.30"))
    page.click("#exclude")
    page.keyboard.type("Motion artefact")
    page.reload()
    expect(page.locator("#reason")).to_have_text("Too small.")
    expect(page.locator("#left")).to_have_text("3 left (1 spot check)")
    seen = export(page, tmp_path / "seen.csv")["poor"]
    assert [seen[column] for column in ("reviewer_decision", "note", "expected_dice")] == [
        "excluded",
        "Motion artefact",
        "0.3",
    ]
    visit(page, review(tmp_path / "copy", rows))
    import_table(page, tmp_path / "seen.csv", "mine")
    page.select_option("#filter", "excluded")
    assert listed(page) == ["poor"]


def test_neither_the_counts_nor_the_lesions_give_a_spot_check_away(page, tmp_path):
    lesion = LesionView(1, "lesion", (24, 40), 256, 200, 300, "px", 22, 20, 25, "px", 0.87, 0.9, True)
    views = [view("drawn", replace(structure(SQUARE), lesions=[lesion]))]
    others = [row(name, 0.5) for name in "abc"]
    seen = set()
    for drawn in (row("drawn", 0.95), row("drawn", 0.1, unfamiliar=True)):
        visit(page, review(tmp_path, [replace(drawn, spot_check=1), *others], views))
        seen.add(tuple(page.inner_html(part) for part in (".bar", ".curve", "#about")))
    assert len(seen) == 1
    page.locator(".row", has_text="drawn").click()
    expect(page.locator(".lesion span")).to_have_text(["22 px", "256 px"])
    press(page, "a")
    expect(page.locator(".lesion span")).to_have_text(
        ["22 px (20–25)", "256 px (200–300)", "87% that a rater marks it"]
    )


def test_a_large_volume_is_in_millilitres_and_an_unknown_range_is_no_range(page, tmp_path):
    sizes = SizeView("liver", 1.5e6, 1.4e6, 1.6e6, "mm³"), SizeView("cyst", 250, 200, 300, "mm³")
    visit(page, review(tmp_path, [replace(row("scan"), expected_dice_range=(0, 1), sizes=sizes)]))
    facts = ["0.50 range not known", "1,500 mL raters might draw 1,400–1,600", "0.25 mL raters might draw 0.2–0.3"]
    assert page.locator("#facts dd").all_text_contents() == facts


def test_an_unfamiliar_image_has_no_expected_dice_anywhere(page, tmp_path):
    broken = replace(row("broken", math.nan, unfamiliar=True), novelty=math.inf)
    visit(page, review(tmp_path, [row("odd", 0.61, unfamiliar=True), broken, row("usual", 0.3)]))
    assert page.locator(".row .dice").all_text_contents() == ["not estimated", "not estimated", "0.30"]
    assert page.locator("#facts dd").first.text_content().strip() == "not estimated"
    expect(page.locator(".bar")).to_contain_text("2 unfamiliar images")
    exported = export(page, tmp_path / "decisions.csv").values()
    assert [line["expected_dice"] for line in exported] == ["", "", "0.3"]
    page.select_option("#sort", "novelty")
    assert listed(page)[0] == "broken"


def test_a_long_list_reaches_its_last_case(page, tmp_path):
    visit(page, review(tmp_path, [row(f"case {n}", math.nan) for n in range(2000)], views=[]))
    page.locator("#list").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    page.locator(".row", has_text="case 1999").click()
    expect(page.locator("#name")).to_have_text("case 1999")
    assert page.locator(".row").count() < 50


def test_outlines_and_layers_lie_where_they_belong(page, tmp_path):
    drawn = iter([("<b>rater", box((64, 64), (8, 32), (32, 48))), ("other", SQUARE)])
    shown = view("case", structure(SQUARE, box((64, 64), (48, 56), (8, 16)), raters=drawn, novelty=0.6 * SQUARE))
    written = review(tmp_path / "here", [row("case")], [shown])
    visit(page, Path(shutil.move(written.parent, tmp_path / "sent #1 é")) / "report.html")
    press(page, "1", "r")
    page.get_by_role("button", name="<b>rater").click()
    press(page)
    assert CYAN in colours(page, on_screen(page, 16 / 64, 40 / 64))
    assert AMBER in colours(page, on_screen(page, 8 / 64, 40 / 64))
    inside = on_screen(page, 24 / 64, 40 / 64)
    page.locator("#opacity").evaluate("slider => { slider.value = 100; slider.dispatchEvent(new Event('input')); }")
    press(page, "2")
    assert colours(page, inside)[2] == [122, 209, 81]  # viridis at 0.8
    page.mouse.move(*inside)
    expect(page.locator("#readout")).to_have_text(
        "Probability 0.80 · Disagreement 0.00 · Model doubt 0.02 · Novelty 0.60"
    )
    press(page, "5")
    assert colours(page, inside)[2] == [153, 102, 255]  # cool at 0.6
    press(page, "d")
    page.mouse.move(*on_screen(page, 0.5, 0.5))
    expect(page.locator("#readout")).to_have_text(
        "Probability 0.20 · Disagreement 0.50 · Model doubt 0.02 · Novelty 0.00"
    )


def test_fingers_pinch_to_zoom(page, tmp_path):
    visit(page, review(tmp_path, [row("case")]))
    press(page, "1")
    x, y = on_screen(page, 0.5, 0.5)
    touches = page.context.new_cdp_session(page)
    for kind, gap in (("touchStart", 60), ("touchMove", 90)):
        points = [{"x": x - gap, "y": y, "id": 0}, {"x": x + gap, "y": y, "id": 1}]
        touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert CYAN in colours(page, on_screen(page, 0.5 - 1.5 * 0.25, 0.7))


def test_a_volume_opens_on_its_doubt_in_true_proportions(page, tmp_path):
    shape = (40, 40, 20)  # right, anterior, superior
    geometry = Geometry.placed(shape, np.diag([2.0, 1.0, 2.0, 1.0]), columns_first=True)
    mask, classes = 2 * box(shape, (30, 38), (30, 38), (13, 15)), ("background", "vein", "<b>artery")
    array = np.where(box(shape, (0, 20)), 140, -3024).astype(np.int16)[None]
    parts = structure(mask, box(shape, (2, 12), (2, 12), (13, 14)), "vessels", classes), structure(0 * mask)
    visit(page, review(tmp_path, [row("scan")], [view("scan", *parts, geometry=geometry, array=array, modality="CT")]))
    expect(page.locator("#slice-label")).to_have_text("Slice 14 of 20")
    page.mouse.move(*on_screen(page, 6 / 40, 6 / 40, aspect=2))  # the patient's right front is at the top left
    expect(page.locator("#readout")).to_contain_text("<b>artery · Probability of vein 0.10")
    press(page, "1", *["ArrowUp"] * 3)
    expect(page.locator("#slice-label")).to_have_text("Slice 17 of 20")
    expect(page.locator("#readout")).to_contain_text("background")
    page.select_option("#preset", label="Soft tissue")
    press(page)
    assert colours(page, on_screen(page, 0.5, 0.75, aspect=2))[2] == [191] * 3  # 255 × (140 + 160) / 400
    press(page, "s")
    expect(page.locator("#structure option:checked")).to_have_text("lesion")
    expect(page.locator("#to-doubt")).to_be_disabled()


def test_a_page_without_its_pictures_says_what_to_do(page, tmp_path):
    path = review(tmp_path, [row("case")])
    shutil.rmtree(tmp_path / "report")
    visit(page, path)
    expect(page.locator("#message")).to_contain_text("unpack it first")
    press(page, "a")
    expect(page.locator("#accept")).to_be_disabled()
    expect(page.locator("#decided")).to_have_text("0 decided")
    assert "ERR_FILE_NOT_FOUND" in page.faults.pop()


def test_a_browser_that_will_not_save_is_admitted(page, tmp_path):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    visit(page, review(tmp_path, [row("case")]))
    press(page, "a")
    expect(page.locator("#banners")).to_contain_text("will not save")
    expect(page.locator("#decided")).to_have_text("1 decided")


def test_every_page_keeps_names_as_text_and_fits_a_tablet(page, tmp_path):
    records, views = evaluated(AWKWARD, AWKWARD[:3], name="<b>part")
    card = {"<b>section": {"<b>field": "<b>text"}}
    audit, load = audited(AWKWARD, AWKWARD[:4])
    problems = [Problem("warning", "<b>kind", "<b>cause", "<b>fix", name) for name in AWKWARD]
    history = [{"step": step, "loss": 1 / step, "val_soft_dice": step / 10} for step in (1, 2, 3)]
    pages = {
        write_evaluation(tmp_path / "e", summarise(records, 20), views, card, ["<b>limit"], records): AWKWARD,
        write_audit(tmp_path / "a", audit, problems, load, AWKWARD[:4]): AWKWARD,
        write_training(tmp_path / "t", history, 2): ["soft Dice of 0.20"],
        review(tmp_path / "r", []): ["No cases to show"],
    }
    page.set_viewport_size({"width": 768, "height": 1024})
    for path, texts in pages.items():
        page.goto(path.as_uri())
        shown = page.locator("main").text_content()
        assert [text for text in texts if text not in shown] == []
        assert page.locator("b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 768
        expect(page.get_by_text("not a medical device")).to_be_visible()


def long_check(folder):
    raters = [f"rater-{n:02}-of-the-second-reading" for n in range(26)]
    audit, load = audited(list("abc"), raters)
    problems = [Problem("error", "unreadable", f"File {n:02} is cut short.", "Copy it again.") for n in range(60)]
    return write_audit(folder, audit, problems, load, raters), [problem.cause for problem in problems]


def long_training(folder):
    history = [{"step": 1000 + n, "epoch": n, "lr": 1e-3, "loss": 1 / n, "val_soft_dice": n / 70} for n in range(1, 60)]
    return write_training(folder, history, 1059), [f"{row['step']:,}" for row in history]


def long_evaluation(folder):
    names = [f"case_{n:02}_{'of_a_long_name_' * 8}" for n in range(40)]
    records, views = evaluated(names, ["anna", "ben", "chen"])
    parts = [f"structure_{n}_of_the_left_anterior_descending" for n in range(9)]
    records = [replace(record, scores=dict.fromkeys(parts, record.scores["lesion"])) for record in records]
    checks = [check_promise("Share missed", [("a", 0.2), ("b", 0.1)], 0.1, at_most=True)]
    card = {"Data": {"Trained on": "32 cases"}}
    written = write_evaluation(
        folder, summarise(records, 5), views[-2:], card, ["A limit."], records, promises=["A promise."], checks=checks
    )
    return written, [*names, *parts, "Missed, perhaps by chance", "A limit."]


def long_tuning(folder):
    history = [{"step": n, "reward": 2 + n, "dice": 0.8, "ece_top": 0.1, "mi": 0.2, "pr": 3, "br": 0.5} for n in (0, 1)]
    return write_tuning(folder, history, history[1], "ood", 0.005, 1), ["Reward", "Dice", "ECE", "MI", "PR", "BR"]


def long_comparison(folder):
    labels = ["tms", "softmax", "ldu:training.learning_rate=0.004:network.widths=[16,32,64]"]
    written = write_comparison(folder, *compared(labels), [], ["On three cases."], [])
    return written, [*labels, "HD95 (mm)", "s per image", "12.5000"]


def long_review(folder):
    rows = [row(f"case_{n:03}_{'of_a_long_name_' * (n % 9)}", unfamiliar=n == 0) for n in range(70)]
    failures = [(f"lost {n:02}", "It is cut short.") for n in range(20)]
    texts = [*(each.case for each in rows), *dict(failures), "A <b>promise", "not estimated"]
    return review(folder, rows, [], failures), texts


def unspaced(text):
    return re.sub(r"\s", "", text).replace("ﬁ", "fi").replace("ﬂ", "fl").replace("ﬀ", "ff")


@pytest.mark.parametrize(
    "write", [long_check, long_training, long_evaluation, long_tuning, long_comparison, long_review]
)
def test_every_row_and_column_is_printed_on_a4(page, tmp_path, write):
    path, texts = write(tmp_path)
    page.goto(path.as_uri())
    sheets = PdfReader(io.BytesIO(page.pdf(format="A4", path=path.with_suffix(".pdf")))).pages
    printed = unspaced("".join(sheet.extract_text() for sheet in sheets))
    rows = page.locator("tr").all_text_contents()
    assert len(rows) > 6
    assert [text for text in (*texts, *rows) if unspaced(text) not in printed] == []
    # A PDF may also hold text that lies beyond the paper's edge.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 1000})
    edges = page.locator("table").evaluate_all("all => all.map((table) => table.getBoundingClientRect().right)")
    assert max(edges) <= PRINTED_WIDTH
