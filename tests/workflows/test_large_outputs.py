"""Probabilities that are too large to hold are judged as masks, in every scan of a folder alike."""

import json
import logging
from pathlib import Path

import nibabel
import numpy as np
import pytest
from scipy import special
from studies import read_rows

import trustseg
from trustseg import arrays
from trustseg.errors import InputError
from trustseg.inference import prediction_files
from trustseg.io.read import read_image
from trustseg.runtime.progress import silent
from trustseg.study.cases import Structure
from trustseg.study.options import DataOptions
from trustseg.workflows.rated_cases import ModelOrPredictions, reading_outputs

pytestmark = pytest.mark.usefixtures("few_repeats")
ORGANS = ("liver", "spleen", "aorta", "stomach", "colon")
LABELS = ", ".join(f"{name}={value}" for value, name in enumerate(ORGANS, 1))
SHAPES = ((12, 12, 12), (12, 12, 12), (12, 12, 12), (24, 14, 12))  # a cube fits any order of its axes
CASES = range(len(SHAPES))
NOTE = "The probabilities are judged as masks"


@pytest.fixture(autouse=True)
def _study_whose_last_scan_is_over_the_limit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prediction_files, "_MOST_VALUES", 6 * 12**3)
    monkeypatch.setattr(arrays, "CHUNK", 300)  # so that a scan has several slabs
    for case, shape in enumerate(SHAPES):
        save(f"study/images/c{case}.nii.gz", np.random.default_rng(case).integers(0, 99, shape, np.uint8))
        save(f"study/masks/c{case}.nii.gz", drawn(case))


def save(name, array):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez_compressed(path, probabilities=array.transpose(0, 3, 2, 1).copy())
    elif path.suffix == ".npy":
        np.save(path, array)
    else:
        nibabel.Nifti1Image(array, np.diag([-1, 1, 2, 1])).to_filename(path)


def drawn(case):
    mask = np.zeros(SHAPES[case], np.uint8)
    for value in range(1, 6):
        mask[2 * value - 1 : 2 * value + 1, 1 : 6 + case, value : value + 5] = value
    return mask


def logits(case):
    """They are so noisy that at many voxels no class reaches a half."""
    marks = np.equal.outer(range(6), drawn(case))
    return (3 * marks - 1.5 + np.random.default_rng(case).normal(size=marks.shape)).astype(np.float32)


def softmax(case):
    return special.softmax(logits(case), 0)


def with_rest(foreground):
    return np.concatenate([1 - foreground.sum(0, keepdims=True), foreground])


def outputs(make, ending, folder="out"):
    for case in CASES:
        save(f"{folder}/c{case}.{ending}", make(case))


def describe(labels):
    Path("out/dataset.json").write_text(json.dumps({"labels": labels}))


def nnunet_folder():
    outputs(softmax, "npz")
    outputs(lambda case: logits(case).argmax(0).astype(np.uint8), "nii.gz")
    describe({name: value for value, name in enumerate(("background", *ORGANS))})


def read(labels=LABELS):
    """Each case's maps of the first structure."""
    given = ModelOrPredictions.open(Path("out"), (), None)
    model, study = given.on_study(given.study(Path("study"), {"labels": labels}, None, silent), None)
    maps = model.source.maps(read_image(case.image) for case in study.cases)
    return [next(iter(case.structures.values())) for case in maps]


def assert_bare_masks(maps, expected):
    for case, found in zip(CASES, maps, strict=True):
        assert found.probability is None
        np.testing.assert_array_equal(found.mask, expected(case))


LAYOUTS = {  # the ending, what is stored, and the scores whose highest is the class
    "nnU-Net's axes": ("npz", softmax, logits),
    "4D NIfTI": ("nii.gz", lambda case: np.moveaxis(softmax(case), 0, -1), logits),
    "channels last": ("npy", lambda case: np.moveaxis(softmax(case), 0, -1).copy(), logits),
    "no background": ("npy", lambda case: softmax(case)[1:], logits),
    "logits": ("npy", logits, logits),
    "sigmoids": ("npy", lambda case: logits(case)[1:] - 1, lambda case: with_rest(special.expit(logits(case)[1:] - 1))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_without_a_mask_gives_its_most_probable_classes(layout, caplog):
    ending, stored, scores = LAYOUTS[layout]
    outputs(stored, ending)
    with caplog.at_level(logging.INFO):
        assert_bare_masks(read(), lambda case: scores(case).argmax(0))
    assert caplog.text.count(NOTE) == 1


def test_a_slab_without_a_negative_logit_holds_logits_too():
    def sure(case):
        return np.indices(SHAPES[case], np.float32)[0] - 4.5

    for case in CASES:
        for name in ORGANS:
            save(f"out/c{case}/{name}.npy", sure(case))
    assert_bare_masks(read(LABELS.replace("=", ": ").replace(",", ";")), lambda case: sure(case) > 0)


def test_files_for_each_organ_are_summed_by_class():
    for case in CASES:
        for name, probability in zip(ORGANS, softmax(case)[1:], strict=True):
            save(f"out/c{case}/{name}.nii.gz", probability)

    def joined(case):
        return np.concatenate([softmax(case)[:4], softmax(case)[4:].sum(0, keepdims=True)]).argmax(0)

    assert_bare_masks(read(), lambda case: logits(case).argmax(0))
    assert_bare_masks(read("liver=1, spleen=2, aorta=3, gut=4+5+stomach+colon"), joined)


def test_the_labels_of_the_model_count_and_few_classes_are_held_at_any_size(monkeypatch):
    nnunet_folder()
    assert_bare_masks(read("liver=1, background=*"), lambda case: logits(case).argmax(0) == 1)
    monkeypatch.setattr(prediction_files, "_MOST_VALUES", 1)
    outputs(lambda case: with_rest(softmax(case)[1:2]), "npz")
    outputs(lambda case: (softmax(case)[1] > 0.5).astype(np.uint8), "nii.gz")
    describe({"background": 0, "liver": 1})
    np.testing.assert_allclose(read("liver=1, background=*")[3].probability[1], softmax(3)[1], atol=1e-6)


@pytest.mark.parametrize(("count", "is_too_large"), [(3, False), (4, True)])
def test_structures_share_one_background_in_the_count_of_classes(count, is_too_large):
    structures = [Structure(name, ("background", name), (0, 1)) for name in ORGANS[:count]]
    files = prediction_files.PredictionFiles(targets=prediction_files.targets_of(structures, DataOptions()))
    assert files.is_too_large(10**9) == is_too_large


@pytest.mark.parametrize("has_masks", [True, False])
def test_regions_are_structures(has_masks):
    regions = {name: list(range(first, 6)) for first, name in enumerate(ORGANS, 1)}
    outputs(lambda case: 0.2 + 0.6 * np.less.outer(range(5), drawn(case)), "npz")
    describe({"background": 0} | regions)
    if has_masks:
        outputs(drawn, "nii.gz")
    else:
        with pytest.raises(InputError, match="overlapping regions"):
            read()
    labels = "aorta: 3-5; liver: 1-5; spleen: 2-5; stomach: 4-5; colon: 5"
    assert_bare_masks(read(labels), lambda case: drawn(case) >= 3)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1, "not to 1"), (7, "neither labels")])
def test_one_bad_value_in_the_last_slab_is_refused(value, message):
    outputs(softmax, "npy")
    spoilt = softmax(3)
    spoilt[-1, -1, -1, -1] = value
    save("out/c3.npy", spoilt)
    with pytest.raises(InputError, match=message):
        read()


def test_swapped_channels_are_noticed():
    outputs(lambda case: softmax(case)[[0, 2, 1, 3, 4, 5]], "npy")
    with pytest.raises(InputError, match="swapped or renumbered"):
        read()


def test_the_plain_commands_take_the_masks_of_nnunet_and_never_open_its_probabilities(run):
    nnunet_folder()
    for case in CASES:
        Path(f"out/c{case}.npz").write_bytes(b"")
    for words in (
        ("evaluate", "out", "study", "--labels", LABELS, "--split", "all", "--out", "scores"),
        ("calibrate", "out", "study", "--labels", LABELS, "--out", "checker"),
        ("evaluate", "checker", "study", "--predictions", "out", "--split", "all", "--out", "checked"),
        ("predict", "checker", "study/images/c0.nii.gz", "--predictions", "out", "--out", "review"),
    ):
        result = run(*words)
        assert result.exit_code == 0 and " ".join(result.output.split()).count(NOTE) == 1, result.output
    assert len(read_rows(Path("scores/cases.csv"))) == len(CASES)
    np.testing.assert_array_equal(nibabel.load("review/c0/mask.nii.gz").dataobj, logits(0).argmax(0))
    assert not list(Path("review/c0").glob("probability.*"))


@pytest.mark.parametrize("checks", ["masks", "probabilities"])
def test_a_checker_reads_scans_of_any_size_as_it_was_calibrated_to(checks):
    outputs(softmax, "npy", "new")
    outputs(softmax, "npy")
    if checks == "probabilities":
        Path("out/c3.npy").unlink()
    trustseg.calibrate("out", "study", "checker", labels=LABELS)
    assert json.loads(Path("checker/model.json").read_text())["checks"] == checks
    for case in (0, 3):
        image = read_image(f"study/images/c{case}.nii.gz")
        checker = reading_outputs(trustseg.load("checker"), ["new"], [(f"c{case}", image.source)])
        prediction = checker.predict(image.source.paths[0])
        np.testing.assert_array_equal(prediction.mask, logits(case).argmax(0))
        if checks == "masks":
            assert prediction.probability is None
        else:
            (maps,) = next(checker.source.maps([image])).structures.values()
            np.testing.assert_allclose(maps.probability, softmax(case), atol=1e-6)
