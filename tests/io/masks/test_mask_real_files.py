"""Files written by other programs. The expected figures were measured with those formats' own libraries."""

import numpy as np
import PIL.Image
import pydicom
import pytest
from mask_samples import areas, blank, block, read, said
from numpy.testing import assert_array_equal

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.exports import list_export
from trustseg.io.masks.mask import OverlapError
from trustseg.io.masks.read import read_mask
from trustseg.io.read import read_image

CT3, PATIENT, VOC = "dcmqi/ct-3slice", "pydicom/dicomdirtests/77654033", "labelme/semantic_segmentation"
CHEST = {
    **{"ribs": 8487, "cervical vertebral column": 1216, "thoracic vertebral column": 2712},
    **{"lumbar vertebral column": 3259, "right lung": 34450, "left lung": 33700, "tissue": 154589},
}


@pytest.fixture(scope="module")
def root(shared_data):
    return shared_data("formats")


def each_segment(path, image):
    return {name: np.count_nonzero(read(path, image, segment=name).array) for name in names_in(path, image)}


def names_in(path, image):
    try:
        return tuple(read(path, image).names.values())
    except OverlapError as overlap:
        return overlap.names


@pytest.mark.parametrize(
    ("mask", "image", "wanted"),
    [
        ("slicerio/Segmentation.seg.nrrd", "slicerio/CTChest4.nrrd", CHEST),
        ("dcmqi/liver.dcm", CT3, {"Liver": 107098}),
        ("dcmqi/heart_seg.nrrd", CT3, {3: 41449}),
        ("dcmqi/spine_seg.nrrd", CT3, {2: 12439}),
        ("dcmqi/liver_spine_seg.nrrd", CT3, {1: 107098, 2: 12439}),
        ("dcmqi/23x38x3/seg/label.seg", "dcmqi/23x38x3/image", {"Liver": 322}),
        ("highdicom/seg_image_cr_binary.dcm", f"{PATIENT}/CR1/6154", {"first segment": 151}),
        ("elastix/mask_fixed.mhd", "elastix/fixed.mhd", {1: 27363}),
        ("mmseg/biomedical_ann.nii.gz", "mmseg/biomedical.nii.gz", {1: 1324, 2: 1624}),
        ("drive_gif/1st_manual/21_manual1.gif", "drive_gif/images/21_training.tif", {255: 24658}),
        ("drive_gif/mask/21_training_mask.gif", "drive_gif/images/21_training.tif", {255: 225600}),
    ],
)
def test_voxel_counts(root, mask, image, wanted):
    assert areas(read(root / mask, read_image(root / image))) == wanted


def test_slicer_layers(root):
    path, image = root / "slicerio/SegmentationOverlapping.seg.nrrd", read_image(root / "slicerio/CTChest4.nrrd")
    assert each_segment(path, image) == CHEST | {"overlapping sphere": 19139}
    with pytest.raises(OverlapError, match="15,514 voxels"):
        read(path, image)


@pytest.mark.parametrize(
    ("seg", "segment", "nrrd", "value", "image"),
    [
        ("liver.dcm", "Liver", "liver_seg.nrrd", 1, "ct-3slice"),
        ("liver.dcm", "Liver", "liver_seg.nrrd", 1, "liver_seg.nrrd"),
        ("partial_overlaps.dcm", "GREEN", "partial_overlaps-1.nrrd", 1, "ct-3slice"),
        ("partial_overlaps.dcm", "ORANGE", "partial_overlaps-2.nrrd", 2, "ct-3slice"),
        ("partial_overlaps.dcm", "PURPLE", "partial_overlaps-3.nrrd", 3, "ct-3slice"),
        ("partial_overlaps.dcm", "LIGHT_BLUE", "partial_overlaps-1.nrrd", 4, "ct-3slice"),
        ("partial_overlaps.dcm", "DARK_BLUE", "partial_overlaps-1.nrrd", 5, "ct-3slice"),
        ("23x38x3/seg/label.seg", "Liver", "23x38x3/nrrd/label.nrrd", 1, "23x38x3/image"),
    ],
)
def test_seg_equals_the_label_map_it_was_made_from(root, seg, segment, nrrd, value, image):
    scan = read_image(root / "dcmqi" / image)
    wanted = read(root / "dcmqi" / nrrd, scan).array == value
    assert wanted.any()
    assert_array_equal(read(root / "dcmqi" / seg, scan, segment=segment).array, wanted)


def test_seg_with_omitted_frames_overlap_and_fractions(root):
    image = read_image(ImageRef((root / PATIENT / "CT2",), fill_gaps=True))
    real = [0, -3, -2, -1]

    def on_real_slices(name, **choice):
        return read(root / f"highdicom/seg_image_ct_{name}.dcm", image, **choice).array[real]

    assert on_real_slices("binary").sum() == 638
    assert not on_real_slices("binary")[0].any()
    assert [on_real_slices("binary_overlap", segment=f"{n} segment").sum() for n in ("first", "second")] == [64, 16]
    fractions = on_real_slices("true_fractional")
    assert (np.count_nonzero(fractions), fractions.max()) == (661, pytest.approx(128 / 255))
    with pytest.raises(OverlapError):
        on_real_slices("binary_overlap")


def test_a_seg_of_another_radiograph_is_refused(root):
    with pytest.raises(InputError, match="does not lie on its image"):
        read(root / "highdicom/seg_image_cr_binary.dcm", read_image(root / PATIENT / "CR2/6247"))


def enclosed(path, number, height, spacing):
    """The pixels within an ROI's contours at one height, by the shoelace formula."""
    roi = next(each for each in pydicom.dcmread(path).ROIContourSequence if each.ReferencedROINumber == number)
    outlines = [np.reshape(np.array(contour.ContourData, float), (-1, 3)).T for contour in roi.ContourSequence]
    near = [(x, y) for x, y, z in outlines if abs(z[0] - height) < 0.1]
    return sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in near) / spacing**2


def test_rtstruct_with_a_hole(root):
    path = root / "rt-utils/mock_data/rt.dcm"
    mask = read(path, read_image(path.parent))
    assert mask.names == {1: "ROI-1"}
    # The square, from -51 to -27 mm, holds pixels 152 to 200; its hole, from -47 to -32 mm, holds 160 to 190.
    assert_array_equal(mask.array[0, 175], block((512,), (152, 201)) & ~block((512,), (160, 191)))
    assert np.count_nonzero(mask.array, axis=(1, 2)) == pytest.approx(
        [49**2 - 31**2, 0], abs=5
    )  # the hole's corners are cut


def test_rtstruct_with_one_of_its_slices(root):
    path, image = root / "dicompyler/rtss.dcm", read_image(root / "dicompyler/ct.0.dcm")
    assert len(names_in(path, image)) == 10
    body = read(path, image, segment="body")
    assert body.array.sum() == pytest.approx(enclosed(path, 1, 168.56, 1.074219), rel=0.01)
    assert image.array[0][body.array > 0].mean() > -200  # tissue, where the slice as a whole is mostly air
    assert "of the 141 contours of 'BODY' are not on the image's slices" in said(body)
    assert "has no contours" in said(read(path, image, segment="Areola"))


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("2011_000003", {5: 873, 15: 32900, 255: 9460}),
        ("2011_000006", {9: 44306, 15: 34791, 18: 14002, 255: 909}),
        ("2011_000025", {6: 118222, 7: 7256}),
    ],
)
def test_labelme_matches_the_palette_picture_that_labelme_made(root, name, wanted):
    image = read_image(root / VOC / f"data_annotated/{name}.jpg")
    exported = read(root / VOC / f"data_dataset_voc/SegmentationClass/{name}.png", image)
    assert areas(exported) == wanted
    classes = (root / VOC / "data_dataset_voc/class_names.txt").read_text().splitlines()
    mask = read(root / VOC / f"data_annotated/{name}.json", image)
    painted = np.array([0, *map(classes.index, mask.names.values())])[mask.array]
    painted = painted if mask.ignored is None else np.where(mask.ignored, 255, painted)
    assert np.count_nonzero(painted != exported.array) <= 20  # Pillow's edge pixels vary between its versions


def test_coco(root):
    folder = root / "labelme/instance_segmentation/data_dataset_coco"
    export = folder / "annotations.json"
    found = {e.image[-6:-4]: read_mask(e.mask, read_image(folder / e.image)) for e in list_export(export)}
    summed = {"03": 33229, "25": 125116, "06": 92829}  # by instance, so the few pixels that two share count twice
    for key, mask in found.items():
        assert 0.98 * summed[key] < np.count_nonzero(mask.array) <= summed[key]
    assert set(areas(found["25"])) == {"bus", "car"}


def test_cvat(root):
    entries = list_export(root / "cvat/annotations.xml")
    masks = {entry.image: read_mask(entry.mask, read_image(root / "cvat/images" / entry.image)) for entry in entries}
    assert [set(areas(masks[name])) for name in ("birds.jpg", "crack.jpeg", "strawberry.jpg")] == [
        {"bird"},
        set(),
        {"strawberry"},
    ]
    assert "polyline 'crack'" in said(masks["crack.jpeg"])
    wanted = {"triangle": 19174, "rectangle": 184.81 * 140.52, "ellipse": np.pi * (82.09**2 + 109.2 * 75.6)}
    assert areas(masks["shapes.jpg"]) == pytest.approx(wanted, rel=0.005)


def test_cvat_as_datumaro_writes_it(root):
    folder = root / "datumaro/cvat_dataset/for_images"
    first, second = (
        read_mask(e.mask, read_image(folder / "images" / e.image)) for e in list_export(folder / "train.xml")
    )
    assert areas(first) == {"label1": 8}
    assert set(areas(second)) == {"unlabelled"}
    assert "skeleton" in said(first) and "points 'label2'" in said(second)


def test_label_studio(root):
    (entry,) = list_export(root / "label_studio/data_polygons.json")
    assert (entry.image, entry.mask.annotator) == ("000000000025.jpg", "rater-1")
    mask = read_mask(entry.mask, blank(426, 640))
    assert list(areas(mask)) == ["Airplane"]
    assert mask.array[round(4.26 * 18), round(6.4 * 62)] == 1
    assert list_export(root / "label_studio/label_config_polygons.xml") is None


@pytest.mark.parametrize("pattern", ["cityscapes/gtFine/*/*/*.png", "cholecseg8k/*mask.png", "mmseg/*/annotations/*"])
def test_pictures_keep_their_stored_values(root, pattern):
    paths = sorted(root.glob(pattern))
    assert paths
    for path in paths:
        with PIL.Image.open(path) as opened:
            stored = np.array(opened).astype(int)
        mask = read(path, blank(*stored.shape[:2]))
        assert mask.colour == ("color" in path.name)
        if stored.ndim == 3:
            stored = stored[..., :3] @ ((65536, 256, 1) if mask.colour else (1, 0, 0))
        assert_array_equal(mask.array, stored)
