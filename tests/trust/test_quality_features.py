from dataclasses import replace

import numpy as np
import pytest

from trustseg.arrays import with_background
from trustseg.geometry import Geometry
from trustseg.metrics import soft_dice
from trustseg.trust.maps import Maps
from trustseg.trust.quality_features import DiceFeatures, quality_features


def maps_of(probability, heads, panel):
    return replace(Maps.of(Geometry(probability.shape[1:]), probability), heads=heads, panel=panel)


def signs_with(monkeypatch, probability, panels):
    """The signs of a (K, n) probability from which these (P, R, n) panels are drawn."""
    outlines, probability = panels.reshape(-1, panels.shape[2]), probability[:, None]  # an image of one row
    monkeypatch.setattr("trustseg.trust.quality_features.draw_outlines", lambda maps, count, rng: outlines[:count])
    return quality_features(maps_of(probability, probability[None, 1:], panels.shape[1])).dice_features["soft"]


@pytest.mark.parametrize("side", [20, 200, 600])
def test_sizes_and_own_dice_hold_however_large_the_structure(side):
    """Three heads, sure of the top quarter, half and three quarters of the image."""
    heads = np.zeros((3, side, side), np.float32)
    for head in range(3):
        heads[head, : (head + 1) * side // 4] = 1
    share = heads.mean(0)
    result = quality_features(maps_of(with_background(share[None]), heads[:, None], len(heads)))
    np.testing.assert_allclose(
        [(size.low, size.high) for size in result.sizes], [[side**2 / 4, 3 * side**2 / 4]], rtol=0.02
    )
    assert result.dice_features["soft"].size == pytest.approx(side**2 / 2, rel=0.02)
    assert result.dice_features["soft"].sampled_dice == pytest.approx(1)


def test_signs_by_hand(monkeypatch):
    probability, panels = np.array([[0.0, 0, 0], [1, 1, 1]]), np.array([[[1, 1, 1]], [[0, 0, 0]]] * 5, np.uint8)
    assert signs_with(monkeypatch, probability, panels) == DiceFeatures(0.5, 0.5, 3, 1)


@pytest.mark.parametrize(("classes", "raters", "count"), [(2, 1, 10), (2, 10, 6), (5, 3, 10), (3, 300, 4)])
def test_own_dice_is_the_soft_dice_with_each_panel(monkeypatch, classes, raters, count):
    rng = np.random.default_rng(raters)
    probability = rng.dirichlet([0.3] * classes, 60).T.astype(np.float32)
    probability = probability[:, probability[0] < 0.9]  # surer background is left out of the check
    panels = (rng.random((count, raters, 1, probability.shape[1])) > probability.cumsum(0)[:-1]).sum(2, dtype=np.uint8)
    scores, signs = [soft_dice(probability, panel) for panel in panels], signs_with(monkeypatch, probability, panels)
    assert (signs.sampled_dice, signs.sampled_spread) == pytest.approx((np.mean(scores), np.std(scores)))
