"""A person's masks and words outlive whatever comes later, and stay that person's."""

import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from review_samples import BALL, EYE, painted
from studies import read_rows, save, write_rows

import trustseg
from trustseg.runtime.progress import silent
from trustseg.study.cases import Structure
from trustseg.workflows.review import serve_review
from trustseg.workflows.training_data import TrainingData
from trustseg.worklist.decisions import is_same_text

STORED = Path(__file__).parents[1] / "stored"
TUMOUR = (Structure("tumour", ("background", "tumour"), (0, 255)),)


def listed(project):
    """The manifest's masks as they are on disk, with their origins."""
    folder = project.out / "corrections"
    rows = read_rows(folder / "manifest.csv") if (folder / "manifest.csv").exists() else []
    return {
        (row["case"], row["rater"], row["structure"]): (row["origin"], marks(folder / row["mask"]).tolist())
        for row in rows
    }


def marks(path):
    return np.flatnonzero(np.asarray(PIL.Image.open(path)))


def save_over(path, start, length):
    save(path, painted(np.asarray(PIL.Image.open(path).convert("L")), start, length, 255))


@pytest.fixture
def page(predicted):
    """Ann has corrected and accepted a, and has accepted b as it was."""
    page = predicted.page()
    page.paint("a", 0, 3), page.decide("a"), page.decide("b")
    return page.wait()


def test_an_accepted_mask_outlives_new_models_until_another_is_accepted(predicted, page):
    before = listed(predicted)
    for level in (100, 110):
        predicted.predict(level=level)
        assert listed(predicted) == before and page.state("b")["lapsed"] == "accepted"
    page.decide("b"), page.wait()
    assert listed(predicted)["b", "ann", "ball"] == ("accepted", marks(predicted.out / "b/mask.png").tolist())
    assert marks(predicted.out / "corrections/ann/b/mask.earlier.png").tolist() == before["b", "ann", "ball"][1]


def test_a_stroke_on_a_new_models_mask_is_not_covered_by_the_old_acceptance(predicted, page):
    predicted.predict(level=100)
    page.paint("b", 0, 1), page.wait()
    assert page.state("b")["decision"] is None and ("b", "ann", "ball") not in listed(predicted)
    assert (predicted.out / "corrections/ann/b/mask.earlier.png").exists()


def test_a_stroke_after_accepting_is_unfinished_until_the_case_is_accepted_again(predicted, page):
    page.paint("a", 9, 1), page.paint("b", 9, 1), page.wait()
    assert not listed(predicted) and page.state("a")["decision"] is None and page.state("b")["unfinished"]
    page.decide("a"), page.wait()
    assert listed(predicted)["a", "ann", "ball"][1][:4] == [0, 1, 2, 9]


def test_an_edit_that_changes_nothing_or_is_refused_leaves_finished_masks_finished(predicted, page):
    save_over(predicted.out / "007/mask.png", 0, 2)
    page.wait()
    before = listed(predicted)
    assert len(before) == 3
    for case in ("a", "b", "007"):
        page.paint(case, 0, 1, value=9, status=422)
        nothing = page.paint(case, 9, 1, value=0)
        undone = page.edit(case, "undo", target=nothing["id"])
        assert nothing["effect"] is undone["effect"] is None and undone["saved"]
    page.wait()
    assert listed(predicted) == before and page.state("a")["decision"] == page.state("b")["decision"] == "accepted"


def test_an_accepted_mask_outlives_a_verdict_against_a_new_models(predicted, page):
    before = listed(predicted)
    predicted.predict(level=100)
    page.decide("b", "correct"), page.wait()
    assert listed(predicted) == before


def test_a_mask_is_secured_before_predict_replaces_it_also_if_the_images_have_moved(predicted):
    model = marks(predicted.out / "a/mask.png").tolist()
    predicted.page().decide("a")
    predicted.predict((predicted.root / "scans").rename(predicted.root / "moved"), level=100)
    assert listed(predicted) == {("a", "ann", "ball"): ("accepted", model)}


def test_a_case_that_fails_later_keeps_its_mask_in_the_manifest(predicted, page):
    before = listed(predicted)
    (predicted.root / "scans/a.png").write_bytes(b"cut short")
    assert trustseg.predict(STORED / "format-1/model", predicted.root / "scans/a.png", predicted.out).failures
    assert "a" not in page.state()["cases"] and listed(predicted) == before


@pytest.mark.parametrize("level", [125, 115])
def test_masks_follow_a_renamed_class(predicted, page, level):
    before = listed(predicted)
    for structures in (TUMOUR, BALL):
        predicted.predict(structures=structures, level=level)
        name = structures[0].name
        assert listed(predicted) == {(case, "ann", name): mask for (case, _, _), mask in before.items()}
        assert np.flatnonzero(page.plane("a")).tolist() == before["a", "ann", "ball"][1]


def test_masks_follow_their_classes_into_another_order(project):
    project.add("a").predict(structures=EYE)
    page = project.page()
    page.paint("a", 0, 3, 2), page.decide("a"), page.wait()
    before = page.plane("a")
    project.predict(structures=(Structure("disc", ("background", "cup", "rim, outer"), (0, 3, 7)), EYE[1]))
    assert np.array_equal(page.plane("a"), np.take([0, 2, 1], before))


@pytest.mark.parametrize(("old", "new"), [((0, 255), (0, 1, 2)), ((0, 1), (0, 1, 2)), ((0, 3), (0, 3, 7))])
def test_a_mask_says_nothing_of_a_class_that_the_model_learned_later(project, old, new):
    def unlabelled():
        data = TrainingData([project.out / "corrections"], {}, folds=True)
        return {case.name: set(case.unlabelled) for case in data.study(project.out, silent).cases}

    project.add("a", "b", "c").predict(structures=(Structure("organ", ("background", "liver"), old),))
    page = project.page()
    page.paint("a", 0, 3), page.decide("a"), page.decide("b"), page.wait()
    before = listed(project)
    project.predict(structures=(Structure("organ", ("background", "liver", "tumour"), new),))
    assert listed(project) == before and page.state("a")["lapsed"] == "accepted" and page.state("a")["saved"]
    page.decide("c")
    assert unlabelled() == {"a": {("organ", 2)}, "b": {("organ", 2)}, "c": set()}
    page.decide("a")
    assert unlabelled()["a"] == set() and listed(project)["a", "ann", "organ"] == before["a", "ann", "organ"]


def test_a_mask_is_not_taken_for_one_of_something_else(predicted, page):
    before = listed(predicted)
    predicted.predict(structures=TUMOUR, level=0)  # which marks everything
    assert listed(predicted) == before and page.state("a")["corrected"] == []


def test_only_finished_masks_are_listed(predicted):
    page = predicted.page()
    page.paint("a", 0, 1), page.paint("b", 0, 9), page.decide("b", "correct"), page.decide("007", "correct")
    save_over(predicted.out / "007/mask.png", 0, 2)
    assert page.wait().state("a")["unfinished"] and not listed(predicted)
    assert marks(predicted.out / "corrections/ann/b/mask.png")[:9].tolist() == list(range(9))
    with pytest.raises(trustseg.InputError, match="no finished mask"):
        trustseg.check(predicted.out / "corrections")
    page.decide("b"), page.wait()
    assert list(listed(predicted)) == [("b", "ann", "ball")]


def test_train_takes_strokes_and_outside_edits_that_no_server_has_written(run, project, tmp_path):
    images = [STORED / "study-1/images" / f"c{number:02}.png" for number in range(6, 11)]
    trustseg.predict(STORED / "format-2/model", images, project.out)
    page = project.page()
    assert not page.paint("c06", 0, 3)["saved"]
    page.paint("c10", 0, 1), page.decide("c06"), page.decide("c08"), page.decide("c09")
    save_over(project.out / "c07/mask.png", 0, 2)
    words = "--from", STORED / "format-2/model", "--epochs", 1, "--out", tmp_path / "model"
    result = run("train", project.out / "corrections", *words)
    assert result.exit_code == 0 and "finished masks: c10." in " ".join(result.output.split()), result.output
    assert trustseg.load(tmp_path / "model").provenance["cases"]["train"] == 4
    assert listed(project)["c06", "ann", "ball"][1][:3] == [0, 1, 2]


def test_a_file_that_could_be_anyones_displaces_nobodys_correction(predicted, page, caplog):
    bo, before = predicted.page("bo"), listed(predicted)
    save_over(predicted.out / "a/mask.png", 20, 2)
    bo.wait(), page.wait()
    after = listed(predicted)
    assert after.pop(("a", "unnamed", "ball"))[1][:2] == [20, 21] and after == before
    assert bo.state("a")["corrected"] == [] and "could be anyone's" in caplog.text
    (folder := predicted.out / "corrections/bo/a").mkdir(parents=True)
    shutil.copy(predicted.out / "a/mask.png", folder)
    assert page.wait() and ("a", "bo", "ball") in listed(predicted)


def test_imported_rows_keep_their_reviewer(predicted, page):
    def words():
        return {(row["reviewer"], row["case"]): row["reviewer_decision"] for row in predicted.table()}

    own = words()
    page.post("import", csv="case,reviewer,reviewer_decision\na,bo,needs correction\nb,BO,corrected\n")
    nameless = "case,reviewer_decision\na,needs correction\n"
    assert page.post("import", csv=nameless)["skipped"] == 1
    page.post("import", csv=nameless, unnamed="cy")
    assert words() == own | dict.fromkeys([("bo", "a"), ("bo", "b"), ("cy", "a")], "needs correction")
    assert {reviewer for _, reviewer, _ in listed(predicted)} == {"ann"}


def test_an_imported_acceptance_of_the_models_mask_finishes_no_correction(predicted):
    page = predicted.page()
    page.paint("a", 0, 3), page.wait()
    page.post("import", csv="case,reviewer,reviewer_decision,time\na,ann,accepted,2999-01-01T00:00:00Z\n")
    assert page.wait().state("a")["decision"] == "correct" and not listed(predicted)


@pytest.mark.parametrize("line", [0, 1, 2, -1])
def test_a_damaged_journal_goes_on_from_the_saved_mask(predicted, page, line, caplog):
    page.paint("a", 5, 2), page.decide("a"), page.wait()
    before, journal = listed(predicted), predicted.out / ".trustseg-review/reviewers/ann/a.jsonl"
    lines = journal.read_text().splitlines()
    lines[line] = lines[line][:30]
    journal.write_text("\n".join(lines) + "\n")
    page = predicted.page()
    assert listed(predicted) == before and "is damaged" in caplog.text
    page.paint("a", 9, 1), page.decide("a"), page.wait()
    assert listed(predicted)["a", "ann", "ball"][1][:6] == [0, 1, 2, 5, 6, 9]


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "cp1251", "cp932", "mac-roman"])
def test_saving_the_table_in_a_code_page_changes_only_what_was_edited(project, encoding):
    project.add("病変", "腫瘍", "c").predict()
    pages = [project.page(name) for name in ("李", "王")]
    for page, note in zip(pages, ("größer µm ≥3", "żółć, край 🙂"), strict=True):
        page.decide("病変", note=note), page.decide("腫瘍", "correct", note="007")
    pages[0].decide("c", note="plain")
    table = project.out / "decisions.csv"
    header, *rows = table.read_text(encoding="utf-8-sig").splitlines()
    table.write_text("\n".join([f"{header},病棟", *(f"{row},Süd 二" for row in rows)]), encoding="utf-8-sig")
    pages[0].wait()
    before = project.table()
    text = table.read_text(encoding="utf-8-sig").replace(",007,", ",7,").replace("plain", "edited")
    table.write_text(text, encoding=encoding, errors="replace")
    pages[1].wait()
    after = project.table()
    assert after[:-1] == before[:-1] and after[-1]["note"] == "edited"


def test_a_small_edit_is_an_edit():
    letters = ("病変", "腫瘍"), ("≥3", ">3"), ("café", "cafe"), ("é", "")
    numbers = ("1/2", "2/1"), ("1/2", "1/3"), ("1/2", "2 mm"), ("3-4", "5-Mar"), ("5", "5%"), ("1000", "1001")
    assert not any(is_same_text(*pair) for pair in (*letters, *numbers))


@pytest.mark.parametrize(
    "respelt",
    [
        {"1/2": "2-Jan", "3-4": "03. Apr", "2027-03-05": "3/5/2027", "9:30": "09:30:00 AM", "true": "TRUE"},
        {"1/2": "01.02.2027", "5/2026": "May-26", "1234567890123": "1.23457E+12", "2.5%": "2.50%", "007": "7"},
    ],
)
def test_notes_that_a_spreadsheet_takes_for_dates_or_numbers_stay(project, respelt):
    page = project.add(*"abcde").predict() and project.page()
    for case, note in zip("abcde", respelt, strict=True):
        page.decide(case, note=note)
    rows = project.table()
    saved = [(row | {"note": respelt[row["note"]]}).values() for row in rows]
    write_rows(project.out / "decisions.csv", [list(rows[0]), *map(list, saved)])
    assert page.wait() and project.table() == rows


def test_a_guessed_encoding_is_pointed_out_also_if_no_decision_changed(predicted, page, caplog):
    header, *rows = (predicted.out / "decisions.csv").read_text(encoding="utf-8-sig").splitlines()
    (predicted.out / "decisions.csv").write_text("\n".join([f"{header},ward", f"{rows[0]},Süd"]), encoding="cp1252")
    assert page.wait() and "is not UTF-8" in caplog.text and predicted.table()[0]["ward"] == "Süd"


def test_a_row_without_a_time_can_be_changed_back_and_cleared(predicted):
    page = predicted.page()
    for word, decision in (("needs correction", "correct"), ("accepted", "accepted")) * 2 + (("", None),):
        (predicted.out / "decisions.csv").write_text(f"case,reviewer,reviewer_decision\na,ann,{word}\n")
        assert page.wait().state("a")["decision"] == decision
    assert not listed(predicted)


def test_the_table_follows_an_undo_and_survives_a_nul(predicted):
    page = predicted.page()
    stroke = page.paint("a", 0, 3)
    assert page.wait() and predicted.table()[0]["mask_corrected"] == "yes"
    page.edit("a", "undo", target=stroke["id"]), page.decide("b", note="be\0fore")
    assert not predicted.page().state()["problems"]
    assert [(row["mask_corrected"], row["note"]) for row in predicted.table()] == [("", ""), ("", "before")]


def test_a_second_server_leaves_the_first_its_address(predicted):
    with serve_review(predicted.out, reviewer="ann") as first, serve_review(predicted.out, reviewer="ann") as second:
        assert second.address != first.address
    with serve_review(predicted.out, reviewer="ann") as again:
        assert again.address == first.address


def test_each_case_has_a_status_and_a_final_mask(predicted, page):
    found = {name: page.reviews.final_masks(case) for name, case in page.reviews.worklist.cases().items()}
    assert {
        name: (status, mask.path.relative_to(predicted.out).as_posix()) for name, (status, (mask,)) in found.items()
    } == {
        "a": ("corrected", "corrections/ann/a/mask.png"),
        "b": ("accepted by reviewer", "corrections/ann/b/mask.png"),
        "007": ("not reviewed", "007/mask.png"),
    }
