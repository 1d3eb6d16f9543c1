"""Whole folders of another model's outputs, as their makers write them, are read rightly or stopped with a fix."""

import contextlib
import itertools
import json
import logging
import re
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage, special

import trustseg
from trustseg.errors import InputError
from trustseg.io.read import read_image
from trustseg.runtime.progress import silent
from trustseg.workflows.rated_cases import ModelOrPredictions, reading_outputs

AFFINE = np.array([[-0.8, 0, 0, 90], [0, 0.8, 0, -70], [0, 0, 2.5, -300], [0, 0, 0, 1]])
NAMES = "liver=1, left kidney=2"
CASES = range(4)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, array, affine=AFFINE, names=None, **header):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".gz":
        image = nibabel.Nifti1Image(array, affine, **header)
        if names:
            rows = "".join(f'<Label Key="{key}" Alpha="1"><![CDATA[{name}]]></Label>\n' for key, name in names.items())
            table = f"<CaretExtension><VolumeInformation><LabelTable>{rows}</LabelTable></VolumeInformation>"
            image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, f"{table}</CaretExtension>".encode()))
        image.to_filename(path)
    elif path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, array, photometric="minisblack")
    else:
        Image.fromarray(array).save(path)


def organs(case, values=(0, 1, 2), dtype=np.uint8):
    mask = np.zeros((28, 24, 10), np.uint8)
    mask[2 : 12 + 2 * (case % 2), 4:14, 2:8] = 1
    mask[18:26, 8 : 18 + 2 * (case // 2), 4:8] = 2
    return np.take(values, mask).astype(dtype)


def depth(case):
    rows, columns = np.mgrid[:48, :64]
    return 9.3 + case - np.hypot(rows - 20 - case, columns - 28)


def study(draw, ending="nii.gz"):
    for case in CASES:
        mask = draw(case).astype(np.uint8)
        save(f"study/images/c{case}.{ending}", np.random.default_rng(case).integers(0, 99, mask.shape, np.uint8))
        save(f"study/masks/c{case}.{ending}", mask)


def discs():
    study(lambda case: 255 * (depth(case) > 0), "png")


def outputs(make, name="c{}.nii.gz", folder="out", **options):
    for case in CASES:
        save(f"{folder}/{name.format(case)}", make(case), **options)


def opened(model=Path("out"), **reading):
    given = ModelOrPredictions.open(model, (), None)
    return given.on_study(given.study(Path("study"), reading, None, silent), None)


def read(model=Path("out"), **reading):
    """Each case's maps of the first structure."""
    model, cases = opened(model, **reading)
    maps = model.source.maps(read_image(case.image) for case in cases.cases)
    return [next(iter(case.structures.values())) for case in maps]


def assert_masks(maps, expected):
    for case, found in zip(CASES, maps, strict=True):
        np.testing.assert_array_equal(found.mask, expected(case))


def follow_the_fix(words, **reading):
    with pytest.raises(InputError, match=words) as caught:
        read(**reading)
    path, labels = re.search(r"save this as (\S+): (.*)", caught.value.fix).groups()
    Path(path).write_text(json.dumps(json.loads(labels)))
    return read(**reading)


@pytest.mark.parametrize(
    ("labels", "stored", "classes"),
    [
        ("both=1+4", (0, 1, 4), (0, 1, 1)),
        ("b=4, a=1", (0, 1, 4), (0, 2, 1)),
        ("b=4, a=1", (0, 1, 2), (0, 2, 1)),  # renumbered without gaps, as for nnU-Net
        ("b=4, a=1", (0, 2, 1), (0, 2, 1)),  # class indices
        ("a=1, b=4", (0, 128, 255), (0, 1, 2)),  # spread over the grey levels
        ("b=4, background=*", (0, 1, 4), (0, 0, 1)),
        ("b=4, background=*", (0, 1, 0), (0, 0, 0)),  # a model that missed it
        ("b=4, background=*", (0, 0, 1), (0, 0, 1)),  # a model of that class alone
        ("b=4, background=*", (0, 0, 255), (0, 0, 1)),
        ("core: 4; whole: 1+4", (0, 1, 4), (0, 0, 1)),
    ],
)
def test_values_are_read_through_the_codebook(labels, stored, classes):
    study(lambda case: organs(case, (0, 1, 4)))
    outputs(lambda case: organs(case, stored))
    assert_masks(read(labels=labels), lambda case: organs(case, classes))


def test_a_file_that_lacks_a_class_is_read_like_the_rest_of_its_folder():
    study(lambda case: organs(case, (0, 2, 3)))
    outputs(lambda case: organs(case, (0, case > 0, 2)))
    assert_masks(read(), lambda case: organs(case, (0, case > 0, 2)))


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_a_file_for_each_organ(as_probabilities):
    study(organs)
    for case in CASES:
        for value, name in {1: "Liver", 2: "kidney_left", 9: "brain"}.items():
            marks = organs(case) == value
            if value == 9 or ((case, value) != (1, 2) and case != 3):
                array = marks * np.float32(0.8) if as_probabilities else marks.astype(np.uint8)
                save(f"out/c{case}/{name}.nii.gz", array)
    maps = read(labels=NAMES)
    assert_masks(maps, lambda case: organs(case, (0, case != 3, 2 * (case in (0, 2)))))
    assert (maps[0].probability is not None) == as_probabilities
    assert_masks(read(labels="liver: 1; left kidney: 2"), lambda case: organs(case, (0, case != 3, 0)))


def test_names_in_the_header_beat_values_and_a_class_that_they_lack_is_empty(caplog):
    study(organs)
    outputs(lambda case: organs(case, (0, 5, 1)), names={1: "kidney_left", 2: "aorta", 5: "liver"})
    assert_masks(read(labels=NAMES), organs)
    outputs(lambda case: organs(case, (0, 5, 0)), names={1: "aorta", 2: "brain", 5: "liver"})
    assert_masks(read(labels=NAMES), lambda case: organs(case, (0, 1, 0)))
    assert "is named 'left kidney'" in caplog.text


def test_a_structure_that_the_header_lacks_is_empty_and_unknown_names_are_not_read_by_value():
    study(organs)
    outputs(lambda case: organs(case, (0, 0, 1)), names={1: "spleen", 2: "aorta", 7: "brain"})
    assert not read(labels="liver: 1; spleen: 2")[0].mask.any()
    with pytest.raises(InputError, match="don't match 'liver', 'tumour'"):
        read(labels="liver=1, tumour=2")


def test_one_organ_among_several_is_not_taken_for_numbered_objects():
    study(lambda case: organs(case, (0, 1, 0)))
    outputs(lambda case: organs(case, (0, 5, 1)))
    assert_masks(follow_the_fix("renumbered"), lambda case: organs(case, (0, 1, 0)))


def test_nested_labels_are_not_grey_levels_and_few_grey_levels_are_not_labels():
    def rings(case):
        return np.digitize(depth(case), [-4, -2, 0, 2, 4]).astype(np.uint8)

    study(rings, "png")
    outputs(rings, "c{}.png")
    assert_masks(read(labels="ring=3, background=*"), lambda case: rings(case) == 3)
    outputs(lambda case: np.uint8([0, 0, 60, 180, 255, 255])[rings(case)], "c{}.png")
    assert_masks(read(labels="disc=3-5, background=0-2"), lambda case: rings(case) >= 3)


def test_organs_that_the_study_lacks_are_background():
    study(lambda case: organs(case, (0, 1, 0)))
    outputs(organs)
    assert_masks(read(), lambda case: organs(case, (0, 1, 0)))


@pytest.mark.parametrize("side", [1, 2, 4])
def test_numbered_objects(side):
    cells = np.kron(np.kron(np.ones((18, 18)), [[0, 0], [0, 1]]), np.ones((side, side))) > 0
    study(lambda case: cells, "png")
    outputs(lambda case: (ndimage.label(cells)[0] * (case > 0)).astype(np.uint16), "c{}.png")
    maps = read()
    assert_masks(maps, lambda case: cells * (case > 0))
    assert maps[1].probability is None


def test_labels_that_were_scaled_into_8_bits():
    study(lambda case: organs(case, (0, 1, 12)))
    outputs(lambda case: organs(case, (0, 1, 12), float), dtype=np.uint8)
    assert_masks(read(), organs)


def two_channels(case):
    return np.stack([-depth(case), depth(case)]).astype(np.float32) / 2


def grey(case, top=255, dtype=np.uint8):
    return np.rint(special.expit(depth(case)) * top).astype(dtype)


PROBABILITIES = {
    "8 bits": ("png", grey),
    "16 bits": ("png", lambda case: grey(case, 65535, np.uint16)),
    "8 bits in colour": ("png", lambda case: np.stack([grey(case)] * 3, -1)),
    "8 bits in two channels": ("tif", lambda case: np.stack([255 - grey(case), grey(case)], -1)),
    "per cent": ("npy", lambda case: 100 * special.expit(depth(case))),
    "one logit": ("tif", lambda case: depth(case).astype(np.float32)),
    "logits first": ("npy", lambda case: two_channels(case) + 3),
    "logits last": ("npy", lambda case: np.moveaxis(two_channels(case), 0, -1)),
    "log softmax": ("npy", lambda case: special.log_softmax(two_channels(case), 0)),
}


@pytest.mark.parametrize("kind", PROBABILITIES)
def test_probabilities_and_logits_from_files_and_from_a_function(kind):
    discs()
    ending, make = PROBABILITIES[kind]
    outputs(make, f"c{{}}.{ending}")
    cases = {read_image(f"study/images/c{case}.png").array.sum(): case for case in CASES}
    for maps in (read(), read(lambda image: make(cases[image.sum()]))):
        for case in CASES:
            np.testing.assert_allclose(maps[case].probability[1], special.expit(depth(case)), atol=0.003)


def test_saturated_and_faint_files_are_probabilities_like_the_rest(caplog):
    discs()
    arrays = [grey(0), np.uint8(255) * (depth(1) > 0), (depth(2) > 0).astype(np.uint8), grey(3, 0)]
    outputs(arrays.__getitem__, "c{}.png")
    with caplog.at_level(logging.INFO):
        maps = read()
    np.testing.assert_allclose([each.probability[1] for each in maps], np.divide(arrays, 255), atol=1e-6)
    assert caplog.text.count("probabilities from 0 to 255") == 1


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_outputs_on_another_grid_are_resampled(as_probabilities):
    study(organs)
    coarse = AFFINE @ [[-2, 0, 0, 26.5], [0, 2, 0, 2.5], [0, 0, 2, 0.5], [0, 0, 0, 1]]  # flipped and cropped too

    def make(case):
        mask = organs(case)[26::-2, 2::2, ::2]
        return 0.05 + 0.85 * np.eye(3, dtype=np.float32)[mask] if as_probabilities else mask

    outputs(make, affine=coarse)
    for case, maps in zip(CASES, read(), strict=True):
        assert np.mean(maps.mask != organs(case)) <= (0.01 if as_probabilities else 0)


@pytest.mark.parametrize("stored", [(0, 2, 1), (0, 7, 5), (1, 2, 3)])
def test_another_numbering_stops_with_a_fix_that_works(stored):
    study(organs)
    outputs(lambda case: organs(case, stored), "c{}/mask.nii.gz")
    assert_masks(follow_the_fix("swapped or renumbered", labels=NAMES), organs)


def test_swapped_structures_stop_with_a_fix_that_works():
    study(organs)
    outputs(lambda case: organs(case, (0, 5, 6)))
    assert_masks(follow_the_fix("renumbered", labels="a: 1; b: 2"), lambda case: organs(case, (0, 1, 0)))


@pytest.mark.parametrize(
    ("ending", "make"),
    [
        ("png", lambda case: np.uint8(255) * (depth(case) <= 0)),
        ("png", lambda case: 255 - grey(case)),
        ("npy", lambda case: special.softmax(two_channels(case), 0)[::-1]),
        ("npy", lambda case: two_channels(case)[::-1]),
    ],
)
def test_inverted_outputs_stop_with_a_fix_that_works(ending, make):
    discs()
    outputs(make, f"c{{}}.{ending}")
    assert_masks(follow_the_fix("inverted"), lambda case: depth(case) > 0)


def test_a_stray_value_does_not_change_how_a_folder_is_read():
    study(lambda case: organs(case, (0, 5, 9)))
    outputs(lambda case: organs(case, (0, 1, 2 if case else 7)))
    assert_masks(read(), lambda case: organs(case, (0, 1, 2 if case else 0)))


@pytest.mark.usefixtures("few_repeats")
def test_a_checker_of_8_bits_reads_a_saturated_or_faint_batch_so_too_and_refuses_masks():
    discs()
    outputs(grey, "c{}.png")
    trustseg.calibrate("out", "study", "checker")
    image = read_image("study/images/c0.png")

    def predicted(array):
        save("new/c0.png", array.astype(np.uint8))
        checker = reading_outputs(trustseg.load("checker"), ["new"], [("c0", image.source)])
        return next(checker.source.maps([image])).structures["foreground"].probability[1]

    for array in (255 * (depth(0) > 0), grey(0, 100), 3 * (depth(0) > 0)):
        np.testing.assert_allclose(predicted(array), array / 255, atol=1e-6)
    with pytest.raises(InputError, match="bare mask"):
        predicted(depth(0) > 0)


@pytest.mark.usefixtures("few_repeats")
def test_one_interpolated_mask_in_a_small_batch_fails_alone():
    study(organs)
    outputs(organs)
    trustseg.calibrate("out", "study", "checker")
    outputs(lambda case: organs(case) if case else ndimage.gaussian_filter(organs(0, dtype=float), 1), folder="new")
    result = trustseg.predict("checker", "study/images", "review", predictions="new")
    assert [row["case"] for row in result.failures] == ["c0"]
    assert sorted(row["case"] for row in result.rows) == ["c1", "c2", "c3"]


def test_a_few_broken_cases_stop_nothing_and_all_broken_ones_are_named(caplog):
    study(organs)
    outputs(lambda case: organs(case, (0, 2, 1) if case == 0 else (0, 1, 2)))
    assert len(read()) == 4 and "hardly meet" not in caplog.text
    outputs(lambda case: organs(case, (0, 1, 0)))
    assert len(read()) == 4 and "hardly meet the raters' 'class 2'" in caplog.text


@pytest.mark.usefixtures("few_repeats")
@pytest.mark.parametrize(
    ("rated", "new", "expected"),
    [
        (lambda case: organs(case, (0, 2, 1)), lambda case: organs(case, (0, 2, 0)), (0, 1, 0)),
        (lambda case: np.eye(3)[organs(case, (1, 2, 0))] * 9 - 4.5,) * 2 + ((0, 1, 2),),
    ],
)
def test_a_checker_reads_new_outputs_as_it_was_calibrated_to(rated, new, expected):
    study(organs)
    outputs(rated)
    follow_the_fix("swapped", labels=NAMES)
    trustseg.calibrate("out", "study", "checker", labels=NAMES)
    outputs(new, folder="new")
    images = [read_image(f"study/images/c{case}.nii.gz") for case in CASES]
    checker = reading_outputs(trustseg.load("checker"), ["new"], [(f"c{n}", images[n].source) for n in CASES])
    assert_masks([checker.predict(image.source.paths[0]) for image in images], lambda case: organs(case, expected))


STRUCTURES = "liver: 1; left kidney: 2"
TABLE = {1: "spleen", 3: "kidney_left", 5: "liver"}


def organ_files(case, folder="out"):
    for value, name in {1: "liver", 2: "kidney_left"}.items():
        save(f"{folder}/c{case}/{name}.nii.gz", (organs(case) == value).astype(np.uint8))


def read_anew(model, case, folder="new"):
    """One case's mask of each structure, read as `predict` does after `model` has settled on a coding."""
    images = [read_image(f"study/images/c{each}.nii.gz") for each in CASES]
    model = reading_outputs(model, [folder], [(f"c{each}", images[each].source) for each in CASES])
    return [maps.mask for maps in next(model.source.maps([images[case]])).structures.values()]


@pytest.mark.parametrize("calibrated_on_a_table", [False, True])
@pytest.mark.parametrize("with_table", [(), (0,)])
def test_an_organs_own_file_is_not_numbered_like_a_file_of_all_organs(calibrated_on_a_table, with_table):
    study(organs)
    for case in CASES:
        for folder, has_table in {"out": calibrated_on_a_table, "new": case in with_table}.items():
            if has_table:
                save(f"{folder}/c{case}.nii.gz", organs(case, (0, 5, 3)), names=TABLE)
            else:
                organ_files(case, folder)
    model, _ = opened(labels=STRUCTURES)
    for case in (0, 1):
        np.testing.assert_array_equal(read_anew(model, case), [organs(case) == 1, organs(case) == 2])


def test_unnamed_organs_in_one_file_are_not_taken_for_an_organs_own_file():
    study(organs)
    save("out/c0.nii.gz", organs(0, (0, 5, 3)))
    for case in CASES[1:]:
        organ_files(case)
    with pytest.raises(InputError, match=r"c0.nii.gz holds values that stand for no class: 3, 5"):
        read(labels=STRUCTURES)


def test_a_file_without_a_table_is_read_by_the_others_only_if_those_agree():
    study(organs)
    outputs(lambda case: organs(case, (0, 5, 3)), names=TABLE)
    save("out/c1.nii.gz", organs(1, (0, 5, 3)))
    assert_masks(read(labels=NAMES), organs)
    save("out/c3.nii.gz", organs(3, (0, 3, 5)), names={3: "liver", 5: "kidney_left"})
    with pytest.raises(InputError, match=r"c1.nii.gz holds values that stand for no class"):
        read(labels=NAMES)
    save("out/c1.nii.gz", organs(1, (0, 5, 3)), names=TABLE)
    assert_masks(read(labels=NAMES), organs)


def test_tables_of_two_versions_may_give_one_value_to_two_organs():
    study(organs)
    outputs(lambda case: organs(case, (0, 5, 3)), names=TABLE)
    save("out/c3.nii.gz", organs(3, (0, 3, 0)), names={3: "liver", 4: "colon"})
    assert_masks(read(labels=NAMES), lambda case: organs(case, (0, 1, 2 * (case != 3))))


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("labels", ["liver=1, kidney=2", "liver: 1; kidney: 2"])
def test_an_organ_that_the_model_calls_otherwise_gets_a_fix_that_holds_for_new_outputs(has_table, labels, caplog):
    study(organs)
    for case, folder in itertools.product(CASES, ("out", "new")):
        if has_table:
            save(f"{folder}/c{case}.nii.gz", organs(case, (0, 5, 3)), names=TABLE)
        else:
            organ_files(case, folder)
    with pytest.raises(InputError) if has_table else contextlib.nullcontext() as caught:
        opened(labels=labels)
    example = re.search(r"--labels, as in '(.*)'", caught.value.fix if caught else caplog.text)[1]
    model, _ = opened(labels=labels[: labels.index("kidney")] + example.replace("its_name", "kidney_left"))
    np.testing.assert_array_equal(read_anew(model, 1)[-1], organs(1) if "=" in labels else organs(1) == 2)


@pytest.mark.parametrize(
    ("masks", "maps", "make"),
    [
        ("masks/c{}.png", "probs/c{}.png", grey),
        ("c{}.png", "c{}.npy", lambda case: grey(case) / 255),
    ],
)
@pytest.mark.parametrize("value", [1, 2])
def test_a_mask_that_lacks_its_probabilities_is_not_read_as_a_faint_map(masks, maps, make, value):
    discs()
    outputs(lambda case: np.uint8(value) * (depth(case) > 0), masks)
    outputs(make, maps)
    assert_masks(read(), lambda case: depth(case) > 0)
    Path("out", maps.format(3)).unlink()
    with pytest.raises(InputError, match=r"c3\.png is a bare mask"):
        read()


def test_a_label_map_among_maps_of_floats_is_not_scaled_to_nothing():
    discs()
    outputs(lambda case: np.float32(grey(case) / 255), "c{}.tif")
    save("out/c3.tif", np.uint8(2) * (depth(3) > 0))
    with pytest.raises(InputError, match=r"c3\.tif holds values from 0 to 2"):
        read()


def test_a_model_that_finds_an_organ_in_no_scan_of_a_batch_keeps_its_vote():
    study(organs)
    for case, model, folder in itertools.product(CASES, "abc", ("out", "new")):
        organ_files(case, f"{folder}/{model}")
    for path in Path("new").glob("[ab]/*/kidney_left.nii.gz"):
        path.unlink()
    liver, kidney = read_anew(opened(labels=STRUCTURES)[0], 0)
    assert np.array_equal(liver, organs(0) == 1) and not kidney.any()


@pytest.mark.usefixtures("few_repeats")
def test_a_case_is_predicted_again_when_its_file_gets_another_organs_name():
    study(organs)
    for case in CASES:
        organ_files(case)
    trustseg.calibrate("out", "study", "checker", labels=NAMES)
    for name, expected in (("kidney_left", 2), ("liver", 1)):
        shutil.rmtree("new", ignore_errors=True)
        save(f"new/c0/{name}.nii.gz", np.uint8(organs(0) == 1))
        trustseg.predict("checker", "study/images/c0.nii.gz", "review", predictions="new")
        assert read_image("review/c0/mask.nii.gz").array.max() == expected


def test_a_checker_that_needed_a_dataset_json_reads_new_outputs_by_their_headers():
    study(organs)
    for folder in ("out", "new"):
        outputs(lambda case: organs(case, (0, 7, 3)), folder=folder, names={3: "kidney_left", 7: "liver"})
    Path("out/dataset.json").write_text(json.dumps({"labels": {"background": 0, "class 1": 7, "class 2": 3}}))
    np.testing.assert_array_equal(read_anew(opened()[0], 0), [organs(0)])


def test_the_organs_that_no_output_is_named_after_get_one_warning(caplog):
    study(lambda case: np.where(np.arange(10) > 8, 3, organs(case)))
    outputs(lambda case: np.uint8(organs(case) == 1), "c{}/liver.nii.gz")
    read(labels="liver: 1; kidney: 2; skin: 3")
    assert caplog.text.count("is named") == caplog.text.count("is named 'kidney', 'skin'") == 1
    assert caplog.text.count("hardly meet") == 1


@pytest.mark.usefixtures("few_repeats")
def test_a_scans_novelty_does_not_depend_on_whether_its_file_states_a_modality():
    study(organs)
    outputs(organs)
    trustseg.calibrate("out", "study", "checker")
    image = read_image("study/images/c0.nii.gz")
    source = reading_outputs(trustseg.load("checker"), ["out"], [("c0", image.source)]).source
    as_dicom = replace(image, modality="CT")
    plain, stated = (case.summaries[0] for case in source.maps([image, as_dicom]))
    np.testing.assert_array_equal(plain, stated)
    assert not np.allclose(next(replace(source, is_ct=None).maps([as_dicom])).summaries[0], plain)  # as in format 2


def test_a_dataset_json_overrules_stale_headers():
    study(lambda case: organs(case) == 1)
    outputs(organs, names={1: "spleen", 2: "liver"})
    Path("out/dataset.json").write_text(json.dumps({"labels": {"background": 0, "liver": 1, "spleen": 2}}))
    assert_masks(read(labels="liver=1"), lambda case: organs(case) == 1)
