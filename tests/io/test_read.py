import gzip
import subprocess
import sys

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from image_samples import OBLIQUE, ramp, save_dicom, save_itk, save_nifti

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.held import image_of
from trustseg.io.limits import check_size
from trustseg.io.read import from_array, read_image


@pytest.mark.parametrize(
    ("stored", "shape", "spacing"),
    [
        ((5, 7), (1, 5, 7), (0.7, 1.1)),
        ((5, 7, 1), (1, 5, 7), (0.7, 1.1)),
        ((1, 5, 7), (1, 5, 7), (1.1, 2.5)),
        ((5, 1, 7), (1, 5, 7), (0.7, 2.5)),
        ((5, 7, 9, 1), (1, 5, 7, 9), (0.7, 1.1, 2.5)),
        ((5, 7, 1, 1, 2), (2, 5, 7), (0.7, 1.1)),
        ((5, 7, 9, 2), (2, 5, 7, 9), (0.7, 1.1, 2.5)),
    ],
)
def test_nifti_shapes(tmp_path, stored, shape, spacing):
    image = read_image(save_nifti(tmp_path / "a.nii.gz", ramp(*stored)))
    np.testing.assert_array_equal(image.array, np.moveaxis(ramp(*shape[1:], shape[0]), -1, 0))
    assert image.geometry.spacing == pytest.approx(spacing)


def test_nifti_keeps_nan_and_converts_units(tmp_path):
    nifti = nibabel.Nifti2Image(np.full((2, 3, 4), np.nan, np.float32), OBLIQUE)
    nifti.header.set_xyzt_units("micron")
    nibabel.save(nifti, tmp_path / "a.nii")
    image = read_image(tmp_path / "a.nii")
    assert np.isnan(image.array).all()
    np.testing.assert_allclose(image.geometry.affine[:3], OBLIQUE[:3] / 1000)


def test_nifti_without_a_form_has_no_position(tmp_path):
    assert read_image(save_nifti(tmp_path / "a.nii", ramp(2, 3, 4), None)).geometry.affine is None


def test_nifti_rgb(tmp_path):
    image = read_image(save_itk(tmp_path / "a.nii", ramp(5, 7, 3, dtype=np.uint8), vector=True))
    np.testing.assert_array_equal(image.array, ramp(5, 7, 3).T)
    packed = ramp(5, 7, 3, dtype=np.uint8).view([(colour, "u1") for colour in "RGB"])
    np.testing.assert_array_equal(read_image(save_nifti(tmp_path / "b.nii", packed)).array[1], ramp(5, 7, 3)[..., 1])


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.AnalyzeImage])
@pytest.mark.parametrize("half", ["a.hdr", "a.img"])
def test_header_and_image_pairs(tmp_path, kind, half):
    kind(ramp(2, 3, 4), OBLIQUE).to_filename(tmp_path / "a.img")
    np.testing.assert_array_equal(read_image(tmp_path / half).array[0], ramp(2, 3, 4))


@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("name", ["no ending é", "wrong.png", "wrong.nii.gz"])
def test_volumes_are_read_by_content(tmp_path, ending, name):
    path = save_itk(tmp_path / f"a{ending}", ramp(4, 4, 4)).rename(tmp_path / name)
    assert read_image(path).array.sum() == 63 * 32


@pytest.mark.parametrize("ending", [".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize(("shape", "vector"), [((5, 7), False), ((5, 7, 9), False), ((5, 7, 9, 2), True)])
def test_nrrd_and_metaimage_agree_with_itk(tmp_path, ending, shape, vector):
    path = save_itk(tmp_path / f"a{ending}", ramp(*shape), vector)
    image = read_image(path)
    np.testing.assert_array_equal(image.array, np.moveaxis(ramp(*shape), -1, 0) if vector else ramp(1, *shape))
    index = (1, 2, 3)[: len(image.geometry.shape)]
    point = (*sitk.ReadImage(path).TransformIndexToPhysicalPoint(index[::-1]), 0)[:3]
    np.testing.assert_allclose((image.geometry.affine @ (*(*index, 0)[:3], 1))[:3] * [-1, -1, 1], point)


@pytest.mark.parametrize("ending", [".nhdr", ".mhd"])
def test_a_missing_data_file_is_named(tmp_path, ending):
    path = save_itk(tmp_path / f"a{ending}", ramp(5, 7))
    (tmp_path / "a.raw").unlink()
    with pytest.raises(InputError, match=r"a\.raw does not exist"):
        read_image(path)


def test_one_file_a_channel_in_any_format_and_orientation(tmp_path):
    first = save_itk(tmp_path / "a.nii", ramp(5, 7, 9))
    image = read_image(ImageRef((first, save_itk(tmp_path / "b.nrrd", -ramp(5, 7, 9)))))
    np.testing.assert_array_equal(image.array, [ramp(5, 7, 9).T, -ramp(5, 7, 9).T])
    with pytest.raises(InputError, match=r"c\.nrrd is 8×7×5"):
        read_image(ImageRef((first, save_itk(tmp_path / "c.nrrd", ramp(5, 7, 8)))))


def test_channels_in_memory_say_what_was_assumed_as_files_do():
    image = image_of([nibabel.Nifti1Image(ramp(5, 7, 9), OBLIQUE), -ramp(5, 7, 9)], "scan")
    np.testing.assert_array_equal(image.array, [ramp(5, 7, 9), -ramp(5, 7, 9)])
    assert image.notes[0].startswith("scan[1]: It has no position")


@pytest.mark.parametrize(
    ("stored", "shape"),
    [((6, 8), (1, 6, 8)), ((6, 8, 3), (3, 6, 8)), ((2, 6, 8), (2, 6, 8)), ((5, 6, 8), (1, 5, 6, 8))],
)
def test_numpy_files(tmp_path, stored, shape):
    np.save(tmp_path / "a.npy", ramp(*stored))
    np.savez_compressed(tmp_path / "a.npz", label=np.zeros(3), image=ramp(*stored))
    assert read_image(tmp_path / "a.npy").array.shape == read_image(tmp_path / "a.npz").array.shape == shape


@pytest.mark.parametrize(
    ("array", "said"),
    [(np.array([[{}]]), "pickled"), (np.zeros((5, 5), complex), "not real numbers"), (np.zeros(5), "1 spatial axes")],
)
def test_numpy_files_that_are_no_images(tmp_path, array, said):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=said):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("given", "ndim", "channels", "shape"),
    [
        ((6, 8), 2, 3, (1, 6, 8)),
        ((6, 8, 3), 2, 1, (3, 6, 8)),
        ((4, 8, 3), 2, 3, (3, 4, 8)),
        ((3, 6, 8), 2, 3, (3, 6, 8)),
        ((1, 6, 8), 3, 1, (1, 1, 6, 8)),
        ((5, 6, 8, 2), 3, 2, (2, 5, 6, 8)),
    ],
)
def test_arrays_take_the_layout_that_the_model_needs(given, ndim, channels, shape):
    image = from_array(ramp(*given), ndim, channels)
    assert (image.array.shape, image.geometry.shape) == (shape, shape[1:])


@pytest.mark.parametrize(("given", "channels"), [((5, 6, 8), 1), ((6, 8), 2), ((2, 1, 6, 8), 1)])
def test_arrays_that_do_not_fit_the_model(given, channels):
    with pytest.raises(InputError, match="the model takes 2D images"):
        from_array(ramp(*given), 2, channels)


@pytest.mark.parametrize(
    ("content", "said"),
    [(None, "does not exist"), (b"", "empty"), (b"<html>", "not an image"), (b"version https://git-lfs", "LFS")],
)
def test_files_that_are_no_images(tmp_path, content, said):
    if content is not None:
        (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.png.*{said}"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("ending", "png jpg gif bmp webp tif nii nii.gz nrrd mha npy dcm".split())  # noqa: SIM905
def test_a_file_cut_off_anywhere_is_named_and_nothing_is_printed(tmp_path, capfd, ending):
    path, noise = tmp_path / f"a.{ending}", np.random.default_rng(0).integers(0, 255, (40, 40), np.uint8)
    savers = {"npy": np.save, "dcm": save_dicom, **dict.fromkeys(("nii", "nii.gz", "nrrd", "mha"), save_itk)}
    savers.get(ending, lambda path, array: PIL.Image.fromarray(array).save(path))(path, noise)
    data = path.read_bytes()
    for length in range(3, len(data) - 60, 97):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=path.name):
            read_image(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("side", "said"), [(30_000, "above the limit"), (1000, "too short")])
def test_volume_headers_that_claim_too_much(tmp_path, side, said):
    header = nibabel.Nifti1Header()
    header.set_data_shape((side,) * 3)
    sizes = f"{side} {side} {side}"
    for content in (
        header.binaryblock + bytes(99),
        gzip.compress(header.binaryblock + bytes(99)),
        f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: {sizes}\nencoding: gzip\n\n".encode(),
        f"NDims = 3\nDimSize = {sizes}\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n".encode(),
        b"\x93NUMPY\1\0\x60\0" + str({"descr": "u1", "fortran_order": False, "shape": (side,) * 3}).encode().ljust(96),
    ):
        (tmp_path / "a").write_bytes(content)
        with pytest.raises(InputError, match=said):
            read_image(tmp_path / "a")


def test_the_limit_is_above_large_scans_and_survives_overflow():
    check_size("ct", (1024, 1024, 1000))
    check_size("slide", (20_000, 20_000, 3))
    with pytest.raises(InputError, match="above the limit"):
        check_size("a", np.array([2**32, 2**32]))


def test_reading_a_picture_loads_no_other_formats_library(tmp_path):
    PIL.Image.new("L", (4, 4)).save(tmp_path / "a.png")
    code = "import sys, trustseg.io.read as r; r.read_image(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.png"], text=True).split()
    assert not {"torch", "nibabel", "pydicom", "SimpleITK", "tifffile"} & set(loaded)
