import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
from mask_samples import areas, blank, block, read, said
from numpy.testing import assert_array_equal

from trustseg.errors import InputError
from trustseg.io.masks.mask import OverlapError
from trustseg.io.read import read_image

SIZE = (9, 11, 7)  # x, y, z
LIVER = block(SIZE, (1, 6), (2, 7), (1, 4))
TUMOUR = block(SIZE, (4, 8), (5, 9), (3, 5))
AFFINE = np.array([[0.8, -1.2, 0, 10], [0.6, 1.6, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]])


def save_nifti(path, array, affine=AFFINE):
    nibabel.save(nibabel.Nifti1Image(array.astype(np.uint8), affine), path)
    return path


def save_slicer(path, layers, segments, corner=(0, 0, 0), scale=1):
    """`segments` holds (name, layer, value); without a value it is written as older versions of Slicer did."""
    lps = np.diag([-1, -1, 1, 1]) @ AFFINE
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": [[np.nan] * 3, *lps[:3, :3].T * scale],
        "space origin": (lps @ (*corner, 1))[:3],
        "Segmentation_MasterRepresentation": "Binary labelmap",
    }
    for number, (name, layer, value) in enumerate(segments):
        header[f"Segment{number}_Name"] = name
        header |= {f"Segment{number}_Layer": layer, f"Segment{number}_LabelValue": value} if value else {}
    nrrd.write(str(path), np.array(layers, np.uint8), header)
    return path


@pytest.fixture
def scan(tmp_path):
    return read_image(save_nifti(tmp_path / "scan.nii.gz", np.zeros(SIZE)))


def test_rounding_noise_is_accepted_an_offset_refused_and_a_flip_undone(tmp_path, scan):
    assert_array_equal(
        read(save_nifti(tmp_path / "a.nii", LIVER, AFFINE + np.diag([1e-8, 1e-6, 0, 0])), scan).array, LIVER
    )
    with pytest.raises(InputError, match="100 mm"):
        read(save_nifti(tmp_path / "b.nii", LIVER, AFFINE + np.outer([0, 0, 100, 0], [0, 0, 0, 1])), scan)
    nibabel.save(nibabel.load(tmp_path / "a.nii").as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "c.nii")
    assert_array_equal(read(tmp_path / "c.nii", scan).array, LIVER)


@pytest.mark.parametrize("name", ["m.nrrd", "m.seg.nrrd", "m.mha", "m.mhd"])
def test_a_mask_may_have_another_format_than_its_scan(tmp_path, scan, name):
    SimpleITK.WriteImage(SimpleITK.ReadImage(save_nifti(tmp_path / "m.nii", LIVER * 3)), tmp_path / name)
    mask = read(tmp_path / name, scan)
    assert_array_equal(mask.array, LIVER * 3)
    assert mask.names is None


def test_tiff_stacks_and_arrays(tmp_path, scan):
    tifffile.imwrite(tmp_path / "m.tif", LIVER.T.astype(np.uint8))
    np.save(tmp_path / "m.npy", LIVER[..., None])
    np.savez(tmp_path / "m.npz", image=np.ones(SIZE), mask=LIVER.astype(">f8"))
    for name in ("m.tif", "m.npy", "m.npz"):
        assert_array_equal(read(tmp_path / name, scan).array, LIVER)


def test_an_array_of_three_slices_is_no_colour_picture(tmp_path):
    np.save(tmp_path / "m.npy", LIVER[:3])
    assert_array_equal(read(tmp_path / "m.npy", blank(3, 11, 7)).array, LIVER[:3])


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_mask_for_each_channel_is_refused(tmp_path, scan, count):
    path = save_nifti(tmp_path / "m.nii", np.stack([LIVER, TUMOUR, LIVER, LIVER][:count], axis=-1))
    with pytest.raises(InputError, match=f"{count} channels"):
        read(path, scan)


def test_overlapping_layers_are_explained_and_matched_by_name(tmp_path, scan):
    one = save_slicer(tmp_path / "a.seg.nrrd", [LIVER, TUMOUR], [("liver", 0, 1), ("tumour", 1, 1)])
    other = save_slicer(tmp_path / "b.seg.nrrd", [TUMOUR * 4, LIVER * 2], [(" Tumour", 0, 4), ("LIVER", 1, 2)])
    older = save_slicer(tmp_path / "c.seg.nrrd", [TUMOUR, LIVER], [("tumour", 0, None), ("liver", 1, None)])
    with pytest.raises(OverlapError, match="'tumour' overlaps 'liver' in 4 voxels") as caught:
        read(one, scan)
    assert caught.value.names == ("liver", "tumour")
    for path in (one, other, older):
        assert_array_equal(read(path, scan, segment="liver").array, LIVER)
        assert_array_equal(read(path, scan, segment="tumour").array, TUMOUR)


def test_layers_that_do_not_overlap_become_one_label_map(tmp_path, scan):
    path = save_slicer(tmp_path / "m.nrrd", [LIVER & ~TUMOUR, TUMOUR], [("liver", 0, 1), ("tumour", 1, 1)])
    assert areas(read(path, scan)) == {"liver": 71, "tumour": 32}


def test_segments_of_one_name_are_joined_and_a_missing_one_is_empty(tmp_path, scan):
    path = save_slicer(tmp_path / "m.seg.nrrd", [LIVER, TUMOUR], [("lesion", 0, 1), ("Lesion", 1, 1)])
    assert_array_equal(read(path, scan).array, LIVER | TUMOUR)
    missing = read(path, scan, segment="spleen")
    assert areas(missing) == {}
    assert "No segment is called 'spleen'" in said(missing) and "'lesion'" in said(missing)


@pytest.mark.parametrize("depth", [3, 1])
def test_a_cropped_segmentation_is_put_in_its_place(tmp_path, scan, depth):
    wanted = (LIVER & ~TUMOUR) & block(SIZE, (0, 9), (0, 11), (4 - depth, 4))
    crop = wanted[1:6, 2:7, 4 - depth : 4]
    path = save_slicer(tmp_path / "m.seg.nrrd", [crop], [("liver", 0, 1)], corner=(1, 2, 4 - depth))
    assert_array_equal(read(path, scan).array, wanted)
    turned = nibabel.load(tmp_path / "scan.nii.gz").as_reoriented([[1, -1], [0, 1], [2, -1]])
    nibabel.save(turned, tmp_path / "turned.nii")
    assert_array_equal(read(path, read_image(tmp_path / "turned.nii")).array, wanted[::-1, :, ::-1].swapaxes(0, 1))


@pytest.mark.parametrize(
    ("placing", "cause"),
    [
        ({"corner": (1, 2, 41)}, "75 of its voxels are outside"),
        ({"corner": (-1, 2, 1)}, "15 of its voxels are outside"),
        ({"corner": (1.5, 2, 1)}, "not on the grid"),
        ({"scale": 0.5}, "not on the grid"),
    ],
)
def test_a_cropped_segmentation_that_lies_elsewhere_is_refused(tmp_path, scan, placing, cause):
    path = save_slicer(tmp_path / "m.seg.nrrd", [np.ones((5, 5, 3))], [("liver", 0, 1)], **placing)
    with pytest.raises(InputError, match=cause):
        read(path, scan)


@pytest.mark.parametrize("segments", [[], [("liver", 0, 1)]])
def test_an_empty_segmentation_of_one_voxel_means_nothing_found(tmp_path, scan, segments):
    path = save_slicer(tmp_path / "m.seg.nrrd", np.zeros((1, 1, 1, 1)), segments, corner=(0.3, 99, 0))
    assert_array_equal(read(path, scan).array, np.zeros(SIZE))


def test_voxels_that_no_segment_lists_are_kept_and_named(tmp_path, scan):
    mask = read(save_slicer(tmp_path / "m.seg.nrrd", [np.where(TUMOUR, 5, LIVER)], [("liver", 0, 1)]), scan)
    assert areas(mask) == {"liver": 71, "value 5": 32}
    assert "'value 5'" in said(mask)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_segment_names_keep_their_accents(tmp_path, scan, encoding):
    path = save_slicer(tmp_path / "m.seg.nrrd", [LIVER], [("NAME", 0, 1)])
    path.write_bytes(path.read_bytes().replace(b"NAME", "Läsion".encode(encoding)))
    assert areas(read(path, scan)) == {"Läsion": 75}
