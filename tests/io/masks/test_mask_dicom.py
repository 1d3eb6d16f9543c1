import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from mask_samples import areas, blank, block, read, said
from numpy.testing import assert_array_equal
from pydicom.data import get_testdata_file
from pydicom.uid import generate_uid

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.mask import MaskRef, OverlapError
from trustseg.io.read import read_image
from trustseg.study.labels.values import read_layers
from trustseg.study.options import DataOptions

SIZE = (5, 9, 13)  # slices, rows, columns; a frame of 117 bits ends inside a byte
FIRST = block(SIZE, (1, 3), (1, 6), (2, 4)) | block(SIZE, (1, 2), (5, 6), (2, 9))
SECOND = block(SIZE, (4, 5), (2, 4), (8, 12))
ALONG, DOWN = np.array([0.6, 0.8, 0]), np.array([-0.64, 0.48, 0.6])

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def position(index, row, column):
    return np.array([12, -30, 7]) + 3 * index * np.cross(ALONG, DOWN) + 1.5 * row * DOWN + 0.5 * column * ALONG


def save_series(folder):
    """An oblique series with unequal spacing, whose file names run against its positions."""
    folder.mkdir()
    series, space, slices = generate_uid(), generate_uid(), []
    for index in range(SIZE[0]):
        each = pydicom.dcmread(get_testdata_file("CT_small.dcm", download=False))
        each.set_pixel_data(np.zeros(SIZE[1:], np.int16), "MONOCHROME2", 16)
        each.SeriesInstanceUID, each.FrameOfReferenceUID, each.PixelSpacing = series, space, [1.5, 0.5]
        each.ImageOrientationPatient = [*ALONG, *DOWN]
        each.ImagePositionPatient = position(index, 0, 0).round(4).tolist()
        each.save_as(folder / f"{9 - index}.dcm")
        slices.append(each)
    return slices


def save_seg(path, slices, labels, kind="BINARY", names=("first", "second"), **options):
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    described = [highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(names, 1)]
    order = [3, 0, 4, 1, 2]
    identity = (generate_uid(), 2, generate_uid(), 1, "test", "test", "1", "1")
    seg = highdicom.seg.Segmentation([slices[i] for i in order], labels[order], kind, described, *identity, **options)
    seg.save_as(path)
    return path


def edited(path, change):
    dataset = pydicom.dcmread(path)
    change(dataset)
    dataset.save_as(path)
    return path


def save_structures(path, rois):
    """`rois` gives each name's rectangles as (slice, top, bottom, left, right), drawn along the voxels' edges."""
    structures = pydicom.Dataset()
    structures.SOPClassUID, structures.SOPInstanceUID = pydicom.uid.RTStructureSetStorage, generate_uid()
    structures.Modality, structures.StructureSetROISequence, structures.ROIContourSequence = "RTSTRUCT", [], []
    for number, (name, rectangles) in enumerate(rois.items(), 3):
        roi, drawn = pydicom.Dataset(), pydicom.Dataset()
        roi.ROINumber, roi.ROIName, drawn.ReferencedROINumber, drawn.ContourSequence = number, name, number, []
        for index, top, bottom, left, right in rectangles:
            corners = [(top, left), (top, right), (bottom, right), (bottom, left)][: 4 if top < bottom else 1]
            contour = pydicom.Dataset()
            contour.ContourGeometricType = "CLOSED_PLANAR" if top < bottom else "POINT"
            contour.ContourData = np.ravel([position(index, r - 0.5, c - 0.5) for r, c in corners]).round(2).tolist()
            drawn.ContourSequence.append(contour)
        structures.StructureSetROISequence.append(roi)
        structures.ROIContourSequence.insert(0, drawn)
    structures.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)
    return path


@pytest.fixture
def slices(tmp_path):
    return save_series(tmp_path / "scan")


@pytest.fixture
def scan(tmp_path, slices):
    return read_image(tmp_path / "scan")


@pytest.fixture
def nifti(tmp_path, slices):
    files = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "scan"))
    SimpleITK.WriteImage(SimpleITK.ReadImage(files), tmp_path / "scan.nii.gz")
    return read_image(tmp_path / "scan.nii.gz")


@pytest.fixture
def seg(tmp_path, slices):
    return save_seg(tmp_path / "seg.dcm", slices, (FIRST + 2 * SECOND).astype(np.uint8))


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", pydicom.uid.ExplicitVRLittleEndian),
        ("FRACTIONAL", pydicom.uid.RLELossless),
        ("LABELMAP", pydicom.uid.ImplicitVRLittleEndian),
    ],
)
def test_seg_frames_go_to_their_positions(tmp_path, slices, scan, nifti, kind, syntax):
    labels = (FIRST + 2 * SECOND).astype(np.uint8)
    path = save_seg(tmp_path / "seg.dcm", slices, labels, kind, transfer_syntax_uid=syntax)
    assert read(path, scan).names == {1: "first", 2: "second"}
    assert_array_equal(read(path, scan).array, labels)
    assert_array_equal(read(path, nifti).array, labels.T)
    assert_array_equal(read(path, scan, segment="Second ").array, SECOND)


def test_fractions_are_kept(tmp_path, slices, scan):
    fractions = np.stack([FIRST * 0.2, SECOND * 0.6], axis=-1)
    path = save_seg(tmp_path / "seg.dcm", slices, fractions, "FRACTIONAL", max_fractional_value=100)
    np.testing.assert_allclose(read(path, scan, segment="second").array, SECOND * 0.6, atol=1e-6)
    with pytest.raises(OverlapError, match="fractions"):
        read(path, scan)


def test_a_threshold_cuts_named_fractions(tmp_path, slices, scan):
    fractions = np.stack([FIRST * 0.8 + SECOND * 0.2, SECOND * 0.6], axis=-1)
    path = save_seg(tmp_path / "seg.dcm", slices, fractions, "FRACTIONAL", max_fractional_value=100)
    first, second = read_layers(MaskRef(path), scan, DataOptions(threshold=0.5))
    assert (first.keys(), second.keys()) == (["0", "first"], ["0", "second"])
    assert_array_equal(first.mask.array, FIRST)
    assert_array_equal(second.mask.array, SECOND)


def test_an_empty_seg_means_nothing_found(tmp_path, slices, scan):
    assert areas(read(save_seg(tmp_path / "seg.dcm", slices, np.zeros(SIZE, np.uint8)), scan)) == {}


def test_a_seg_without_positions_is_placed_by_its_references(seg, scan, nifti):
    edited(seg, lambda each: [frame.pop("PlanePositionSequence") for frame in each.PerFrameFunctionalGroupsSequence])
    assert_array_equal(read(seg, scan).array, FIRST + 2 * SECOND)
    with pytest.raises(InputError, match="neither positions nor DICOM references"):
        read(seg, nifti)


def test_frames_on_slices_that_the_image_lacks_are_reported(tmp_path, seg):
    mask = read(seg, read_image(tmp_path / "scan" / "8.dcm"), segment="first")
    assert_array_equal(mask.array, FIRST[1])
    assert "1 of its frames" in said(mask)
    with pytest.raises(InputError, match="none of its frames"):
        read(seg, read_image(tmp_path / "scan" / "9.dcm"))


def test_slices_that_fill_a_gap_take_the_nearest_outline(tmp_path, slices):
    labels = block(SIZE, (0, 5), (1, 3), (2, 5)) & ~block(SIZE, (3, 4))
    path = save_seg(tmp_path / "seg.dcm", slices, labels.astype(np.uint8))
    (tmp_path / "scan" / "6.dcm").unlink()
    mask = read(path, read_image(ImageRef((tmp_path / "scan",), fill_gaps=True)))
    assert_array_equal(mask.array, block(SIZE, (0, 5), (1, 3), (2, 5)))


def test_another_scan_at_the_same_coordinates_is_refused(tmp_path, seg):
    save_series(tmp_path / "other")
    with pytest.raises(InputError, match="another frame of reference"):
        read(seg, read_image(tmp_path / "other"))


def test_a_seg_shifted_in_its_plane_is_refused(seg, scan):
    def shift(dataset):
        for frame in dataset.PerFrameFunctionalGroupsSequence:
            plane = frame.PlanePositionSequence[0]
            plane.ImagePositionPatient = (np.array(plane.ImagePositionPatient) + 3 * DOWN).round(4).tolist()

    with pytest.raises(InputError, match="2 voxels away"):
        read(edited(seg, shift), scan)


@pytest.mark.parametrize(("field", "cause"), [("NumberOfFrames", "claims 60,000 frames"), ("Rows", "too short")])
def test_a_seg_that_claims_more_than_it_holds_is_refused(seg, scan, field, cause):
    with pytest.raises(InputError, match=cause):
        read(edited(seg, lambda dataset: setattr(dataset, field, 60000)), scan)


def test_a_folder_with_one_seg_is_that_seg(tmp_path, seg, scan):
    (tmp_path / "folder").mkdir()
    seg.rename(tmp_path / "folder" / "1-1.dcm")
    assert areas(read(tmp_path / "folder", scan)) == {"first": 25, "second": 8}


def test_contours_with_holes_and_islands(tmp_path, scan, nifti):
    ring = [(1, 1, 8, 2, 11), (1, 2, 7, 3, 10), (1, 4, 5, 5, 7), (3, 0, 2, 0, 13)]
    path = save_structures(tmp_path / "rt.dcm", {"ring": ring, "unused": [], "marker": [(2, 3, 3, 3, 3)]})
    wanted = np.zeros(SIZE, bool)
    wanted[1, 1:8, 2:11], wanted[1, 2:7, 3:10], wanted[1, 4, 5:7], wanted[3, :2] = True, False, True, True
    mask = read(path, scan)
    assert_array_equal(mask.array, wanted)
    assert_array_equal(read(path, nifti).array, wanted.T)
    assert mask.names == {1: "ring", 2: "unused", 3: "marker"}
    assert "'unused' has no contours" in said(mask) and "'marker' has points" in said(mask)


def test_contours_off_the_slices_are_reported_and_make_no_holes(tmp_path, scan):
    path = save_structures(tmp_path / "rt.dcm", {"body": [(index, 1, 4, 2, 6) for index in (-2, 1, 1.25, 2.5, 7)]})
    mask = read(path, scan)
    assert_array_equal(mask.array, block(SIZE, (1, 2), (1, 4), (2, 6)))
    assert "4 of the 5 contours of 'body'" in said(mask)


@pytest.mark.parametrize("rectangle", [(40, 1, 4, 2, 6), (1, 100, 104, 2, 6)])
def test_contours_that_lie_elsewhere_are_refused(tmp_path, scan, rectangle):
    path = save_structures(tmp_path / "rt.dcm", {"body": [rectangle]})
    with pytest.raises(InputError, match="none of its contours"):
        read(path, scan)
    with pytest.raises(InputError, match="has no position"):
        read(path, blank(*SIZE))


def with_contours(path, outlines):
    """Replace the first ROI's contours by closed ones through (row, column) voxel centres of slice 2."""

    def change(structures):
        contours = structures.ROIContourSequence[0].ContourSequence = [pydicom.Dataset() for _ in outlines]
        for contour, outline in zip(contours, outlines, strict=True):
            contour.ContourGeometricType = "CLOSED_PLANAR"
            contour.ContourData = np.ravel([position(2, *point) for point in outline]).round(2).tolist()

    return edited(path, change)


def test_contours_through_voxel_centres_keep_their_edge_voxels(tmp_path, scan, nifti):
    ring = [(1, 1), (1, 7), (7, 7), (7, 1)], [(3, 4), (4, 5), (5, 4), (4, 3)]
    path = with_contours(save_structures(tmp_path / "rt", {"node": []}), [*ring, [(0, 10)], [(3, 10), (6, 10)]])
    expected = block(SIZE, (2, 3), (1, 8), (1, 8)) | block(SIZE, (2, 3), (3, 7), (10, 11))
    expected[2, 4, 4], expected[2, 0, 10] = False, True
    assert_array_equal(read(path, scan).array, expected)
    assert_array_equal(read(path, nifti).array, expected.T)
    assert "voxel centres" in said(read(path, scan))


def test_dicom_outlines_lie_by_the_qform_of_a_registered_nifti(tmp_path, seg, nifti):
    stored = nibabel.load(tmp_path / "scan.nii.gz")
    stored.set_sform(stored.affine @ nibabel.affines.from_matvec(np.eye(3), [1, 0, 0]), "aligned")
    nibabel.save(stored, tmp_path / "registered.nii")
    assert_array_equal(read(seg, read_image(tmp_path / "registered.nii")).array, read(seg, nifti).array)


def test_segments_that_a_file_draws_but_does_not_list_are_kept(tmp_path, slices, scan):
    seg = save_seg(tmp_path / "seg", slices, (FIRST + 2 * SECOND).astype(np.uint8), "LABELMAP")
    mask = read(edited(seg, lambda dataset: dataset.SegmentSequence.pop()), scan)
    assert areas(mask) == {"first": FIRST.sum(), "segment 2": SECOND.sum()}
    rois = save_structures(tmp_path / "rt", {" ": [(0, 1, 3, 1, 3)], "b": [(1, 1, 4, 1, 3)]})
    mask = read(edited(rois, lambda dataset: dataset.StructureSetROISequence.pop()), scan)
    assert areas(mask) == {"ROI 3": 4, "ROI 4": 6}
    assert "called 'ROI 4' here" in said(mask)


def test_two_names_with_one_number_are_refused(tmp_path, scan):
    rois = save_structures(tmp_path / "rt", {"a": [(0, 1, 3, 1, 3)], "b": [(1, 1, 4, 1, 3)]})
    with pytest.raises(InputError, match="'a' and 'b' both have the number 3"):
        read(edited(rois, lambda dataset: dataset.StructureSetROISequence[1].update({"ROINumber": 3})), scan)
