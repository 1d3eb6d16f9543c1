import json

import nibabel
import pytest
from study_samples import clean, files, found, look, manifest, masks_of, noise, outline, save, square

from trustseg.errors import InputError
from trustseg.study.listing.inputs import find_inputs


@pytest.mark.parametrize(
    ("images", "masks", "expected"),
    [
        (["images/1.jpg"], ["masks/a/1.png", "masks/b/1.png"], {"1": ["a", "b"]}),
        (["Images/1.png", "Images/2.png"], ["Masks/1.png", "Masks/2_mask.png"], {"1": ["rater"], "2": ["rater"]}),
        (["images/x.png"], ["masks/x/a.png", "masks/x/b.png"], {"x": ["a", "b"]}),
        (["images/1.png", "images/2.png"], ["masks/1/2.png", "masks/2/2.png"], {"2": ["1", "2"]}),
        (["images/train/1.png"], ["masks/train/a/1.png", "masks/b/train/1.png"], {"1": ["a", "b"]}),
    ],
)
def test_images_beside_masks(tmp_path, images, masks, expected):
    assert outline(clean(files(tmp_path, images, masks))) == expected


def test_a_folder_for_each_split(tmp_path):
    files(tmp_path, ["train/images/1.png", "valid/images/1.png"], ["train/masks/1.png", "valid/masks/1.png"])
    assert [(c.name, c.split) for c in clean(tmp_path).cases] == [
        ("train/images/1", "train"),
        ("valid/images/1", "val"),
    ]


def test_a_folder_with_a_manifest_or_two_or_nothing_known(tmp_path):
    with pytest.raises(InputError, match=r"not in a known layout. It holds: 1\.png, m\.png"):
        look(files(tmp_path, ["1.png"], ["m.png"]))
    manifest(tmp_path, "case,age", "1,50", name="clinical.csv")
    manifest(tmp_path, "image,mask", "1.png,m.png")
    assert list(outline(clean(tmp_path))) == ["1"]
    manifest(tmp_path, "image,mask", "1.png,m.png", name="other.csv")
    with pytest.raises(InputError, match="several manifests"):
        look(tmp_path)


def test_qubiq(tmp_path):
    cases = ("Training/case01", "Validation/case01")
    masks = [f"{case}/task0{task}_seg0{rater}.nii.gz" for case in cases for task in (1, 2) for rater in (1, 2, 3)]
    study = clean(files(tmp_path, [f"{case}/image.nii.gz" for case in cases], masks))
    assert study.raters == ("seg01", "seg02", "seg03")
    assert [structure.name for structure in study.structures] == ["task01", "task02"]
    assert [case.split for case in study.cases] == ["train", "val"]
    assert masks_of(study, 1, "task02").sum(axis=(1, 2)).tolist() == [16] * 3


def test_lidc_slices(tmp_path):
    nodules = ("P-1/nodule-0", "P-1/nodule-1")
    masks = [f"{nodule}/mask-{slot}/slice-0.png" for nodule in nodules for slot in range(4)]
    study = clean(files(tmp_path, [f"{nodule}/images/slice-0.png" for nodule in nodules], masks))
    assert (study.anonymous, len(study.raters)) == (True, 4)
    assert [(case.name, case.group) for case in study.cases] == [(f"P-1_nodule-{n}_slice-0", "P-1") for n in (0, 1)]


def test_lidc_crops(tmp_path):
    places = {"train": "P-1", "val": "P-2"}
    masks = [f"{split}/gt/{who}/z-105.0_c0_l{slot}.png" for split, who in places.items() for slot in range(4)]
    study = clean(files(tmp_path, [f"{split}/images/{who}/z-105.0_c0.png" for split, who in places.items()], masks))
    assert (study.anonymous, len(study.raters)) == (True, 4)
    assert {case.split: case.group for case in study.cases} == places


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"background": 0, "liver": 1, "tumour": 2}, {"foreground": 48}),
        ({"0": "background", "1": "liver", "2": "tumour"}, {"foreground": 48}),
        ({"background": 0, "whole": [1, 2], "tumour": 2}, {"whole": 32, "tumour": 16}),
    ],
)
def test_nnunet(tmp_path, labels, expected):
    files(tmp_path, [f"imagesTr/liver_{n}_000{channel}.png" for n in (1, 2) for channel in (0, 1)])
    for n in (1, 2):
        save(tmp_path / f"labelsTr/liver_{n}.png", square(1, 2) + square(2, 8))
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    study = clean(tmp_path)
    assert [(case.name, len(case.image.paths)) for case in study.cases] == [("liver_1", 2), ("liver_2", 2)]
    assert {structure.name: masks_of(study, 0, structure.name).sum() for structure in study.structures} == expected
    assert study.structures[-1].classes[-1] == "tumour"
    (tmp_path / "imagesTr/liver_2_0000.png").unlink()
    assert found(look(tmp_path), "error") == [("missing channel", "liver_2", "")]


def test_cityscapes_leaves_out_its_unlabelled_test_split(tmp_path):
    for split, city in (("train", "ulm"), ("test", "bonn")):
        files(tmp_path, [f"leftImg8bit/{split}/{city}/{city}_01_leftImg8bit.png"])
        save(tmp_path / f"gtFine/{split}/{city}/{city}_01_gtFine_labelIds.png", square(7, 0) + square(26))
    study = clean(tmp_path)
    assert list(outline(study)) == ["ulm_01"]
    assert masks_of(study)[0].diagonal()[[0, 5, 15]].tolist() == [0, 13, 255]


def test_cholecseg8k_groups_by_video(tmp_path):
    for clip in ("video01/video01_00080", "video01/video01_00160", "video09/video09_00080"):
        files(tmp_path, [f"{clip}/frame_80_endo.png"])
        save(tmp_path / clip / "frame_80_endo_watershed_mask.png", (50 - square(29))[..., None].repeat(3, -1))
    study = clean(tmp_path)
    assert [case.group for case in study.cases] == ["video01", "video01", "video09"]
    assert study.structures[0].classes[masks_of(study)[0, 5, 5]] == "liver"


def labelme(path, image, label="cell"):
    shape = {"label": label, "shape_type": "rectangle", "points": [[2, 2], [9, 9]]}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"shapes": [shape], "imagePath": image, "imageHeight": 16, "imageWidth": 16}))


def test_a_folder_of_exports_for_each_rater_with_their_own_copy_of_the_image(tmp_path):
    for rater, label in (("rater-a", "cell"), ("rater-b", "Cell")):
        save(tmp_path / rater / "x.png", noise("x"))
        labelme(tmp_path / rater / "x.json", "C:\\work\\x.png", label)
    study = clean(tmp_path)
    assert outline(study) == {"x": ["rater-a", "rater-b"]}
    assert masks_of(study)[:, 5, 5].tolist() == [1, 1]


def test_an_exports_annotators_become_raters(tmp_path):
    box = {"x": 25, "y": 25, "width": 25, "height": 25, "rectanglelabels": ["cell"]}
    drawn = [{"type": "rectanglelabels", "original_width": 16, "original_height": 16, "value": box}]
    annotations = [{"completed_by": 1, "result": drawn}, {"completed_by": 2, "result": []}]
    (tmp_path / "export").mkdir()
    export = tmp_path / "export/project.json"
    export.write_text(json.dumps([{"id": 1, "data": {"image": "/data/x.png"}, "annotations": annotations}]))
    files(tmp_path, ["photos/x.png"])
    with pytest.raises(InputError, match="--images"):
        clean(export)
    study = clean(export, images=tmp_path / "photos")
    assert masks_of(study)[:, 5, 5].tolist() == [1, 0]


def test_a_studys_masks_are_not_inputs_to_predict(tmp_path):
    files(tmp_path, ["images/x.png", "images/unrated.png"], ["masks/a/x.png"])
    assert sorted(image.paths[0].name for _, image in find_inputs([tmp_path])) == ["unrated.png", "x.png"]
    assert len(find_inputs([tmp_path / "masks"])) == 1


@pytest.mark.parametrize("ending", ["img", "img.gz", "nii", "nii.gz"])
@pytest.mark.parametrize("patterns", [{}, {"images": "images/{case}.*", "masks": "masks/{case}.*"}])
def test_the_files_of_one_nifti_are_one_image_or_one_rating(tmp_path, ending, patterns):
    for folder, array in [("images", noise(1)), ("masks", square())]:
        (tmp_path / folder).mkdir()
        nibabel.save(nibabel.Nifti1Image(array, None), tmp_path / folder / f"a.{ending}")
        (tmp_path / folder / "a.json").write_text('{"GeneratedBy": [{"Name": "Manual"}]}')
    assert outline(clean(tmp_path, **patterns)) == {"a": ["rater"]}
