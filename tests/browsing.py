"""Driving the pages in headless Chromium. A test fails on a console error, or a request that leaves the machine."""

import csv
import os
import runpy
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from report_samples import box, structure, view

from trustseg.report.review.page import ReviewPages

LAUNCHER = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "browser.py"))
SQUARE = box((64, 64), (16, 32), (32, 48))
CYAN, AMBER = [63, 216, 255], [255, 176, 0]
expect.set_options(timeout=30_000)


def lacking(what):
    (pytest.fail if os.environ.get("TRUSTSEG_NO_SKIPS") else pytest.skip)(what)


@contextmanager
def browser_context(offline=True):
    if LAUNCHER["find_browser"]() is None:
        lacking(LAUNCHER["MISSING"])
    with LAUNCHER["chromium"]() as browser:
        yield browser.new_context(viewport={"width": 1280, "height": 800}, has_touch=True, offline=offline)


@contextmanager
def watched_page(context, served=False):
    """A server that is away, or refuses, makes the browser log a failed load; the page then has to say so itself."""
    page, faults = context.new_page(), []
    local = ("file:", "data:", "blob:", *["http://127.0.0.1:"] * served)

    def note(message):
        if message.type == "error" and not (served and message.text.startswith("Failed to load resource")):
            faults.append(message.text)

    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", note)
    page.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
    page.faults = faults
    yield page
    page.close()
    assert not faults


def review(folder, rows, views=None, failures=(), **more):
    pages = ReviewPages(folder)
    for shown in [view(each.case, structure(SQUARE)) for each in rows] if views is None else views:
        pages.add(shown)
    return pages.finish(rows, ["A <b>promise"], failures, model=f"<b>{folder.name}", **more)


def visit(page, path):
    page.goto(path if isinstance(path, str) else path.as_uri())
    press(page)


def press(page, *keys):
    """Each key waits for the picture, as a reviewer does."""
    for key in (*keys, None):
        page.wait_for_function("() => document.getElementById('canvas').ariaBusy === 'false'")
        if key:
            page.keyboard.press(key)


def evaluate(page, expression):
    """The value of an expression in which the page's main objects have their names."""
    return page.evaluate(f"""async () => {{
        const {{ decisions, viewer }} = await import("trustseg/main.js");
        const {{ REPORT }} = await import("trustseg/report.js");
        const {{ BRUSH_SIZES }} = await import("trustseg/toolbar.js");
        return {expression}; }}""")


def on_screen(page, down, across, aspect=1.0):
    """Where a point of the fitted image, given in fractions of its sides, is on the page."""
    frame = page.locator("#canvas").bounding_box()
    height = min(frame["height"], frame["width"] / aspect)
    x, y = frame["width"] / 2 + (across - 0.5) * height * aspect, frame["height"] / 2 + (down - 0.5) * height
    return frame["x"] + x, frame["y"] + y


def colours(page, point):
    """The canvas's colours in a short column through the point, from the top."""
    script = """async ([x, y]) => {
        await new Promise(requestAnimationFrame);
        const canvas = document.getElementById("canvas"), frame = canvas.getBoundingClientRect();
        return [...canvas.getContext("2d").getImageData(x - frame.x, y - frame.y - 2, 1, 5).data]; }"""
    return np.reshape(page.evaluate(script, list(point)), (5, 4))[:, :3].tolist()


def is_tinted(page, point):
    """Whether a class's colour lies over the grey image there."""
    return np.ptp(colours(page, point)[2]) > 15


def listed(page):
    return page.locator(".row .name").all_text_contents()


def export(page, path):
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as(path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {line["case"]: line for line in csv.DictReader(file)}


def import_table(page, table, whose=None):
    """`table` is a file or bytes. `whose` answers the question about rows without a reviewer: a name, or "mine"."""
    content = table if isinstance(table, bytes) else Path(table).read_bytes()
    page.set_input_files("#import-file", {"name": "decisions.csv", "mimeType": "text/csv", "buffer": content})
    if whose == "mine":
        page.click("text=They are mine")
    elif whose:
        page.fill("#their-name", whose)
        page.keyboard.press("Enter")
    banner = page.locator("[data-key=import]")
    news = banner.text_content()
    banner.get_by_text("Close").click()
    return news


def drag(page, *points):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point)
    page.mouse.up()


def start_editing(page, size=None):
    press(page, "e")
    expect(page.locator("#toolbar")).to_be_visible()
    press(page)
    if size:
        page.fill("#size", str(evaluate(page, "BRUSH_SIZES").index(size)))


def saved(page):
    expect(page.locator("#saving")).to_have_text("Saved")
