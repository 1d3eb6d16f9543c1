import pytest
from study_samples import clean, files, found, look, outline

from trustseg.errors import InputError


def test_fields_pair_files_and_leftovers_are_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = ["scans/p1/007.png", "scans/p2/008.PNG", "scans/p2/009.png"]
    files(tmp_path, images, ["out/a/007.png", "out/b/007.png", "out/a/008.png", "out/a/010.png"])
    inspection = look(None, images="scans\\{group}\\{case}.png", masks="out/{rater}/{case}.png")
    assert outline(inspection.study) == {"007": ["a", "b"], "008": ["a"]}
    assert [case.group for case in inspection.study.cases] == ["p1", "p2"]
    assert found(inspection, "warning") == [("image without a mask", "009", ""), ("mask without an image", "", "")]


def test_underscores_in_names_and_masks_beside_their_images(tmp_path):
    files(tmp_path, ["set_1.png", "set_2.png"], ["set_1_rater_a.png", "set_1_rater_b.png", "set_2_rater_a.png"])
    inspection = look(tmp_path, images="{case}.png", masks="{case}_{rater}.png")
    assert outline(inspection.study) == {"set_1": ["rater_a", "rater_b"], "set_2": ["rater_a"]}
    assert found(inspection, "error") == found(inspection, "warning") == []


def test_channels_structures_splits_and_fields_of_ones_own(tmp_path):
    images = [f"test/p1/{visit}_{channel}.png" for visit in ("v1", "v2") for channel in ("t2", "t1")]
    files(tmp_path, images, [f"gt/p1/{visit}/{name}.png" for visit in ("v1", "v2") for name in ("cup", "disc")])
    study = clean(tmp_path, images="{split}/{group}/{visit}_{channel}.png", masks="gt/{group}/{visit}/{structure}.*")
    assert [(case.name, case.group, case.split) for case in study.cases] == [(f"p1_v{n}", "p1", "test") for n in (1, 2)]
    assert [path.name for path in study.cases[0].image.paths] == ["v1_t1.png", "v1_t2.png"]
    assert [structure.name for structure in study.structures] == ["cup", "disc"]


@pytest.mark.parametrize(("images", "masks"), [("a/*.png", "b/*.png"), ("**/a/{case}.*", "b/{case}.png"), ("a", "b")])
def test_short_forms(tmp_path, images, masks):
    files(tmp_path, ["a/1.png", "a/2.png"], ["b/1.png", "b/2.png"])
    (tmp_path / "a/Thumbs.db").write_text("not a picture")
    assert outline(clean(tmp_path, images=images, masks=masks)) == {"1": ["rater"], "2": ["rater"]}


@pytest.mark.parametrize(
    ("images", "masks", "cause"),
    [
        ("a/{case}.jpg", "b/{case}.png", r"matches no file: .* holds 1\.png"),
        ("a/{case}.png", "b/{name}.png", "share no field"),
        ("a/{case.png", "b/{case}.png", "braces"),
        (None, "b/{case}.png", "without --images"),
    ],
)
def test_bad_patterns(tmp_path, images, masks, cause):
    with pytest.raises(InputError, match=cause):
        look(files(tmp_path, ["a/1.png"], ["b/1.png"]), images=images, masks=masks)


def test_adjacent_fields_part_where_digits_meet_letters(tmp_path):
    names = [f"Image_{patient}{eye}" for patient in ("01", "02", "113") for eye in "LR"]
    files(tmp_path, [f"{name}.png" for name in names], [f"{name}_1st.png" for name in names])
    study = clean(tmp_path, images="Image_{group}{eye}.png", masks="Image_{group}{eye}_{rater}.png")
    assert [case.group for case in study.cases] == ["01", "01", "02", "02", "113", "113"]


@pytest.mark.parametrize("name", ["0112", "p01L"])
def test_adjacent_fields_that_could_part_in_several_places_are_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"where \{group\} ends"):
        look(files(tmp_path, [f"a/{name}.png"], [f"b/{name}.png"]), images="a/{group}*.png", masks="b/{group}*.png")


def test_a_separator_that_occurs_twice_gets_a_warning(tmp_path):
    files(tmp_path, ["a/p_1_x.png"], ["b/p_1_x.png"])
    inspection = look(tmp_path, images="a/{group}_{case}.png", masks="b/{group}_{case}.png")
    assert ("ambiguous pattern", "", "") in found(inspection, "warning")
