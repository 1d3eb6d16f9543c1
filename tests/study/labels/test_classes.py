import nrrd
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from study_samples import clean, found, look, manifest, masks_of, noise, save, square, study_of

from trustseg.arrays import IGNORE
from trustseg.errors import InputError
from trustseg.study.cases import Structure
from trustseg.study.options import DataOptions

DISC = np.hypot(*np.ogrid[-24:24, -24:24]) < 14
TWO = square(1, 2) + square(2, 8)


def one(root, mask, ending="png"):
    return study_of(root, {"x": {"a": mask}}, ending)


def test_raters_may_use_1_or_255_and_are_told(tmp_path):
    inspection = look(study_of(tmp_path, {"x": {"a": square(1), "b": square(255)}}))
    assert (masks_of(inspection.study) == square(1)).all()
    assert inspection.study.structures == (Structure("foreground", ("background", "foreground"), (0, 1)),)
    assert any("0 and 255" in problem.cause for problem in inspection.problems)


@pytest.mark.parametrize("ending", ["png", "jpg", "npy"])
def test_a_blurred_mask_stops_with_the_option_that_reads_it(tmp_path, ending):
    soft = gaussian_filter(DISC.astype(np.float32), 1)
    one(tmp_path, {"png": (soft * 255).astype(np.uint8), "jpg": DISC * np.uint8(255), "npy": soft}[ending], ending)
    with pytest.raises(InputError, match=r"--threshold 0\.5"):
        clean(tmp_path)
    assert np.count_nonzero(masks_of(clean(tmp_path, threshold=0.5))[0] != DISC) <= 8


def test_a_threshold_keeps_clean_masks_and_can_count_votes(tmp_path):
    study_of(tmp_path, {"x": {"a": square(1), "b": square(2), "c": square(1, 2) + square(3, 8)}})
    assert (masks_of(clean(tmp_path, threshold=0.5))[:2] == square(1)).all()
    inspection = look(tmp_path, threshold=2)
    assert masks_of(inspection.study).sum(axis=(1, 2)).tolist() == [0, 16, 16]
    assert [problem.rater for problem in inspection.problems if "counts as empty" in problem.cause] == ["a"]


def test_class_numbers_that_a_threshold_empties_get_a_warning_whose_fix_works(tmp_path):
    study_of(tmp_path, {"x": {"a": square(255), "b": square(1, 2) + square(2, 8)}})
    (warning,) = (problem for problem in look(tmp_path, threshold=0.5).problems if "counts as empty" in problem.cause)
    assert (warning.severity, warning.rater) == ("warning", "b") and "--threshold 1 " in warning.fix
    assert masks_of(clean(tmp_path, threshold=1)).sum(axis=(1, 2)).tolist() == [16, 32]


def test_jpeg_colours_go_to_the_nearest_in_the_label_map(tmp_path):
    truth = np.kron(np.array([[0, 1], [2, 0]]), np.ones((16, 16), int))
    one(tmp_path, np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], np.uint8)[truth], "jpg")
    assert (masks_of(clean(tmp_path, labels="artery=#FF0000, vein=#00ff00"))[0] == truth).all()


def test_an_inverted_mask_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="--labels 'background=255, foreground=0'"):
        clean(one(tmp_path, 255 - square()))
    assert (masks_of(clean(tmp_path, labels="background=255, foreground=0"))[0] == square(1)).all()
    assert (masks_of(clean(tmp_path, labels="background=0, foreground=255"))[0] == 1 - square(1)).all()


@pytest.mark.parametrize(
    ("mask", "labels", "wanted"),
    [
        (255 - square(127, side=8) - square(128), "background=255, disc=128, cup=0", square(1, side=8) + square(1)),
        (255 - np.dstack([square(0), square(), square()]), "background=255, spot=#ff0000", square(1)),
    ],
    ids=["greys", "colours"],
)
def test_a_white_ground_is_not_taken_for_a_class(tmp_path, mask, labels, wanted):
    with pytest.raises(InputError, match="background=255"):
        clean(one(tmp_path, mask))
    assert (masks_of(clean(tmp_path, labels=labels))[0] == wanted).all()


@pytest.mark.parametrize("labels", ["disc: 128+0; cup: 0", "disc: 128+0, background=255; cup: 0, background=255+128"])
def test_black_may_be_a_structure_of_its_own(tmp_path, labels):
    study = clean(one(tmp_path, 255 - square(127, side=8) - square(128)), labels=labels)
    assert (masks_of(study, structure="disc")[0] == square(1, side=8)).all()
    assert (masks_of(study, structure="cup")[0] == square(1)).all()


def test_an_ignored_white_frame_is_no_inversion(tmp_path):
    mask = np.pad(square(1)[1:-1, 1:-1], 1, constant_values=255)
    assert (masks_of(clean(one(tmp_path, mask), ignore=[255]))[0] == mask).all()


def test_255_amid_class_numbers_must_be_declared(tmp_path):
    with pytest.raises(InputError, match="--ignore 255"):
        clean(one(tmp_path, TWO + square(255, 13, 2)))
    assert (masks_of(clean(tmp_path, ignore=[255]))[0] == TWO + square(IGNORE, 13, 2)).all()
    assert (masks_of(clean(tmp_path, labels="1, 2, 255"))[0] == TWO + square(3, 13, 2)).all()


def test_a_value_cannot_be_both_a_class_and_ignored(tmp_path):
    assert found(look(one(tmp_path, TWO), labels="a=1, b=2", ignore=[2]), "error") == [("label map", "", "")]


def test_class_values_need_not_be_consecutive(tmp_path):
    study = clean(one(tmp_path, square(5, 2) + square(15, 8)))
    assert study.structures[0].values == (0, 5, 15)
    assert (masks_of(study)[0] == TWO).all()


def test_a_stray_value_is_ignored_unless_declared(tmp_path):
    study_of(tmp_path, {f"{n:02}": {"a": TWO + square(7 * (n == 0), 13, 2)} for n in range(50)})
    inspection = look(tmp_path)
    assert (found(inspection, "warning"), inspection.errors) == ([("undeclared label", "00", "a")], [])
    assert (masks_of(inspection.study)[0] == TWO + square(IGNORE, 13, 2)).all()
    assert inspection.study.options.ignore == (7,)
    assert (masks_of(clean(tmp_path, labels="a=1, b=2, rare=7"))[0] == TWO + square(3, 13, 2)).all()


def test_a_rare_finding_among_empty_masks_is_no_stray(tmp_path):
    study = clean(study_of(tmp_path, {f"{n:02}": {"a": square(255 * (n == 0))} for n in range(60)}))
    assert (masks_of(study)[0] == square(1)).all()


def test_two_grey_levels_make_overlapping_structures(tmp_path):
    study = clean(one(tmp_path, np.maximum(square(128, 2, 10), square(255))), labels="disc: 128+255; cup: 255")
    assert [structure.classes for structure in study.structures] == [("background", "disc"), ("background", "cup")]
    assert (masks_of(study, structure="disc")[0] == square(1, 2, 10)).all()
    assert (masks_of(study, structure="cup")[0] == square(1)).all()


def test_colours_and_renumbered_palettes_are_matched_by_colour(tmp_path):
    colours = np.array([[0, 0, 0], [0, 0, 255], [255, 0, 0]], np.uint8)
    drawn = {}
    for rater, order in (("a", [0, 1, 2]), ("b", [0, 2, 1])):
        drawn[rater] = Image.fromarray(np.array(order, np.uint8)[TWO])
        drawn[rater].putpalette(colours[order].tobytes())
    assert (masks_of(clean(study_of(tmp_path, {"x": drawn}))) == TWO).all()
    study = clean(study_of(tmp_path, {"x": {"c": colours[TWO]}}))
    assert study.structures[0].classes == ("background", "#0000ff", "#ff0000")
    assert (masks_of(study) == TWO).all()
    assert (masks_of(clean(tmp_path, structures=study.structures)) == TWO).all()


def test_a_models_classes_hold_even_if_only_some_occur(tmp_path):
    model = [Structure("foreground", ("background", "liver", "tumour"), (0, 5, 15))]
    assert (masks_of(clean(one(tmp_path, square(15)), structures=model))[0] == square(2)).all()
    assert (masks_of(clean(one(tmp_path, square(3)), structures=model, labels="Tumour=3"))[0] == square(2)).all()
    with pytest.raises(InputError, match="undeclared value 3"):
        clean(tmp_path, structures=model)
    with pytest.raises(InputError, match="no class 'cyst'"):
        clean(tmp_path, structures=model, labels="cyst=3")
    binary = [Structure("nodule", ("background", "nodule"), (0, 255))]
    assert (masks_of(clean(one(tmp_path, square(1)), structures=binary), structure="nodule")[0] == square(1)).all()
    assert not masks_of(clean(one(tmp_path, square(0)), structures=binary), structure="nodule").any()


def slicer_study(root, tumour):
    """Two raters whose files list, number and spell their segments differently."""
    grid = {"space": "right-anterior-superior", "space origin": np.zeros(3)}
    nrrd.write(str(root / "ct.nrrd"), noise("ct", (16, 16, 3)), grid | {"space directions": np.eye(3)})
    liver = square(1, 2, 6)
    for rater, segments in (("a", {"liver": liver, "tumour": tumour}), ("b", {"Tumour": tumour, "Liver": liver})):
        header = grid | {"kinds": ["list", *["domain"] * 3], "space directions": np.vstack([[np.nan] * 3, np.eye(3)])}
        for index, name in enumerate(segments):
            header |= {f"Segment{index}_{key}": v for key, v in (("Name", name), ("Layer", index), ("LabelValue", 1))}
        nrrd.write(str(root / f"{rater}.seg.nrrd"), np.stack(list(segments.values()))[..., None].repeat(3, -1), header)
    return manifest(root, "image,a,b", "ct.nrrd,a.seg.nrrd,b.seg.nrrd")


def test_segments_are_matched_by_name(tmp_path):
    study = clean(slicer_study(tmp_path, square(1, 10)))
    assert study.structures[0].classes == ("background", "liver", "tumour")
    assert (masks_of(study)[:, 1] == square(1, 2, 6) + square(2, 10)).all()


def test_overlapping_segments_become_structures(tmp_path):
    table = slicer_study(tmp_path, square(1, 6))
    trained = clean(table)
    for study in (trained, clean(table, structures=trained.structures)):
        assert (masks_of(study, structure="liver")[:, 1] == square(1, 2, 6)).all()
        assert (masks_of(study, structure="tumour")[:, 1] == square(1, 6)).all()
    nested = masks_of(clean(table, labels="liver, tumour"))
    assert (nested[:, 1] == np.maximum(square(1, 2, 6), square(2, 6))).all()


def test_too_many_classes_can_be_joined(tmp_path):
    objects = np.kron(np.arange(400, dtype=np.uint16).reshape(20, 20), np.ones((4, 4), np.uint16))
    save(tmp_path / "images/x.png", noise("x", objects.shape))
    save(tmp_path / "masks/x.png", objects)
    assert found(look(tmp_path), "error") == [("too many classes", "", "")]
    assert (masks_of(clean(tmp_path, labels="background=0, object=*"))[0] == (objects > 0)).all()


def test_options_round_trip_and_both_spellings_of_a_label_map_agree():
    options = DataOptions(labels="disc: rim=128, cup=250-252+#FF0000; other: 3", ignore=["255", -1], fill_gaps=True)
    assert DataOptions.model_validate_json(options.model_dump_json()) == options
    spelt_out = {"disc": {"rim": 128, "cup": [250, 251, 252, "#FF0000"]}, "other": {"other": 3}}
    assert (options.labels, options.ignore) == (DataOptions(labels=spelt_out).labels, (255, -1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": "a=1, b=1"}, "1 to both 'a' and 'b'"),
        ({"labels": {"artery": None}}, "quote colours"),
        ({"threshold": 0}, "above 0"),
        ({"raters": "some"}, "'raters' can't be 'some'"),
    ],
)
def test_bad_options_are_input_errors(options, cause):
    with pytest.raises(InputError, match=cause):
        DataOptions(**options)
