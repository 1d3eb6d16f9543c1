import itertools

import numpy as np
import pytest
import torch

from trustseg.arrays import IGNORE
from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.plan.heads import Task, head_targets
from trustseg.plan.measure import measure_case
from trustseg.plan.planner import make_plan
from trustseg.plan.schema import AugmentationPlan, InputPlan
from trustseg.runtime.hardware import Hardware
from trustseg.study.cases import LoadedCase, Structure
from trustseg.transforms.augment import draw_warps, warp
from trustseg.transforms.preprocess import prepare, resize_labels, window


def ball(shape, centre, radius):
    return sum((axis - at) ** 2 for axis, at in zip(np.indices(shape), centre, strict=True)) < radius**2


def plan_for(make, count=24, outputs=2, hardware=None, **settings):
    """`make(rng)` gives an image, its mask, and optionally its spacing and modality."""
    rng, measured = np.random.default_rng(0), []
    for _ in range(count):
        array, mask, spacing, modality = (*make(rng), None, None)[:4]
        image = Image(array[None], Geometry(mask.shape, spacing), modality=modality)
        loaded = LoadedCase(None, image, {"s": mask[None].astype(np.uint8)}, {"s": np.array([True])})
        measured.append(measure_case(loaded, rng))
    return make_plan(measured, count, hardware or Hardware(), settings, outputs)


def picture(shape, centre, radius):
    mask = ball(shape, centre, radius)
    return (50 + 100 * mask).astype(np.uint8), mask


@pytest.mark.parametrize(
    ("shape", "spacing", "gpu", "settings", "slices"),
    [
        ((32, 32, 32), (1, 1, 1), False, {}, None),
        ((32, 32, 8), (1, 1, 1), True, {}, 2),  # too few slices
        ((20, 32, 32), (5, 1, 1), False, {}, 0),  # thick ones
        ((20, 32, 32), (5, 1, 1), True, {}, None),
        ((20, 32, 32), (5, 1, 1), True, {"training": {"minutes": 5}}, 0),
        ((32, 32, 32), (1, 1, 1), False, {"training": {"minutes": 1}}, 0),  # no time to learn from scratch
        ((32, 32, 32), (1, 1, 1), False, {"input": {"slices": 1}}, 1),
        ((32, 32, 32), (1, 1, 1.6), False, {"training": {"patch": (16, 16)}}, 2),
        ((32, 32, 20), (1, 1, 5), False, {"augmentation": {"flips": (1,)}}, 2),
        ((20, 32, 32), (5, 1, 1), False, {"augmentation": {"flips": (1,)}}, None),  # a slice's axis 1 is the volume's 2
        ((20, 32, 32), (5, 1, 1), False, {"input": {"slices": None}}, None),
        ((20, 32, 32), (5, 1, 1), False, {"network": {"widths": [8, 16]}}, None),
        ((20, 32, 32), (5, 1, 1), False, {"training": {"patch": [8, 16, 16]}}, None),
    ],
)
def test_spacing_size_hardware_and_time_choose_between_3d_and_slices(shape, spacing, gpu, settings, slices):
    volume = *picture(shape, np.divide(shape, 2), 3), spacing
    plan = plan_for(lambda _: volume, 2, hardware=Hardware(gpu, "bf16"), **settings)
    assert (plan.input.ndim, plan.input.slices) == (3, slices)
    assert len(plan.training.patch) == (3 if slices is None else 2)
    assert bool(plan.network.encoder) == bool(plan.input.context) == (slices is not None)


def test_a_small_volume_is_cut_rather_than_padded_for_training_and_predicted_whole():
    plan = plan_for(lambda _: picture((35, 50, 27), (17, 25, 13), 10), 2)
    assert (plan.training.patch, plan.training.tile) == ((32, 48, 24), (40, 56, 32))


def test_small_centred_structures_get_patches_and_their_position():
    plan = plan_for(lambda rng: picture((128, 128), 64 + rng.normal(0, 1, 2), 5))
    assert plan.input.position and plan.input.scale == 1
    assert (plan.training.patch, plan.training.tile) == ((48, 48), (128, 128))
    assert not plan_for(lambda rng: picture((128, 128), rng.uniform(10, 118, 2), 5)).input.position


def test_windows_may_grow_within_the_budget_unless_the_user_sets_the_tile():
    def growth(side, **settings):
        return plan_for(lambda _: picture((side, side), (64, 64), 5), 2, **settings).training.tile_growth

    assert (growth(128), growth(600), growth(128, training={"tile": [64, 64]})) == (2, 1.41, None)


def test_large_structures_are_shrunk_unless_the_user_says_otherwise():
    def make(rng):
        return picture((256, 256), (128, 128), 60)

    assert (plan_for(make, 3).input.scale, plan_for(make, 3).training.tile) == (0.5, (128, 128))
    assert plan_for(make, 3, input={"scale": 1}).training.tile == (256, 256)


def test_one_view_at_several_resolutions_is_brought_to_one_size():
    def make(rng, grows):
        side = rng.choice([64, 96, 128])
        return picture((side, side), (side / 2, side / 2), side / 4 if grows else 16)

    assert plan_for(lambda rng: make(rng, True)).input.longest == 96
    assert plan_for(lambda rng: make(rng, False)).input.longest is None


def test_an_axis_is_not_flipped_if_a_class_keeps_to_one_side():
    augmentation = plan_for(lambda rng: picture((64, 64), (rng.uniform(10, 54), 16), 6)).augmentation
    assert augmentation.flips == (0,) and not augmentation.transpose


@pytest.mark.parametrize(("column", "flips"), [(42, (0, 1)), (32, (0,))])
def test_a_class_that_covers_its_mirror_image_may_be_off_centre(column, flips):
    assert plan_for(lambda rng: picture((96, 96), (47.5, column), 14)).augmentation.flips == flips


@pytest.mark.parametrize(("radii", "zoom"), [((20, 20), 0.2), ((15, 20), 0.3), ((5, 20), 0.45)])
def test_images_are_zoomed_further_where_structures_vary_in_size(radii, zoom):
    """Two widths in equal numbers, 29 and 39 pixels, spread by half of ln(39/29)."""
    turns = itertools.cycle(radii)
    assert plan_for(lambda _: picture((64, 64), (32, 32), next(turns))).augmentation.zoom == zoom


@pytest.mark.parametrize("modality", ["CT", None])
def test_ct_is_windowed_and_thick_slices_are_halved_late(modality):
    def make(rng):
        mask = ball((12, 40, 40), (6, 20, 20), 5)
        array = np.where(mask, 80, 20).astype(np.int16)
        array[:, :5] = -1000
        return array, mask, (5.0, 1.0, 1.0), modality

    plan = plan_for(make, 3, input={"slices": None})
    assert (plan.input.clip, plan.input.spacing) == ((-30, 130), (5, 1, 1))
    assert plan.network.strides[:3] == ((1, 2, 2), (1, 2, 2), (2, 2, 2))
    assert plan.augmentation.plane == (1, 2)


def thick_slices(rng):
    mask = np.zeros((20, 300, 300), bool)
    mask[3:17, 50:250, 100:104] = True
    return mask.astype(np.int16), mask, (5.0, 0.7, 0.7)


def test_a_patch_is_about_a_cube_in_millimetres():
    plan = plan_for(thick_slices, 2, input={"slices": None})
    assert plan.training.patch == (16, 128, 128) and plan.training.foreground_share == 0.5
    assert plan_for(thick_slices, 2, input={"slices": None, "scale": 0.5}).input.spacing == (5, 1.4, 1.4)


def test_many_heads_and_classes_get_smaller_steps():
    training = plan_for(thick_slices, 2, outputs=1000).training
    assert max(training.batch * np.prod(training.patch), 2 * np.prod(training.tile)) * 1000 <= 5e7


def test_a_pair_that_keeps_its_order_is_not_mirrored():
    def make(rng):
        row, column = rng.uniform(15, 81, 2)
        mask = ball((96, 96), (row, column - 5), 4) + 2 * ball((96, 96), (row, column + 5), 4)
        return mask.astype(np.uint8), mask

    assert plan_for(make).augmentation.flips == (0,)


def test_one_sequence_does_not_pass_for_three():
    plan = InputPlan(ndim=2, channels=3, normalisation="per-image")
    with pytest.raises(InputError, match="the model takes 3"):
        prepare(Image(np.ones((1, 4, 4), np.int16), Geometry((4, 4))), plan)


def test_images_without_a_fixed_scale_are_normalised_one_by_one():
    array, mask = picture((32, 32), (16, 16), 6)
    plan = plan_for(lambda rng: (array * rng.uniform(1, 30), mask), 3).input
    dim, bright = (prepare(Image(array[None] * gain, Geometry((32, 32))), plan) for gain in (1.0, 17.0))
    np.testing.assert_allclose(dim, bright, atol=1e-4)
    assert dim.std() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("value", [0, 7])
def test_a_constant_image_stays_finite(value):
    plan = InputPlan(ndim=2, channels=1, normalisation="per-image")
    assert not prepare(Image(np.full((1, 4, 4), value), Geometry((4, 4))), plan).any()


def test_halving_labels_keeps_their_size_and_invents_none():
    labels = np.zeros((1, 64, 64), np.uint8)
    labels[0, 11:41, 11:41], labels[0, 60:] = 2, IGNORE
    halved = resize_labels(labels, (32, 32))
    assert set(np.unique(halved)) == {0, 2, IGNORE}
    assert (halved == 2).sum() == pytest.approx(30 * 30 / 4, abs=4)


def test_a_window_is_filled_outside_the_image():
    array = np.arange(1, 5).reshape(1, 2, 2)
    assert window(array, (-1, 1), (2, 2), 9).tolist() == [[[9, 9], [2, 9]]]
    assert window(array, (5, -7), (1, 2)).tolist() == [[[0, 0]]]


@pytest.mark.parametrize(("shape", "plane"), [((30, 50), (0, 1)), ((30, 24, 50), (0, 2))])
def test_rotation_keeps_a_ball_round_and_on_its_mask(shape, plane):
    mask = torch.from_numpy(ball(shape, (np.array(shape) - 1) / 2, 9)).expand(6, 1, *shape)
    plan = AugmentationPlan(rotation=180, plane=plane)
    matrices = torch.from_numpy(draw_warps(6, shape, shape, plan, np.random.default_rng(0)))
    images, masks = warp(mask.float(), mask.to(torch.uint8), shape, matrices)
    assert (masks == IGNORE).any()
    for other in (images > 0.5, mask):
        assert ((masks == 1) != other).sum() < 0.12 * mask.sum()


@pytest.mark.parametrize(
    ("anonymous", "slots", "rated", "expected"),
    [
        (True, "by-size", [1, 1, 1, 1], [2, 1, 3, 0]),
        (True, "by-size", [1, 1, 0, 0], [1, 1, 0, 0]),
        (True, "as-listed", [1, 1, 0, 0], [0, 1, -1, -1]),
        (False, "by-size", [1, 0, 1, 1], [0, -1, 2, 3]),
    ],
)
def test_which_mask_teaches_which_head(anonymous, slots, rated, expected):
    masks = (np.arange(9) < np.array([[8], [2], [0], [5]])).astype(np.uint8)
    task = Task(Structure("s", ("background", "s"), (0, 1)), tuple("abcd"), anonymous)
    assert head_targets(masks, np.array(rated, bool), task, tuple("abcd"), slots).tolist() == expected
