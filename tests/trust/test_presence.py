import itertools
from dataclasses import replace

import numpy as np
import pytest

from trustseg.arrays import with_background
from trustseg.geometry import Geometry
from trustseg.study.cases import Structure
from trustseg.trust.assessor import StructureFit
from trustseg.trust.calibration import Calibration
from trustseg.trust.decision import Estimate, decide
from trustseg.trust.fit import RatedCase, fit_read_outs
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.presence import best_objects, by_presence
from trustseg.trust.promises import Thresholds
from trustseg.trust.quality_features import quality_features
from trustseg.trust.sampling import draw_outlines
from trustseg.trust.settings import TrustSettings

LEFT, RIGHT = np.zeros((2, 24, 40), bool)
LEFT[4:14, 4:14] = RIGHT[8:16, 26:34] = True


def maps_with(*objects, heights=None):
    """Each object is a region, and each head's chance to mark it. Its probability is that chance unless told."""
    heads, presence = np.zeros((2, len(objects[0][1]), 1, 24, 40), np.float32)
    for region, chances in objects:
        presence[:, 0, region] = np.array(chances)[:, None]
        heads[:, 0, region] = np.array(heights or chances)[:, None]
    inside = heads.mean(0)
    blank = np.zeros((24, 40), np.float32)
    probability = np.concatenate([1 - inside, inside])
    return Maps(Geometry((24, 40)), probability, blank, blank, heads, panel=len(heads), presence=presence)


def expected_dice(chosen, chances, sizes):
    """Over every way that the objects could be there or not."""
    total = 0
    for there in map(np.array, itertools.product([False, True], repeat=len(sizes))):
        both = sizes[chosen].sum() + sizes[there].sum()
        total += np.where(there, chances, 1 - chances).prod() * (2 * sizes[chosen & there].sum() / both if both else 1)
    return total


def test_the_chosen_objects_are_nearly_the_best_of_all_choices():
    rng, regrets, plain = np.random.default_rng(0), [], []
    for _ in range(150):
        chances, sizes = rng.random(count := rng.integers(1, 5)), rng.integers(10, 60, count).astype(float)
        choices = map(np.array, itertools.product([False, True], repeat=count))
        best = max(expected_dice(choice, chances, sizes) for choice in choices)
        regrets.append(best - expected_dice(best_objects(chances, sizes, sizes, sizes), chances, sizes))
        plain.append(best - expected_dice(chances > 0.5, chances, sizes))
    assert max(regrets) < 0.03 and np.mean(regrets) < np.mean(plain) / 5


@pytest.mark.parametrize(
    ("chance", "overlap", "drawn"), [(0.51, 10, True), (0.49, 10, False), (0.6, 6, False), (0.65, 6, True)]
)
def test_one_object_is_drawn_if_its_chance_times_its_dice_beats_an_empty_mask(chance, overlap, drawn):
    assert best_objects(*np.array([[chance], [10], [overlap], [10]])).tolist() == [drawn]


def test_each_object_gets_its_own_number_of_raters():
    maps = by_presence(maps_with((LEFT, [0.9, 1, 1, 1]), (RIGHT, [0.02, 0.1, 0.2, 0.9])))
    assert np.array_equal(maps.nested[0], 4 * LEFT + RIGHT)
    assert np.array_equal(maps.mask, LEFT) and np.array_equal(maps.nested_outline(1), LEFT | RIGHT)
    assert maps.chances == pytest.approx((0.975, 0.305))


def test_a_faint_object_that_raters_mark_is_drawn_whole_and_the_probability_stays():
    raw = maps_with((LEFT, [0.1, 0.2, 0.9, 1]), heights=[0.1, 0.2, 0.3, 0.4])
    before = raw.heads.copy()
    maps = StructureFit(by_presence=True).calibrated(raw, True, False)
    assert not raw.mask.any() and np.array_equal(maps.mask, LEFT) and np.array_equal(maps.nested[0], 2 * LEFT)
    assert np.allclose(maps.probability, raw.probability) and np.array_equal(raw.heads, before)


def test_no_head_marks_a_pixel_more_often_than_its_object():
    maps = by_presence(maps_with((LEFT, [0.1, 0.3, 0.7, 1]), heights=[0.5] * 4))
    assert np.allclose(maps.probability[1], LEFT * (0.1 + 0.3 + 0.5 + 0.5) / 4)
    assert np.allclose(maps.probability.sum(0), 1)


def test_samples_hold_an_object_whole_or_not_at_all_as_often_as_raters_mark_it():
    raw = maps_with((LEFT, [0.1, 0.3, 0.7, 0.9]), heights=[0.9] * 4)
    sizes = np.array([outline.sum() for outline in draw_outlines(by_presence(raw), 400)])
    assert set(sizes) == {0, 100} and (sizes > 0).mean() == pytest.approx(0.5, abs=0.02)


NODULE = Structure("nodule", ("background", "nodule"), (0, 1))


def reason(features):
    estimates, thresholds = {"nodule": Estimate(0.5, (0, 1), {}, [], None)}, Thresholds("soft", 0.8, 0.1, {}, None, ())
    return decide([NODULE], {"nodule": features}, estimates, [], 0.5, thresholds).reason


def test_doubt_about_presence_lowers_the_estimate_and_is_the_reason():
    def checked(*objects):
        check = quality_features(by_presence(maps_with(*objects, heights=[0.95] * 4)))
        return check.dice_features["mask"].sampled_dice, reason(check)

    sure, doubtful = checked((LEFT, [1] * 4)), checked((LEFT, [0.3, 0.4, 0.6, 0.7]))
    assert sure[0] > 0.99 and doubtful[0] < 0.8
    assert "disagree" not in sure[1] and doubtful[1].endswith("anything to mark.")
    assert "1 of the 2 objects" in checked((LEFT, [1] * 4), (RIGHT, [0.3, 0.4, 0.6, 0.7]))[1]


@pytest.mark.parametrize(("chances", "used"), [([1] * 4, True), ([0.2] * 4, False)])
def test_a_map_of_presence_that_held_out_cases_refute_is_not_used(chances, used):
    maps = CaseMaps({"nodule": maps_with((LEFT, chances), heights=[0.9] * 4)}, [])
    cases = [RatedCase(str(group), maps, {"nodule": np.stack([LEFT] * 4).view(np.uint8)}) for group in range(6)]
    assert fit_read_outs([NODULE], cases, TrustSettings())["nodule"].by_presence is used


def test_without_presence_the_nested_outlines_are_the_nearest_number_of_raters():
    probability = np.array([[0.9, 0.87, 0.6, 0.2, 0], [0.1, 0.13, 0.4, 0.3, 0], [0, 0, 0, 0.5, 1]], np.float32)
    maps = Maps(Geometry((5,)), probability, probability[0], None, probability[None, 1:], panel=4)
    maps = StructureFit(Calibration()).calibrated(maps, True, False)
    assert maps.nested.tolist() == [[0, 1, 2, 1, 0], [0, 0, 0, 2, 4]]
    assert [maps.nested_outline(k).tolist() for k in (1, 2, 3)] == [[0, 1, 1, 2, 2], [0, 0, 1, 2, 2], [0, 0, 0, 0, 2]]


def classes_with(foreground, presence):
    """Four heads that agree. Both arguments are (K − 1, *spatial)."""
    heads, presence = (np.stack([np.array(values, np.float32)] * 4) for values in (foreground, presence))
    blank = np.zeros(heads.shape[2:], np.float32)
    return Maps(Geometry(blank.shape), with_background(heads[0]), blank, blank, heads, panel=4, presence=presence)


@pytest.mark.parametrize("organ", [1, 2])
@pytest.mark.parametrize(("height", "chance", "drawn"), [(0.7, 0.1, False), (0.4, 0.95, True)])
def test_a_lesion_trades_with_the_organ_round_it_and_leaves_no_hole(organ, height, chance, drawn):
    whole, order = np.zeros_like(LEFT), slice(None, None, 1 if organ == 1 else -1)
    whole[2:20, 2:20] = True
    raw = classes_with([whole - height * LEFT, height * LEFT][order], [whole, chance * LEFT][order])
    maps = by_presence(raw)
    volume = raw.moved(Geometry((1, 24, 40)), lambda values: values[:, None])
    large = replace(volume, heads=volume.heads.astype(np.float16), presence=volume.presence.astype(np.float16))
    assert np.array_equal(by_presence(large, in_place=True).mask[0], maps.mask)
    expected = np.where(LEFT & drawn, 3 - organ, organ * whole)
    assert np.array_equal(maps.mask, expected) and np.array_equal(maps.nested_outline(2), expected)
    assert np.allclose(maps.probability[0], ~whole, atol=1e-6) and np.allclose(maps.probability.sum(0), 1)
    assert np.mean([outline[whole].all() for outline in draw_outlines(maps, 40)]) == 1


def test_the_border_between_two_classes_favours_neither():
    first = np.linspace(-0.5, 1.5, 40).clip(0, 1) * np.ones((24, 1))
    maps = by_presence(classes_with([first, 1 - first], np.ones((2, 24, 40))))
    assert np.array_equal(maps.mask, np.where(first > 0.5, 1, 2)) and (maps.nested.sum(0) == 4).all()
    assert np.allclose(maps.heads[:, 0], maps.heads[:, 1, :, ::-1], atol=1e-5) and maps.heads.sum(1).max() < 1.05


def test_an_organ_too_large_for_presence_is_not_said_to_be_in_doubt(monkeypatch):
    monkeypatch.setattr("trustseg.trust.presence._MOST_PIXELS", RIGHT.sum())
    check = quality_features(by_presence(classes_with([LEFT, 0.3 * RIGHT], [LEFT, 0.3 * RIGHT])))
    assert "1 of the 2 objects" in reason(check)
