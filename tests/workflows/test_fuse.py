import csv

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from study_samples import files, found, look, manifest, noise, square, study_of

from trustseg.errors import InputError
from trustseg.study.options import DataOptions
from trustseg.workflows.fuse import fuse


def read(path):
    with Image.open(path) as picture:
        return np.array(picture)


def test_an_empty_mask_votes_and_a_missing_one_does_not(tmp_path):
    data = study_of(tmp_path / "data", {"x": {"a": square(), "b": square(0)}, "y": {"c": square()}})
    result = fuse(data, DataOptions(), "mean", tmp_path / "out")
    assert (tifffile.imread(tmp_path / "out/x/probability.tif")[1] == square(0.5, dtype=float)).all()
    assert (read(tmp_path / "out/x/mask.png") == square(255)).all()
    assert (read(tmp_path / "out/x/ties.png") == square(255)).all()
    assert not (tmp_path / "out/y/ties.png").exists()
    with result.table.open(encoding="utf-8-sig") as file:
        rows = [(r["case"], r["raters"], r["empty_raters"], r["ties"], r["flags"]) for r in csv.DictReader(file)]
    assert rows == [("x", "2", "1", "16", ""), ("y", "1", "0", "0", "one rater only")]

    again = fuse(data, DataOptions(), "intersection", tmp_path / "out")
    assert again.rows[0]["flags"] == "empty, though a rater marked something"
    assert [path.name for path in (tmp_path / "out/x").iterdir()] == ["mask.png"]


@pytest.mark.parametrize("value", [0, 255])
def test_unanimous_empty_or_full_masks_come_back_as_they_are(tmp_path, value):
    data = study_of(tmp_path / "data", {"x": dict.fromkeys("abc", square(value, 0, 16))})
    assert not fuse(data, DataOptions(), "staple", tmp_path / "out").flagged
    assert (read(tmp_path / "out/x/mask.png") == value).all()


@pytest.mark.parametrize("options", [{"ignore": [99]}, {"labels": "liver=5, tumour=15, ignore=99"}])
def test_class_values_and_ignored_pixels_keep_their_values(tmp_path, options):
    mask = square(5, 0) + square(15) + square(99, 10)
    data = study_of(tmp_path / "data", {"x": dict.fromkeys("ab", mask)})
    fuse(data, DataOptions(**options), "majority", tmp_path / "out")
    assert (read(tmp_path / "out/x/mask.png") == mask).all()


def test_a_rater_who_ignored_every_pixel_did_not_find_nothing(tmp_path):
    data = study_of(tmp_path / "data", {"x": {"a": square(), "b": square(99, 0, 16)}})
    (row,) = fuse(data, DataOptions(ignore=[99]), "majority", tmp_path / "out").rows
    assert (row["raters"], row["empty_raters"], row["flags"]) == (1, 0, "one rater only")


def test_structures_of_a_volume_stay_on_its_grid_and_inside_the_folder(tmp_path):
    affine = np.array([[0, -2, 0, 9], [1, 0, 0, 5], [0, 0, 3, -7], [0, 0, 0, 1.0]])
    mask = (square(1, 2, 10) + square(1))[..., None].repeat(3, -1)
    for name, array in (("ct", noise("ct", mask.shape)), ("m", mask)):
        nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / f"{name}.nii.gz")
    table = manifest(tmp_path, "case,image,a,b", "../x,ct.nii.gz,m.nii.gz,m.nii.gz")
    result = fuse(table, DataOptions(labels="disc: 1+2; cup: 2"), "union", tmp_path / "out")
    assert [(row["mask"], row["foreground"]) for row in result.rows] == [
        ("___x/disc/mask.nii.gz", 300),
        ("___x/cup/mask.nii.gz", 48),
    ]
    written = nibabel.load(tmp_path / "out" / result.rows[1]["mask"])
    assert np.allclose(written.affine, affine)
    assert ((written.get_fdata() > 0) == (mask == 2)).all()


def test_no_file_of_the_user_is_replaced(tmp_path):
    files(tmp_path, ["x/scan.png"], ["x/mask.png", "other/x/mask.png"])
    table = manifest(tmp_path, "case,image,mask", "x,x/scan.png,x/mask.png")
    with pytest.raises(InputError, match="would replace one of the inputs"):
        fuse(table, DataOptions(), "majority", tmp_path)
    with pytest.raises(InputError, match="not from an earlier fusion"):
        fuse(table, DataOptions(), "majority", tmp_path / "other")


def test_a_fusion_among_the_masks_adds_no_rater_but_may_be_the_only_one(tmp_path):
    study_of(tmp_path, {case: {"a": square(), "b": square(start=5)} for case in "xyz"})
    for out in ("masks", "fused"):
        fuse(tmp_path, DataOptions(), "majority", tmp_path / out)
    inspection = look(tmp_path)
    assert inspection.study.raters == ("a", "b")
    assert ("earlier results", "", "") in found(inspection, "note")
    assert look(tmp_path, images="images", masks="fused").study.raters == ("mask",)
