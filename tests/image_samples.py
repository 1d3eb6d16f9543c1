"""Small images for tests, written by other libraries than the code under test."""

import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation

ROTATION = Rotation.from_euler("xyz", [12, -7, 20], degrees=True).as_matrix()
OBLIQUE = nibabel.affines.from_matvec(ROTATION * [-0.7, 1.1, 2.5], [30.5, -12.25, 101])


def ramp(*shape, dtype=np.int16):
    """An array in which no flip or transpose goes unnoticed."""
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def save_nifti(path, array, affine=OBLIQUE):
    nibabel.save(nibabel.Nifti1Image(array, affine), path)
    return path


def save_itk(path, array, vector=False):
    """An oblique image from a (z, y, x) or (y, x) array."""
    image = sitk.GetImageFromArray(array, isVector=vector)
    ndim = image.GetDimension()
    image.SetSpacing((0.7, 1.1, 2.5)[:ndim])
    image.SetOrigin((30.5, -12.25, 101)[:ndim])
    image.SetDirection(ROTATION.ravel() if ndim == 3 else (0.8, -0.6, 0.6, 0.8))
    sitk.WriteImage(image, path)
    return path


def dicom_dataset(pixels, z=0.0, series="1.2.3", photometric="MONOCHROME2", **fields):
    """A sparse header, as an anonymiser leaves it. A field given as None is left out."""
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    defaults = {
        "SOPClassUID": CTImageStorage,
        "SOPInstanceUID": generate_uid(),
        "SeriesInstanceUID": series,
        "Modality": "CT",
        "PixelSpacing": [0.5, 0.8],
        "ImagePositionPatient": [10, 20, z],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
    }
    for keyword, value in (defaults | fields).items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def save_dicom(path, pixels, z=0.0, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    dicom_dataset(pixels, z, **fields).save_as(path, enforce_file_format=True)
    return path


def save_series(folder, volume, heights, prefix="IM", **fields):
    """One file a slice, without endings. Names and instance numbers are shuffled against position."""
    for number, index in enumerate(np.random.default_rng(0).permutation(len(volume))):
        save_dicom(folder / f"{prefix}{number}", volume[index], heights[index], InstanceNumber=number, **fields)
    return folder


def save_enhanced(path, volume, heights):
    """A multi-frame CT whose values are twice the stored ones, less 5."""
    shared = _item(
        PixelMeasuresSequence=[_item(PixelSpacing=[0.5, 0.8], SliceThickness=2)],
        PlaneOrientationSequence=[_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelValueTransformationSequence=[_item(RescaleSlope=2, RescaleIntercept=-5)],
    )
    frames = [_item(PlanePositionSequence=[_item(ImagePositionPatient=[10, 20, z])]) for z in heights]
    return save_dicom(
        path,
        volume,
        SOPClassUID=EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
        **dict.fromkeys(("PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient")),
    )


def _item(**fields):
    item = pydicom.Dataset()
    item.update(fields)
    return item
