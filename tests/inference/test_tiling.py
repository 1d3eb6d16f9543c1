from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from method_samples import made
from scipy import special

from trustseg.inference.network_source import NetworkSource
from trustseg.inference.tiling import windows
from trustseg.plan.schema import InputPlan


@given(
    st.lists(st.tuples(st.integers(1, 40), st.sampled_from([1, 4, 7, 20])), min_size=2, max_size=3),
    st.sampled_from([1, 1.26, 2]),
)
def test_weights_sum_to_one_everywhere(axes, growth):
    shape, tile = zip(*axes, strict=True)
    total = np.zeros(shape)
    for window in windows(shape, tile, growth):
        sides = np.array(total[window.box].shape)
        assert (np.minimum(shape, tile) <= sides).all() and (sides <= np.multiply(tile, growth)).all()
        total[window.box] += window.weights
    np.testing.assert_allclose(total, 1, atol=1e-5)


@pytest.mark.parametrize(
    ("side", "growth", "spans"),
    [
        (36, 1, [(0, 32), (4, 36)]),
        (80, 1, [(0, 32), (24, 56), (48, 80)]),
        (36, 1.5, [(0, 36)]),
        (50, 1.5, [(0, 32), (18, 50)]),
        (80, 1.5, [(0, 44), (36, 80)]),
    ],
)
def test_windows_grow_only_as_far_as_it_spares_one_and_overlap_by_a_quarter_of_the_tile(side, growth, spans):
    assert [(window.box[0].start, window.box[0].stop) for window in windows((side,), (32,), growth)] == spans


def test_a_window_counts_least_at_an_edge_that_another_covers():
    first, _ = windows((56,), (32,))
    assert first.weights[0] == 1 and first.weights[-1] < 0.01


@dataclass(frozen=True)
class Threshold(NetworkSource):
    """Finds what is bright, and notes each window that it is shown."""

    shown: list = field(default_factory=list)

    @property
    def multiple(self):
        return (1,) * self.plan.input.network_ndim

    def forward(self, window):
        self.shown.append(window.shape)
        inside = special.expit(20 * (window - 0.5))
        maps = dict.fromkeys(("aleatoric", "epistemic", "heads"), inside)
        return [maps | {"probability": np.concatenate([1 - inside, inside], 1)}], [np.ones((2, 1))]


def threshold(slices, coarse_pass=None):
    method, _ = made("tms", ndim=3 if slices is None else 2)
    training = method.plan.training.model_copy(update={"coarse_pass": coarse_pass})
    plan = method.plan.model_copy(update={"training": training, "input": InputPlan(ndim=3, channels=1, slices=slices)})
    return Threshold(plan, tuple(method.tasks), method)


def scan(noise, depth=4):
    image = np.random.default_rng(0).normal(0, noise, (1, 48, 64, 64)).astype(np.float32)
    image[0, 21 : 21 + depth, 13:19, 30:35] += 1
    return image


def found(source, image):
    return source.maps_of_prepared(image).structures["ball"].probability[1]


@pytest.mark.parametrize("slices", [None, 0])
def test_empty_space_is_skipped_and_nothing_is_lost(slices):
    source, image = threshold(slices), scan(0)
    np.testing.assert_allclose(found(source, image), special.expit(20 * (image[0] - 0.5)), atol=2e-4)
    assert len(source.shown) < 0.7 * len(
        list(windows(image.shape[1:], source.plan.input.on_grid((16,) * (3 - (slices == 0)))))
    )


def test_an_image_a_little_larger_than_the_tile_is_one_window_if_the_plan_allows_it():
    image, source = scan(0.01)[:, 21:22, :20, 15:35], threshold(0)
    grown = replace(source, plan=source.plan.with_training(tile_growth=1.5), shown=[])
    np.testing.assert_allclose(found(grown, image), found(source, image), atol=1e-5)
    assert (grown.shown, source.shown) == ([(1, 1, 20, 20)], [(1, 1, 16, 16)] * 4)


def test_a_lesion_of_one_slice_is_found_though_an_older_plan_asks_for_a_coarse_pass():
    image = scan(0.01, depth=1)
    np.testing.assert_array_equal(found(threshold(0, coarse_pass=True), image) > 0.5, image[0] > 0.5)
