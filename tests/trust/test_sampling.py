from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from trustseg.arrays import with_background
from trustseg.geometry import Geometry
from trustseg.trust.maps import Maps
from trustseg.trust.sampling import dirichlet_draws, gated_draws, level_sets, whole_draws


def maps_of(heads, **others):
    heads = np.array(heads, np.float32)
    return replace(Maps.of(Geometry(heads.shape[2:]), with_background(heads.mean(0))), heads=heads, **others)


def levels(heads, count, seed=0):
    return np.stack(list(level_sets(maps_of(heads), count, np.random.default_rng(seed))))


def draws(heads, count, seed=0, strength=1e6):
    maps = maps_of(heads, log_strength=np.full(np.array(heads)[:, 0].shape, np.log(strength)))
    return np.stack(list(dirichlet_draws(maps, count, np.random.default_rng(seed))))


both_ways = pytest.mark.parametrize("sample", [levels, draws])


def test_a_pixel_is_marked_as_often_as_its_probability_says():
    found = levels([[[0, 0.04, 0.23, 0.5, 0.77, 0.96, 1]]], 200).mean(0)
    assert found == pytest.approx([0, 0, 0.2, 0.5, 0.8, 1, 1], abs=0.006)


def test_marginals_of_several_classes():
    outlines = levels([[[0.23, 0, 0], [0.27, 1, 0], [0.18, 0, 0.5]]], 200)
    assert np.bincount(outlines[:, 0]) / 200 == pytest.approx([0.3, 0.2, 0.3, 0.2], abs=0.011)
    assert set(outlines[:, 1]) == {2} and set(outlines[:, 2]) == {0, 3}


def test_a_doubtful_structure_is_drawn_whole_or_not_at_all():
    outlines = levels([[[0.5] * 9]] * 4, 40)
    assert np.bincount(outlines.sum(1).astype(int)).tolist() == [20, *[0] * 8, 20]


def test_single_outlines_are_unbiased_over_seeds():
    found = np.mean([levels([[[0.77]], [[0]]], 1, seed) for seed in range(1000)])
    assert found == pytest.approx(0.4, abs=0.05)


def test_dirichlet_marginals():
    for count in (1, 5):  # few draws and many are made in different ways
        found = draws([[[2 / 6] * 20_000]], count, strength=6).mean()
        assert found == pytest.approx(stats.beta(2, 4).sf(0.5), abs=0.01)
    three = draws([[[1 / 3] * 4000] * 2], 5, strength=6)
    assert np.bincount(three.ravel()) / three.size == pytest.approx([1 / 3] * 3, abs=0.015)


@both_ways
def test_each_run_of_outlines_holds_every_head_once(sample):
    outlines = sample(np.eye(4)[:, None], 14)
    assert (outlines[:12].reshape(3, 4, 4).sum(1) == 1).all()
    assert sorted(outlines.sum(0)) == [3, 3, 4, 4]


@both_ways
def test_nothing_predicted_gives_empty_outlines_of_the_right_shape(sample):
    outlines = sample(np.zeros((2, 2, 3, 4, 5)), 3)
    assert outlines.shape == (3, 3, 4, 5) and outlines.dtype == np.uint8 and not outlines.any()


@both_ways
def test_the_seed_decides(sample):
    heads = np.random.default_rng(0).random((3, 1, 50))
    assert np.array_equal(sample(heads, 6, 1), sample(heads, 6, 1))
    assert not np.array_equal(sample(heads, 6, 1), sample(heads, 6, 2))


def test_whole_draws_are_each_taken_once_before_any_is_taken_again():
    heads = [[[0.4, 0.1], [0.3, 0.2]], [[0.3, 0.2], [0.4, 0.7]], [[0.2, 0.5], [0.2, 0.1]]]
    outlines = [outline.tolist() for outline in whole_draws(maps_of(heads), 6, np.random.default_rng(0))]
    assert sorted(outlines[:3]) == sorted(outlines[3:]) == [[0, 1], [1, 0], [2, 2]]


def test_whole_draws_prefer_a_map_of_draws_to_the_heads():
    maps = maps_of([[[0.9, 0.1]]], draws=np.array([[[0.1, 0.9]]]))
    assert next(whole_draws(maps, 1, np.random.default_rng(0))).tolist() == [0, 1]


def test_gated_draws_follow_the_gate_and_use_all_of_an_experts_draws():
    maps = maps_of(np.eye(6)[:, None], gate=np.repeat([[0.2], [0], [0.8]], 6, 1))
    outlines = np.stack(list(gated_draws(maps, 20, np.random.default_rng(0))))
    assert (outlines.sum(1) == 1).all() and outlines.sum(0).tolist() == [2, 2, 0, 0, 8, 8]


@pytest.mark.parametrize("sample", [whole_draws, gated_draws])
def test_a_subset_of_the_pixels_gives_that_part_of_the_same_outlines(sample):
    rng = np.random.default_rng(0)
    maps = maps_of(rng.random((4, 1, 30)), gate=rng.dirichlet([1, 1], 30).T)
    few = maps.moved(Geometry((10,)), lambda values: values[:, ::3])
    whole, part = (np.stack(list(sample(each, 9, np.random.default_rng(1)))) for each in (maps, few))
    assert np.array_equal(whole[:, ::3], part)


@pytest.mark.parametrize("classes", [2, 4])
def test_half_precision_heads_give_the_outlines_of_their_exact_values(classes, monkeypatch):
    """Each row is a slab of its own, and the rows fade out, so that the last ones are passed over."""
    monkeypatch.setattr("trustseg.arrays.CHUNK", 6)
    heads = np.random.default_rng(0).dirichlet(np.ones(classes), (3, 30, 6))[..., 1:].transpose(0, 3, 1, 2)
    half = (heads * np.geomspace(1, 0.01, 30)[:, None]).astype(np.float16)
    exact = maps_of(half)
    large = replace(exact, heads=half)
    np.testing.assert_array_equal(list(level_sets(large, 12, np.random.default_rng(0))), levels(half, 12))
    for head in range(3):
        np.testing.assert_array_equal(large.head_outline(head), with_background(exact.heads[head]).argmax(0))


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.5, 1.5])
def test_an_impossible_value_is_found_in_half_precision(value):
    maps = maps_of([[[[0.25, 0, 1]]]])
    half = maps.heads.astype(np.float16)
    assert replace(maps, heads=half).invalid_map() is None
    half[..., 1] = value
    assert replace(maps, heads=half).invalid_map() == "heads"
