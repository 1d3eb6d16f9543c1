"""Mending a volume in the served page: in few actions, and with nothing changed out of sight."""

from contextlib import contextmanager

import numpy as np
from browsing import (
    drag,
    evaluate,
    is_tinted,
    listed,
    on_screen,
    press,
    saved,
    start_editing,
    visit,
)
from playwright.sync_api import expect
from report_samples import box
from review_samples import EYE, heart

from trustseg.study.cases import Structure
from trustseg.trust.faults import Fault
from trustseg.workflows.review import serve_review
from trustseg.worklist.reviews import Reviews

SHAPE = (8, 40, 40)


@contextmanager
def opened(page, project, reviewer="ann"):
    with serve_review(project.out, reviewer=reviewer, port=0) as server:
        visit(page, server.address)
        yield server


def at(page, row, column):
    return on_screen(page, (row + 0.5) / 40, (column + 0.5) / 40)


def says(page, text):
    expect(page.locator("#toast")).to_have_text(text)


def is_on(page, number):
    expect(page.locator("#slice-label")).to_have_text(f"Slice {number} of 8")
    press(page)


def go_to(page, number):
    page.fill("#slice", str(number - 1))
    press(page)


def test_a_swap_and_a_missing_slice_take_five_actions(page, project):
    truth = heart()
    mask = np.take([0, 3, 2, 1], truth)
    mask[5] = 0
    with opened(page, project.outline(mask)):
        press(page, "e")
        page.select_option("#swap-with", label="left ventricle")
        page.click("#swap")
        says(page, f"Relabelled {0.04 * np.isin(mask, (1, 3)).sum():.1f} mL on 7 slices.")
        go_to(page, 6)
        page.click("#fill-slice")
        says(page, f"Added {0.04 * np.count_nonzero(truth[5]):.1f} mL on slice 6 of 8.")
        saved(page)
    assert np.array_equal(project.corrected(), truth)


def test_one_button_mends_a_fault_and_the_readers_outline_can_be_taken(page, project):
    truth, reader = heart(), np.roll(heart(), 2, 1)
    with opened(
        page, project.outline(truth[..., ::-1], reader=reader, fault=Fault("mirrored", ("heart",), flips=(2,)))
    ):
        page.dblclick("text=Flip it back")
        expect(page.locator("#toast")).to_contain_text("on 8 slices")
        saved(page)
        assert np.array_equal(project.corrected(), truth)
        expect(page.locator("#mend")).to_be_hidden()
        page.click("#take-reader")
        saved(page)
        assert np.array_equal(project.corrected(), reader)
        press(page, "Control+z")
        page.select_option("#scope", label="This slice")
        go_to(page, 3)
        page.click("#take-reader-class")
        saved(page)
    truth[2] = np.where(reader[2] == 1, 1, truth[2] * (truth[2] != 1))
    assert np.array_equal(project.corrected(), truth)


def test_a_mend_changes_no_structure_that_is_hidden(page, project):
    disc, spot = box(SHAPE, (0, 4)) + 2 * box(SHAPE, (4, 6)), box(SHAPE, (7, 8))
    fault = Fault("swapped", ("spot", "disc"), moves=(("disc", 2, "spot", 1), ("spot", 1, "disc", 2)))
    with opened(page, project.outline(disc, spot, structures=EYE, fault=fault)) as server:
        show_alone = page.locator("#classes").get_by_text("spot")
        show_alone.click()
        page.click("#mend")
        says(page, "That would change a class that is hidden. Show all classes first.")
        assert not server.reviews.worked_on()
        show_alone.click()
        page.click("#mend")
        expect(page.locator("#toast")).to_contain_text("on 3 slices")
        show_alone.click()
        press(page, "Control+z")
        expect(show_alone).to_have_attribute("aria-pressed", "false")
        saved(page)


def test_the_list_sorts_by_final_size_and_compares_reviewers_by_mask(page, project):
    project.add("a", "b", "c").predict()
    ann, ben = project.page(), project.page("ben")
    smallest, middle, largest = sorted("abc", key=lambda case: ann.plane(case).sum())
    ann.paint(smallest, 0, 32 * 40), ben.paint(smallest, 0, 40), ben.paint(smallest, 40, 31 * 40)
    ann.paint(middle, 0, 1), ben.paint(middle, 1, 1)
    for case in (smallest, middle):
        ann.decide(case), ben.decide(case)
    with opened(page, project):
        page.select_option("#sort", label="Largest first")
        assert listed(page) == [smallest, largest, middle]
        page.check("#show-others")
        expect(page.locator(".row .marks > :last-child")).to_have_text(
            ["Reviewers agree", "Nobody has decided", "Reviewers disagree"]
        )


def test_the_tools_on_the_picture(page, project):
    mask = box(SHAPE, (0, 8), (4, 14), (4, 30)) - box(SHAPE, (2, 5), (8, 10), (8, 10))
    with opened(page, project.outline(mask)):
        start_editing(page)
        go_to(page, 3)
        press(page, "q")
        page.touchscreen.tap(*at(page, 8, 8))
        says(page, "Added 0.48 mL on 3 slices.")
        page.mouse.click(*at(page, 30, 30))
        says(page, "There is no hole here. It has to be enclosed on this slice.")
        press(page, "y")
        drag(page, at(page, 2, 20), at(page, 9, 20))
        says(page, "Removed 3.2 mL on 8 slices.")
        press(page, "t")
        page.select_option("#paint-class", label="myocardium")
        page.mouse.click(*at(page, 8, 25))
        says(page, "Relabelled 28.8 mL on 8 slices.")
        press(page, "l")
        expect(page.locator("#interpolate")).to_be_disabled()
        for number in (3, 7):
            go_to(page, number)
            drag(page, *(at(page, row - 0.5, column - 0.5) for row, column in ((20, 5), (20, 15), (30, 15), (30, 5))))
        page.click("text=Interpolate slices 3 to 7")
        says(page, "Added 12 mL on 3 slices.")
        saved(page)
    parts = box(SHAPE, (0, 8), (4, 14), (4, 20)) + 2 * box(SHAPE, (0, 8), (4, 14), (21, 30))
    assert np.array_equal(project.corrected(), parts + 2 * box(SHAPE, (2, 7), (20, 30), (5, 15)))


def test_nothing_changes_out_of_sight(page, project):
    mask = box(SHAPE, (1, 8), (4, 24), (4, 20)) + 2 * box(SHAPE, (0, 8), (30, 34), (4, 20))
    mask[0, 4, 4:7] = 1  # a speck, which touches the next slices' object
    project.add("other").predict()
    with opened(page, project.outline(mask)):
        page.locator(".row", has_text="other").click()
        press(page, "c")
        page.locator(".row", has_text="scan").click()
        start_editing(page, size=1)
        go_to(page, 1)
        press(page, "w")
        page.mouse.click(*at(page, 4, 5))
        says(page, "Removed 89.7 mL on 8 slices.")
        go_to(page, 5)
        page.click("#done")
        press(page, "Control+z")
        says(page, "Undo added 89.7 mL on 8 slices.")
        is_on(page, 1)
        expect(page.locator("#decided")).to_have_text("1 decided")

        page.select_option("#scope", label="This slice")
        page.mouse.click(*at(page, 4, 5))
        says(page, "Removed 0.12 mL on slice 1 of 8.")
        go_to(page, 4)
        page.locator("#slice").press("ArrowRight")
        is_on(page, 5)
        page.reload()
        start_editing(page, size=1)
        assert page.input_value("#scope") == "slice"
        evaluate(page, "viewer.stage.look(8, [35, 35])")
        press(page, "Control+z")
        says(page, "Undo added 0.12 mL on slice 1 of 8.")
        is_on(page, 1)
        assert evaluate(page, "viewer.stage.centre") == [5.5, 4.5]
        press(page, "v")
        assert evaluate(page, "viewer.stage.zoom") == 8
        press(page, "v", "v", "f")

        page.locator("#classes").get_by_text("right ventricle").click()
        page.click("#swap")
        says(page, "That would change a class that is hidden. Show all classes first.")
        held = []
        page.route("**/api/plane*", lambda route: held.append(route))
        page.fill("#slice", "2")
        drag(page, at(page, 28, 10), at(page, 35, 10))  # before its slice has loaded, and across the hidden class
        for route in held:
            route.continue_()
        page.unroute("**/api/plane*")
        saved(page)
        press(page)
        drag(page, at(page, 28, 12), at(page, 35, 12))
        assert [is_tinted(page, at(page, *place)) for place in ((28, 10), (28, 12), (32, 12))] == [True, True, False]
        saved(page)
    mask[2, [28, 29, 34, 35], 10:13:2] = 1
    assert np.array_equal(project.corrected(), mask)


def test_on_a_tablet_the_tap_that_closes_the_list_paints_nothing(page, project):
    page.set_viewport_size({"width": 768, "height": 1024})
    with opened(page, project.outline(heart())):
        start_editing(page, size=1)
        assert min(slider.bounding_box()["height"] for slider in page.locator("[type=range]:visible").all()) >= 40
        page.tap("#show-list")
        page.touchscreen.tap(*at(page, 2, 37))
        expect(page.locator(".worklist")).to_be_hidden()
        page.touchscreen.tap(*at(page, 4, 37))
        saved(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 768
    assert np.argwhere(project.corrected() != heart())[:, 1:].tolist() == [[4, 37]]


def test_a_long_legend_opens_on_the_classes_in_doubt_and_can_be_searched(page, project):
    body = (Structure("body", ("background", *(f"rib_{value}" for value in range(1, 101))), tuple(range(101))),)
    tiles = np.kron(np.arange(1, 101).reshape(1, 10, 10), np.ones((2, 4, 4), int))
    row = {"reason": "The rib 7 is cut off.", "expected_mask_dice": (("rib_3", 0.9), ("rib_40", 0.6), ("rib_93", 0.2))}
    with opened(page, project.outline(tiles, structures=body, **row)):
        entries = page.locator("#classes > *")
        assert entries.all_text_contents()[:6] == ["In doubt", "rib_7", "rib_93", "rib_40", "Others", "rib_1"]
        page.locator("#class-search").press_sequentially("RIB 64\n")
        expect(entries).to_have_text(["rib_64"])
        press(page)
        assert [is_tinted(page, at(page, 26, column)) for column in (14, 22)] == [True, False]


def test_reviewers_find_where_they_disagree(page, project):
    project.add("agreed", "open", "a_case_with_a_rather_long_name_0001").predict()
    ben = project.outline(heart()).page("ben")
    ben.edit("scan", "remove", at=[0, 20, 26], axis=0), ben.decide("scan"), ben.decide("agreed")
    ann = project.page()
    ann.decide("scan"), ann.decide("agreed"), ann.paint("a_case_with_a_rather_long_name_0001", 0, 1)

    def marks():
        rows = page.locator(".row").all()
        return {row.get_attribute("title"): row.locator(".marks > *").all_text_contents() for row in rows}

    with opened(page, project):
        assert marks() == {"scan": [], "agreed": [], "open": [], "a_case_with_a_rather_long_name_0001": ["Corrected"]}
        widths = [name.bounding_box()["width"] for name in page.locator(".row .name").all()]
        assert min(widths) > 100  # a mark takes no room from the name
        page.locator(".row", has_text="scan").click()
        go_to(page, 1)
        page.check("#show-others")
        lowest = 2 * 7 / (8 + 7)
        overlap = f"Mean Dice {(2 + lowest) / 3:.2f} against yours, {lowest:.2f} for left ventricle"
        expect(page.locator("#others")).to_contain_text(overlap)
        press(page)
        assert evaluate(page, "[...viewer.stage.scene.outlines.at(-1).plane.outlines().keys()].sort()") == [1, 2]
        assert (marks()["scan"], marks()["agreed"]) == (["Reviewers disagree"], ["Reviewers agree"])
        page.select_option("#filter", label="Nobody has decided")
        assert set(marks()) == {"open", "a_case_with_a_rather_long_name_0001"}
        page.select_option("#filter", label="Reviewers disagree")
        assert set(marks()) == {"scan"}
        press(page, "c", "e", "w")
        page.select_option("#scope", label="This slice")
        go_to(page, 1)
        page.mouse.click(*at(page, 20, 26))
        expect(page.locator("#others")).to_contain_text("Dice 1.00 against yours")
        size = 0.04 * (heart() == 3).sum()
        expect(page.locator("#sizes > *").first).to_have_text(
            f"Size of left ventricle{size * 7 / 8:.1f} mL the model had {size:.1f}"
        )
        press(page, "a")
        saved(page)
        assert marks() == {"scan": ["Corrected", "Reviewers agree"]}
        page.uncheck("#show-others")
        expect(page.locator("#others")).to_be_empty()
        assert len(marks()) == 4 and "agree" not in page.inner_text("#rows").replace("agreed", "")


def test_new_cases_are_marked_and_each_page_points_to_the_others_decisions(page, project):
    project.add("old").predict()
    with opened(page, project):
        expect(page.locator("#elsewhere")).to_contain_text("export them there")
        expect(page.locator(".marks")).to_have_count(0)
        press(page, "a")
        saved(page)
    project.add("later").predict()
    visit(page, project.out / "report.html")
    expect(page.locator(".row", has_text="later").locator(".marks")).to_have_text("New")
    expect(page.locator("#decided")).to_have_text("1 decided by ann")
    page.click("text=Go on as ann")
    page.locator(".row", has_text="later").click()
    press(page, "c")
    expect(page.locator("#decided")).to_have_text("2 decided")
    expect(page.locator("#elsewhere")).to_contain_text("Only in this browser: 1 decision.")
    expect(page.locator(".marks")).to_have_count(0)


def test_an_idle_page_costs_no_work_and_forgets_that_the_server_was_away(page, project, monkeypatch):
    project.add("a", "b").predict()
    with serve_review(project.out, reviewer="ann") as server:
        visit(page, server.address)
    expect(page.locator("#trouble")).to_contain_text("does not answer")
    press(page, "e")
    expect(page.locator("#banners")).to_contain_text("does not answer")
    with serve_review(project.out, reviewer="ann"):
        expect(page.locator("body")).not_to_contain_text("does not answer", use_inner_text=True)

        def state():
            with page.expect_response("**/api/state*") as answer:
                page.evaluate("dispatchEvent(new Event('focus'))")
            return answer.value.json()

        quiet = 0
        while quiet < 2:
            quiet = 0 if "cases" in state() else quiet + 1
            page.wait_for_timeout(600)
        calls = []
        monkeypatch.setattr(Reviews, "sync", lambda *_, **__: calls.append("sync"))
        monkeypatch.setattr(Reviews, "worked_on", lambda _: calls.append("state"))
        page.wait_for_timeout(1600)
        assert set(state()) == {"reviewer", "version"} and not calls
        monkeypatch.undo()
        (project.out / "decisions.csv").write_text("case,reviewer_decision\na,accepted")
        expect(page.locator("#decided")).to_have_text("1 decided")
