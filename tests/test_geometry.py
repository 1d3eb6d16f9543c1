import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import OBLIQUE, ramp

from trustseg.errors import InputError
from trustseg.geometry import Geometry, align, alignment_note

VOLUME = ramp(5, 7, 9)
GRID = Geometry.placed(VOLUME.shape, OBLIQUE, columns_first=True)
turns = st.tuples(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3))


def stored_as(turn, affine=OBLIQUE):
    """The same volume in the same place, with its axes turned by nibabel."""
    image = nibabel.Nifti1Image(VOLUME, affine).as_reoriented(np.transpose(turn))
    return np.asarray(image.dataobj), Geometry.placed(image.shape, image.affine, columns_first=True)


def moved(by):
    return Geometry.placed(VOLUME.shape, OBLIQUE @ nibabel.affines.from_matvec(np.eye(3), by), columns_first=True)


@given(turns)
def test_canonical_is_nibabels_and_can_be_undone(turn):
    array, geometry = stored_as(turn)
    expected = nibabel.as_closest_canonical(nibabel.Nifti1Image(VOLUME, OBLIQUE))
    canonical = geometry.to_canonical(array[None])
    np.testing.assert_array_equal(canonical[0], expected.dataobj)
    np.testing.assert_allclose(geometry.canonical().affine, expected.affine, atol=1e-9)
    assert geometry.canonical().spacing == pytest.approx((0.7, 1.1, 2.5))
    np.testing.assert_array_equal(geometry.from_canonical(canonical)[0], array)


@given(turns)
def test_a_mask_stored_in_another_orientation_is_reoriented(turn):
    np.testing.assert_array_equal(align(*stored_as(turn), GRID, "m", "i"), VOLUME)


@given(turns)
def test_display_puts_the_patients_right_front_at_the_top_left(turn):
    array, geometry = stored_as(turn, np.diag([1.0, 1.1, 1.2, 1]))
    shown = geometry.to_display(array)
    assert shown.shape == (9, 7, 5)
    assert shown[0, 0, 0] == VOLUME[-1, -1, 0]
    assert geometry.display_spacing == pytest.approx((1.2, 1.1, 1.0))


def test_thick_sagittal_slices_are_shown_with_the_head_up_and_the_face_left():
    geometry = Geometry.placed(VOLUME.shape, np.diag([5.0, 1, 1, 1]))
    assert geometry.to_display(VOLUME).shape == (5, 9, 7)
    assert geometry.to_display(VOLUME)[0, 0, 0] == VOLUME[0, -1, -1]


def test_2d_display():
    plane = ramp(5, 7)
    np.testing.assert_array_equal(Geometry((5, 7)).to_display(plane), plane)
    np.testing.assert_array_equal(Geometry((5, 7), columns_first=True).to_display(plane), plane.T)
    np.testing.assert_array_equal(Geometry.placed((5, 7), np.eye(4), True).to_display(plane), plane.T[::-1, ::-1])


def test_rounding_noise_is_accepted():
    noisy = Geometry.placed(VOLUME.shape, OBLIQUE.round(3) + 1e-8, columns_first=True)
    np.testing.assert_array_equal(align(VOLUME, noisy, GRID, "m", "i"), VOLUME)


@pytest.mark.parametrize(("by", "said"), [((0, 0, 40), r"100 mm \(40 voxels\)"), ((0.5, 0, 0), "0.35 mm")])
def test_a_mask_that_lies_elsewhere_is_refused(by, said):
    with pytest.raises(InputError, match=f"m does not lie on its image i.*{said}"):
        align(VOLUME, moved(by), GRID, "m", "i")


def test_a_small_spacing_error_counts_at_the_far_corner():
    image = Geometry.placed((2, 1000), np.eye(4))
    with pytest.raises(InputError, match="does not lie"):
        align(np.zeros((2, 1000)), Geometry.placed((2, 1000), np.diag([1, 1.002, 1, 1])), image, "m", "i")


def test_a_mask_saved_without_its_affine_is_told_so():
    with pytest.raises(InputError, match="Save it with the image's affine"):
        align(VOLUME, Geometry.placed(VOLUME.shape, np.eye(4), True), GRID, "m", "i")


@pytest.mark.parametrize(("shape", "said"), [((512, 512), "512×512"), ((512, 480), "480×512")])
def test_size_errors_give_width_by_height(shape, said):
    with pytest.raises(InputError, match=f"m.png is {said}, but its image i.png is 512×480."):
        align(np.zeros(shape), Geometry(shape), Geometry((480, 512)), "m.png", "i.png")


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 9)])
def test_a_picture_or_stack_fits_a_nifti_either_way_round(shape):
    array, nifti = ramp(*shape), Geometry.placed(shape, OBLIQUE, True)
    np.testing.assert_array_equal(align(array.T, Geometry(shape[::-1]), nifti, "m", "i"), array)
    np.testing.assert_array_equal(align(array, Geometry(shape), nifti, "m", "i"), array)
    assert ("order of its slices" in (alignment_note(Geometry(shape), nifti) or "")) == (len(shape) == 3)


def test_a_square_picture_follows_the_viewers_rule_and_says_so_but_a_bare_array_stays():
    array, nifti = ramp(5, 5), Geometry.placed((5, 5), OBLIQUE, True)
    np.testing.assert_array_equal(align(array, Geometry((5, 5)), nifti, "m", "i"), array.T)
    assert "Check an overlay" in alignment_note(Geometry((5, 5)), nifti)
    np.testing.assert_array_equal(align(array, Geometry((5, 5), columns_first=None), nifti, "m", "i"), array)


def test_one_slice_must_be_the_right_slice_but_may_have_any_thickness():
    plane, image = ramp(5, 7, 1), Geometry.placed((5, 7), OBLIQUE, True)
    thicker = Geometry.placed(plane.shape, OBLIQUE @ np.diag([1, 1, -3, 1]), True)
    np.testing.assert_array_equal(align(plane, thicker, image, "m", "i"), plane[..., 0])
    with pytest.raises(InputError, match="does not lie"):
        align(plane, Geometry.placed(plane.shape, moved((0, 0, 1)).affine, True), image, "m", "i")


def test_a_plain_2d_file_fits_a_slice_at_any_height():
    high = Geometry.placed((5, 7), nibabel.affines.from_matvec(np.eye(3), [0, 0, -75]))
    np.testing.assert_array_equal(align(ramp(5, 7), Geometry.placed((5, 7), np.eye(4)), high, "m", "i"), ramp(5, 7))


def test_voxel_size_and_steps_are_true_under_shear():
    affine = np.diag([5.0, 0.5, 0.5, 1])
    affine[1, 0] = 2  # each slice lies 2 mm further to one side
    tilted = Geometry.placed((4, 8, 8), affine)
    assert tilted.voxel_size == pytest.approx(5 * 0.5 * 0.5)
    assert np.linalg.norm(np.array([1, -4, 0]) @ tilted.steps) == pytest.approx(5)
    assert Geometry.placed((1, 8, 8), affine).squeezed().voxel_size == pytest.approx(0.25)
    assert Geometry((8, 8), (0.2, 0.3)).voxel_size == pytest.approx(0.06)
    assert Geometry((8, 8)).voxel_size is None
