"""Masks that someone edited in 3D Slicer, ITK-SNAP or a paint program."""

import os
from itertools import permutations

import nibabel
import nrrd
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from image_samples import OBLIQUE, save_itk, save_nifti
from review_samples import EYE, THICK_SLICES, heart, in_file_order, painted, scan

from trustseg.study.checks.inspection import inspect
from trustseg.study.loading import load_case
from trustseg.study.options import DataOptions
from trustseg.worklist.folder import Worklist
from trustseg.worklist.reviews import Reviews, login_name

FILES = ("mask.png", "ball.png")


def save_over(path, start=0, length=0, mode="L"):
    """In grey or in colour, and without the palette."""
    values = painted(np.asarray(PIL.Image.open(path).convert("L")), start, length, 255)
    PIL.Image.fromarray(values).convert(mode).save(path)
    return path.read_bytes()


def segmentation(path, labels, like, names):
    """As Slicer saves one, cropped to what is drawn."""
    header, box = nrrd.read_header(str(like)), [slice(at.min(), at.max() + 1) for at in np.nonzero(labels.T)]
    fields = {key: header[key] for key in ("space", "space directions")}
    fields["space origin"] = (
        header["space origin"] + np.array([side.start for side in box]) @ header["space directions"]
    )
    for number, (value, name) in enumerate(names.items()):
        fields |= {f"Segment{number}_Name": name, f"Segment{number}_LabelValue": value, f"Segment{number}_Layer": 0}
    nrrd.write(str(path), labels.T[tuple(box)], fields)


def studied(project):
    study = inspect(project.out / "corrections", DataOptions()).study
    return {name: masks[0] for name, masks in load_case(study, study.cases[0]).drawn.items()}


def test_a_mask_that_was_saved_over_is_a_correction(predicted):
    page = predicted.page()
    model = page.plane("a")
    content = save_over(mask := predicted.out / "a/mask.png", 0, 4, "RGB")
    save_over(predicted.out / "b/mask.png")
    assert np.array_equal(page.wait().plane("a"), painted(model, 0, 4))
    assert predicted.manifest() == {("a", "ann", "ball"): "corrected"}
    page.paint("a", 8, 1), page.decide("a")
    predicted.predict(level=100)
    assert predicted.manifest() == {("a", "ann", "ball"): "corrected"} and mask.read_bytes() == content
    assert np.array_equal(studied(predicted)["ball"], painted(painted(model, 0, 4), 8, 1))
    save_over(mask)  # the same labels once more
    assert page.wait().plane("a")[0, 8] == 1
    of_the_page = (predicted.out / "corrections/ann/a/mask.png").read_bytes()
    save_over(mask, 20, 1)
    assert np.array_equal(page.wait().plane("a"), painted(painted(model, 0, 4), 20, 1))
    assert (predicted.out / "corrections/ann/a/mask.earlier.png").read_bytes() == of_the_page


def saved_as(project, place, length):
    """The model's mask of case a, with a stroke of this length, under another name."""
    (path := project.out / place).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(
        painted(np.asarray(PIL.Image.open(project.out / "a/mask.png").convert("L")), 0, length, 255)
    ).save(path)
    return path


@pytest.mark.parametrize("place", ["a/mask.tiff", "corrections/ann/a/Mask.TIF", "corrections/ann/a/scan a-label.bmp"])
def test_a_correction_may_have_another_name_and_format(predicted, place):
    page = predicted.page()
    model = page.plane("a")
    for length in (4, 6):
        content = saved_as(predicted, place, length).read_bytes()
        assert np.array_equal(page.wait().plane("a"), painted(model, 0, length))
    assert predicted.manifest() == {("a", "ann", "ball"): "corrected"}
    assert (predicted.out / place).read_bytes() == content


@pytest.mark.parametrize("place", ["a/mask_before.png", "corrections/ann/a/backup.png"])
def test_a_file_that_may_be_a_backup_is_named_and_replaces_no_correction(predicted, place, caplog):
    page = predicted.page()
    page.paint("a", 8, 1), page.decide("a"), page.wait()
    corrected = page.plane("a")
    saved_as(predicted, "a/mask_of_the_model.png", 0)
    path = saved_as(predicted, place, 4)
    assert np.array_equal(page.wait().plane("a"), corrected) and page.state("a")["saved"]
    assert f"{path} is not read" in caplog.text and "mask_of_the_model" not in caplog.text


@pytest.mark.parametrize("place", ["a/ball.png", "a/a_corrected.png", "corrections/ann/a/ball/mask.png"])
def test_a_mask_beside_the_place_for_it_is_named(predicted, place):
    saved_as(predicted, place, 4)
    assert f"{predicted.out / place} is not read there" in predicted.page().state()["problems"][0]


def test_a_case_stays_listed_when_its_mask_is_moved_to_the_corrections(predicted):
    save_over(mask := predicted.out / "a/mask.png", 0, 4)
    (folder := predicted.out / "corrections/ann/a").mkdir(parents=True)
    mask.rename(folder / mask.name)
    assert predicted.page().plane("a")[0, :5].tolist() == [1, 1, 1, 1, 0]
    assert predicted.manifest() == {("a", "ann", "ball"): "corrected"}


def test_a_file_that_was_set_aside_counts_once_it_is_put_back(predicted):
    page, mask = predicted.page(), saved_as(predicted, "corrections/ann/a/mask.png", 4)
    first = page.wait().plane("a")
    page.paint("a", 8, 1), page.decide("a"), page.wait()
    mask.with_name("mask.earlier.png").replace(mask)
    assert np.array_equal(page.wait().plane("a"), first)


def test_a_reviewer_is_spelt_as_their_folder_is(predicted):
    saved_as(predicted, "corrections/ann/a/mask.png", 4)
    page = predicted.page("Ann")
    page.decide("b"), page.wait()
    assert predicted.manifest() == {("a", "ann", "ball"): "corrected", ("b", "ann", "ball"): "accepted"}


def test_a_folder_in_other_capitals_makes_no_second_reviewer(predicted):
    page = predicted.page("Ann")
    saved_as(predicted, "corrections/ann/a/mask.png", 4)
    if not (right := predicted.out / "corrections/Ann").exists():  # as on a disk that tells capitals apart
        assert f"Move what it holds to {right / 'a'}" in page.wait().state()["problems"][0]
        right.with_name("ann").rename(right)
    assert not page.wait().state()["problems"] and predicted.manifest() == {("a", "Ann", "ball"): "corrected"}


def test_predict_takes_it_up_with_no_server(predicted, caplog):
    assert not {"corrections", "decisions.csv", ".trustseg-review"} & {path.name for path in predicted.out.iterdir()}
    save_over(predicted.out / "a/mask.png", 0, 4)
    result = predicted.predict(predicted.root)
    assert predicted.manifest() == {("a", login_name(), "ball"): "corrected"}
    assert f"filed under the reviewer '{login_name()}'" in caplog.text
    assert len(predicted.predict(predicted.root).rows) == len(result.rows) == 3  # a correction is no scan


def test_a_correction_that_was_edited_outside_is_never_replaced(predicted):
    page = predicted.page()
    page.paint("a", 0, 2), page.decide("b"), page.wait()
    mask, first = predicted.out / "corrections/ann/a/mask.png", page.plane("a")
    content = save_over(mask, 5, 2)
    save_over(predicted.out / "corrections/ann/b/mask.png")
    assert np.array_equal(page.wait().plane("a"), painted(first, 5, 2)) and page.state("a")["saved"]
    assert predicted.page() and mask.read_bytes() == content and predicted.manifest()["b", "ann", "ball"] == "accepted"
    page.paint("a", 10, 1)
    content = save_over(mask, 15, 1)  # before the stroke has reached the file
    page.wait()
    assert np.flatnonzero(studied(predicted)["ball"][0]).tolist() == [0, 1, 5, 6, 10, 15]
    assert mask.with_name("mask.earlier.png").read_bytes() == content


@pytest.fixture
def volume(project):
    project.root.mkdir()
    project.predict(save_itk(project.root / "v.nrrd", scan(0, (18, 22, 26))), structures=EYE)
    return project


def test_a_mask_from_itk_snap_keeps_its_classes(volume):
    image = sitk.ReadImage(mask := volume.out / "v/disc/mask.nrrd")
    image[1, 2, 3] = 9
    sitk.WriteImage(image, mask)
    page = volume.page()
    assert "holds 9, which is no class of disc" in page.state()["problems"][0] and not volume.manifest()
    image[1, 2, 3] = 3
    sitk.WriteImage(image, mask)
    assert not page.wait().state()["problems"]
    assert np.array_equal(np.take(EYE[0].values, studied(volume)["disc"]), sitk.GetArrayFromImage(image))


@pytest.mark.parametrize(
    ("folder", "names", "structure", "classes"),
    [
        ("disc", {1: "Cup", 2: "rim, outer"}, "disc", (0, 2, 1)),
        ("disc", {1: "Segment_7", 2: "Segment_3"}, "disc", (0, 1, 2)),
        ("spot", {1: "Segment_1", 2: "Segment_2"}, "spot", (0, 1, 1)),
        ("", {1: "cup", 2: "rim, outer"}, "disc", (0, 2, 1)),
    ],
)
def test_a_slicer_segmentation_beside_the_mask_is_a_correction(volume, folder, names, structure, classes):
    labels = np.zeros((18, 22, 26), np.uint8)
    labels[2:5, 3:9, 4:6], labels[6, 7, 8:12] = 1, 2
    segmentation(volume.out / "v" / folder / "Segmentation.seg.nrrd", labels, volume.root / "v.nrrd", names)
    assert not volume.page().state()["problems"] and volume.manifest() == {("v", "ann", structure): "corrected"}
    assert np.array_equal(studied(volume)[structure], np.take(classes, labels))


def correction(project, name, shown, table=""):
    (path := project.out / "corrections/ann/scan" / name).parent.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(in_file_order(shown), THICK_SLICES)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, f"<LabelTable>{table}</LabelTable>".encode()))
    image.to_filename(path)
    return path


def test_a_file_of_one_class_corrects_that_class_and_leaves_the_others(project):
    project.outline(model := heart())
    right = model.copy()
    right[:2][model[:2] == 2], right[:, :3, :3] = 3, 2  # a ring becomes ventricle, and a corner myocardium
    correction(project, "myocardium.nii.gz", right == 2), correction(project, "ventricle_left.nii.gz", right == 3)
    page = project.page()
    assert not page.wait().state()["problems"] and np.array_equal(project.corrected(), right)
    correction(project, "Right Ventricle.nii.gz", np.zeros_like(right))
    page.wait()
    assert np.array_equal(project.corrected(), np.where(right == 1, 0, right))


def test_a_class_that_is_saved_again_gives_back_what_it_took_and_keeps_a_stroke(project):
    project.outline(model := heart())
    correction(project, "myocardium.nii.gz", model >= 2)
    page = project.page().wait()
    assert not (project.corrected() == 3).any()
    correction(project, "myocardium.nii.gz", model == 2)
    assert np.array_equal(page.wait().plane("scan"), model[0])
    page.paint("scan", 0, 3, 2)
    correction(project, "myocardium.nii.gz", np.zeros_like(model))
    assert np.count_nonzero(page.wait().plane("scan") == 2) == 3


@pytest.mark.parametrize(("name", "label"), [("myocardium_fixed", 2), ("aorta", 9)])
def test_a_file_with_one_unnamed_mark_or_none_erases_nothing(project, name, label):
    project.outline(model := heart())
    path = correction(project, f"{name}.nii.gz", model == label)
    page = project.page()
    assert "would erase" in page.state()["problems"][0] and not project.manifest()
    path.rename(path.with_name("mask.nii.gz"))
    assert not page.wait().state()["problems"] and np.array_equal(project.corrected(), model == label)


@pytest.mark.parametrize(("file", "segment"), [("cup", "Cup"), ("cup", "Segment_7"), ("rim, outer", "cup")])
def test_a_single_segment_corrects_its_own_class(volume, file, segment):
    model = sitk.GetArrayFromImage(sitk.ReadImage(volume.out / "v/disc/mask.nrrd"))
    cup = model == 3
    cup[0, 0, :4] = True
    segmentation(volume.out / f"v/disc/{file}.seg.nrrd", np.uint8(cup), volume.root / "v.nrrd", {1: segment})
    assert not volume.page().state()["problems"] and (model == 7).any()
    assert np.array_equal(np.take(EYE[0].values, studied(volume)["disc"]), np.where(cup, 3, model))


@pytest.mark.parametrize(("segment", "words"), [("cup", "would erase rim, outer"), ("spot", "has a segment of spot")])
def test_a_segmentation_that_is_in_doubt_changes_nothing(volume, segment, words):
    labels = np.ones((18, 22, 26), np.uint8)
    segmentation(volume.out / "v/disc/Segmentation.seg.nrrd", labels, volume.root / "v.nrrd", {1: segment})
    assert words in volume.page().state()["problems"][0] and not volume.manifest()


@pytest.mark.parametrize("first", [1, 2])
def test_a_class_that_is_saved_again_leaves_its_neighbours_correction(project, first):
    project.outline(model := heart())
    right = np.where(model == 1, 0, model)
    right[:4][model[:4] == 1] = 1
    files = {1: ("right ventricle.nii.gz", right == 1), 2: ("myocardium.nii.gz", np.isin(model, (1, 2)))}
    page = project.page()
    for name, marks in (files[first], files[3 - first], ("myocardium.nii.gz", right == 2)):
        correction(project, name, marks), page.wait()
    assert np.array_equal(project.corrected(), right)


@pytest.mark.parametrize("places", list(permutations(["a/mask.png", *(f"corrections/ann/a/{one}" for one in FILES)])))
def test_the_newest_file_counts_and_goes_to_the_only_reviewer(predicted, places):
    model = np.asarray(PIL.Image.open(predicted.out / "a/mask.png").convert("L"))
    for age, place in enumerate(places):
        (path := predicted.out / place).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(last := painted(model, 3 * age, 2, 255)).save(path)
        os.utime(path, (1e9 + age, 1e9 + age))
    Reviews(Worklist(predicted.out)).sync()
    assert np.array_equal(studied(predicted)["ball"], last > 0)
    assert predicted.manifest() == {("a", "ann", "ball"): "corrected"}


@pytest.mark.parametrize("place", ["a.png", "ann/a.png", "a/mask.png", "ann/no case/mask.png"])
def test_a_mask_that_is_in_no_cases_folder_is_named(predicted, place):
    saved_as(predicted, f"corrections/{place}", 4)
    assert "is no case's folder" in predicted.page().state()["problems"][0]


def test_a_class_file_says_nothing_of_what_a_later_mask_changed(project):
    project.outline(model := heart())
    page, right = project.page(), model.copy()
    right[:4] = 0
    files = [("left ventricle", model == 3), ("mask", right), ("myocardium", model > 1), ("myocardium", right == 2)]
    for name, labels in files:
        correction(project, f"{name}.nii.gz", labels), page.wait()
    assert np.array_equal(project.corrected(), right)


@pytest.mark.parametrize("keeps_times", [False, True])
@pytest.mark.parametrize("sync_each", [False, True])
def test_what_is_erased_does_not_go_back_to_a_class_whose_own_file_has_dropped_it(project, sync_each, keeps_times):
    project.outline(model := heart())
    reviews = Reviews(Worklist(project.out))
    patch = np.zeros(model.shape, bool)
    patch[:, 2:5, 2:5] = True
    files = [("mask", np.where(patch, 3, model)), ("myocardium", (model == 2) | patch), ("left ventricle", model == 3)]
    for number, (name, labels) in enumerate([*files, ("myocardium", model == 2)]):
        path = correction(project, f"{name}.nii.gz", labels.astype(np.uint8))
        os.utime(path, (1e9 + number, 1e9 + number) if keeps_times else None)
        if sync_each or number >= 2:
            reviews.sync()
    assert np.array_equal(project.page().volume("scan"), model)


def test_a_segment_beside_the_models_mask_says_nothing_of_what_a_later_one_changed(volume):
    model = sitk.GetArrayFromImage(sitk.ReadImage(volume.out / "v/disc/mask.nrrd"))
    rim, cup = model == 7, model == 3
    wider = rim.copy()
    wider[0, 0, :4] = True
    page, names = volume.page(), {1: "rim, outer", 2: "cup"}
    files = [("rim, outer", rim), ("Segmentation", wider + 2 * cup), ("cup", cup | wider), ("cup", cup)]
    for name, labels in files:
        segments = names if name == "Segmentation" else {1: name}
        segmentation(volume.out / f"v/disc/{name}.seg.nrrd", np.uint8(labels), volume.root / "v.nrrd", segments)
        assert not page.wait().state()["problems"]
    assert np.array_equal(studied(volume)["disc"], wider + 2 * cup)


def test_every_line_of_a_journal_says_when_it_was_written(predicted):
    page = predicted.page()
    for row in range(5):
        page.paint("a", row, 2)
    lines = (predicted.out / ".trustseg-review/reviewers/ann/a.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) > 5 and all('"time": "20' in line for line in lines)


def test_a_correction_with_its_voxels_in_another_order_is_saved_in_the_images(project):
    project.outline(model := heart())
    path = correction(project, "mask.nii.gz", right := np.roll(model, 1, axis=2))
    nibabel.load(path).as_reoriented([[0, -1], [1, 1], [2, 1]]).to_filename(path)
    assert not project.page().wait().state()["problems"] and np.array_equal(project.corrected(), right)


def test_of_several_files_only_one_that_is_named_after_the_structure_is_read(predicted):
    model = (page := predicted.page()).plane("a")
    saved_as(predicted, "corrections/ann/a/aorta.png", 2), saved_as(predicted, "corrections/ann/a/backup.png", 3)
    assert len(page.wait().state()["problems"]) == 2 and not predicted.manifest()
    saved_as(predicted, "corrections/ann/a/Ball.png", 4)
    assert np.array_equal(page.wait().plane("a"), painted(model, 0, 4))


@pytest.mark.parametrize(("place", "words"), [("mask.nrrd", "in its folder"), ("spot/mask.mhd", "another file")])
def test_a_correction_that_can_not_be_followed_is_named(volume, place, words):
    (path := volume.out / "corrections/ann/v" / place).parent.mkdir(parents=True)
    sitk.WriteImage(sitk.ReadImage(volume.out / "v/spot/mask.nrrd"), path)
    assert words in volume.page().state()["problems"][0]


@pytest.mark.parametrize(
    ("names", "values"), [("ventricle_left myocardium ventricle_right", (0, 3, 2, 1)), ("RV myocardium LV", range(4))]
)
def test_a_corrections_own_table_of_labels_counts(project, names, values):
    project.outline(model := heart())
    right = np.roll(model, 1, axis=1)
    table = "".join(f'<Label Key="{value}">{name}</Label>' for value, name in enumerate(names.split(), 1))
    correction(project, "mask.nii.gz", np.take(values, right), table)
    assert not project.page().wait().state()["problems"] and np.array_equal(project.corrected(), right)


def save_as_itk_snap(folder, image, labels):
    """ITK-SNAP writes labels of 16 bits through ITK, on the image's grid as ITK read it."""
    mask = sitk.GetImageFromArray(labels.astype(np.uint16))
    mask.CopyInformation(image)
    sitk.WriteImage(mask, folder / "mask.nii.gz")


def save_as_slicer(folder, image, labels):
    """Slicer writes the whole grid in LPS. Segments that overlap lie in layers along a first axis, each as value 1."""
    steps = np.reshape(image.GetDirection(), (3, 3)).T * np.c_[list(image.GetSpacing())]
    fields = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full(3, np.nan), steps]),
        "kinds": ["list", "domain", "domain", "domain"],
        "space origin": image.GetOrigin(),
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    extent = " ".join(f"0 {side - 1}" for side in image.GetSize())
    for layer, name in enumerate(("rim, outer", "cup")):
        segment = {"ID": f"Segment_{layer + 1}", "Name": name, "Layer": layer, "LabelValue": 1, "Extent": extent}
        segment |= {"Color": "0.5 0.68 0.5", "NameAutoGenerated": 0, "Tags": "Segmentation.Status:inprogress|"}
        fields |= {f"Segment{layer}_{key}": value for key, value in segment.items()}
    layers = np.stack([labels.T > 0, labels.T == 3]).astype(np.uint8)
    nrrd.write(str(folder / "Segmentation.seg.nrrd"), layers, fields)


@pytest.mark.parametrize("program", [save_as_itk_snap, save_as_slicer])
def test_an_oblique_niftis_mask_comes_back_where_it_was_drawn(project, program):
    project.root.mkdir()
    save_nifti(path := project.root / "v.nii.gz", scan(0, (18, 22, 26)), OBLIQUE)
    project.predict(path, structures=EYE)
    image = sitk.ReadImage(path)
    labels = np.zeros(image.GetSize()[::-1], np.uint8)
    labels[2:6, 3:9, 4:8], labels[3, 4:6, 5] = 7, 3
    program(project.out / "v/disc", image, labels)
    state = project.page().state()
    assert not state["problems"]
    voxel = np.prod(image.GetSpacing())
    assert state["cases"]["v"]["sizes"][:2] == pytest.approx([94 * voxel, 2 * voxel], rel=1e-4)
    written = sitk.ReadImage(project.out / "corrections/ann/v/disc/mask.nii.gz")
    assert np.array_equal(sitk.GetArrayFromImage(written), labels)
