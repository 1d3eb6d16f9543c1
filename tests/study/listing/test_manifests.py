import openpyxl
import pytest
from study_samples import clean, files, found, look, manifest, noise, outline

from trustseg.errors import InputError
from trustseg.study.listing.inputs import find_inputs
from trustseg.study.listing.manifests import Files, read_manifest
from trustseg.study.loading import load_case

TIDY = (
    "case,split,image,rater,mask\n"
    "007,train,images/1.png,a,masks/a/1.png\n"
    "007,train,images/1.png,b,masks/b/1.png\n"
    "été,val,images/é.png,a,masks/a/é.png\n"
)
SAVED = {
    "tidy": TIDY.encode(),
    "semicolons": ("sep=;\n" + TIDY.replace(",", ";")).encode("utf-8-sig"),
    "unicode text": TIDY.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows": TIDY.replace("/", "\\").encode("cp1252"),
    "old mac": TIDY.replace("\n", "\r").encode("mac_roman"),
    "titles and gaps": ("Image list, second round\n,,,,\n" + TIDY.replace("\n", "\n\n") + "Checked in May\n").encode(),
    "spaces": TIDY.replace(",", " , ").encode(),
    "headings": TIDY.replace("case,split,image,rater,mask", "Case ID,Split,Image path,Annotator,MASK_FILE").encode(),
    "letter case": TIDY.replace("images/1.png", "Images/1.PNG").replace("train", "Training").encode(),
    "split synonyms": TIDY.replace("val,", "Validation set,").encode(),
    "extra columns": "".join(f"{line},note {n}\n" for n, line in enumerate(TIDY.splitlines())).encode(),
    "set column": TIDY.replace("split", "Set").encode(),
    "wide": "case,split,image,a,b,age\n007,train,images/1.png,masks/a/1.png,masks/b/1.png,61\n"
    "été,val,images/é.png,masks/a/é.png,n/a,58\n".encode(),
}


@pytest.fixture
def root(tmp_path):
    return files(tmp_path, ["images/1.png", "images/é.png"], ["masks/a/1.png", "masks/b/1.png", "masks/a/é.png"])


def assert_as_tidy(path):
    cases = clean(path).cases
    assert [(case.name, case.split, case.image.paths) for case in cases] == [
        ("007", "train", (path.parent / "images/1.png",)),
        ("été", "val", (path.parent / "images/é.png",)),
    ]
    assert [(rating.rater, rating.mask.path) for case in cases for rating in case.ratings] == [
        (name[0], path.parent / "masks" / name) for name in ("a/1.png", "b/1.png", "a/é.png")
    ]


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved_a_manifest_reads_the_same(root, form):
    (root / "study.csv").write_bytes(SAVED[form])
    assert_as_tidy(root / "study.csv")


def test_a_guessed_encoding_is_said(root):
    (root / "study.csv").write_bytes(TIDY.replace(",b,", ",Иванов,").replace("é", "e").encode("cp1251"))
    listing = read_manifest(root / "study.csv")
    assert [row.rater for row in listing.rows] == ["a", "Иванов", "a"]
    assert [problem.kind for problem in listing.problems] == ["guessed encoding"]


def test_workbook_with_a_cover_sheet_merged_cells_and_a_number_shown_as_007(root):
    book = openpyxl.Workbook()
    book.active.append(["Images outlined in spring"])
    sheet = book.create_sheet()
    for line in TIDY.splitlines():
        sheet.append(line.split(","))
    sheet["A2"], sheet["A2"].number_format = 7, "000"
    sheet.merge_cells("A2:A3")
    sheet.merge_cells("C2:C3")
    book.save(root / "study.xlsx")
    assert_as_tidy(root / "study.xlsx")


def test_without_a_rater_column_there_is_one_rater_or_anonymous_ones(root):
    rows = ["image,mask", "images/1.png,masks/a/1.png", "images/é.png,masks/a/é.png"]
    one = clean(manifest(root, *rows))
    assert (outline(one), one.anonymous) == ({"1": ["rater"], "é": ["rater"]}, False)
    several = clean(manifest(root, *rows, "images/1.png,masks/b/1.png"))
    assert (outline(several), several.anonymous) == ({"1": ["rater-1", "rater-2"], "é": ["rater-1"]}, True)
    assert found(look(root / "study.csv", raters="named"), "error") == [("no rater names", "", "")]


def test_row_numbers_are_not_cases_and_spellings_are_not_patients(root):
    rows = ["1,images/1.png,a,masks/a/1.png,P 1", "2,images/1.png,b,masks/b/1.png,P 1"]
    study = clean(manifest(root, "ID,image,rater,mask,patient", *rows, "3,images/é.png,A,masks/a/é.png,p\u00a01"))
    assert outline(study) == {"1": ["a", "b"], "é": ["a"]}
    assert [case.group for case in study.cases] == ["P 1", "P 1"]


def test_images_with_one_name_in_different_folders_stay_different_cases(tmp_path):
    files(tmp_path, ["p1/scan.png", "p2/scan.png"], ["p1/m.png", "p2/m.png"])
    study = clean(manifest(tmp_path, "image,mask", "p1/scan.png,p1/m.png", "p2/scan.png,p2/m.png"))
    assert list(outline(study)) == ["p1/scan", "p2/scan"]


@pytest.mark.parametrize(
    "lines",
    [
        ["case,image_t1,image_t2,mask", "x,t1.png,t2.png,m.png"],
        ["case,image,mask", "x,t1.png|t2.png,m.png"],
        ["case,channel,image,mask", "x,10,t2.png,", "x,2,t1.png,m.png"],
    ],
)
def test_one_file_per_channel(tmp_path, lines):
    study = clean(manifest(files(tmp_path, ["t1.png", "t2.png"], ["m.png"]), *lines))
    assert load_case(study, study.cases[0]).image.array.tolist() == [noise("t1.png").tolist(), noise("t2.png").tolist()]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "is empty"),
        (["photo,drawing", "a.png,b.png"], "no column called image. Its first row holds: photo, drawing"),
        (["image,mask"], "no rows"),
        (["image,age", "images/1.png,3"], "no column of masks"),
        (["image,mask,mask", "images/1.png,masks/a/1.png,masks/b/1.png"], "two columns called 'mask'"),
        (["image,mask,split", "images/1.png,masks/a/1.png,fold 1"], "row 2 of study.csv has the split 'fold 1'"),
        (["image,mask", "images/1.png,masks/a/1.png,masks/b/1.png"], "row 2 of study.csv has more cells"),
        (["image,mask,note", 'images/1.png,masks/a/1.png,"see', "images/é.png,masks/a/é.png,"], "swallow other rows"),
        (["case,image,mask", "x,images/1.png,masks/a/1.png", "x,images/é.png,masks/a/é.png"], "two images"),
        (["image,rater,mask", "images/1.png,a,masks/a/1.png", "images/1.png,,masks/b/1.png"], "row 3 .* no rater"),
    ],
)
def test_what_cannot_be_read_is_named(root, lines, cause):
    with pytest.raises(InputError, match=cause):
        clean(manifest(root, *lines))


def test_inputs_come_from_manifests_and_files_under_unique_safe_names(root):
    table = manifest(root, "case,image,split", "a/b,images/1.png,test", "é,images/é.png,train")
    named = find_inputs([table, root / "masks/a/é.png"])
    assert [(name, ref.paths[0].parent.name) for name, ref in named] == [
        ("a_b", "images"),
        ("é", "images"),
        ("é-2", "a"),
    ]
    assert [name for name, _ in find_inputs([table], "test")] == ["a_b"]
    assert [name for name, _ in find_inputs([table], "all")] == ["a_b", "é"]
    with pytest.raises(InputError, match="Choose one of: test, train"):
        find_inputs([table], "calibration")


def test_a_raters_column_without_endings_is_not_dropped_in_silence(tmp_path):
    files(tmp_path, ["x.png"], ["a/x.png", "b/x.png"])
    inspection = look(manifest(tmp_path, "image,a,b,seen", "x.png,a/x.png,b/x,1/2/2024"))
    (lost,) = (problem for problem in inspection.problems if problem.kind == "unused column")
    assert "'b'" in lost.cause


def test_one_mask_for_two_raters_or_cases_is_reported(tmp_path):
    files(tmp_path, ["x.png", "y.png"], ["m.png", "n.png"])
    inspection = look(manifest(tmp_path, "image,a,b", "x.png,m.png,m.png", "y.png,m.png,n.png"))
    assert found(inspection, "warning") == [("mask used twice", "x", "b"), ("mask used twice", "y", "a")]


@pytest.mark.parametrize(("typed", "shown"), [("C:\\scans\\m.png", "C:"), ("\ud800.png", "")])
def test_paths_that_this_system_cannot_have_are_missing(tmp_path, typed, shown):
    assert not Files(tmp_path).exists(typed)
    assert str(Files(tmp_path).find(typed)).startswith(shown or str(tmp_path))


@pytest.mark.parametrize("raters", ["named", "anonymous"])
def test_origin_says_which_masks_began_as_a_models(tmp_path, raters):
    files(tmp_path, ["a.png", "b.png", "c.png"], ["ma.png", "mb.png", "mc.png"])
    rows = ("a.png,ma.png,ann,corrected", "b.png,mb.png,ann,Accepted", "c.png,mc.png,ann,Leiden")
    study = clean(manifest(tmp_path, "image,mask,rater,origin", *rows), raters=raters)
    assert [case.ratings[0].provenance for case in study.cases] == ["corrected", "accepted", ""]


def test_a_column_of_classes_names_them_even_where_no_mask_holds_one(tmp_path):
    files(tmp_path, ["a.png"], ["m.png"])
    classes = '"{""background"": 0, ""cup, inner"": 7, ""disc"": 255}"'
    (eye,) = clean(manifest(tmp_path, "image,mask,structure,classes", f"a.png,m.png,eye,{classes}")).structures
    assert (eye.name, eye.classes, eye.values) == ("eye", ("background", "cup, inner", "disc"), (0, 7, 255))
    (plain,) = clean(manifest(tmp_path, "image,mask,classes", "a.png,m.png,{mild}")).structures
    assert plain.classes == ("background", "foreground")
    with pytest.raises(InputError, match=r"Row 3 of .* another class"):
        look(manifest(tmp_path, "image,mask,classes", 'a.png,m.png,"{""a"": 1}"', 'a.png,m.png,"{""b"": 1}"'))


def test_a_rater_whose_folder_lies_beside_the_manifest_keeps_their_name(tmp_path):
    files(tmp_path, ["images/1.png"], ["ann/1.png", "bo/1.png"])
    (tmp_path / "study.csv").write_text("image,rater,mask\nimages/1.png,ann,ann/1.png\nimages/1.png,bo,bo/1.png\n")
    listing = read_manifest(tmp_path / "study.csv")
    assert [row.rater for row in listing.rows] == ["ann", "bo"] and not listing.problems


@pytest.mark.parametrize("heading", ["Patient No.", "Subject number", "participant_id", "patients"])
def test_the_usual_headings_of_a_patient_give_the_group(tmp_path, heading):
    files(tmp_path, ["x.png"], ["m.png"])
    assert read_manifest(manifest(tmp_path, f"image,mask,{heading}", "x.png,m.png,7")).rows[0].group == "7"


@pytest.mark.parametrize(("typed", "word"), [("pateint", "patient"), ("subjet", "subject"), ("gruop", "group")])
def test_a_misspelt_group_is_not_dropped_in_silence(tmp_path, typed, word):
    files(tmp_path, ["p/x.png", "p/y.png"], ["m/x.png", "m/y.png"])

    def by_manifest(name):
        return look(manifest(tmp_path, f"image,mask,age,{name}", "p/x.png,m/x.png,61,p", "p/y.png,m/y.png,62,p"))

    def by_patterns(name):
        return look(tmp_path, images=f"{{{name.replace(' ', '_')}}}/{{case}}.png", masks="m/{case}.png")

    for read in (by_manifest, by_patterns):
        (problem,) = (problem for problem in read(typed).problems if problem.kind == "misspelt name")
        assert problem.severity == "warning" and f"call it '{word}'" in problem.fix
        mended = read(word)
        assert {case.group for case in mended.study.cases} == {"p"}
        assert "misspelt name" not in {problem.kind for problem in mended.problems}
