"""Edits, and the study that they make."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers
from image_samples import OBLIQUE, save_itk, save_nifti, save_series
from review_samples import BALL, EYE, painted, scan
from studies import save, write_rows

from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.read import read_mask
from trustseg.io.read import read_image
from trustseg.study.cases import Structure
from trustseg.study.checks.inspection import inspect
from trustseg.study.loading import load_case
from trustseg.study.options import DataOptions
from trustseg.worklist.changes import Change

VOLUMES = arrays(np.uint8, (2, 3, 4), elements=integers(0, 2))
SHAPE, MARK = (18, 22, 26), -50


def changed(answer):
    """The size of what an edit changed."""
    return sum(answer["effect"]["sizes"].values()) if answer["effect"] else 0


@given(VOLUMES, VOLUMES, VOLUMES)
def test_a_change_is_undone_only_where_nothing_was_drawn_over_it(before, after, later):
    change, labels = Change.decode(Change.between(before, after).encode()), before.copy()
    change.apply(labels)
    assert np.array_equal(labels, after) and change.size == np.count_nonzero(before != after)
    for axis in range(3):
        differs = np.moveaxis(before != after, axis, 0)
        assert np.array_equal(change.runs_by_plane(before.shape, axis) > 0, differs.any(axis=(1, 2)))
        assert np.array_equal(change.on_plane(before.shape, axis, 1), differs[1])
    expected = np.where(later == after, before, later)
    change.undone(later).apply(later)
    assert np.array_equal(later, expected)


def study_of(project):
    inspection = inspect(project.out / "corrections", DataOptions())
    assert not inspection.errors
    return inspection.study


def world_of(image, value):
    return sorted(
        image.TransformIndexToPhysicalPoint(index[::-1].tolist())
        for index in np.argwhere(sitk.GetArrayFromImage(image) == value)
    )


@pytest.mark.parametrize("name", ["v.nii.gz", "v.nrrd", "v.mha", "v"])
def test_a_stroke_is_saved_at_its_place_in_the_world(project, name):
    """The stroke covers voxels that are marked in the image, so another library can tell where it belongs."""
    volume = scan(0, SHAPE).astype(np.int16)
    volume[1, 2, 3:6] = volume[2, 20, 1] = MARK
    (path := project.root / "scans" / name).parent.mkdir(parents=True)
    if name == "v":
        save_series(path, volume, np.arange(len(volume)) * 2.5, ImageOrientationPatient=[0.8, 0.6, 0, -0.6, 0.8, 0])
    elif name == "v.nii.gz":
        save_nifti(path, volume, OBLIQUE[:, [2, 0, 1, 3]])
    else:
        save_itk(path, volume)
    project.predict(path)
    before, page = {file: file.read_bytes() for file in (project.out / "v").iterdir()}, project.page()
    image, model = page.volume("v", "image"), page.volume("v")
    assert np.array_equal(page.plane("v", "image", axis=2, index=5), image[:, :, 5])
    row = int(model.sum(axis=(0, 2)).argmax())
    assert np.array_equal(page.plane("v", axis=1, index=row), model[:, row]) and model.any()
    assert np.array_equal(page.volume("v", "probability") >= 128, model)
    page.edit("v", "runs", runs=[number for at in np.flatnonzero(image == MARK).tolist() for number in (at, 1, 1)])
    assert not page.decide("v")["saved"]
    assert page.wait().state("v")["saved"] and not page.state()["problems"]

    ending = ".nii.gz" if name == "v" else name[1:]
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if name == "v" else path
    saved, original = (sitk.ReadImage(project.out / part / f"mask{ending}") for part in ("corrections/ann/v", "v"))
    np.testing.assert_allclose(world_of(saved - original, 255), world_of(sitk.ReadImage(files), MARK), atol=1e-3)
    assert all(file.read_bytes() == content for file, content in before.items())
    study = study_of(project)
    loaded = load_case(study, study.cases[0])
    assert np.array_equal(loaded.image.geometry.to_display(loaded.drawn["ball"][0]), model | (image == MARK))
    if name == "v":
        segmentation = read_mask(MaskRef(project.out / "corrections/ann/v/mask.dcm"), read_image(path))
        assert np.array_equal(segmentation.array, loaded.drawn["ball"][0])


def test_an_object_is_removed_through_all_its_slices_and_comes_back(project):
    volume = np.zeros((6, 12, 12), np.uint8)
    volume[1:3, 1:3, 1:3] = volume[3, 3, 3] = volume[1:4, 1:3, 5:7] = volume[1, 3:6, 6] = volume[1, 5, 1:6] = 200
    project.predict(save(project.root / "v.nii.gz", volume))
    page = project.page()
    model = page.volume("v")
    shown = read_image(project.root / "v.nii.gz").geometry.to_display
    first = np.zeros(volume.shape, bool)
    first[1:3, 1:3, 1:3] = first[3, 3, 3] = True
    at = np.argwhere(shown(first))[0].tolist()
    removal = page.edit("v", "remove", at=at)
    assert changed(removal) == 9 and np.array_equal(page.volume("v"), model * ~shown(first))
    assert changed(page.edit("v", "remove", at=at)) == 0
    page = project.page()
    undo = page.edit("v", "undo", target=removal["id"])
    assert np.array_equal(page.volume("v"), model) and undo["corrected"] == []
    assert page.wait() and project.manifest() == {} and not list((project.out / "corrections").iterdir())
    assert changed(page.edit("v", "remove", at=at, axis=0)) == 4
    assert changed(page.edit("v", "undo", target=undo["id"])) == 5


def test_a_mask_can_start_from_a_threshold_or_a_plausible_outline(project):
    project.add("a").predict(structures=EYE)
    page = project.page()
    model, cup = page.plane("a"), page.plane("a", "probability", **{"class": 2})
    page.edit("a", "threshold", level=0.1, **{"class": 2})
    assert np.array_equal(page.plane("a") == 2, cup >= 26) and (page.plane("a") == 2).sum() > (model == 2).sum()
    page.edit("a", "threshold", level=0.1, **{"class": 1})
    assert np.array_equal(page.plane("a") == 1, page.plane("a", "probability", **{"class": 1}) >= 26)
    samples = [page.plane("a", "sample", sample=number) for number in range(8)]
    assert len({sample.tobytes() for sample in samples}) > 4
    page.edit("a", "sample", sample=3)
    assert np.array_equal(page.plane("a"), samples[3])
    page.edit("a", "reset", axis=2, index=20)
    assert np.array_equal(page.plane("a"), np.where(np.arange(40) == 20, model, samples[3]))
    assert page.edit("a", "reset")["corrected"] == []


def test_the_manifest_is_a_study_with_the_models_classes(project):
    project.add("a", "b", "c", "d")
    rows = [[name, "p1" if name in "ab" else name, f"scans/{name}.png"] for name in "abcd"]
    project.predict(write_rows(project.root / "new.csv", [["case", "patient", "image"], *rows]), structures=EYE)
    page = project.page()
    for case in "ab":
        page.paint(case, 0, 5, 2)
    page.decide("a"), page.decide("b"), page.decide("c"), page.decide("d", "correct"), page.wait()
    assert project.manifest() == {
        ("a", "ann", "disc"): "corrected",
        ("a", "ann", "spot"): "accepted",
        ("b", "ann", "disc"): "corrected",
        ("b", "ann", "spot"): "accepted",
        ("c", "ann", "disc"): "accepted",
        ("c", "ann", "spot"): "accepted",
    }
    study = study_of(project)
    assert study.structures == EYE and [case.group for case in study.cases] == ["p1", "p1", "c"]
    assert [rating.provenance for rating in study.cases[1].ratings] == ["corrected", "accepted"]
    assert np.array_equal(load_case(study, study.cases[0]).drawn["disc"][0], page.plane("a"))
    assert np.asarray(PIL.Image.open(project.out / "corrections/ann/a/disc/mask.png"))[0, :6].tolist() == [3] * 5 + [0]
    page.decide("c", None), page.wait()
    assert len(project.manifest()) == 4 and not (project.out / "corrections/ann/c").exists()


@pytest.mark.parametrize(
    "structure",
    [
        Structure("grey", ("background", "grey"), (0, 128)),
        Structure("tint", ("background", "#ff0000", "#00ff00"), (0, 1, 2)),
    ],
)
def test_pictures_of_any_values_are_read_back_as_the_models_classes(project, structure):
    project.add("a").predict(structures=(structure,))
    page = project.page()
    page.paint("a", 0, 5), page.decide("a"), page.wait()
    for wanted in (None, [structure]):
        study = inspect(project.out / "corrections", DataOptions(), structures=wanted).study
        assert study.structures == (structure,)
        assert np.array_equal(load_case(study, study.cases[0]).drawn[structure.name][0], page.plane("a"))


def test_a_manifest_that_someone_edited_is_kept(predicted):
    page = predicted.page()
    page.decide("a"), page.wait()
    manifest = predicted.out / "corrections" / "manifest.csv"
    manifest.write_bytes(edited := manifest.read_bytes().replace(b",ann,", b",Dr A,"))
    assert page.wait() and manifest.read_bytes() == edited
    page.decide("b"), page.wait()
    assert len(predicted.manifest()) == 2 and manifest.with_name("manifest.earlier.csv").read_bytes() == edited


def test_two_tabs_and_two_servers_lose_no_stroke(predicted):
    first, second = predicted.page(), predicted.page()
    model = first.plane("a")
    assert first.paint("a", 0, 3, id="once")["revision"] == 1
    assert second.paint("a", 2, 3)["revision"] == 2  # by which its page knows that it has missed an edit
    assert changed(first.edit("a", "undo", target="once")) == 3
    assert first.paint("a", 0, 3, id="once")["revision"] == 3  # sent again, as after a lost answer
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: (first, second)[at % 2].paint("a", at, 1), range(40, 64)))
    expected = painted(painted(model, 3, 2), 40, 24)
    assert np.array_equal(first.plane("a"), expected) and np.array_equal(second.plane("a"), expected)
    first.wait(), second.wait()
    assert [path.name for path in (predicted.out / "corrections/ann/a").iterdir()] == ["mask.png"]


def test_corrections_have_the_same_checksum_only_if_they_are_the_same_mask(predicted):
    ann, ben, cy = (predicted.page(name) for name in ("ann", "ben", "cy"))
    at_once = ann.paint("a", 1, 4)
    ben.paint("a", 3, 9), ben.paint("a", 0, 3), ben.paint("a", 5, 7, value=0)
    elsewhere = cy.edit("a", "runs", runs=[0, 2, 1, 4, 2, 1])  # of the same size and middle
    assert ben.paint("a", 0, 1, value=0)["checksum"] == at_once["checksum"] != elsewhere["checksum"]
    assert at_once["sizes"] == elsewhere["sizes"]


def test_a_stroke_that_was_not_written_is_not_shown_either(predicted, monkeypatch):
    page = predicted.page()
    page.paint("a", 0, 3)
    expected, journal = page.plane("a"), predicted.out / ".trustseg-review/reviewers/ann/a.jsonl"
    length = journal.stat().st_size

    def full(_):
        os.truncate(journal, length + 30)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "disk space" in page.paint("a", 5, 3, status=507)["error"]
    assert np.array_equal(page.plane("a"), expected)
    page.paint("a", 9, 1)
    assert np.array_equal(predicted.page().plane("a"), painted(expected, 9, 1))


def test_a_correction_outlives_a_new_model_but_not_a_new_image(predicted):
    page = predicted.page()
    page.paint("a", 0, 3), page.paint("b", 0, 3), page.decide("a"), page.wait()
    corrected, digest = page.plane("a"), page.state("a")["digest"]
    of_b = (predicted.out / "corrections/ann/b/mask.png").read_bytes()
    save(predicted.root / "scans/b.png", scan(99, (30, 30)))
    predicted.predict(level=100)
    assert page.state("a")["decision"] == "accepted" and page.state("a")["digest"] != digest
    page.paint("a", 7, 1, digest=digest)
    assert np.array_equal(page.plane("a"), painted(corrected, 7, 1))
    assert page.plane("a", "model").sum() > corrected.sum()
    assert page.state("b")["corrected"] == [] and predicted.manifest() == {("a", "ann", "ball"): "corrected"}
    assert (predicted.out / "corrections/ann/b/mask.earlier.png").read_bytes() == of_b
    page.paint("b", 0, 1), page.decide("a"), page.decide("b"), page.wait()
    assert len(study_of(predicted).cases) == 2 and study_of(predicted).structures == BALL


def test_a_colour_picture_comes_in_its_own_colours(project):
    colours = np.stack([scan(0), scan(1), scan(2)], axis=-1)
    project.predict(save(project.root / "c.png", colours))
    assert np.array_equal(project.page().plane("c", "image"), colours)


def test_another_models_mask_is_the_one_to_correct(project):
    given = np.zeros((32, 40), np.uint8)
    given[10:20, 12:24] = 1
    save(project.root / "given" / "a.png", given * 255)
    project.add("a").predict(predictions=[project.root / "given"])
    page = project.page()
    page.paint("a", 0, 3), page.decide("a"), page.wait()
    study = study_of(project)
    assert np.array_equal(load_case(study, study.cases[0]).drawn["ball"][0], painted(given, 0, 3))
