"""A study in memory is read, and refused, as its files would be."""

import pickle

import nibabel
import numpy as np
import pandas
import pytest
import SimpleITK
import torch
from held_samples import cases
from studies import write_study

import trustseg
from trustseg import InputError, Study
from trustseg.io.held import image_of
from trustseg.io.read import read_image
from trustseg.io.write import write_mask
from trustseg.study.checks.inspection import inspect
from trustseg.study.loading import load_case
from trustseg.study.options import DataOptions

AFFINE = np.array([[0, 0, -3, 40], [-0.7, 0, 0, 10], [0, 0.5, 0, -20], [0, 0, 0, 1.0]])
VOLUME = np.random.default_rng(0).integers(0, 200, (9, 8, 7)).astype(np.int16)


def read(data, **options):
    inspection = inspect(data, DataOptions(**options))
    inspection.raise_errors()
    return inspection.study, [load_case(inspection.study, case) for case in inspection.study.cases]


def itk_image(array):
    image = SimpleITK.GetImageFromArray(array)
    image.SetSpacing((0.5, 0.7, 3))
    image.SetOrigin((5, -9, 30))
    image.SetDirection((0, 1, 0, -1, 0, 0, 0, 0, 1))
    return image


def test_arrays_give_the_study_that_their_files_give(tmp_path):
    stored, from_files = read(write_study(tmp_path, splits=(3, 1, 1)))
    given = [{"image": case["image"], "structures": {"ball": case["masks"]}} for case in cases(5)]
    names, splits = [f"c{n:02}" for n in range(5)], ["train"] * 3 + ["validation", "test"]
    held, from_memory = read(Study(given, names=names, splits=splits))
    assert (held.raters, held.structures) == (stored.raters, stored.structures)
    for one, other in zip(from_memory, from_files, strict=True):
        assert [getattr(one.case, key) == getattr(other.case, key) for key in ("name", "group", "split")] == [True] * 3
        assert one.case.fingerprint == other.case.fingerprint
        assert np.array_equal(one.drawn["ball"], other.drawn["ball"])


@pytest.mark.parametrize(
    ("image", "mask", "spacing", "shape"),
    [
        ((20, 24), (20, 24), None, (1, 20, 24)),
        ((1, 20, 24), (1, 20, 24), None, (1, 20, 24)),
        ((3, 20, 24), (1, 20, 24), None, (3, 20, 24)),
        ((20, 24, 3), (20, 24), (1, 2), (3, 20, 24)),
        ((6, 20, 24), (20, 24), None, (6, 20, 24)),
        ((6, 20, 24), (6, 20, 24), None, (1, 6, 20, 24)),
        ((3, 20, 24), (3, 20, 24), (5, 1, 1), (1, 3, 20, 24)),
        ((2, 6, 20, 24), (1, 6, 20, 24), None, (2, 6, 20, 24)),
    ],
)
def test_the_mask_tells_channels_from_slices(image, mask, spacing, shape):
    labels = torch.zeros(mask, dtype=torch.long)
    labels[..., 5:9, 5:9] = 1
    values = torch.arange(np.prod(image), dtype=torch.float32, requires_grad=True).reshape(image)
    _, (loaded,) = read(Study([(values, labels)], spacing=spacing))
    assert (loaded.image.array.shape, loaded.image.geometry.spacing) == (shape, spacing)
    assert loaded.drawn["foreground"].sum() == labels.sum()


def test_a_stack_of_raters_on_a_colour_image_is_no_volume():
    masks = np.stack(list(cases(1)[0]["masks"].values()))
    (error,) = [row for row in trustseg.check(Study([(masks * 9.5, masks)])).rows if row["severity"] == "error"]
    assert "cases[0]['masks'] has the shape (3, 32, 32)" in error["cause"] and "as a list" in error["fix"]


def test_raters_may_be_anonymous_or_absent_and_classes_named():
    first, second = cases(2)
    listed = [(case["image"], list(case["masks"].values())[:n]) for case, n in ((first, 3), (second, 2))]
    study, loaded = read(Study(listed), labels={"lesion": 1})
    assert study.anonymous and [len(*one.drawn.values()) for one in loaded] == [3, 2]
    assert study.structures[0].classes == ("background", "lesion")
    second["masks"]["small"] = None
    study, loaded = read(Study([first, second], groups=torch.tensor([7, 7])))
    assert loaded[1].rated["foreground"].tolist() == [True, True, False] and study.raters[2] == "small"
    assert [case.group for case in study.cases] == ["7", "7"]


def test_a_table_may_mix_files_and_arrays(tmp_path):
    write_study(tmp_path, splits=(2, 0, 0))
    images, masks = sorted(tmp_path.glob("images/*")), [case["masks"]["large"] for case in cases(2)]
    study, loaded = read(Study(pandas.DataFrame({"image": images, "mask": masks, "group": ["p", None]})))
    assert [(case.name, case.group) for case in study.cases] == [("c00", "p"), ("c01", "c01")]
    assert np.array_equal(loaded[1].drawn["foreground"][0], masks[1])


def test_it_passes_the_checks_of_files():
    given = cases(6)
    given[0]["image"] = np.where(given[0]["masks"]["small"], np.nan, given[0]["image"])
    given[1]["masks"]["small"] = given[1]["masks"]["small"][:20]
    given[2] |= {"image": given[3]["image"], "patient": 4}
    given[4]["masks"] = None
    result = trustseg.check(Study(given, groups=list("aabcde"), splits=["train", "test", *["train"] * 4]))
    kinds = {"NaN in image", "unusable mask", "group in two splits", "duplicate image", "image without a mask"}
    assert not result.ok and kinds | {"unused keys"} <= {row["kind"] for row in result.rows}


class Lazy(torch.utils.data.Dataset):
    def __init__(self):
        self.noise = 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        (case,) = cases(1, seed=index)
        return {"image": torch.from_numpy(case["image"])[None] + self.noise, "label": case["masks"]["small"]}


def test_a_dataset_is_read_when_needed_and_must_not_change():
    study, _ = read(Study(dataset := Lazy()))
    assert len(pickle.dumps(study)) < 32 * 32 * 4  # it holds no pixels
    assert load_case(copy := pickle.loads(pickle.dumps(study)), copy.cases[2]).drawn["foreground"].any()
    dataset.noise = 1
    with pytest.raises(InputError, match=r"cases\[0\]\['image'\] is not what it was"):
        load_case(study, study.cases[0])


@pytest.mark.parametrize("kind", ["nibabel", "scaled", "mgh", "itk"])
def test_an_image_keeps_the_geometry_of_its_file(kind, tmp_path):
    if kind == "itk":
        SimpleITK.WriteImage(given := itk_image(VOLUME), path := tmp_path / "scan.mha")
    elif kind == "mgh":
        nibabel.save(given := nibabel.MGHImage(VOLUME, AFFINE), path := tmp_path / "scan.mgz")
    else:
        given = nibabel.Nifti1Image(VOLUME / 7 if kind == "scaled" else VOLUME, AFFINE, dtype=np.int16)
        nibabel.save(given, path := tmp_path / "scan.nii.gz")
        given = nibabel.load(path) if kind == "scaled" else given
    held, stored = image_of(given, "it"), read_image(path)
    assert held.array.dtype == stored.array.dtype and np.array_equal(held.array, stored.array)
    assert np.allclose(held.geometry.affine, stored.geometry.affine, atol=1e-5)
    written = write_mask(tmp_path, "mask", VOLUME > 100, held, ("background", "it"), (0, 1))
    if kind == "itk":
        mask = SimpleITK.ReadImage(written)
        assert np.array_equal(SimpleITK.GetArrayFromImage(mask * SimpleITK.Greater(given, 100)), VOLUME > 100)
    else:
        mask = nibabel.load(written)
        assert np.allclose(mask.affine, AFFINE, atol=1e-5) and np.array_equal(mask.dataobj, VOLUME > 100)


def test_a_mask_is_laid_on_its_image_by_position():
    image, mask = nibabel.Nifti1Image(VOLUME, AFFINE), nibabel.Nifti1Image(np.uint8(VOLUME > 100), AFFINE)
    _, (loaded,) = read(Study([(image, nibabel.as_closest_canonical(mask))]))
    assert np.array_equal(loaded.drawn["foreground"][0], VOLUME > 100)
    with pytest.raises(InputError, match="does not lie on its image"):
        read(Study([(image, nibabel.Nifti1Image(np.uint8(VOLUME > 100), AFFINE + np.eye(4, k=3) * 9))]))
    with pytest.raises(InputError, match=r"spacing \(0.7, 0.5, 3.0\) of its own"):
        read(Study([(image, mask)], spacing=(1, 1, 1)))


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        ("study.csv", {}, "Give the path itself"),
        (5, {}, "Give a list of cases"),
        ([], {}, "no cases"),
        ([VOLUME], {}, "A case is a pair"),
        ([(VOLUME, VOLUME, 1)], {}, "has 3 parts"),
        ([{"mask": VOLUME}], {}, "has no image"),
        ([(object(), VOLUME)], {}, "a NumPy array, a torch tensor, or an image of nibabel"),
        ([(VOLUME, {"A": {"cup": VOLUME}})], {}, "of the type dict"),
        ([(VOLUME, VOLUME)], {"groups": "ab"}, "one group for each case"),
        ([(VOLUME, VOLUME)], {"groups": [1, 2]}, "1 case, but 2 groups"),
        ([(VOLUME, VOLUME)], {"spacing": 2}, "one length above 0"),
        (torch.utils.data.DataLoader(Lazy()), {}, "Give its dataset"),
    ],
)
def test_a_wrong_type_is_told_what_is_taken(given, options, words):
    with pytest.raises(InputError, match=words):
        Study(given, **options)
