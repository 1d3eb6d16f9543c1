"""Files written by other software, against facts measured with nibabel, SimpleITK, pydicom and Pillow."""

import highdicom
import numpy as np
import pytest

from trustseg.errors import InputError
from trustseg.geometry import align
from trustseg.image import ImageRef
from trustseg.io.find import find_images
from trustseg.io.read import read_image
from trustseg.io.write import write_mask

STUDY = "pydicom/dicomdirtests/77654033"
# The sums of DICOM files are those of the stored values, with the rescale and MONOCHROME1 inversion worked in.
FACTS = [
    ("nibabel/anatomical.nii", (1, 33, 41, 25), (2, 2, 2), 284166082),
    ("nibabel/example4d.nii.gz", (2, 128, 96, 24), (2, 2, 2.2), 101985356),
    ("nibabel/example_nifti2.nii.gz", (2, 32, 20, 12), (2, 2, 2.2), 6926802),
    ("nibabel/functional.nii", (20, 17, 21, 3), (4, 4, 8), pytest.approx(3637.4 * 21420, rel=1e-4)),
    ("nibabel/reoriented_anat_moved.nii", (1, 21, 26, 22), (4, 4, 4), pytest.approx(2725.6 * 12012, rel=1e-4)),
    ("mmseg/biomedical.nii.gz", (1, 35, 51, 35), (1, 1, 1), 3968524),
    ("mmseg/pseudo_nyu_dataset/annotations/bookstore_0001d_00001.png", (1, 120, 160), None, 52641386),
    ("slicerio/CTChest4.nrrd", (1, 34, 128, 128), (10, 3.0469, 3.0469), -597631092),
    ("elastix/fixed.mhd", (1, 256, 256), (1, 1), 2660536),
    ("elastix/mask_fixed.mhd", (1, 256, 256), (1, 1), 27363),
    ("drive_gif/1st_manual/21_manual1.gif", (1, 584, 565), None, 24658 * 255),
    ("dcmqi/ct-3slice", (1, 3, 512, 512), (1, 0.810547, 0.810547), 54355338 - 1024 * 3 * 512**2),
    ("dcmqi/23x38x3/image", (1, 3, 38, 23), (2.5, 0.7, 0.7), 310),
    ("highdicom/dx_image.dcm", (1, 169, 211), (1.2, 1.2012), 255 * 169 * 211 - 5913505),
    ("pydicom/CT_small.dcm", (1, 128, 128), (0.661468, 0.661468), 14826310 - 1024 * 128**2),
    (f"{STUDY}/CR1/6154", (1, 16, 16), (0.1, 0.1), pytest.approx((4095 * 256 - 646091) * 0.684 + 200 * 256)),
    (f"{STUDY}/CR2/6247", (1, 16, 16), (0.1, 0.1), pytest.approx((4095 * 256 - 399953) * 0.684 + 200 * 256)),
    (f"{STUDY}/CR3/6278", (1, 16, 16), (0.1, 0.1), pytest.approx((4095 * 256 - 613147) * 0.684 + 200 * 256)),
    ("pydicom-data/RG3_J2KI.dcm", (1, 1760, 1760), None, 1023 * 1760**2 - 1030622924),
    ("rt-utils/mock_data", (1, 2, 512, 512), (5, 0.488281, 0.488281), 49411089 + 49411654 - 1024 * 2 * 512**2),
    ("rt-utils/oriented_data", (1, 3, 50, 100), (4.5, 3.5, 2.5), pytest.approx(365.254, abs=1e-3)),
    ("dicompyler/ct.0.dcm", (1, 512, 512), (1.074219, 1.074219), -210494566),
]
PHOTOS = {
    "cvat/images/birds.jpg": (666, 1000),
    "cvat/images/crack.jpeg": (720, 1280),
    "cvat/images/shapes.jpg": (643, 588),
    "cvat/images/strawberry.jpg": (800, 800),
    "datumaro/cvat_dataset/for_images/images/img1.jpg": (10, 10),
    "drive_gif/images/21_training.tif": (584, 565),
    "labelme/semantic_segmentation/data_annotated/2011_000003.jpg": (338, 500),
    "mmseg/pseudo_nyu_dataset/images/bookstore_0001d_00001.jpg": (120, 160),
}


@pytest.fixture
def formats(shared_data):
    return shared_data("formats")


@pytest.mark.parametrize(("name", "shape", "spacing", "total"), FACTS)
def test_facts(formats, name, shape, spacing, total):
    image = read_image(formats / name)
    assert image.array.shape == shape
    assert image.geometry.spacing == (spacing and pytest.approx(spacing, rel=1e-4))
    assert image.array.sum(dtype=np.float64) == total


@pytest.mark.parametrize(("name", "size"), PHOTOS.items())
def test_photos(formats, name, size):
    assert read_image(formats / name).array.shape == (3, *size)


def test_affines(formats):
    oblique = [[-2, 0, 0, 117.855], [0, 1.974, -0.356, -35.723], [0, 0.323, 2.171, -7.249]]
    chest = [[0, 0, 3.0469, -193.096], [0, 3.0469, 0, -216.396], [10, 0, 0, -340.25]]
    for name, affine in (("nibabel/example_nifti2.nii.gz", oblique), ("slicerio/CTChest4.nrrd", chest)):
        np.testing.assert_allclose(read_image(formats / name).geometry.affine[:3], affine, atol=1e-3)


def test_one_photo_in_three_orientations(formats):
    first, *others = (read_image(formats / f"exif/Landscape_{n}.jpg").array[:, ::8, ::8] / 1 for n in (1, 6, 7))
    assert all(np.abs(other - first).mean() < 5 for other in others)


def test_everything_found_is_read_but_the_series_with_a_gap(formats):
    refused = {}
    for name, ref in find_images([formats]):
        try:
            read_image(ref)
        except InputError as error:
            refused[name] = error.cause
    assert list(refused) == ["CT2"]
    assert "202.5 mm between 17106" in refused["CT2"]
    assert read_image(ImageRef((formats / STUDY / "CT2",), fill_gaps=True)).geometry.shape == (165, 16, 16)


def test_our_seg_of_the_liver_is_dcmqis(formats, tmp_path):
    image, liver = read_image(formats / "dcmqi/ct-3slice"), read_image(formats / "dcmqi/liver_seg.nrrd")
    labels = align(liver.array[0], liver.geometry, image.geometry, "liver", "ct")
    path = write_mask(tmp_path, "mask", labels, image, ("background", "Liver"), (0, 1))
    ours, theirs = (highdicom.seg.segread(each).get_volume() for each in (path, formats / "dcmqi/liver.dcm"))
    np.testing.assert_array_equal(ours.array, theirs.array)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-3)
