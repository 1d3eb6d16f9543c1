import numpy as np
from PIL import Image
from study_samples import clean, found, look, manifest, masks_of, outline


def test_surgery_has_22_black_frames_and_one_stray_value(shared_data):
    inspection = look(shared_data("surgery") / "manifest.csv", ignore=[255])
    warnings = found(inspection, "warning")
    assert not inspection.errors
    assert [kind for kind, _, _ in warnings] == ["blank image"] * 22 + ["undeclared label"]
    assert warnings[-1][1] == "153_32700"
    assert inspection.study.structures[0].values == (0, 1, 2, 3, 4, 5, 6)


def test_cityscapes_gives_the_published_train_ids(shared_data):
    root = shared_data("formats") / "cityscapes"
    published = np.array(Image.open(next(root.rglob("*labelTrainIds.png"))))
    assert (masks_of(clean(root))[0] == published).mean() > 0.995  # the sample's two files differ on a few edges


def test_cholecseg8k(shared_data):
    root = shared_data("formats") / "cholecseg8k"
    study = clean(root)
    codes = np.array(Image.open(root / "frame_561_endo_watershed_mask.png"))[..., 0]
    for name, code in (("background", 50), ("liver", 21), ("gallbladder", 22)):
        assert ((masks_of(study)[0] == study.structures[0].classes.index(name)) == (codes == code)).all()


def test_labelme_folder_gives_the_published_pixel_counts(shared_data):
    study = clean(shared_data("formats") / "labelme/semantic_segmentation/data_annotated")
    counts, classes = np.bincount(masks_of(study).ravel()), study.structures[0].classes
    assert [counts[classes.index("bottle")], counts[classes.index("person")], counts[255]] == [873, 32900, 9460]


def test_coco_and_cvat_find_their_images(shared_data):
    root = shared_data("formats")
    assert len(clean(root / "labelme/instance_segmentation/data_dataset_coco/annotations.json").cases) == 3
    assert sorted(outline(clean(root / "cvat"))) == ["birds", "crack", "shapes", "strawberry"]


def test_slicer_layers_become_structures(shared_data, tmp_path):
    root = shared_data("formats") / "slicerio"
    row = f"{root}/CTChest4.nrrd,{root}/Segmentation.seg.nrrd,{root}/SegmentationOverlapping.seg.nrrd"
    study = clean(manifest(tmp_path, "image,a,b", row))
    assert len(study.structures) == 8
    assert masks_of(study, 0, "ribs").sum(axis=(1, 2, 3)).tolist() == [8487, 8487]
    assert masks_of(study, 0, "overlapping sphere").sum(axis=(1, 2, 3)).tolist() == [0, 19139]


def test_a_dicom_seg_and_a_plain_mask_of_one_organ_agree(shared_data, tmp_path):
    root = shared_data("formats") / "dcmqi"
    masks = masks_of(clean(manifest(tmp_path, "image,a,b", f"{root}/ct-3slice,{root}/liver.dcm,{root}/liver_seg.nrrd")))
    assert masks[0].sum() == 107098
    assert (masks[0] == masks[1]).all()


def test_a_slice_gap_is_an_error_unless_it_may_be_filled(shared_data, tmp_path):
    root = shared_data("formats")
    row = f"{root}/pydicom/dicomdirtests/77654033/CT2,{root}/highdicom/seg_image_ct_binary.dcm"
    table = manifest(tmp_path, "image,mask", row)
    assert found(look(table), "error") == [("unusable image", "CT2", "")]
    assert ("unusable image", "CT2", "") not in found(look(table, fill_gaps=True), "error")
