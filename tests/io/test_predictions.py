"""Another model's outputs are matched to cases and read onto the image's grid, or refused."""

import json
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import nibabel
import nrrd
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from image_samples import OBLIQUE, ramp, save_itk, save_nifti, save_series
from nibabel.affines import from_matvec

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.inference.prediction_files import PredictionFiles, targets_of
from trustseg.io.predictions.match import Member, match_predictions
from trustseg.io.predictions.nnunet import find_settings
from trustseg.io.read import read_image
from trustseg.io.write import write_map, write_mask
from trustseg.study.cases import Structure
from trustseg.study.options import DataOptions

TWO, THREE = ("background", "organ"), ("background", "head", "tail")
CASES = [("a", ImageRef((Path("images/first_0000.nii.gz"),))), ("b", ImageRef((Path("images/second.png"),)))]
SAGITTAL = np.array([[0, 0, -2.0, 9], [-1, 0, 0, 4], [0, 1.5, 0, 7], [0, 0, 0, 1]])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(names, root="out"):
    """Make files. Pictures hold their own names, so that none is a copy of another."""
    for name in names.split():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(name if name.endswith(".png") else "")


def matched(*places, cases=CASES, structures=()):
    """Each member as "case structure file mask", with paths from out/."""
    return [
        " ".join(filter(None, (case, structure, *(path and path.as_posix()[4:] for path in (each.file, each.mask)))))
        for case, by_structure in match_predictions(places or ["out"], cases, structures).items()
        for structure, members in by_structure.items()
        for each in members
    ]


def softmax(count, *shape):
    weights = np.random.default_rng(0).random((count, *shape), dtype=np.float32) ** 3
    return weights / weights.sum(0)


def png(path, array):
    PIL.Image.fromarray(np.asarray(array, np.uint8)).save(path)
    return Path(path)


def npy(path, array):
    np.save(path, array)
    return Path(path)


def photo(shape=(6, 7)):
    return read_image(png("image.png", ramp(*shape)))


def scan(shape=(5, 6, 7), affine=OBLIQUE):
    return read_image(save_nifti("image.nii.gz", ramp(*shape), affine))


def read(file, image, classes=TWO, values=None, mask=None, structure=""):
    member = Member(Path(file), mask and Path(mask), find_settings(Path(file), "dataset.json"))
    return read_prediction([member], image, classes, values or range(len(classes)), structure)


def read_prediction(members, image, classes, values, structure=""):
    """Read one case as a folder of its own. With a `structure`, the study has a second one."""
    structures = [Structure(name, tuple(classes), tuple(values)) for name in ([structure, "x"] if structure else ["x"])]
    name, target = next(iter(targets_of(structures, DataOptions()).items()))
    files = PredictionFiles(("out",), {name: target}, {(image.source.paths, None): {"": members}})
    notes = []
    read = dict(files.settled({}).read(image, notes))
    models = read[name]
    return SimpleNamespace(
        mask=models[0].mask if len(models) == 1 else None,
        members=np.stack([each.as_probabilities(len(classes)) for each in models]),
        bare=all(each.probabilities is None for each in models),
        notes=notes,
    )


def describe(labels, reader=None):
    Path("dataset.json").write_text(json.dumps({"labels": labels}))
    if reader:
        Path("plans.json").write_text(json.dumps({"image_reader_writer": reader}))


def like_nnunet(probabilities, affine=OBLIQUE, reorient=False):
    """Write x.npz and x.nii.gz from (K, i, j, k), with the axes that ITK gives nnU-Net."""
    channels = [sitk.ReadImage(save_nifti("channel.nii.gz", each, affine)) for each in probabilities]
    channels = [sitk.DICOMOrient(each, "RAS") if reorient else each for each in channels]
    np.savez_compressed("x.npz", probabilities=np.stack([sitk.GetArrayFromImage(each) for each in channels]))
    save_nifti("x.nii.gz", probabilities.argmax(0).astype(np.uint8), affine)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("a.png second.tif other.png", ["a a.png", "b second.tif"]),
        ("first_0000.nii.gz", ["a first_0000.nii.gz"]),
        ("FIRST.nii.gz", ["a FIRST.nii.gz"]),
        ("first.nii.gz first.npz first.pkl dataset.json plans.json", ["a first.npz first.nii.gz"]),
        ("a.tif a.json b.json", ["a a.tif", "b b.json"]),
        ("a.hdr.gz a.img.gz", ["a a.hdr.gz"]),
        ("a_mask.png a_prob.tif", ["a a_prob.tif a_mask.png"]),
        ("masks/a.png probabilities/a.tif", ["a probabilities/a.tif masks/a.png"]),
        ("x/a.png x/b.png y/a.png y/b.png", ["a x/a.png", "a y/a.png", "b x/b.png", "b y/b.png"]),
        ("a.nii.gz dataset.json postprocessed/a.nii.gz", ["a a.nii.gz"]),
        (
            "fold_0/validation/a.mha fold_1/validation/b.mha fold_all/validation/a.mha crossval_results_folds_0/a.mha",
            ["a fold_0/validation/a.mha", "b fold_1/validation/b.mha"],
        ),
        (
            "review.csv report/a.png corrections/a/mask.png a/mask.dcm a/mask.nii.gz a/probability.nii.gz a/outer.dcm",
            ["a a/probability.nii.gz a/mask.nii.gz"],
        ),
    ],
)
def test_folders_are_matched(files, expected):
    touch(files)
    assert matched() == expected


@pytest.mark.parametrize("layout", ["a/{}.nii.gz", "{}/a.nii.gz", "a/{}/mask.png"])
def test_structures_are_matched_and_other_organs_left(layout):
    touch(" ".join(map(layout.format, ("Liver", "spleen", "aorta"))))
    expected = [f"a liver {layout.format('Liver')}", f"a spleen {layout.format('spleen')}"]
    assert matched(structures=("liver", "spleen")) == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{case}.nii.gz", ["a a.nii.gz"]),
        ("{case}.npz", ["a a.npz a.nii.gz"]),
        ("{case}.*", ["a a.npz a.nii.gz"]),
        ("{case}/{case}_{structure}.png", ["b left_eye b/b_left_eye.png"]),
        ("run*/{case}-out.png", ["b run1/b-out.png", "b run2/b-out.png"]),
    ],
)
def test_patterns_are_matched(pattern, expected):
    touch("a.nii.gz a.npz a.pkl b/b_left_eye.png b/a_left_eye.png run1/b-out.png run2/b-out.png")
    assert matched(f"out/{pattern}", structures=("eye", "left_eye")) == expected


def test_places_are_members_and_count_once():
    touch("x/a.png y/a.png")
    assert matched("out/y", "out/x", "out/y") == ["a y/a.png", "a x/a.png"]


def test_exact_spelling_comes_first():
    touch("A.png")
    assert matched(cases=[*CASES, ("A", ImageRef((Path("third.png"),)))]) == ["A A.png"]


def test_images_of_one_name_are_told_apart_by_their_folders_or_refused():
    cases = [(f"{patient}-scan", ImageRef((Path(patient, "scan.png"),))) for patient in ("p1", "p2")]
    touch("p1/scan.png p2/scan.png")
    assert matched(cases=cases) == ["p1-scan p1/scan.png", "p2-scan p2/scan.png"]
    assert matched(cases=cases[:1]) == ["p1-scan p1/scan.png"]
    touch("scan.png")
    with pytest.raises(InputError, match="'p1-scan', 'p2-scan'"):
        matched(cases=cases)


@pytest.mark.parametrize("folder", ["first_0000.nii.gz", "first_0000.nii"])
def test_a_folder_may_keep_its_images_ending(folder):
    touch(f"{folder}/liver.nii.gz")
    assert matched(structures=["liver"]) == [f"a liver {folder}/liver.nii.gz"]


@pytest.mark.parametrize("name", ["{}", "{}-ct"])
@pytest.mark.parametrize("images", ["out", "scans"])
@pytest.mark.parametrize("place", ["out", "out/{case}/segmentations/{structure}.nii.gz"])
def test_images_of_one_name_go_by_their_folders_and_other_patients_are_left(name, images, place):
    touch("s1/ct.nii.gz s2/ct.nii.gz s3/ct.nii.gz", images)
    touch("s1/segmentations/liver.nii.gz s2/segmentations/liver.nii.gz s3/segmentations/liver.nii.gz")
    cases = [(name.format(each), ImageRef((Path(images, each, "ct.nii.gz"),))) for each in ("s1", "s2")]
    expected = [f"{name.format(each)} liver {each}/segmentations/liver.nii.gz" for each in ("s1", "s2")]
    assert matched(place, cases=cases, structures=["liver"]) == expected


def test_a_folder_does_not_stand_for_an_image_with_a_name_of_its_own():
    touch("p1/later/liver.nii.gz")
    with pytest.raises(InputError, match="No file"):
        matched(cases=[("early", ImageRef((Path("p1/early.nii.gz"),)))], structures=["liver"])


@pytest.mark.parametrize("place", ["out", "out/{case}/{structure}.png"])
def test_a_folder_stands_for_its_only_image(place):
    touch("p1/ct.png p2/repeat.png p3/early.png p3/later.png", "scans")
    touch("p1/liver.png p2/liver.png p3/liver.png")
    cases = [(path.stem, ImageRef((path,))) for path in sorted(Path("scans").glob("*/*"))[:3]]
    assert matched(place, cases=cases, structures=["liver"]) == ["ct liver p1/liver.png", "repeat liver p2/liver.png"]


@pytest.mark.parametrize("model", ["", "unet/"])
@pytest.mark.parametrize("given", [["p1"], ["p1", "p2"], ["p1", "p4"]])
def test_other_patients_outputs_are_no_models_and_stand_in_for_nobody(model, given):
    scans = [f"p{number}/{visit}/ct.png" for number in (1, 2, 3, 4) for visit in ("early", "later")]
    touch(" ".join(scans), "scans")
    touch(" ".join(model + scan for scan in scans[:-2]))  # p4 has none
    cases = [(scan.replace("/", "-"), ImageRef((Path("scans", scan),))) for scan in scans if scan[:2] in given]
    expected = [f"{name} {model}{name.replace('-', '/')}" for name, _ in cases if not name.startswith("p4")]
    assert matched(cases=cases) == expected
    with pytest.raises(InputError, match="belong to other images"):
        matched(cases=[("ct", ImageRef((Path("scans", scans[-1]),)))])
    shutil.rmtree("scans/p3")  # whose outputs stay
    assert matched(cases=cases[:2]) == expected[:2]


@pytest.mark.parametrize(
    ("image", "output"), [("p2/anat/p2_T1w.png", "p1/anat/mask.png"), ("images/new.png", "images/old/mask.png")]
)
def test_a_folder_of_a_common_name_does_not_bring_another_scans_output(image, output):
    touch(image, "scans")
    touch(output)
    with pytest.raises(InputError, match="No file"):
        matched(cases=[("case", ImageRef((Path("scans", image),)))])


def test_a_failed_frame_does_not_get_the_next_patients_output_but_a_copy_gets_its_own():
    touch("p1/ed.png p1/es.png p2/ed.png p2/es.png", "scans")
    cases = [(name, ImageRef((Path(f"scans/p1/{name}.png"),))) for name in ("ed", "es")]
    touch("p2/ed.png p2/es.png")
    with pytest.raises(InputError, match="belong to other images"):
        matched(cases=cases)
    assert matched("out/p2", cases=cases) == ["ed p2/ed.png", "es p2/es.png"]  # as its fix says
    touch("p1/ed.png")
    assert matched(cases=cases) == ["ed p1/ed.png"]
    shutil.copy("scans/p1/es.png", "scans/p2")
    assert matched(cases=cases) == ["ed p1/ed.png", "es p2/es.png"]


def test_models_may_mirror_the_images_folders_to_different_depths():
    touch("x/scans/p1/ct.png y/p1/ct.png z/p2/ct.png")
    assert matched(cases=[("ct", ImageRef((Path("scans/p1/ct.png"),)))]) == ["ct x/scans/p1/ct.png", "ct y/p1/ct.png"]


def test_a_lone_file_is_a_mask_where_the_models_other_cases_have_both_kinds():
    touch("fold_0/validation/a.mha fold_0/validation/a.npz fold_1/validation/b.mha")
    touch("a.npy b.tif", "maps")
    assert match_predictions(["out"], CASES)["b"][""][0].lacks_probabilities
    assert match_predictions(["maps"], CASES)["b"][""][0].mask is None


def test_a_review_among_the_outputs_is_no_second_model():
    touch("review/.trustseg-files review/a/mask.png plot.png")
    assert matched() == ["a review/a/mask.png"]
    touch("a.png")
    assert matched() == ["a a.png"]


def test_a_pattern_finds_the_organs_that_a_folder_would():
    files = {
        "Left kidney": "kidney_left",
        "colon": "colon",
        "right rib 1": "rib_right_1",
        "sigmoid colon": "sigmoid_colon",
    }
    touch(" ".join(f"a_{name}.png" for name in (*files.values(), "kidney_right")))
    expected = [f"a {organ} a_{name}.png" for organ, name in files.items()]
    assert sorted(matched("out/{case}_{structure}.png", structures=list(files))) == expected


def test_an_image_is_not_its_own_prediction():
    touch("a.png a_pred.png")
    assert matched(cases=[("a", ImageRef((Path("out/a.png"),)))]) == ["a a_pred.png"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a.png a.tif", "Several files"),
        ("a.png first.png", "Several files"),
        ("a/cup/mask.png a/disc/mask.png", "Several files"),
        ("a/b.png", "any of the cases"),
        ("x/a.png x/b.png y/a.png", "b has 1 prediction"),
        ("fold_all/validation/a.png", "trained on"),
        ("other.png", "No file"),
        ("", "not a folder"),
    ],
)
def test_unclear_folders_are_refused(files, message):
    touch(files)
    with pytest.raises(InputError, match=message):
        matched()


@pytest.mark.parametrize("classes", [TWO, THREE])
@pytest.mark.parametrize(
    "make",
    [
        photo,
        scan,
        lambda: scan((5, 5, 5)),
        lambda: scan((6, 6, 1)),
        lambda: read_image(save_itk("image.nrrd", ramp(5, 6, 7))),
        lambda: read_image(save_itk("image.mha", ramp(6, 7))),
        lambda: read_image(save_itk("image.tif", ramp(5, 6, 7, dtype=np.uint8))),
        lambda: read_image(npy("image.npy", ramp(5, 6, 7))),
        lambda: read_image(save_series(Path("image"), ramp(5, 6, 6), range(5))),
    ],
)
def test_what_trustseg_writes_comes_back(make, classes):
    image, values, folder = make(), (0, 4, 9)[: len(classes)], Path("out/a")
    probabilities = softmax(len(classes), *image.geometry.shape)
    folder.mkdir(parents=True)
    write_mask(folder, "mask", probabilities.argmax(0).astype(np.uint8), image, classes, values)
    write_map(folder, "probability", probabilities[1] if classes == TWO else probabilities, image)
    predicted = read_prediction(match_predictions(["out"], CASES)["a"][""], image, classes, values)
    np.testing.assert_allclose(predicted.members[0], probabilities, atol=1e-6)
    np.testing.assert_array_equal(predicted.mask, probabilities.argmax(0))
    assert (predicted.members.dtype, predicted.mask.dtype, predicted.bare) == (np.float32, np.uint8, False)


@pytest.mark.parametrize(
    ("stored", "values"), [((0, 1), (0, 7)), ((0, 255), (0, 1)), ((0, 7), (0, 7)), ((0, 1, 2), (0, 5, 9))]
)
def test_masks_hold_values_or_indices_or_black_and_white(stored, values):
    mask = ramp(6, 7) % len(values)
    predicted = read(png("x.png", np.take(stored, mask)), photo(), THREE[: len(values)], values)
    np.testing.assert_array_equal(predicted.mask, mask)
    np.testing.assert_array_equal(predicted.members[0], np.moveaxis(np.eye(len(values))[mask], -1, 0))
    assert predicted.bare and not predicted.notes


def test_values_that_could_be_indices_are_the_studys():
    predicted = read(png("x.png", ramp(6, 7) % 2 * 2), photo(), THREE, (0, 2, 3))
    assert predicted.mask.max() == 1


@pytest.mark.parametrize(("name", "ink"), [("x.jpg", 255), ("x.png", (200, 30, 0))])
def test_blurred_and_coloured_masks_of_two_classes(name, ink):
    mask = np.hypot(*np.mgrid[-15:15, -15:17]) < 9
    np.testing.assert_array_equal(read(png(name, np.multiply.outer(mask, ink)), photo(mask.shape)).mask, mask)


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
def test_a_palette_that_starts_with_white_does_not_invert_a_mask(name):
    mask = ramp(6, 7) % 3 == 0
    picture = PIL.Image.fromarray((~mask).astype(np.uint8))
    picture.putpalette([255, 255, 255, 0, 0, 0])
    picture.save(name)
    np.testing.assert_array_equal(read(name, photo()).mask, mask)


def test_whole_floats_are_a_mask_and_faint_ones_are_not():
    mask = ramp(5, 6, 7) % 3
    predicted = read(save_nifti("x.nii.gz", mask.astype(float)), scan(), THREE)
    assert predicted.bare and (predicted.mask == mask).all()
    predicted = read(save_nifti("x.nii.gz", mask / 1000), scan())
    assert not predicted.bare and predicted.mask is None
    np.testing.assert_allclose(predicted.members[0, 1], mask / 1000, atol=1e-7)


def test_a_channel_for_each_class_may_be_a_mask():
    mask = ramp(6, 7) % 3
    predicted = read(npy("x.npy", np.eye(3, dtype=np.uint8)[mask]), photo(), THREE)
    assert predicted.bare and (predicted.mask == mask).all()


def test_segments_are_matched_by_name():
    image, mask = read_image(save_itk("image.nrrd", ramp(5, 6, 7))), ramp(5, 6, 7) % 4
    fields = {"Name": ("Tail", "head", "rib"), "LabelValue": "123", "Layer": "000"}
    header = {f"Segment{n}_{key}": each[n] for key, each in fields.items() for n in range(3)}
    nrrd.write("x.nrrd", mask.T, nrrd.read_header("image.nrrd") | header)
    predicted = read("x.nrrd", image, THREE)
    np.testing.assert_array_equal(predicted.mask, np.take([0, 2, 1, 0], mask))
    np.testing.assert_array_equal(read("x.nrrd", image, structure="rib").mask, mask == 3)
    with pytest.raises(InputError, match="don't match 'organ'"):
        read("x.nrrd", image)


def coarse_segments(kind):
    """Write two segments on a grid of 2 mm, and return the file, its labels and that grid's affine."""
    labels = np.zeros((5, 6, 7), np.uint8)
    labels[1:3, 1:4, 2:5], labels[4, 2:5, 1:3] = 1, 2
    if kind == "seg":
        fields = {"PixelSpacing": [2, 2], "SliceThickness": 2, "FrameOfReferenceUID": "1.2.9"}
        coarse = read_image(save_series(Path("coarse"), ramp(5, 6, 7), [0, 2, 4, 6, 8], **fields))
        return write_mask(Path(), "x", labels, coarse, THREE, (0, 1, 2)), labels, coarse.geometry.affine
    header = {"space": "left-posterior-superior", "space directions": 2 * np.eye(3), "space origin": [5, 6, 7]}
    header |= {"Segment0_Name": "head", "Segment0_LabelValue": "1", "Segment1_Name": "tail", "Segment1_LabelValue": "2"}
    nrrd.write("x.seg.nrrd", labels.T, header)
    return "x.seg.nrrd", labels, np.array([[0, 0, -2.0, -5], [0, -2, 0, -6], [2, 0, 0, 7], [0, 0, 0, 1]])


@pytest.mark.parametrize("kind", ["seg", "slicer"])
def test_segments_on_another_grid_are_placed_by_their_header(kind):
    file, labels, affine = coarse_segments(kind)
    halved = affine @ from_matvec(np.eye(3) / 2, [-0.25] * 3)
    predicted = read(file, read_image(save_nifti("fine.nii.gz", ramp(10, 12, 14), halved)), THREE)
    np.testing.assert_array_equal(predicted.mask, np.kron(labels, np.ones((2, 2, 2), np.uint8)))
    far = halved @ from_matvec(np.eye(3), [100, 100, 100])
    with pytest.raises(InputError):
        read(file, read_image(save_nifti("far.nii.gz", ramp(10, 12, 14), far)), THREE)


def test_a_seg_of_another_scan_is_not_resampled():
    file, _, _ = coarse_segments("seg")
    fields = {"PixelSpacing": [1, 1], "FrameOfReferenceUID": "1.2.8", "series": "1.2.4"}
    other = read_image(save_series(Path("other"), ramp(10, 12, 14), range(10), **fields))
    with pytest.raises(InputError, match="another frame of reference"):
        read(file, other, THREE)


@pytest.mark.parametrize("arrange", [lambda p: p, lambda p: p[1:], lambda p: np.moveaxis(p, 0, -1), lambda p: p[None]])
@pytest.mark.parametrize("name", ["x.npy", "x.tif"])
def test_channels_come_first_or_last_with_or_without_background(name, arrange):
    probabilities = softmax(3, 6, 7)
    save = np.save if name == "x.npy" else partial(tifffile.imwrite, photometric="minisblack")
    save(name, arrange(probabilities).astype(np.float16))
    members = read(name, photo(), THREE).members
    np.testing.assert_allclose(members[0], probabilities, atol=1e-3)
    np.testing.assert_allclose(members.sum(1), 1, atol=1e-6)


def test_probabilities_are_placed_by_their_position():
    probabilities = softmax(3, 5, 5, 5)
    nibabel.as_closest_canonical(nibabel.Nifti1Image(np.moveaxis(probabilities, 0, -1), SAGITTAL)).to_filename("x.nii")
    np.testing.assert_allclose(read("x.nii", scan((5, 5, 5), SAGITTAL), THREE).members[0], probabilities, atol=1e-6)


def test_members_may_be_masks_and_probabilities():
    probabilities, mask = softmax(2, 6, 7), ramp(6, 7) % 2
    members = [Member(npy("x.npy", probabilities)), Member(png("y.png", mask), model=1)]
    predicted = read_prediction(members, photo(), TWO, (0, 1))
    np.testing.assert_allclose(predicted.members[:, 1], [probabilities[1], mask], atol=1e-6)
    assert predicted.mask is None and not predicted.bare


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: npy("x.npy", softmax(2, 5, 6, 7)[1] * 12), "neither labels"),
        (lambda: npy("x.npy", np.where(ramp(5, 6, 7) % 2, 1, np.nan)), "NaN"),
        (lambda: npy("x.npy", softmax(3, 5, 6, 7)), "3 channel"),
        (lambda: npy("x.npy", softmax(3, 5, 6, 7)[1:]), "not to 1"),
        (lambda: npy("x.npy", softmax(2, 5, 6, 8)), "has the shape"),
        (lambda: npy("x.npy", np.array([{}])), "pickled"),
        (lambda: save_nifti("x.nii", softmax(2, 5, 6, 7)[1], np.eye(4)), "without a position"),
        (lambda: save_nifti("x.nii", softmax(2, 8, 8, 7)[1]), "8×8×7"),
        (lambda: save_nifti("x.nii", softmax(2, 5, 6, 7)[1], OBLIQUE @ from_matvec(np.eye(3), [9, 0, 0])), "not lie"),
        (lambda: "x.npz", "does not exist"),
    ],
)
def test_bad_files_are_refused_with_cause_and_fix(make, message):
    file = make()
    with pytest.raises(InputError, match=message) as caught:
        read(file, scan())
    assert str(file) in caught.value.cause and caught.value.fix


@pytest.mark.parametrize("name", ["x.png", "x.jpg"])
def test_grey_pictures_are_not_taken_for_masks(name):
    hill = 250 * np.exp(-(np.hypot(*np.mgrid[-15:15, -15:17]) ** 2) / 90)
    np.testing.assert_allclose(read(png(name, hill), photo(hill.shape)).members[0, 1], hill / 255, atol=0.03)


def test_a_file_without_names_does_not_stand_for_every_structure():
    for file in (png("x.png", ramp(6, 7) % 2), npy("x.npy", softmax(2, 6, 7))):
        with pytest.raises(InputError, match="which structure"):
            read(file, photo(), structure="cup")


@pytest.mark.parametrize("shape", [(5, 6, 7), (6, 6, 6)])
@pytest.mark.parametrize("reader", ["SimpleITKIO", "SimpleITKIOWithReorient"])
@pytest.mark.parametrize("kept", ["mask", "plans"])
def test_nnunet_axes_come_from_its_mask_or_its_plans(shape, reader, kept):
    probabilities = softmax(3, *shape)
    like_nnunet(probabilities, SAGITTAL, reorient="Reorient" in reader)
    describe({"background": 0, "one": 1, "two": 2, "ignore": 3}, reader if kept == "plans" else None)
    predicted = read("x.npz", scan(shape, SAGITTAL), THREE, mask="x.nii.gz" if kept == "mask" else None)
    np.testing.assert_allclose(predicted.members[0], probabilities, atol=1e-6)
    assert not predicted.notes


@pytest.mark.parametrize("key", ["probabilities", "softmax"])
def test_nnunet_pictures_have_one_slice(key):
    probabilities = softmax(2, 6, 6)
    np.savez("x.npz", **{key: probabilities[:, None]})
    np.testing.assert_allclose(read("x.npz", photo((6, 6))).members[0], probabilities, atol=1e-6)


def test_nnunet_on_a_converted_series_is_placed_by_its_mask():
    image = read_image(save_series(Path("series"), ramp(6, 6, 6), range(6)))
    probabilities = softmax(2, 6, 6, 6)
    like_nnunet(image.geometry.to_canonical(probabilities), image.geometry.canonical().affine)
    np.testing.assert_allclose(read("x.npz", image, mask="x.nii.gz").members[0], probabilities, atol=1e-6)
    with pytest.raises(InputError, match="no position"):
        read("x.npz", image)


def test_nnunet_labels_are_matched_by_name():
    probabilities = softmax(3, 5, 6, 7)
    like_nnunet(probabilities)
    describe({"background": 0, "Tail": 1, "Head": 2})
    predicted = read("x.npz", scan(), THREE, mask="x.nii.gz")
    np.testing.assert_allclose(predicted.members[0], probabilities[[0, 2, 1]], atol=1e-6)
    np.testing.assert_array_equal(predicted.mask, probabilities[[0, 2, 1]].argmax(0))
    alone = read("x.npz", scan(), mask="x.nii.gz", structure="head")
    np.testing.assert_allclose(alone.members[0, 1], probabilities[2], atol=1e-6)
    assert not read("x.npz", scan(), ("background", "head", "body")).members[0, 2].any()
    with pytest.raises(InputError, match="don't match"):
        read("x.npz", scan(), mask="x.nii.gz")


def test_nnunet_regions_are_structures():
    sigmoids = softmax(2, 5, 6, 7)[1] * np.float32([1, 0.7])[:, None, None, None]
    np.savez("x.npz", probabilities=sigmoids.transpose(0, 3, 2, 1))
    save_nifti("x.nii.gz", (sigmoids > 0.5).sum(0).astype(np.uint8))
    describe({"background": 0, "whole": [1, 2], "core": 2})
    for name, sigmoid in zip(("whole", "core"), sigmoids, strict=True):
        predicted = read("x.npz", scan(), mask="x.nii.gz", structure=name)
        np.testing.assert_allclose(predicted.members[0, 1], sigmoid, atol=1e-6)
        np.testing.assert_array_equal(predicted.mask, sigmoid > 0.5)
    with pytest.raises(InputError, match="overlapping regions"):
        read("x.npz", scan(), THREE)


def test_a_mask_may_be_cleaned_but_not_another():
    probabilities = softmax(2, 5, 6, 7)
    like_nnunet(probabilities)
    describe({"background": 0, "organ": 1}, "SimpleITKIO")
    cleaned = (probabilities[1] > 0.8).astype(np.uint8)
    predicted = read("x.npz", scan(), mask=save_nifti("x.nii.gz", cleaned))
    assert (predicted.mask == cleaned).all() and "differs" in predicted.notes[0]
    with pytest.raises(InputError, match="one run wrote both"):
        read("x.npz", scan(), mask=save_nifti("x.nii.gz", cleaned[::-1]))


def test_cropped_probabilities_are_refused():
    np.savez("x.npz", softmax=softmax(2, 7, 6, 4))
    with pytest.raises(InputError, match="4×6×7"):
        read("x.npz", scan())
