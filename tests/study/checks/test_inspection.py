import shutil
import subprocess
import sys

import numpy as np
import pytest
from study_samples import clean, files, found, look, manifest, noise, outline, save, square, study_of

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.study.cases import Case
from trustseg.study.checks import near_duplicates
from trustseg.study.checks.near_duplicates import thumbnail
from trustseg.study.loading import load_case


def test_an_empty_mask_is_a_rating_and_a_missing_one_is_not(tmp_path):
    study = clean(study_of(tmp_path, {"x": {"a": square(), "b": square(0)}, "y": {"c": square()}}))
    loaded = load_case(study, study.cases[0])
    assert loaded.rated["foreground"].tolist() == [True, True, False]
    assert loaded.drawn["foreground"][:, 5, 5].tolist() == [1, 0]
    assert outline(clean(tmp_path, raters="anonymous")) == {"x": ["rater-1", "rater-2"], "y": ["rater-1"]}


def test_every_problem_is_reported_in_one_run(tmp_path):
    files(tmp_path, [f"{name}.png" for name in ("ok", "gone", "cut", "size", "twice", "leak")], ["m.png", "m2.png"])
    (tmp_path / "cut-mask.png").write_bytes((tmp_path / "m.png").read_bytes()[:50])
    save(tmp_path / "small.png", square()[:8])
    save(tmp_path / "blank.png", square(0))
    save(tmp_path / "nan.npy", np.where(square(), np.nan, 1.0))
    save(tmp_path / "rgb.png", noise("rgb", (16, 16, 3)))
    save(tmp_path / "volume.nii.gz", noise("volume", (16, 16, 4)))
    save(tmp_path / "volume-mask.nii.gz", square()[..., None].repeat(4, -1))
    shutil.copy(tmp_path / "ok.png", tmp_path / "copy.png")
    table = manifest(
        tmp_path,
        "image,rater,mask,group,split",
        *["ok.png,a,m.png,p1,train"] * 2,
        "gone.png,b,nowhere.png,,train",
        "cut.png,a,cut-mask.png,,train",
        "size.png,b,small.png,,train",
        "twice.png,a,m.png,,train",
        "twice.png,a,m2.png,,train",
        "leak.png,a,m.png,p1,test",
        "blank.png,a,m.png,,val",
        "nan.npy,a,m.png,,val",
        "rgb.png,a,m.png,,val",
        "volume.nii.gz,a,volume-mask.nii.gz,,val",
        "copy.png,a,m.png,,test",
        "unrated.png,a,,,test",
    )
    inspection = look(table)
    assert found(inspection, "error") == [
        ("2D mixed with 3D", "volume", ""),
        ("NaN in image", "nan", ""),
        ("group in two splits", "", ""),
        ("missing file", "gone", "b"),
        ("two masks from one rater", "twice", "a"),
        ("unusable mask", "cut", "a"),
        ("unusable mask", "size", "b"),
    ]
    warned = [kind for kind, _, _ in found(inspection, "warning")]
    assert warned == [
        "bit depths differ",  # the floats of nan.npy
        "blank image",
        "duplicate image across splits",
        "duplicate row",
        "image without a mask",
        *["mask used twice"] * 6,  # m.png serves seven cases
        "row without a mask",
    ]
    assert all(problem.fix for problem in inspection.errors)
    with pytest.raises(InputError, match=r"(?s)7 errors.*nowhere\.png does not exist \(row 4 of study\.csv\)"):
        inspection.raise_errors()


def test_thousands_of_like_problems_take_a_few_lines(tmp_path):
    inspection = look(manifest(tmp_path, "image,mask", *(f"{n}.png,m{n}.png" for n in range(1000))))
    (text,) = [text for severity, text in inspection.summary() if severity == "error"]
    assert len(inspection.errors) == 2000
    assert "2,000 times" in text
    assert len(text.splitlines()) < 10


def test_channel_counts_must_agree(tmp_path):
    files(tmp_path, ["a.png", "b.png", "c.png"], ["m.png"])
    table = manifest(tmp_path, "case,image,mask", "x,a.png,m.png", "y,b.png,m.png", "z,c.png|a.png,m.png")
    assert found(look(table), "error") == [("channel counts differ", "z", "")]


@pytest.mark.parametrize(("deep", "odd"), [("", ""), ("z", "z"), ("yz", "x"), ("xyz", "")])
def test_the_fewer_of_two_bit_depths_are_named(tmp_path, deep, odd):
    for name in "xyz":
        save(tmp_path / f"{name}.png", noise(name) * np.uint16(200) if name in deep else noise(name))
    files(tmp_path, masks=[f"m{name}.png" for name in "xyz"])
    inspection = look(manifest(tmp_path, "case,image,mask", *(f"{name},{name}.png,m{name}.png" for name in "xyz")))
    assert "".join(case for kind, case, _ in found(inspection, "warning") if kind == "bit depths differ") == odd


def test_no_foreground_points_at_the_option_that_removed_it(tmp_path):
    with pytest.raises(InputError, match=r"(?s)No mask .* has any foreground.*--ignore"):
        clean(study_of(tmp_path, {"x": {"a": square(255)}}), ignore=[255])


def test_raters_who_share_no_label_are_pointed_out(tmp_path):
    inspection = look(study_of(tmp_path, {"x": {"a": square(1), "b": square(1), "c": square(2)}}))
    assert ("raters use different labels", "", "c") in found(inspection, "warning")


def test_too_many_raters(tmp_path, monkeypatch):
    monkeypatch.setattr("trustseg.study.listing.raters.MAX_RATERS", 2)
    study_of(tmp_path, {"x": {"a": square(), "b": square()}, "y": {"c": square()}})
    assert found(look(tmp_path), "error") == [("too many raters", "", "")]
    assert not look(tmp_path, raters="anonymous").errors


def test_checking_and_fusing_need_no_torch():
    code = (
        "import sys, trustseg.workflows.check, trustseg.workflows.fuse, trustseg.report.check.page; print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" not in modules


def test_many_depths_are_one_note_where_each_image_is_normalised_by_itself(tmp_path):
    for n in range(6):
        save(tmp_path / f"{n}.png", noise(n) * np.uint16(200) if n % 2 else noise(n))
    files(tmp_path, masks=[f"m{n}.png" for n in range(6)])

    def severities(*splits):
        rows = (f"{n}.png,m{n}.png,{splits[n % 2]}" for n in range(6))
        problems = look(manifest(tmp_path, "image,mask,split", *rows)).problems
        return [problem.severity for problem in problems if problem.kind == "bit depths differ"]

    assert severities("train", "train") == ["note"]
    assert severities("train", "val") == ["warning"] * 3


def test_many_sparse_raters_are_advised_to_be_anonymous_and_cost_no_memory(tmp_path):
    inspection = look(study_of(tmp_path, {f"{n}": {f"w{n}": square(), f"w{n + 1}": square()} for n in range(10)}))
    (warning,) = (problem for problem in inspection.problems if problem.severity == "warning")
    assert "--raters anonymous" in warning.fix
    assert load_case(inspection.study, inspection.study.cases[0]).drawn["foreground"].shape == (2, 16, 16)
    assert (
        found(look(tmp_path, raters="anonymous"), "warning") == found(look(tmp_path, raters="named"), "warning") == []
    )


def test_raters_with_identical_masks_are_named(tmp_path):
    drawn = {f"{n}": {"a": square(1, n, 9), "b": square(1, n, 9), "c": square(1, n, 10)} for n in range(3)}
    (warning,) = (problem for problem in look(study_of(tmp_path, drawn)).problems if problem.severity == "warning")
    assert "a and b have identical masks of foreground in 3 cases" in warning.cause


@pytest.mark.parametrize("other", ["anna.", "\uff41\uff4e\uff4e\uff41", "an\u200bna"])
def test_other_spellings_of_a_rater_are_joined_with_a_note(tmp_path, other):
    inspection = look(study_of(tmp_path, {"x": {"anna": square()}, "y": {"anna": square()}, "z": {other: square()}}))
    assert inspection.study.raters == ("anna",) and ("spelling", "", "") in found(inspection, "note")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode in file names")
def test_a_folder_named_in_another_encoding_gives_text_that_can_be_stored(tmp_path):
    inspection = look(study_of(tmp_path, {"x": {"M\udcfcller": square()[:8], "a": square()}}))
    assert "M\\xfcller" in inspection.study.raters
    assert b"M\\xfcller" in " ".join(str(problem) for problem in inspection.problems).encode()


@pytest.mark.parametrize(
    ("second", "kinds"),
    [
        ("p1,test", ["near-identical images across splits"]),
        ("p1,val", ["near-identical images in val"]),
        ("p0,val", []),
    ],
)
def test_frames_of_one_video_must_share_a_group_and_a_split(tmp_path, second, kinds):
    body = 150 * (np.hypot(*np.ogrid[-32:32, -32:32]) < 60)
    scenes = [body + np.kron(noise(n), np.ones((4, 4))) / 4 for n in range(3)]
    for n, scene in enumerate([scenes[0], 0.9 * scenes[0] + noise("grain", (64, 64)) / 40, *scenes[1:]]):
        save(tmp_path / f"{n}.png", scene.astype(np.uint8))
        save(tmp_path / f"m{n}.png", np.pad(square(), 24))
    rows = (f"{n}.png,m{n}.png,{place}" for n, place in enumerate(["p0,val", second, "p2,train", "p3,val"]))
    warnings = found(look(manifest(tmp_path, "image,mask,group,split", *rows)), "warning")
    assert [kind for kind, _, _ in warnings] == kinds


def test_a_large_split_is_sampled_for_near_identical_images_and_says_so(monkeypatch):
    cases = [
        Case(f"{split}{n}", ImageRef(()), (), f"{split}{n}", split) for split in ("train", "test") for n in range(9)
    ]
    thumbnails = {case.name: thumbnail(noise(int(case.name[-1]), (1, 32, 32))) for case in cases}
    (whole,) = near_duplicates.near_identical(cases, thumbnails)
    monkeypatch.setattr(near_duplicates, "_MOST_COMPARED", 4)
    (sampled,) = near_duplicates.near_identical(cases, thumbnails)
    assert whole.cause.startswith("9 images in test") and sampled.cause.startswith("In a sample of 1 in 3, 3 images")


def test_photos_through_one_lens_are_not_near_identical():
    lens = np.hypot(*np.ogrid[-64:64, -64:64]) < 60
    first, second = (thumbnail(lens * (150 + noise(n, (1, 128, 128)) / 16)) for n in range(2))
    assert first @ second < 0.6
