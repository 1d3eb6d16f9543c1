"""The served page: its tools by mouse, pen and touch, and how tabs and reviewers share a folder."""

import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from browsing import (
    drag,
    evaluate,
    export,
    import_table,
    is_tinted,
    on_screen,
    press,
    saved,
    start_editing,
    visit,
    watched_page,
)
from PIL import Image
from playwright.sync_api import expect
from report_samples import box
from review_samples import EYE, Page
from starlette.testclient import TestClient
from studies import save

import trustseg
from trustseg.inference.model import Model
from trustseg.inference.source import Source
from trustseg.review.app import make_app
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.maps import CaseMaps, LabelMap
from trustseg.workflows.review import serve_review
from trustseg.worklist.folder import Worklist
from trustseg.worklist.records import (
    LIST_JSON,
    LIST_RECORD,
    RECORDS,
    Promise,
    load_case,
    load_list,
    save_case,
    write_record,
)
from trustseg.worklist.reviews import Reviews

STORED = Path(__file__).parents[1] / "stored"
SIDE = 40
LEFT, RIGHT, DIM = (
    box((SIDE, SIDE), *spans) for spans in (((4, 12), (4, 12)), ((4, 12), (24, 32)), ((16, 20), (4, 12)))
)
SCAN = 60 + 90 * (LEFT + RIGHT) + 60 * DIM  # the model's probability is 0.3 where it is dim


@contextmanager
def opened(page, folder, reviewer="ann"):
    with serve_review(folder, reviewer=reviewer, port=0) as server:
        visit(page, server.address)
        yield server


def labels(project, layer="mask", **query):
    """What a server that started now would have."""
    app = make_app(Reviews(Worklist(project.out)), "ann", "token", lambda case: None)
    return Page(TestClient(app, "http://127.0.0.1:8000/token/")).volume("scan", layer, **query).squeeze()


def at(page, row, column):
    return on_screen(page, (row + 0.5) / SIDE, (column + 0.5) / SIDE)


def test_each_tool_and_its_undoing(page, project):
    save(project.root / "scans" / "scan.png", SCAN)
    project.predict(structures=EYE)
    with opened(page, project.out):
        start_editing(page, size=1)
        page.select_option("#paint-class", label="cup")
        drag(page, at(page, 30, 5), at(page, 30, 15))
        press(page, "x")
        drag(page, at(page, 4, 4), at(page, 11, 4))
        press(page, "w")
        page.mouse.click(*at(page, 8, 28))
        assert [is_tinted(page, at(page, *place)) for place in ((30, 10), (8, 8), (8, 28))] == [True, True, False]
        drawn = box(SCAN.shape, (4, 12), (5, 12)) + 2 * box(SCAN.shape, (30, 31), (5, 16))
        saved(page)
        assert np.array_equal(labels(project), drawn)

        page.select_option("#paint-class", label="rim, outer")
        for level in ("1", "15"):
            page.fill("#threshold", level)
        saved(page)
        assert np.array_equal(labels(project), (LEFT + RIGHT + DIM) + 2 * (drawn == 2))
        page.get_by_label("Start from plausible outline 3").click()
        saved(page)
        assert np.array_equal(labels(project), labels(project, "sample", sample=2))

        page.reload()
        start_editing(page)
        press(page, "Control+z", "Control+z", "Control+z", "Control+Shift+z")
        saved(page)
        assert np.array_equal(labels(project), drawn)
        page.click("#reset-mask")
        saved(page)
        assert np.array_equal(labels(project), LEFT + RIGHT)
        page.click("#undo-edit")
        saved(page)
    written = np.array(Image.open(project.out / "corrections" / "ann" / "scan" / "disc" / "mask.png"))
    assert np.array_equal(written, np.take([0, 7, 3], drawn))


def test_fingers_and_a_pen_draw_but_a_pinch_and_a_palm_do_not(page, project):
    save(project.root / "scans" / "scan.png", SCAN)
    project.predict()
    device = page.context.new_cdp_session(page)

    def touch(kind, *places):
        points = [dict(zip("xy", at(page, *place), strict=True), id=n) for n, place in enumerate(places)]
        device.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    def pen(kind, *place):
        pressed = {"button": "left", "buttons": int(kind != "Released"), "pointerType": "pen", "clickCount": 1}
        x, y = at(page, *place)
        device.send("Input.dispatchMouseEvent", {"type": f"mouse{kind}", "x": x, "y": y, **pressed})

    with opened(page, project.out):
        start_editing(page, size=1)
        touch("Start", (30, 5))
        touch("Move", (30, 15))
        touch("End")
        touch("Start", (22, 16), (22, 24))
        touch("Move", (22, 12), (22, 28))
        touch("End")
        assert evaluate(page, "new Promise(requestAnimationFrame).then(() => viewer.stage.zoom)") > 1.9
        press(page, "f")
        pen("Pressed", 34, 5)
        touch("Start", (38, 30))
        pen("Moved", 34, 9)
        pen("Released", 34, 9)
        touch("End")
        touch("Start", (38, 20))
        touch("End")
        saved(page)
    strokes = box(SCAN.shape, (30, 31), (5, 16)) + box(SCAN.shape, (34, 35), (5, 10))
    assert np.array_equal(labels(project), LEFT + RIGHT + strokes)


def test_a_thinned_picture_is_edited_pixel_by_pixel(page, project):
    save(project.root / "scans" / "scan.png", np.full((6, 2100), 60, np.uint8))
    project.predict()
    with opened(page, project.out):
        expect(page.locator("#readout")).to_have_text("Shown at 1/2 of full resolution")
        start_editing(page, size=1)
        evaluate(page, "viewer.stage.look(60, [1001.5, 3.5])")
        page.mouse.click(*on_screen(page, 0.5, 0.5))
        saved(page)
    assert np.argwhere(labels(project)).tolist() == [[3, 1001]]


def test_an_object_goes_from_one_slice_or_from_all(page, project):
    save(project.root / "scans" / "scan.nii.gz", np.stack([SCAN.T[::-1, ::-1]] * 3, -1))
    project.predict()
    with opened(page, project.out):
        start_editing(page)
        page.fill("#threshold", "15")
        expect(page.locator("#toast")).to_have_text("Added 0.096 mL on 3 slices.")
        press(page, "Control+z", "w", "ArrowUp", "ArrowUp", "ArrowDown")
        page.mouse.click(*at(page, 8, 28))
        page.select_option("#scope", label="This slice")
        page.mouse.click(*at(page, 8, 8))
        saved(page)
    written = nibabel.load(project.out / "corrections" / "ann" / "scan" / "mask.nii.gz").get_fdata()
    assert np.array_equal(written[::-1, ::-1].T > 0, [LEFT, 0 * LEFT, LEFT])


def test_a_second_tab_follows_and_another_reviewer_has_to_ask(page, project):
    save(project.root / "scans" / "scan.png", SCAN)
    project.predict()
    with opened(page, project.out) as server, watched_page(page.context, served=True) as second:
        visit(second, server.address)
        start_editing(page)
        drag(page, at(page, 30, 10), at(page, 30, 20))
        page.keyboard.type("cn<b>too small")
        saved(page)
        expect(second.locator("#note")).to_have_value("<b>too small")
        expect(second.locator("#pills")).to_contain_text("Needs correctionCorrected")
        press(second)
        assert is_tinted(second, at(second, 30, 15))
    with opened(page, project.out, "ben"):
        assert not is_tinted(page, at(page, 30, 15))
        assert not re.search("too small|1 decided", page.inner_text("body"))
        page.check("#show-others")
        expect(page.locator("#others")).to_contain_text("ann: Needs correction. Corrected it. “<b>too small”")


class GreyLevels(Source):
    """Gives a mask alone, in which each grey level is a class."""

    structures = (Structure("body", tuple(f"organ {value}" for value in range(101)), tuple(range(101))),)

    def maps(self, images):
        for image in images:
            yield CaseMaps({"body": LabelMap.of(image.geometry, 101, image.array[0].astype(np.uint8))}, [])


def test_a_bare_mask_of_100_classes_is_edited_without_maps(page, tmp_path):
    tiles = np.kron(np.arange(1, 101).reshape(10, 10), np.ones((4, 4))).astype(np.uint8)
    mask = np.stack([0 * tiles, tiles, 0 * tiles], -1)
    save(tmp_path / "c0.nii.gz", mask)
    model = Model(GreyLevels(), Assessor({"body": StructureFit()}, alarm_level=1.0))
    trustseg.predict(model, tmp_path / "c0.nii.gz", tmp_path / "out")
    with opened(page, tmp_path / "out"):
        swatches = page.locator("#classes .swatch").evaluate_all("all => all.map((one) => one.style.background)")
        assert len(set(swatches)) == 100
        assert not re.search("doubt|probability|plausible|novelty", page.inner_text("body"), re.IGNORECASE)
        start_editing(page, size=1)
        assert not re.search("doubt|probability|plausible", page.inner_text("body"), re.IGNORECASE)
        expect(page.locator("#threshold")).to_be_hidden()
        page.select_option("#paint-class", index=86)
        press(page, "2", "ArrowUp")
        page.mouse.click(*at(page, 20, 20))
        saved(page)
    written = np.asarray(nibabel.load(tmp_path / "out/corrections/ann/c0/mask.nii.gz").dataobj)
    assert written[written != mask].tolist() == [87]


def test_saved_means_that_the_masks_file_holds_the_stroke(page, project):
    save(project.root / "scans" / "scan.png", SCAN)
    project.predict()
    with opened(page, project.out):
        start_editing(page, size=1)
        for row in (30, 34):
            page.mouse.click(*at(page, row, 5))
            saved(page)
            assert np.array(Image.open(project.out / "corrections" / "ann" / "scan" / "mask.png"))[row, 5]


def test_a_corrected_case_is_exported_and_printed_as_corrected(page, project, tmp_path):
    save(project.root / "scans" / "scan.png", SCAN)
    project.predict()

    def printed():
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        *_, dice, size, _, verdict = page.locator("#printed td").all_text_contents()
        return dice, size, verdict

    with opened(page, project.out):
        assert printed()[1] == "ball: 128 px"
        start_editing(page, size=1)
        page.mouse.click(*at(page, 30, 5))
        saved(page)
        assert printed() == ("–", "ball: 129 px (model 128)", "Correction not finished")
        press(page, "a")
        saved(page)
        assert printed() == ("–", "ball: 129 px (model 128)", "Corrected")
        line = export(page, tmp_path / "ann.csv")["scan"]
    columns = ("reviewer", "reviewer_decision", "mask_corrected", "expected_dice", "size", "size_unit")
    assert [line[name] for name in columns] == ["ann", "corrected", "yes", "", "129", "px"]
    (project.out / ".trustseg-verdicts.js").write_text("")  # as in a copy that was sent before the review
    visit(page, project.out / "report.html")
    page.fill("#own-name", "ann")
    import_table(page, tmp_path / "ann.csv")
    assert export(page, tmp_path / "again.csv")["scan"] == line


def test_a_mask_that_another_program_saved_is_printed_as_corrected(page, project):
    save(project.root / "scans" / "scan.png", SCAN)
    project.predict()
    mask = np.array(Image.open(project.out / "scan" / "mask.png").convert("L"))
    mask[30, 5] = 255
    Image.fromarray(mask).save(project.out / "scan" / "mask.png")
    with opened(page, project.out):
        expect(page.locator("#pills")).to_contain_text("Corrected")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("#printed td").all_text_contents()[-1] == "Corrected"


def test_an_import_leaves_ones_own_decisions_alone(page, project, tmp_path):
    project.add("a").predict()
    with opened(page, project.out):
        press(page, "a")
        saved(page)
    with opened(page, project.out, "ben"):
        press(page, "c")
        saved(page)
        export(page, tmp_path / "ben.csv")
    with opened(page, project.out):
        import_table(page, tmp_path / "ben.csv")
        import_table(page, b"case,reviewer_decision,time\na,needs correction,2999-01-01T00:00:00Z", "chen")
        expect(page.locator("#pills")).to_have_text("Accepted")
    decided = {row["reviewer"]: row["reviewer_decision"] for row in project.table()}
    assert decided == {"ann": "accepted", "ben": "needs correction", "chen": "needs correction"}


def test_a_folder_of_the_first_release_takes_its_exported_decisions(page, tmp_path, monkeypatch):
    for name in ("predict-1", "study-1"):
        shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    visit(page, tmp_path / "predict-1" / "report.html")
    press(page, "c")
    with page.expect_download() as download:
        page.click("#export")
    with opened(page, tmp_path / "predict-1"):
        import_table(page, download.value.path(), "mine")
        expect(page.locator("#pills")).to_have_text("Needs correction")
        start_editing(page)
        page.mouse.click(*on_screen(page, 0.1, 0.1))
        expect(page.locator("#pills")).to_contain_text("Corrected")
    assert "c08,ann,needs correction" in (tmp_path / "predict-1" / "decisions.csv").read_text(encoding="utf-8")


def test_the_page_says_when_the_spot_checks_refute_the_promise_and_when_they_no_longer_do(page, project):
    project.add("a", "b").predict(spot_checks=1)
    for name in "ab":
        record = load_case(project.out, name)
        save_case(project.out, replace(record, row=replace(record.row, decision="accept")))
    about = replace(load_list(project.out), promise=Promise("class", "Dice", 0.8, 0.01))
    write_record(project.out / RECORDS / LIST_RECORD, LIST_JSON, about)
    (drawn,) = about.spot_checks
    with serve_review(project.out, reviewer="ann", port=0) as server:
        page.route("**/api/state*", lambda route: route.abort())  # it fails before the page first hears from the server
        page.goto(server.address)
        save(project.out / drawn / "mask.png", np.zeros((32, 40), np.uint8))
        assert trustseg.cohort(project.out, project.root / "results").promise_failed
        page.unroute("**/api/state*")
        expect(page.locator("#banners")).to_contain_text("The promise failed: 1 of 1 spot check")
        page.reload()
        expect(page.locator("#left")).to_have_text("1 left")
        page.locator(".row", has=page.get_by_text(drawn, exact=True)).click()
        page.click("#exclude")
        expect(page.locator("#banners")).to_contain_text("or the advice on them, have changed")


def test_a_spot_check_that_is_finished_outside_the_page_is_no_longer_left(page, project):
    project.add("a", "b", "c").predict(spot_checks=3)
    with opened(page, project.out):
        expect(page.locator("#left")).to_have_text("3 left (3 spot checks)")
    mask = np.array(Image.open(project.out / "a" / "mask.png"))
    mask[:3, :3] = mask.max()
    save(project.out / "a" / "mask.png", mask)
    (project.out / "decisions.csv").write_text("case,reviewer_decision\nb,accepted\n")
    with opened(page, project.out):
        expect(page.locator("#left")).to_have_text("1 left (1 spot check)")
        expect(page.locator(".row .dice", has_text="hidden")).to_have_count(1)
    visit(page, project.out / "report.html")
    page.get_by_role("button", name="Go on as ann").click()
    expect(page.locator("#left")).to_have_text("1 left (1 spot check)")
    expect(page.locator("#decided")).to_have_text("2 decided")
