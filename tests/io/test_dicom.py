import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from image_samples import dicom_dataset, ramp, save_dicom, save_enhanced, save_series
from pydicom import uid

from trustseg.errors import InputError
from trustseg.geometry import align
from trustseg.image import ImageRef
from trustseg.io.read import read_image

VOLUME = ramp(5, 6, 8)
HEIGHTS = [0, 2, 4, 6, 8]
AFFINE = [[0, 0, -0.8, -10], [0, -0.5, 0, -20], [2, 0, 0, 0], [0, 0, 0, 1]]


def test_a_shuffled_series_is_sorted_by_position_and_rescaled(tmp_path):
    image = read_image(save_series(tmp_path, VOLUME, HEIGHTS, RescaleSlope=0.5, RescaleIntercept=-1024))
    np.testing.assert_array_equal(image.array[0], VOLUME * 0.5 - 1024)
    np.testing.assert_allclose(image.geometry.affine, AFFINE)
    assert (image.modality, image.array.dtype) == ("CT", np.float32)


def test_each_slice_has_its_own_rescale(tmp_path):
    for z in (1, 2):
        save_dicom(tmp_path / str(z), VOLUME[0], z, RescaleSlope=z, RescaleIntercept=0)
    np.testing.assert_array_equal(read_image(tmp_path).array[0], [VOLUME[0], 2 * VOLUME[0]])


def test_a_gap_is_named_and_filled_only_on_request(tmp_path):
    heights = np.array([0, 2, 4, 8, 10])
    save_series(tmp_path, (VOLUME[0] + 10 * heights[:, None, None]).astype(np.int16), heights.tolist())
    with pytest.raises(InputError, match=r"(?s)4 mm between IM\d \(at 4 mm\) and IM\d \(at 8 mm\).*--fill-gaps"):
        read_image(tmp_path)
    image = read_image(ImageRef((tmp_path,), fill_gaps=True))
    np.testing.assert_allclose(image.array[0, :, 0, 0], [0, 20, 40, 60, 80, 100], atol=1e-4)
    np.testing.assert_allclose(image.geometry.affine, AFFINE)
    assert "resampled" in image.notes[0]


def test_rounded_positions_are_no_gaps(tmp_path):
    assert read_image(save_series(tmp_path, VOLUME, [0, 0.6, 1.3, 1.9, 2.5])).geometry.spacing[0] == 0.625


def test_a_tilted_gantry_is_a_shear_but_a_slice_out_of_line_is_refused(tmp_path):
    for z in range(3):
        save_dicom(tmp_path / str(z), VOLUME[z], ImagePositionPatient=[10, 20 + z, 2 * z])
    np.testing.assert_allclose(read_image(tmp_path).geometry.affine[:3, 0], [0, -1, 2])
    save_dicom(tmp_path / "1", VOLUME[1], ImagePositionPatient=[15, 21, 2])
    with pytest.raises(InputError, match="not in line"):
        read_image(tmp_path)


def test_several_series_are_chosen_by_uid(tmp_path):
    save_series(tmp_path, VOLUME, HEIGHTS)
    save_series(tmp_path, -VOLUME, HEIGHTS, "B", series="1.2.4")
    with pytest.raises(InputError, match=r"2 separate DICOM images.*1\.2\.4"):
        read_image(tmp_path)
    np.testing.assert_array_equal(read_image(ImageRef((tmp_path,), "1.2.4")).array[0], -VOLUME)


def test_localisers_copies_and_segmentations_are_left_out(tmp_path):
    save_series(tmp_path, VOLUME, HEIGHTS)
    (tmp_path / "IM0 copy").write_bytes((tmp_path / "IM0").read_bytes())
    save_dicom(tmp_path / "scout", VOLUME[0], ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    save_dicom(tmp_path / "seg", VOLUME[0], Modality="SEG")
    np.testing.assert_array_equal(read_image(tmp_path).array[0], VOLUME)
    with pytest.raises(InputError, match="SEG file, not a scan"):
        read_image(tmp_path / "seg")


def test_echoes_are_channels_unless_one_is_incomplete(tmp_path):
    save_series(tmp_path, -VOLUME, HEIGHTS, "A", EchoNumbers=2)
    save_series(tmp_path, VOLUME, HEIGHTS, "B", EchoNumbers=1)
    np.testing.assert_array_equal(read_image(tmp_path).array, [VOLUME, -VOLUME])
    (tmp_path / "A0").unlink()
    with pytest.raises(InputError, match="2 slices at the position"):
        read_image(tmp_path)


@pytest.mark.parametrize("length", [0, 200, -20])
def test_a_damaged_last_slice_stops_the_series(tmp_path, length):
    last = save_dicom(save_series(tmp_path, VOLUME, HEIGHTS) / "last.dcm", VOLUME[0], 10)
    last.write_bytes(last.read_bytes()[:length])
    with pytest.raises(InputError, match=r"last\.dcm"):
        read_image(tmp_path)


def test_enhanced_frames_are_sorted_by_position(tmp_path):
    image = read_image(save_enhanced(tmp_path / "a", VOLUME[::-1], HEIGHTS[::-1]))
    np.testing.assert_array_equal(image.array[0], 2 * VOLUME - 5)
    np.testing.assert_allclose(image.geometry.affine, AFFINE)


def test_plain_colour_frames_keep_their_order(tmp_path):
    frames = ramp(2, 6, 5, 3, dtype=np.uint8)
    image = read_image(save_dicom(tmp_path / "a", frames, photometric="RGB"))
    np.testing.assert_array_equal(image.array, np.moveaxis(frames, -1, 0))
    assert image.geometry.affine is None


def test_monochrome1_is_inverted_within_its_bits(tmp_path):
    path = save_dicom(tmp_path / "a", VOLUME[0].astype(np.uint16), photometric="MONOCHROME1", BitsStored=12, HighBit=11)
    np.testing.assert_array_equal(read_image(path).array[0], 4095 - VOLUME[0])


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless])
def test_compressed(tmp_path, syntax):
    pixels = ramp(32, 32) - 500
    dataset = dicom_dataset(pixels)
    if syntax in (uid.RLELossless, uid.JPEGLSLossless):
        dataset.compress(syntax)
    else:
        frame = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k")
        if syntax == uid.JPEGLosslessSV1:
            frame = imagecodecs.jpeg8_encode(pixels.view(np.uint16), lossless=True, bitspersample=16)
        dataset.PixelData = pydicom.encaps.encapsulate([frame])
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(tmp_path / "a", enforce_file_format=True)
    np.testing.assert_array_equal(read_image(tmp_path / "a").array[0], pixels)


@pytest.mark.parametrize("name", ["SC_rgb_jpeg_gdcm.dcm", "JPGExtended.dcm", "examples_ybr_color.dcm"])
def test_pydicoms_own_jpeg_samples_agree_with_itk(name):
    path = pydicom.data.get_testdata_file(name, download=False)
    expected, array = sitk.GetArrayFromImage(sitk.ReadImage(path)), np.moveaxis(read_image(path).array, 0, -1)
    assert np.abs(array.squeeze().astype(int) - expected.squeeze()).mean() < 1


def test_a_file_without_preamble(tmp_path):
    dataset = dicom_dataset(VOLUME[0])
    del dataset.file_meta
    dataset.save_as(tmp_path / "a", implicit_vr=True)
    np.testing.assert_array_equal(read_image(tmp_path / "a").array[0], VOLUME[0])


def test_a_header_that_claims_too_much(tmp_path):
    with pytest.raises(InputError, match="too short"):
        read_image(save_dicom(tmp_path / "a", VOLUME[0], NumberOfFrames=10_000_000))


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("count", [1, 5])
def test_what_itk_converts_lies_on_the_dicom(tmp_path, ending, count):
    folder = save_series(tmp_path / "ct", VOLUME[:count], HEIGHTS, ImageOrientationPatient=[0.8, 0.6, 0, -0.6, 0.8, 0])
    sitk.WriteImage(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))), tmp_path / f"m{ending}")
    image, mask = read_image(folder), read_image(tmp_path / f"m{ending}")
    np.testing.assert_array_equal(align(mask.array, mask.geometry, image.geometry, "m", "i"), image.array)
