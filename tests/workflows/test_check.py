import csv
import json

import pytest
from studies import read_rows
from study_samples import files, manifest, square, study_of

from trustseg.errors import InputError
from trustseg.study.options import DataOptions
from trustseg.workflows.check import check


@pytest.fixture
def root(tmp_path):
    """The raters' squares have 16 and 36 pixels, one inside the other."""
    return study_of(tmp_path / "data", {name: {"a": square(), "b": square(side=6)} for name in ("x", "y", "=1+1")})


def test_without_a_folder_agreement_is_measured_on_a_sample(root, monkeypatch):
    monkeypatch.setattr("trustseg.workflows.check.QUICK_CASES", 2)
    result = check(root, DataOptions())
    assert (result.audits[0].cases, result.audit.quick, result.report) == (2, True, None)
    assert result.audit.structures[0].dice == pytest.approx(2 * 16 / (16 + 36))


def test_problems_and_the_audit_of_the_sound_cases_are_written(root, tmp_path):
    (root / "masks/b/=1+1.png").write_text("damaged")
    result = check(root, DataOptions(), tmp_path / "out")
    with (tmp_path / "out/problems.csv").open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    assert (first["severity"], first["case"], first["rater"]) == ("error", "'=1+1", "b")
    assert json.loads((tmp_path / "out/audit.json").read_text())["structures"][0]["compared"] == 2
    assert "=1+1" in result.report.read_text(encoding="utf-8")


def test_a_list_that_is_cut_short_is_whole_in_the_table_and_on_the_page(tmp_path):
    names = [f"case-{n}" for n in range(12)]
    study_of(tmp_path / "data", {name: {"a": square(side=9), "b": square(side=9)} for name in names})
    result = check(tmp_path / "data", DataOptions(), tmp_path / "out")
    (row,) = (row for row in read_rows(tmp_path / "out/problems.csv") if row["kind"] == "identical masks")
    assert "and 9 more" in row["cause"] and sorted(row["items"].split(", ")) == sorted(names)
    assert row["items"] in result.report.read_text(encoding="utf-8")
    assert any("9 more" in text and "problems.csv" in text for _, text in result.inspection.summary())


def test_a_deleted_image_is_told_with_the_rows_to_remove(tmp_path):
    files(tmp_path, ["x.png"], ["a.png", "b.png", "c.png"])
    data = manifest(tmp_path, "image,rater,mask", "x.png,a,a.png", "gone.png,a,b.png", "gone.png,b,c.png")
    (error,) = check(data, DataOptions()).inspection.errors
    assert "(row 3 of study.csv, row 4 of study.csv)" in error.cause and "restore it or remove its rows" in error.fix


@pytest.mark.parametrize("other", ["Mül\xa01", "Mu\u0308l 1", "Mü\u200dl 1", "Mü\xadl 1", "Mül  1"])
@pytest.mark.parametrize("column", range(4), ids=["case", "group", "rater", "image"])
def test_names_that_look_the_same_are_one(tmp_path, column, other):
    files(tmp_path, ["Mül 1.png", "y.png"], ["a.png", "b.png", "c.png"])
    rows = [["Mül 1", "Mül 1", "Mül 1", "Mül 1.png", "a.png"], ["Mül 1", "Mül 1", "b", "Mül 1.png", "b.png"]]
    rows.append(["y", "Mül 1", "Mül 1", "y.png", "c.png"])
    rows[0][column] = rows[0][column].replace("Mül 1", other)
    inspection = check(
        manifest(tmp_path, "case,group,rater,image,mask", *map(",".join, rows)), DataOptions()
    ).inspection
    study = inspection.study
    assert not inspection.errors and [case.name for case in study.cases] == ["Mül 1", "y"]
    assert len(study.raters) == 2 and len({case.group for case in study.cases}) == 1
    assert column == 3 or any(ascii(other) in problem.cause for problem in inspection.problems)


def test_a_single_rater_has_a_page_but_no_audit(tmp_path):
    result = check(study_of(tmp_path, {"x": {"a": square()}}), DataOptions(), tmp_path / "out")
    assert result.audit is None
    assert result.report.is_file()


def test_a_manifest_is_never_replaced(tmp_path):
    manifest(files(tmp_path, ["x.png"], ["m.png"]), "image,mask", "x.png,m.png", name="problems.csv")
    with pytest.raises(InputError, match="would replace one of the inputs"):
        check(tmp_path, DataOptions(), tmp_path)


def test_an_anonymous_raters_error_names_its_file(tmp_path):
    drawn = square(start=0, side=8)
    study_of(tmp_path, {"x": {"a": drawn, "b": drawn[:, ::-1], "c": drawn, "d": drawn}})
    result = check(tmp_path, DataOptions(raters="anonymous"), tmp_path / "out")
    (error,) = result.audit.structures[0].annotation_errors
    assert error.file == str(tmp_path / "masks/b/x.png")
    assert json.loads((tmp_path / "out/audit.json").read_text())["structures"][0]["slips"][0]["file"] == error.file
    assert "b/x.png" in result.report.read_text(encoding="utf-8")


def test_an_image_that_is_only_inside_a_labelme_file_is_explained(tmp_path):
    (tmp_path / "x.json").write_text(json.dumps({"shapes": [], "imagePath": "x.png", "imageData": "iVBORw0K"}))
    (error,) = check(tmp_path, DataOptions()).inspection.errors
    assert "x.png" in error.cause and "imageData" in error.cause


def test_problems_of_several_kinds_give_each_fix_once(tmp_path):
    files(tmp_path, [f"{n}.png" for n in range(5)], ["a.png"])
    rows = [f"gone-{n}.png,a.png" for n in range(5)] + [f"{n}.png," for n in range(5)]
    said = "".join(
        text for _, text in check(manifest(tmp_path, "image,mask", *rows), DataOptions()).inspection.summary()
    )
    assert said.count("... and 2 more") > 1 and said.count("problems.csv") == said.count("restore it") == 1


def test_a_class_that_was_given_the_wrong_value_is_offered_the_right_one(tmp_path):
    study_of(tmp_path, {name: {"a": square()} for name in "xy"})
    assert "--labels cell=255." in check(tmp_path, DataOptions(labels="cell=1")).inspection.errors[0].fix.replace(
        "'", ""
    )
    assert check(tmp_path, DataOptions(labels="cell=255")).ok
