"""A mask alone is judged at sampled pixels and in boxes. Here the same is worked out on whole volumes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, special

from trustseg.arrays import class_boxes
from trustseg.geometry import Geometry
from trustseg.trust.calibration import Calibration, fit_calibration
from trustseg.trust.guarantees import LEVELS
from trustseg.trust.maps import LabelMap, Maps
from trustseg.trust.margins import calibration_sample, margin, margin_miss_curves, margin_outline
from trustseg.trust.quality_features import quality_features

GRID = Geometry((40, 44, 12), (1.0, 1.0, 2.5))
CALIBRATION = Calibration(0.7, (0.0, 0.3, -0.2, 0.1))


def organs(shift=0):
    """Two classes that touch, and none of the third."""
    mask = np.zeros(GRID.shape, np.uint8, order="F")
    mask[6 + shift : 22 + shift, 8:30, 2:9], mask[18 + shift : 30 + shift, 20:26, 4:7] = 1, 2
    return mask


def on_whole_volumes(*masks):
    """The maps from which release 0.2.0 took the features that its stored checkers were fitted on."""

    def distance(mask, label):
        return ndimage.distance_transform_edt(mask != label, GRID.spacing) if label in mask else np.full(mask.shape, 64)

    members = [special.softmax([-distance(mask, label) for label in range(4)], 0) for mask in masks]
    return replace(Maps.of(GRID, *members), fixed_mask=LabelMap.of(GRID, 4, *masks).mask)


@pytest.mark.parametrize("masks", [[organs()], [organs(), organs(1), organs(3)], [0 * organs()]])
def test_the_features_are_those_that_stored_checkers_were_fitted_on(masks):
    found = quality_features(CALIBRATION.calibrated(LabelMap.of(GRID, 4, *masks)))
    expected = quality_features(CALIBRATION.calibrated(on_whole_volumes(*masks)))
    for key, features in expected.dice_features.items():
        assert found.dice_features[key].vector() == pytest.approx(features.vector(), abs=0.01), key
    assert (found.sizes, found.shapes) == (expected.sizes, expected.shapes)
    assert found.mask_only and not found.locations


def test_a_speck_beside_a_large_class_is_sampled_as_if_it_were_alone():
    grid, alone = Geometry((900, 900)), np.zeros((900, 900), np.uint8)
    alone[880:884, 880:884] = 2
    both = alone.copy()
    both[:800, :800] = 1
    found, expected = (quality_features(LabelMap.of(grid, 3, mask)) for mask in (both, alone))
    assert found.dice_features["2"].sampled_dice == pytest.approx(expected.dice_features["2"].sampled_dice, abs=0.02)
    assert found.dice_features["1"].size == pytest.approx(800**2, rel=0.01)


@pytest.mark.parametrize("at", [0, 12, 36, len(LEVELS) - 1])
def test_the_outer_outline_is_a_margin_and_misses_what_the_curves_say(monkeypatch, at):
    monkeypatch.setattr("trustseg.trust.margins._SLAB_PIXELS", 2000)
    maps, masks = CALIBRATION.calibrated(LabelMap.of(GRID, 4, organs())), np.stack([organs(2), organs(9)])
    outline, distance = margin_outline(maps, LEVELS[at]), ndimage.distance_transform_edt(organs() == 0, GRID.spacing)
    np.testing.assert_array_equal(outline, distance <= margin(maps, LEVELS[at]))
    marks = {0: masks > 0, 1: masks == 1, 2: masks == 2}
    missed = {label: (marked & ~outline).sum() / marked.sum() for label, marked in marks.items()}
    assert {label: curve[at] for label, curve in margin_miss_curves(maps, masks).items()} == pytest.approx(missed)


def test_an_empty_mask_has_no_margin():
    maps = LabelMap.of(GRID, 4, 0 * organs())
    assert not margin_outline(maps, 0.01).any()
    assert margin_miss_curves(maps, organs()[None])[0][[0, -1]].tolist() == [0, 1]


def test_the_margin_widens_where_raters_lie_further_from_the_mask():
    maps, rng = LabelMap.of(GRID, 4, organs()), np.random.default_rng(0)
    fits = (fit_calibration([calibration_sample(maps, np.stack([organs(s), organs(-s)]), rng)] * 9) for s in (1, 5))
    near, far = (margin(fit.calibrated(maps), 0.05) for fit in fits)
    assert far > 1.5 * near > 0


def test_several_masks_give_their_majority_and_the_entropy_of_their_votes():
    maps = LabelMap.of(Geometry((4,)), 3, *np.array([[0, 1, 1, 0], [0, 1, 2, 1], [0, 1, 0, 0]], np.uint8))
    assert maps.mask.tolist() == [0, 1, 1, 0] and maps.probability is None
    assert maps.epistemic == pytest.approx([0, 0, 1, special.entr([1 / 3, 2 / 3]).sum() / np.log(3)])


def test_boxes_hold_each_class_of_all_masks_in_any_memory_order():
    ignored = np.where(organs() == 2, 255, organs(3)).astype(np.uint8, order="C")
    expected = {1: np.s_[6:25, 8:30, 2:9], 2: np.s_[18:33, 20:26, 4:7]}
    assert class_boxes(organs(), ignored) == expected
