import tracemalloc

import highdicom
import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from image_samples import OBLIQUE, ramp, save_dicom, save_enhanced, save_itk, save_nifti, save_series

from trustseg.geometry import Geometry, align
from trustseg.image import Image, ImageRef
from trustseg.io.formats import voxels
from trustseg.io.read import read_image
from trustseg.io.write import Provenance, write_map, write_mask

CLASSES = ("background", "Läsion\\肝", "cup")


def write_all(folder, image, values=(0, 1, 7)):
    """Write a mask, one map and three maps that are functions of the image's values, so that each can be checked."""
    first = image.array[0].astype(int)
    return (
        write_mask(folder / "out", "mask", first % 3, image, CLASSES, values),
        write_map(folder / "out", "one", first / 8, image),
        write_map(folder / "out", "three", np.stack([first, first + 0.5, -first]), image),
    )


def marked_points(path, number):
    """Where a segment's pixels lie in LPS, from the SEG's own frames."""
    seg, points = pydicom.dcmread(path), set()
    spacing = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
    for plane, frame in zip(seg.pixel_array.reshape(-1, 6, 8), seg.PerFrameFunctionalGroupsSequence, strict=True):
        if frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber == number:
            x, y, z = frame.PlanePositionSequence[0].ImagePositionPatient
            points |= {(round(x + c * spacing[1], 3), y + r * spacing[0], z) for r, c in np.argwhere(plane)}
    return points


@pytest.mark.parametrize("shape", [(11, 17, 23), (11, 17), (11, 17, 1), (1, 11, 17), (11, 1, 17), (11, 17, 23, 1)])
def test_nifti_maps_have_the_inputs_shape_and_forms(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(voxels, "SLAB_BYTES", 500)
    source = nibabel.Nifti1Image(ramp(*shape), OBLIQUE)
    source.set_qform(np.diag([0.7, 1.1, -2.5, 1]), "scanner")
    source.set_sform(OBLIQUE, "mni")
    nibabel.save(source, tmp_path / "a.nii")
    mask, one, three = map(nibabel.load, write_all(tmp_path, read_image(tmp_path / "a.nii")))
    np.testing.assert_array_equal(mask.dataobj, np.array([0, 1, 7], np.uint8)[ramp(*shape) % 3], strict=True)
    np.testing.assert_array_equal(one.dataobj, ramp(*shape) / 8)
    np.testing.assert_array_equal(three.dataobj[..., 1], ramp(*(*shape, 1)[:3]) + 0.5)
    for written in (mask, one, three):
        np.testing.assert_equal(written.get_sform(coded=True), source.get_sform(coded=True))
        np.testing.assert_equal(written.get_qform(coded=True), source.get_qform(coded=True))


def test_nifti_2_only_where_it_is_needed(tmp_path):
    for side, kind in ((40, nibabel.Nifti1Image), (40_000, nibabel.Nifti2Image)):
        nibabel.save(nibabel.Nifti2Image(ramp(side, 2), OBLIQUE), tmp_path / "a.nii")
        written = nibabel.load(write_all(tmp_path, read_image(tmp_path / "a.nii"))[1])
        assert type(written) is kind
        np.testing.assert_array_equal(written.dataobj, ramp(side, 2) / 8)


def test_a_mask_of_a_nifti_with_channels_has_none(tmp_path):
    image = read_image(save_nifti(tmp_path / "a.nii", ramp(3, 4, 5, 2)))
    assert nibabel.load(write_all(tmp_path, image)[0]).shape == (3, 4, 5)


@pytest.mark.parametrize(("ending", "written"), [(".nrrd", ".nrrd"), (".mhd", ".mha")])
@pytest.mark.parametrize("shape", [(11, 17, 23), (1, 17, 23), (17, 23)])
def test_itk_finds_nrrd_and_metaimage_on_the_input(tmp_path, ending, written, shape):
    path = save_itk(tmp_path / f"a{ending}", ramp(*shape))
    paths, source, first = write_all(tmp_path, read_image(path)), sitk.ReadImage(path), ramp(*shape)
    expected = (np.array([0, 1, 7])[first % 3], first / 8, np.stack([first, first + 0.5, -first], -1))
    for each, values in zip(paths, expected, strict=True):
        assert each.suffix == written
        assert sitk.ReadImage(each).IsSameImageGeometryAs(source)
        np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(each)), values)


@pytest.mark.parametrize(("values", "mode"), [((0, 1, 255), "P"), ((0, 1, 1000), "I;16")])
def test_pictures_get_a_png_of_the_values_and_float_tiffs(tmp_path, values, mode):
    PIL.Image.fromarray(ramp(6, 8, dtype=np.uint8)).save(tmp_path / "a.bmp")
    mask, one, three = write_all(tmp_path, read_image(tmp_path / "a.bmp"), values)
    with PIL.Image.open(mask) as opened:
        assert (opened.format, opened.mode) == ("PNG", mode)
        np.testing.assert_array_equal(opened, np.array(values)[ramp(6, 8) % 3])
        assert mode != "P" or opened.convert("L").getpixel((1, 0)) == 255
    np.testing.assert_array_equal(tifffile.imread(one), ramp(6, 8, dtype=np.float32) / 8, strict=True)
    np.testing.assert_array_equal(tifffile.imread(three, key=2), -ramp(6, 8))


@pytest.mark.parametrize("values", [(0, 1, 7), (0, -1, 70_000)])
def test_a_tiff_stack_keeps_its_axes(tmp_path, values):
    image = Image(ramp(1, 3, 6, 4), Geometry((3, 6, 4), (0.003, 0.0005, 0.00025)), "tiff")
    mask, _, three = map(read_image, write_all(tmp_path, image, values))
    np.testing.assert_array_equal(mask.array, np.array(values)[image.array % 3])
    np.testing.assert_array_equal(three.array[2], -image.array[0])
    assert three.geometry.spacing == pytest.approx(image.geometry.spacing)


def test_numpy_gives_numpy(tmp_path):
    np.save(tmp_path / "a.npy", ramp(6, 8))
    np.testing.assert_array_equal(np.load(write_all(tmp_path, read_image(tmp_path / "a.npy"))[2])[2], -ramp(6, 8))


def test_an_array_off_the_grid_is_never_written(tmp_path):
    with pytest.raises(ValueError, match="not on the image's grid"):
        write_map(tmp_path, "a", np.zeros((8, 6)), Image(ramp(1, 6, 8), Geometry((6, 8))))


@pytest.mark.parametrize("kind", ["nifti", "nrrd", "metaimage", "tiff"])
def test_writing_does_not_copy_the_map(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(voxels, "SLAB_BYTES", 2**16)
    array = np.zeros((2, 96, 96, 96), np.float32)
    like = Image(array, Geometry.placed(array.shape[1:], OBLIQUE), kind)
    write_map(tmp_path, "imports", array[0], like)
    tracemalloc.start()
    write_map(tmp_path, "a", array, like)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 4


@pytest.mark.parametrize("storage", ["series", "enhanced", "echoes", "enhanced echoes", "gap"])
def test_a_seg_of_shuffled_slices_is_right_in_patient_space(tmp_path, storage):
    source, volume, heights = tmp_path / "ct", ramp(5, 6, 8), [4, 0, 8, 2, 10 if storage == "gap" else 6]
    if storage.startswith("enhanced"):
        repeats = len(storage.split())
        save_enhanced(source, np.tile(volume, (repeats, 1, 1)), heights * repeats)
    else:
        for echo in range(2 if storage == "echoes" else 1):
            save_series(source, volume, heights, f"E{echo}", EchoNumbers=echo)
    image = read_image(ImageRef((source,), fill_gaps=True))
    labels = np.zeros(image.geometry.shape, np.uint8)
    labels[1, 1:3, 2] = labels[1, 2, 3] = 1
    labels[4, 0, 0] = 2
    path = write_mask(tmp_path, "mask", labels, image, CLASSES, (0, 1, 7))
    assert marked_points(path, 1) == {(11.6, 20.5, 2), (11.6, 21, 2), (12.4, 21, 2)}
    assert marked_points(path, 2) == {(10, 20, 8)}
    assert [segment.SegmentLabel for segment in pydicom.dcmread(path).SegmentSequence] == ["Läsion/肝", "cup"]
    beside = sitk.ReadImage(tmp_path / "mask.nii.gz")
    assert beside[beside.TransformPhysicalPointToIndex((10, 20, 8))] == 7


def test_the_segs_of_one_scan_differ_in_an_archive_and_say_who_made_them(tmp_path):
    image = read_image(
        save_series(tmp_path / "ct", ramp(3, 6, 8), [0, 2, 4], PatientName="山田", SpecificCharacterSet="ISO_IR 192")
    )
    made = [
        ("mask", Provenance("model", "eye"), "eye mask by a model", "AUTOMATIC"),
        ("outer", Provenance("model", "eye"), "eye outer by a model", "AUTOMATIC"),
        ("mask", Provenance("model", "lens"), "lens mask by a model", "AUTOMATIC"),
        ("mask", Provenance("accepted", "eye", "ann"), "eye mask by a model, accepted by ann", "AUTOMATIC"),
        ("mask", Provenance("corrected", "eye", "ann"), "eye mask corrected by ann", "SEMIAUTOMATIC"),
        ("mask", Provenance("corrected", "eye", "Łukasz"), "eye mask corrected by Łukasz", "SEMIAUTOMATIC"),
        ("mask", Provenance("fused", "eye", "majority"), "eye mask fused from raters (majority)", "SEMIAUTOMATIC"),
    ]
    numbers = set()
    for stem, provenance, description, algorithm_type in made:
        seg = pydicom.dcmread(write_mask(tmp_path, stem, ramp(3, 6, 8) % 3, image, CLASSES, (0, 1, 2), provenance))
        first, second = seg.SegmentSequence
        family = first.SegmentationAlgorithmIdentificationSequence[0].AlgorithmFamilyCodeSequence[0].CodeMeaning
        assert (seg.SeriesDescription, first.SegmentAlgorithmType, seg.PatientName) == (
            description,
            algorithm_type,
            "山田",
        )
        assert (family == "Artificial Intelligence") == (provenance.kind != "fused")
        assert first.RecommendedDisplayCIELabValue != second.RecommendedDisplayCIELabValue
        numbers.add(seg.SeriesNumber)
    assert len(numbers) == len(made)


def test_nothing_found_is_a_valid_seg_of_the_same_patient(tmp_path):
    fields = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Ü^Anonymous", "StudyInstanceUID": "1.2.9"}
    image = read_image(save_series(tmp_path / "ct", ramp(3, 6, 8), [0, 2, 4], **fields))
    seg = highdicom.seg.segread(write_mask(tmp_path, "mask", np.zeros((3, 6, 8), int), image, CLASSES, (0, 1, 2)))
    assert not seg.pixel_array.any()
    assert (seg.PatientName, seg.StudyInstanceUID) == ("Ü^Anonymous", "1.2.9")
    assert {uids[2] for uids in seg.get_source_image_uids()} == {
        pydicom.dcmread(path).SOPInstanceUID for path in (tmp_path / "ct").iterdir()
    }


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        ((6, 8), {}),
        ((6, 8), {"ImagePositionPatient": None, "ImageOrientationPatient": None, "PixelSpacing": None}),
        ((6, 8), {"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, "Modality": None, "PixelSpacing": None}),
        ((6, 8), {"PatientSex": "", "PatientBirthDate": "00000000", "StudyDate": "19000100", "SliceThickness": ""}),
        ((3, 6, 8), {"SOPClassUID": pydicom.uid.UltrasoundMultiFrameImageStorage, "ImageOrientationPatient": None}),
    ],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_one_dicom_file_with_a_sparse_header(tmp_path, shape, fields):
    image = read_image(save_dicom(tmp_path / "a", ramp(*shape), **fields))
    path = write_mask(tmp_path, "mask", ramp(*shape) % 5 == 0, image, CLASSES[:2], (0, 1))
    seg = pydicom.dcmread(path)
    sources = [
        frame.DerivationImageSequence[0].SourceImageSequence[0] for frame in seg.PerFrameFunctionalGroupsSequence
    ]
    numbers = [source.get("ReferencedFrameNumber", 1) - 1 for source in sources]
    assert sorted(numbers) == list(range(ramp(*shape).size // 48))
    np.testing.assert_array_equal(seg.pixel_array.reshape(-1, 6, 8), ramp(*shape).reshape(-1, 6, 8)[numbers] % 5 == 0)
    written = read_image(write_map(tmp_path, "a", ramp(*shape), image))
    np.testing.assert_array_equal(align(written.array, written.geometry, image.geometry, "m", "i"), image.array)


@pytest.mark.parametrize("kind", ["nifti", "nrrd", "metaimage", "tiff"])
def test_a_large_map_is_rounded_so_that_its_background_compresses(tmp_path, monkeypatch, kind):
    array = np.random.default_rng(0).uniform(0, 3e-5, (32, 32, 32)).astype(np.float32)
    array[0, 0] = np.linspace(0, 1, 32)
    like = Image(array[None], Geometry.placed(array.shape, OBLIQUE), kind)
    exact = write_map(tmp_path, "exact", array, like)
    monkeypatch.setattr(voxels, "_LARGE_MAP", 1000)
    monkeypatch.setattr("trustseg.io.formats.tiff._SMALL_BYTES", 0)
    rounded = write_map(tmp_path, "rounded", array, like)
    assert 0 < np.abs(read_image(rounded).array - read_image(exact).array).max() <= 2**-17
    assert rounded.stat().st_size < exact.stat().st_size / 3
