"""Files whose position or spacing other programs read differently, with SimpleITK as the other program."""

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from image_samples import ramp, save_dicom, save_itk, save_nifti, save_series
from mask_samples import block, read, said
from numpy.testing import assert_array_equal

from trustseg.errors import InputError
from trustseg.io.read import read_image
from trustseg.io.write import write_map, write_mask

SIZE = (6, 8, 10)
LESION = block(SIZE, (1, 3), (2, 5), (3, 5)).astype(np.uint8)
UNPLACED = dict.fromkeys(("PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient"))


def drawn_in_itk(scan, path, crop=...):
    """A mask of the scan's voxels that are not 0, saved where ITK believes the scan to be."""
    sitk.WriteImage((sitk.ReadImage(scan) > 0)[crop], path)
    return path


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("crop", [np.s_[2:6, 1:6, 1:4], np.s_[:, :, 1:3]])
def test_a_cropped_label_map_is_put_in_its_place(tmp_path, ending, crop):
    scan = save_itk(tmp_path / "scan.nrrd", LESION)
    mask = read(drawn_in_itk(scan, tmp_path / f"m{ending}", crop), read_image(scan))
    assert_array_equal(mask.array, LESION)
    assert "put at its position" in said(mask)


def test_a_padded_label_map_is_cut_unless_that_loses_voxels(tmp_path):
    scan = save_itk(tmp_path / "scan.nrrd", LESION)
    for value in (0, 1):
        sitk.WriteImage(sitk.ConstantPad(sitk.ReadImage(scan), (1, 2, 0), (0, 1, 3), value), tmp_path / f"{value}.mha")
    assert_array_equal(read(tmp_path / "0.mha", read_image(scan)).array, LESION)
    with pytest.raises(InputError, match="voxels are outside"):
        read(tmp_path / "1.mha", read_image(scan))


def test_a_smaller_mask_with_its_images_origin_is_not_taken_for_a_crop(tmp_path):
    scan = read_image(save_nifti(tmp_path / "scan.nii", LESION))
    with pytest.raises(InputError, match=r"is 5×8×9, but .* is 6×8×10, and it has no origin of its own"):
        read(save_nifti(tmp_path / "other.nii", LESION[1:, :, 1:]), scan)


@pytest.mark.parametrize("code", ["scanner", "aligned"])
@pytest.mark.parametrize("change", ["shifted", "mirrored"])
def test_masks_fit_by_either_of_two_disagreeing_forms(tmp_path, code, change):
    qform = nibabel.affines.from_matvec(np.eye(3), [-9, 4, 7])
    move = (np.eye(3), [1, 1, 0]) if change == "shifted" else (np.diag([-1, 1, 1]), [SIZE[0] - 1, 0, 0])
    sform = qform @ nibabel.affines.from_matvec(*move)
    stored = nibabel.Nifti1Image(LESION, None)
    stored.set_qform(qform, "scanner")
    stored.set_sform(sform, code)
    nibabel.save(stored, scan := tmp_path / "scan.nii")
    image = read_image(scan)
    assert "qform and sform disagree" in image.notes[0]
    for crop in (..., np.s_[1:4, 1:6, 2:7]):
        mask = read(drawn_in_itk(scan, tmp_path / "itk.nrrd", crop), image)
        assert_array_equal(mask.array, LESION)
        assert ("qform" in said(mask)) == (code == "aligned")
    assert_array_equal(read(save_nifti(tmp_path / "nibabel.nii", LESION, sform), image).array, LESION)


@pytest.mark.parametrize(
    "fields",
    [
        {"space": "RAS", "space directions": np.diag([2, 3, 4]), "space origin": [5, 6, 7], "space units": ["um"] * 3},
        {"space dimension": 3, "space directions": np.diag([2, 3, 4]), "space units": ["Micrometres"] * 3},
        {"spacings": [2, 3, 4], "units": ["microns"] * 3},
    ],
)
def test_a_nrrd_in_microns_has_sizes_in_millimetres_and_results_in_microns(tmp_path, fields):
    nrrd.write(str(scan := tmp_path / "scan.nrrd"), LESION.T, fields)
    image = read_image(scan)
    assert_array_equal(read(drawn_in_itk(scan, tmp_path / "m.nrrd"), image).array, LESION)
    for values in (LESION, np.stack([LESION, LESION])):
        result = write_map(tmp_path, "map", values, image)
        assert sitk.ReadImage(result).IsSameImageGeometryAs(sitk.ReadImage(scan))
        assert read_image(result).geometry.spacing == image.geometry.spacing == pytest.approx((0.004, 0.003, 0.002))


def test_an_unknown_unit_is_named(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), LESION, {"spacings": [1, 1, 1], "units": ["pixel"] * 3})
    assert "'pixel', is unknown" in read_image(tmp_path / "a.nrrd").notes[0]


def test_a_mask_may_have_lost_the_microns_of_its_nifti(tmp_path):
    stored = nibabel.load(save_nifti(tmp_path / "mask.nii", LESION))
    stored.header.set_xyzt_units("micron")
    nibabel.save(stored, tmp_path / "scan.nii")
    mask = read(tmp_path / "mask.nii", read_image(tmp_path / "scan.nii"))
    assert_array_equal(mask.array, LESION)
    assert "unit of length" in said(mask)


def test_a_tilted_gantry_has_true_sizes_and_results_that_lie_on_it_in_itk(tmp_path):
    folder = save_series(tmp_path / "ct", LESION, 5 * np.arange(6), ImageOrientationPatient=[1, 0, 0, 0, 0.8, -0.6])
    image, files = read_image(folder), sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    assert image.geometry.voxel_size == pytest.approx(0.5 * 0.8 * 5 * 0.8)
    assert "tilted" in image.notes[0]
    result = write_map(tmp_path, "map", LESION, image)
    assert sitk.ReadImage(result).IsSameImageGeometryAs(sitk.ReadImage(files), 1e-4, 1e-4)
    assert nibabel.load(result).affine @ (0, 0, 5, 1) == pytest.approx((-10, -20, 25, 1))
    for mask in (result, drawn_in_itk(files, tmp_path / "m.nrrd")):
        assert_array_equal(read(mask, image).array, LESION)


@pytest.mark.parametrize("step", [2, -2])
def test_the_slice_order_of_a_stack_on_a_series_is_said_and_imagej_follows_the_instances(tmp_path, step):
    for index, plane in enumerate(LESION):
        save_dicom(tmp_path / f"ct/{index}", plane, step * index, InstanceNumber=index + 1)
    image = read_image(tmp_path / "ct")
    tifffile.imwrite(tmp_path / "imagej.tif", LESION, imagej=True, metadata={"axes": "ZYX"})
    np.save(tmp_path / "sorted.npy", image.array[0])
    for name in ("imagej.tif", "sorted.npy"):
        mask = read(tmp_path / name, image)
        assert_array_equal(mask.array, image.array[0])
        assert "order of its slices" in said(mask)
        assert ("instance numbers" in said(mask)) == (step < 0)


def region(across, down, spatial=1, unit=3):
    item = pydicom.Dataset()
    item.RegionSpatialFormat, item.PhysicalDeltaX, item.PhysicalDeltaY = spatial, across, down
    item.PhysicalUnitsXDirection, item.PhysicalUnitsYDirection = unit, 3
    return item


@pytest.mark.parametrize(
    ("fields", "spacing", "note"),
    [
        ({"SequenceOfUltrasoundRegions": [region(0.02, 0.03)] * 2}, (0.3, 0.2), None),
        ({"SequenceOfUltrasoundRegions": [region(0.5, 0.1, 2, 4), region(0.02, 0.03)]}, (0.3, 0.2), "other regions"),
        ({"SequenceOfUltrasoundRegions": [region(0.02, 0.02), region(0.01, 0.01)]}, None, "regions differ"),
        ({"ImagerPixelSpacing": [0.9, 0.9]}, (0.9, 0.9), "no magnification"),
        ({"ImagerPixelSpacing": [0.9, 0.9], "EstimatedRadiographicMagnificationFactor": 1.8}, (0.5, 0.5), "of 1.8"),
        (
            {"ImagerPixelSpacing": [3, 3], "PixelSpacing": [3, 3]}
            | {"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 800},
            (2, 2),
            "of 1.5",
        ),
        (
            {"ImagerPixelSpacing": [3, 3], "PixelSpacing": [2.5, 2.5], "EstimatedRadiographicMagnificationFactor": 2},
            (2.5, 2.5),
            None,
        ),
    ],
)
def test_ultrasound_and_x_ray_spacing_is_that_in_the_patient(tmp_path, fields, spacing, note):
    image = read_image(save_dicom(tmp_path / "a", ramp(6, 8), **UNPLACED | fields))
    assert image.geometry.spacing == (spacing and pytest.approx(spacing))
    assert [note in each for each in image.notes] == [True] * bool(note)


@pytest.mark.parametrize("orientation", [None, ["A", "F"]])
def test_results_of_a_radiograph_keep_its_grid_and_its_patient_orientation(tmp_path, orientation):
    fields = {"Modality": "MG", "SOPClassUID": pydicom.uid.DigitalMammographyXRayImageStorageForPresentation}
    fields |= {"ImagerPixelSpacing": [0.5, 0.25], "EstimatedRadiographicMagnificationFactor": 2}
    image = read_image(save_dicom(tmp_path / "a", ramp(6, 8), PatientOrientation=orientation, **UNPLACED | fields))
    seg = pydicom.dcmread(write_mask(tmp_path, "mask", ramp(6, 8) > 9, image, ("background", "mass"), (0, 1)))
    assert list(seg.PatientOrientation) == (orientation or [])
    assert sitk.ReadImage(tmp_path / "mask.nii.gz").GetSpacing() == sitk.ReadImage(tmp_path / "a").GetSpacing()[:2]
