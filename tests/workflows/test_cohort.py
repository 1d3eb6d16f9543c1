"""From a reviewed folder to the table and the means."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import openpyxl
import PIL.Image
import pytest
import tifffile
from review_samples import BALL, EYE, Levels, Project, fitted, scan
from studies import read_rows, save, write_rows

import trustseg
from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.read import read_image
from trustseg.study.cases import as_identity
from trustseg.study.checks.case_facts import fingerprint
from trustseg.trust.guarantees import CalibrationScores
from trustseg.trust.lesions import LesionFit
from trustseg.trust.maps import Maps
from trustseg.workflows.cohort.joining import join_table
from trustseg.workflows.predict.run import _groups
from trustseg.workflows.review import serve_review
from trustseg.worklist.folder import Worklist
from trustseg.worklist.records import LIST_JSON, LIST_RECORD, RECORDS, load_list, save_case, write_record
from trustseg.worklist.reviews import Reviews

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def models(tmp_path_factory):
    return tmp_path_factory.getbasetemp() / "review-models"


@pytest.fixture
def listed(tmp_path, models):
    """Predicts two scans of each of some patients, and returns the rows of review.csv."""

    model = fitted(BALL, models)
    scores = CalibrationScores(20, tuple(range(20)), (0.95,) * 20, (0.95,) * 20)
    model = replace(model, assessor=replace(model.assessor, other_results={"class": scores}))

    def predict(patients, seen=frozenset(), **options):
        rows = [[f"{n}{visit}", f"{n:03}", f"{n}{visit}.png"] for n in range(patients) for visit in "ab"]
        for case, _, image in rows:
            save(tmp_path / image, scan(list(case.encode()), (32, 32)))
        manifest = write_rows(tmp_path / "scans.csv", [["case", "patient", "image"], *rows])
        return trustseg.predict(replace(model, seen=seen), manifest, tmp_path / "out", **options).rows

    return predict


def correct(out, names, change, reviewer="ann"):
    reviews = Reviews(Worklist(out))
    for name in names:
        case = reviews.worklist.cases()[name]
        editor = reviews.editor(reviewer, case)
        editor.set_labels(0, change(editor.scan.model(0).copy()))
        reviews.decide(reviewer, case, "accepted")
    return reviews


def with_speck(labels, side=3):
    labels[0, :side, :side] = 1
    return labels


def marked(path):
    return np.count_nonzero(PIL.Image.open(path))


def test_the_table_follows_the_final_masks_and_the_spot_checks_correct_the_mean(listed, tmp_path, run):
    rows = {row["case"]: row for row in listed(12, spot_checks=10)}
    out, results = tmp_path / "out", tmp_path / "results"
    drawn = [name for name, row in rows.items() if row["spot_check"]]
    assert len(drawn) == 10 and len({rows[name]["group"] for name in drawn}) == 5
    before = trustseg.cohort(out, results)
    assert before.means[0]["bias_from"] == "calibration patients" and "assumes" in before.methods
    assert (
        abs(before.means[0]["mean"] - before.means[0]["uncorrected_mean"]) < 10 and "10 spot checks" in before.summary
    )

    left_out = [name for name in sorted(rows) if name not in drawn][:2]
    reviews = correct(out, drawn, with_speck)
    for name in left_out:
        reviews.decide("bo", reviews.worklist.cases()[name], "excluded", "=Motion <b>")
    visits = write_rows(tmp_path / "visits.csv", [["Case ID", "visit"], *([name, name[-1]] for name in [*rows, "99z"])])
    printed = run("cohort", out, "--out", results, "--join", visits, "--by", "visit")
    assert printed.exit_code == 0 and "99z" in printed.output and "would halve" in printed.output
    table = {row["case"]: row for row in read_rows(results / "measurements.csv")}
    for name, row in table.items():
        if name in left_out:
            assert (row["status"], row["size"], row["mask"], row["reviewer"]) == ("excluded", "", "", "bo")
            continue
        plain = "accepted automatically" if rows[name]["decision"] == "accept" else "not reviewed"
        assert (row["status"], row["group"]) == ("corrected" if name in drawn else plain, rows[name]["group"])
        assert float(row["size"]) == marked(results / row["mask"]) == rows[name]["size"] + 9 * (name in drawn)
    assert len(list((results / "masks").iterdir())) == 22
    means = {row["subset"]: row for row in read_rows(results / "cohort.csv")}
    truth = [np.mean([rows[name]["size"] + 9 for name in rows.keys() - left_out if end in name]) for end in "ab"]
    assert [float(means[name]["mean"]) for name in ("a", "b", "b - a")] == pytest.approx([*truth, truth[1] - truth[0]])
    page = (results / "report.html").read_text(encoding="utf-8")
    assert "Bland-Altman plot of 10 spot checks" in page and "=Motion &lt;b&gt; (2)" in page
    assert [row["reviewer_decision"] for row in read_rows(out / "decisions.csv")].count("excluded") == 2

    reviews.decide("ann", reviews.worklist.cases()[drawn[0]], "correct")
    waiting = trustseg.cohort(out, results)
    assert waiting.means[0]["bias_from"] == "calibration patients" and drawn[0] in waiting.summary


def test_a_shifted_batch_fails_its_spot_checks_and_stays_on_the_list(listed, tmp_path):
    out, rows = tmp_path / "out", listed(10, spot_checks=10)
    drawn = [row["case"] for row in rows if row["spot_check"]]
    assert sum(row["decision"] == "accept" for row in rows) >= 14
    correct(out, drawn, with_speck)
    assert not trustseg.cohort(out, tmp_path / "results").promise_failed

    correct(out, drawn, lambda labels: np.roll(labels, 7, 2))
    with serve_review(out, reviewer="ann"):
        pass
    assert {row["decision"] for row in read_rows(out / "review.csv")} == {"review"}
    assert "The promise failed" in Project(tmp_path, None).page().state()["failedPromise"]
    result = trustseg.cohort(out, tmp_path / "results")
    assert result.promise_failed and {row["status"] for row in result.rows} == {"corrected", "not reviewed"}
    for text in (result.summary, *(page.read_text(encoding="utf-8") for page in (result.report, out / "report.html"))):
        assert "The promise failed" in text
    again = listed(14, spot_checks=28)
    assert {row["decision"] for row in again} == {"review"} and all(row["spot_check"] for row in again)

    correct(out, drawn, with_speck)
    assert not trustseg.cohort(out, tmp_path / "results").promise_failed
    assert "accept" in {row["decision"] for row in read_rows(out / "review.csv")}


def test_masks_that_were_accepted_from_an_earlier_model_test_the_next_ones_promise(listed, tmp_path, monkeypatch):
    correct(tmp_path / "out", [row["case"] for row in listed(10, spot_checks=10) if row["spot_check"]], np.copy)
    assert not trustseg.cohort(tmp_path / "out", tmp_path / "results").promise_failed
    monkeypatch.setattr(Maps, "of", lambda grid, maps, of=Maps.of: of(grid, np.roll(maps, 4, 2)))
    listed(10)
    result = trustseg.cohort(tmp_path / "out", tmp_path / "results")
    assert result.promise_failed and "accepted automatically" not in result.summary


def test_the_methods_count_the_cases_of_another_model(listed, tmp_path):
    listed(5)
    assert "another model" not in trustseg.cohort(tmp_path / "out", tmp_path / "results").methods
    listed(2)
    assert "For 6 cases, another model" in trustseg.cohort(tmp_path / "out", tmp_path / "results").methods


def test_poor_spot_checks_that_are_too_few_to_refute_the_promise_are_named(listed, tmp_path, run):
    drawn = [row for row in listed(10, spot_checks=6) if row["spot_check"]]
    poor = next(row["case"] for row in drawn if row["decision"] == "accept")
    correct(tmp_path / "out", [row["case"] for row in drawn], with_speck)
    assert "though poor" not in run("cohort", tmp_path / "out", "--out", tmp_path / "results").output
    correct(tmp_path / "out", [poor], lambda labels: np.roll(labels, 7, 2))
    printed = " ".join(run("cohort", tmp_path / "out", "--out", tmp_path / "results").output.split())
    for text in (printed, (tmp_path / "results" / "report.html").read_text(encoding="utf-8")):
        assert f"accepted though poor than was promised: {poor}." in text and "The promise failed" not in text


def test_the_methods_count_the_spot_checks_that_were_drawn_and_reviewed(listed, tmp_path):
    drawn = [row["case"] for row in listed(10, spot_checks=6) if row["spot_check"]]
    correct(tmp_path / "out", drawn[:1], with_speck)
    methods = trustseg.cohort(tmp_path / "out", tmp_path / "results").methods
    assert "As spot checks, we drew 6 cases of 3 patients at random, and reviewed 1." in methods


def test_spot_checks_without_an_accepted_case_do_not_vouch_for_the_promise(listed, tmp_path, caplog):
    drawn = [row["case"] for row in listed(10, spot_checks=6) if row["spot_check"]]
    correct(tmp_path / "out", drawn, with_speck)
    assert "did not refute" in trustseg.cohort(tmp_path / "out", tmp_path / "results").methods
    for case in map(Worklist(tmp_path / "out").records().get, drawn):
        save_case(tmp_path / "out", replace(case, row=replace(case.row, decision="review")))
    methods = trustseg.cohort(tmp_path / "out", tmp_path / "results").methods
    assert "was not tested, as none of them was among the 6 spot checks" in methods and "did not refute" not in methods
    assert "To test it, run predict again" in caplog.text


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_case_whose_last_prediction_failed_is_named_and_counted(tmp_path, models, caplog, is_deleted):
    project = Project(tmp_path, models).add("a", "b")
    project.predict()
    (image := tmp_path / "scans/a.png").write_bytes(b"damaged")
    assert trustseg.predict(fitted(BALL, models), image.parent, project.out).failures
    if is_deleted:
        image.unlink()
        project.predict()
    result = trustseg.cohort(project.out, tmp_path / "results")
    assert [row["case"] for row in result.rows] == ["b"] and "Another 1 input could not" in result.methods
    assert "In no table, as their last prediction failed: a." in caplog.text


def test_rows_that_decide_nothing_are_named(listed, tmp_path, caplog):
    listed(2)
    rows = [["case", "reviewer_decision"], ["0a", "rejected"], ["0b.png", "excluded"], ["1a", "excluded"]]
    write_rows(tmp_path / "out/decisions.csv", rows)
    trustseg.cohort(tmp_path / "out", tmp_path / "results")
    assert "says 'rejected' for 0a." in caplog.text and "unknown cases: 0b.png." in caplog.text


def test_a_class_that_counts_as_nothing_in_a_mean_is_named(listed, tmp_path, caplog):
    first, second, *_ = (row["case"] for row in listed(3))
    trustseg.cohort(tmp_path / "out", tmp_path / "results")
    assert "counts as 0" not in caplog.text
    correct(tmp_path / "out", [first, second], np.zeros_like)
    trustseg.cohort(tmp_path / "out", tmp_path / "results")
    assert "counts as 0 in the mean: ball in 2 cases" in caplog.text


def test_only_a_difference_of_sizes_has_a_negative_bound(listed, tmp_path):
    rows = listed(20, spot_checks=6)
    drawn = sorted(row["case"] for row in rows if row["spot_check"])
    correct(tmp_path / "out", drawn[:2], np.ones_like)
    correct(tmp_path / "out", drawn[2:], with_speck)
    visits = write_rows(tmp_path / "t.csv", [["case", "visit"], *([row["case"], row["case"][-1]] for row in rows)])
    result = trustseg.cohort(tmp_path / "out", tmp_path / "results", join=visits, by="visit")
    *subsets, difference = result.means
    for subset in subsets:
        checked = sum(row["size"] for row in result.rows if row["reviewer"] and row["visit"] == subset["subset"])
        assert (subset["low"], subset["population_low"]) == pytest.approx((checked / 20, 0))
    assert difference["low"] < 0


def test_the_methods_speak_of_the_cases_that_are_in_a_mean(listed, tmp_path):
    rows = listed(8, spot_checks=8)
    correct(tmp_path / "out", [row["case"] for row in rows if row["spot_check"]], with_speck)
    drawn = sorted({row["group"] for row in rows if row["spot_check"]})
    for patients, text in (
        ({row["group"] for row in rows} - {drawn[0]}, "on the spot checks, 6 cases of 3 patients"),
        (drawn, "Every case in the means was checked"),
    ):
        table = write_rows(tmp_path / "t.csv", [["patient", "arm"], *([patient, "A"] for patient in patients)])
        methods = trustseg.cohort(tmp_path / "out", tmp_path / "results", join=table, by="arm").methods
        assert text in methods
    assert methods.startswith("A model outlined 16 cases")  # the folder may be a checker's, which outlines nothing


def test_the_advised_draw_makes_up_for_excluded_spot_checks(listed, tmp_path):
    drawn = sorted(row["case"] for row in listed(16, spot_checks=14) if row["spot_check"])
    reviews = correct(tmp_path / "out", drawn[8:], with_speck)
    for name in drawn[:8]:
        reviews.decide("ann", reviews.worklist.cases()[name], "excluded", "Motion")
    result = trustseg.cohort(tmp_path / "out", tmp_path / "results")
    assert f"--spot-checks {14 + 2 * int(result.means[0]['patients_to_halve'])}." in result.summary


def test_a_cohort_whose_every_case_is_excluded_has_no_means(listed, tmp_path):
    listed(2)
    reviews = Reviews(Worklist(tmp_path / "out"))
    for case in reviews.worklist.cases().values():
        reviews.decide("ann", case, "excluded", "Motion")
    result = trustseg.cohort(tmp_path / "out", tmp_path / "results")
    assert not result.means and [row["status"] for row in result.rows] == ["excluded"] * 4
    assert "left no case" in result.methods


def test_only_the_calibration_patients_of_the_cohorts_unit_are_counted(listed, tmp_path):
    listed(2)
    errors = {"px": {"ball": (0.0,) * 12}, "mm³": {"ball": (0.0,) * 30}}
    about = replace(load_list(tmp_path / "out"), size_errors=errors)
    write_record(tmp_path / "out" / RECORDS / LIST_RECORD, LIST_JSON, about)
    assert "on 12 calibration patients" in trustseg.cohort(tmp_path / "out", tmp_path / "results").methods


def test_a_request_for_a_correction_is_answered_by_a_correction_and_not_by_an_acceptance(listed, tmp_path):
    out, names = tmp_path / "out", [row["case"] for row in listed(4, spot_checks=8)]
    reviews = correct(out, names, lambda labels: labels)
    reviews.decide("bo", reviews.worklist.cases()["0a"], "correct")
    result = trustseg.cohort(out, tmp_path / "results")
    assert "awaits a correction, says bo" in result.rows[0]["remark"] and "0a" in result.summary
    assert "another wants it corrected, in: 0a" in result.report.read_text(encoding="utf-8")
    assert "In 1 case, a reviewer asked" in result.methods and result.means[0]["bias_from"] == "calibration patients"
    correct(out, ["0a"], with_speck)
    result = trustseg.cohort(out, tmp_path / "results")
    assert not result.rows[0]["remark"] and result.means[0]["bias_from"] == "every case was checked"


def test_subsets_ignore_capitals_and_the_methods_count_the_cases_without_one(listed, tmp_path):
    listed(5)
    rows = [
        ["patient", "Diagnosis", "Genotype"],
        [0, "Ill", "AA"],
        [1, "ill", "Aa"],
        [2, "well", "aa"],
        [3, "NA", "aa"],
    ]
    table = write_rows(tmp_path / "t.csv", rows)
    result = trustseg.cohort(tmp_path / "out", tmp_path / "results", join=table, by="DIAGNOSIS")
    assert [(row["subset"], row["patients"]) for row in result.means] == [("Ill", 2), ("well", 1), ("well - Ill", 3)]
    assert "The means leave out 4 cases of 2 patients" in result.methods
    result = trustseg.cohort(tmp_path / "out", tmp_path / "results", join=table, by="genotype")
    assert [row["subset"] for row in result.means[:3]] == ["AA", "Aa", "aa"]


def test_no_spot_checks_withdraws_a_draw_unless_it_is_begun(listed, tmp_path):
    assert sum(row["spot_check"] for row in listed(6)) == 2
    assert not any(row["spot_check"] for row in listed(6, spot_checks=0))
    correct(tmp_path / "out", [row["case"] for row in listed(6) if row["spot_check"]], with_speck)
    assert sum(row["spot_check"] for row in listed(6, spot_checks=0)) == 2


def test_other_options_keep_the_finished_spot_checks_of_images_that_made_the_model(model_folder, study, tmp_path):
    def drawn(min_dice):
        images = [study.parent / f"images/c{number:02}.png" for number in range(6)]
        rows = trustseg.predict(model_folder, images, tmp_path / "out", spot_checks=2, min_dice=min_dice).rows
        return {row["case"] for row in rows if row["spot_check"]}

    first = drawn(0.8)
    correct(tmp_path / "out", first, with_speck)
    assert len(first) == 2 and drawn(0.7) == first


def test_learned_spot_checks_are_replaced_though_the_new_model_first_saw_other_scans(model_folder, study, tmp_path):
    def drawn(model, numbers):
        images = [study.parent / f"images/c{number:02}.png" for number in numbers]
        rows = trustseg.predict(model, images, tmp_path / "out", spot_checks=2).rows
        return {row["case"] for row in rows if row["spot_check"]}

    first = drawn(replace(trustseg.load(model_folder), seen=frozenset()), range(6))
    correct(tmp_path / "out", first, with_speck)
    drawn(model_folder, [6])
    assert first and first.isdisjoint(drawn(model_folder, range(6)))


def test_spot_checks_that_the_model_has_since_learned_from_are_replaced(listed, tmp_path):
    first = {row["case"] for row in listed(8, spot_checks=6) if row["spot_check"]}
    correct(tmp_path / "out", first, lambda labels: labels)
    seen = frozenset(as_identity(fingerprint(read_image(ImageRef((tmp_path / f"{name}.png",))))) for name in first)
    rows = listed(8, seen)
    second = {row["case"] for row in rows if row["spot_check"]}
    assert len(second) == 6 and not first & second
    correct(tmp_path / "out", second, with_speck)
    truth = np.mean([row["size"] + 9 * (row["case"] not in first) for row in rows])
    assert trustseg.cohort(tmp_path / "out", tmp_path / "results").means[0]["mean"] == pytest.approx(truth)


def test_sizes_under_a_microscope_are_not_rounded_away(tmp_path, models):
    image = tmp_path / "cell.tif"
    tifffile.imwrite(image, scan(0, (32, 32)), imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    trustseg.predict(fitted(BALL, models), image, tmp_path / "out")
    (row,) = read_rows(tmp_path / "out" / "review.csv")
    assert float(row["size"]) == pytest.approx(marked(tmp_path / "out" / row["mask"]) * 0.00025**2) != 0


def test_series_that_share_a_folder_keep_their_own_patients():
    images = {name: ImageRef((Path("scans").resolve(),), series) for name, series in (("a", "1"), ("b", "2"))}
    records = [SimpleNamespace(name=name, image=image) for name, image in images.items()]
    manifest = [SimpleNamespace(image=image, group=f"patient {name}") for name, image in images.items()]
    assert _groups(records, manifest) == {"a": "patient a", "b": "patient b"}


def test_an_image_with_a_row_for_each_channel_keeps_its_patient():
    channels = tuple(Path(name).resolve() for name in ("t1.png", "t2.png"))
    manifest = [SimpleNamespace(image=ImageRef((path,)), group="P1") for path in channels]
    assert _groups([SimpleNamespace(name="a", image=ImageRef(channels))], manifest) == {"a": "P1"}


def test_volumes_are_in_millilitres_and_differing_reviewers_give_their_majority(tmp_path, models):
    model, out, results = fitted(EYE, models), tmp_path / "out", tmp_path / "results"
    fits = model.assessor.structures
    with_lesions = replace(model.assessor, structures=fits | {"disc": replace(fits["disc"], lesions={1: LesionFit()})})
    affine = np.diag([-2.0, 2, 5, 1])
    image = save(tmp_path / "scans" / "v.nii.gz", scan(0, (20, 24, 20)), affine)
    (row,) = trustseg.predict(replace(model, assessor=with_lesions, source=Levels(EYE)), image, out).rows
    for reviewer, side in (("ann", 2), ("bo", 3), ("chen", 4)):
        reviews = correct(out, ["v"], lambda labels, side=side: with_speck(labels, side), reviewer)
    reviews.sync()
    for _ in ("with the image", "without it"):
        result = trustseg.cohort(out, results)
        (final,) = result.rows
        assert (final["size_unit"], final["reviewer"]) == ("mL", "ann; bo; chen") and "majority" in final["remark"]
        assert final["disc rim, outer_size"] == pytest.approx((row["disc rim, outer_size"] + 9 * 20) / 1000)
        assert final["spot_size"] == pytest.approx(row["spot_size"] / 1000)
        mask = nibabel.load(results / "masks/disc/v.nii.gz")
        assert np.allclose(mask.affine, affine)
        assert (mask.get_fdata() == 7).sum() * 0.02 == pytest.approx(final["disc rim, outer_size"])
        assert min(lesion["size"] for lesion in result.lesions) == pytest.approx(0.18)
        assert result.means[0]["low"] == result.means[0]["high"] == pytest.approx(final["disc rim, outer_size"])
        image.unlink(missing_ok=True)


@pytest.mark.parametrize("number", [1, 2])
def test_a_releases_folder_has_no_corrected_mean_and_what_people_made_stays(tmp_path, number):
    out = shutil.copytree(STORED / f"predict-{number}", tmp_path / "out")
    shutil.copytree(STORED / "study-1", tmp_path / "study-1")
    made = {path: path.read_bytes() for path in out.rglob("mask.*")}
    result = trustseg.cohort(out, tmp_path / "results")
    assert all(marked(tmp_path / "results" / row["mask"]) == row["size"] for row in result.rows)
    assert np.isnan(result.means[0]["mean"]) and "no corrected mean" in result.summary
    assert ("corrected" in {row["status"] for row in result.rows}) == (number == 2)
    result.table.write_text("mine")
    assert trustseg.cohort(out, tmp_path / "results").table.name == "measurements.new.csv"
    assert result.table.read_text() == "mine" and made == {path: path.read_bytes() for path in made}


GROUPS = {"007": "P1", "8": "P1", "08": "P2", "x": "P3"}


def test_a_table_names_patients_as_a_manifest_does(tmp_path):
    (tmp_path / "t.csv").write_text("case,patient\na,P 1\nb,p  1\nc,NA\nd,NA\ne,-\nf,P2\n")
    joined = join_table(tmp_path / "t.csv", {case: case for case in "abcdef"}, [])
    assert joined.patients == {"a": "P 1", "b": "P 1", "f": "P2"}


def test_a_table_is_joined_as_a_spreadsheet_saved_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (["Our study"], ["ID", "status", "group"], [7, "ill", "A"], ["008", "well", "B"], ["X.png", "", "B"]):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    joined = join_table(tmp_path / "t.xlsx", GROUPS, ["status", "group"])
    assert {case: list(cells.values()) for case, cells in joined.cells.items()} == {"007": ["ill", "A"], "x": ["", "B"]}
    assert list(joined.columns) == ["status_joined", "group_joined"] and joined.subsets("Status") == {"007": "ill"}
    assert "matched nothing: 008." in " ".join(joined.notes)
    (tmp_path / "t.csv").write_bytes("Größe;Patient ID\r\n1,80;p1\r\n1,80;p1\r\n".encode("utf-16"))
    assert join_table(tmp_path / "t.csv", GROUPS, []).cells == {"007": {"Größe": "1,80"}, "8": {"Größe": "1,80"}}


@pytest.mark.parametrize("visits", [{"a1": "first", "b1": "first"}, {"a1": "first", "a2": "second", "b1": "first"}])
def test_a_table_of_some_cases_is_joined_by_case_though_it_names_their_patients(tmp_path, visits):
    groups = {"a1": "A", "a2": "A", "b1": "B", "b2": "B"}
    rows = [["patient", "case", "visit"], *([groups[case], case, visit] for case, visit in visits.items())]
    joined = join_table(write_rows(tmp_path / "t.csv", rows), groups, [])
    assert {case: cells["visit"] for case, cells in joined.cells.items()} == visits


@pytest.mark.parametrize(
    ("text", "cause"),
    [("case,arm\nx,A\nX,B\nx,B", "both about x"), ("x,A\n8,B", "No row"), ("case,arm\nx,A,B", "more cells")],
)
def test_a_table_that_is_in_doubt_is_refused(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        join_table(tmp_path / "t.csv", GROUPS, [])


def test_a_class_that_alone_has_no_corrected_mean_is_named(tmp_path, models):
    project = Project(tmp_path, models).add(*"abcdef")
    for row in project.predict(structures=EYE, spot_checks=3).rows:
        if row["spot_check"]:
            save(project.out / row["case"] / "spot" / "mask.png", np.ones((32, 40), np.uint8))
    summary = trustseg.cohort(project.out, tmp_path / "results").summary
    assert "no corrected mean for “disc rim, outer”, “disc cup”:" in summary and "--spot-checks N" not in summary


def test_an_edit_of_one_structure_does_not_vouch_for_the_other(tmp_path, models):
    project = Project(tmp_path, models)
    project.add("a", "b")
    project.predict(structures=EYE, spot_checks=2)
    for path in project.out.glob("*/disc/mask.png"):
        mask = np.array(PIL.Image.open(path))
        mask[:3, :3] = mask.max()
        save(path, mask)
    result = trustseg.cohort(project.out, tmp_path / "results")
    sources = {row["class"]: row["bias_from"] for row in result.means}
    assert sources["disc cup"] == "every case was checked" != sources["spot"]
    assert "These spot checks have an unchecked structure" in result.summary
    page = result.report.read_text(encoding="utf-8")
    assert "disc cup: the model against" in page and "spot: the model against" not in page
