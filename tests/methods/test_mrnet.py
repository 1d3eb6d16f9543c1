import numpy as np
import pytest
import torch
from method_samples import made, task
from rival_samples import taught
from scipy import ndimage

import trustseg
from trustseg.arrays import IGNORE
from trustseg.methods.mrnet import SoftAttention, disagreement, weighted_panel
from trustseg.methods.shared import votes
from trustseg.metrics import ncc


def test_the_target_is_the_weighted_mean_of_those_who_rated():
    torch.manual_seed(0)
    panel = torch.eye(6, dtype=torch.uint8).repeat(3000, 1, 1)  # each rater marks a pixel of their own
    panel[:, 5] = IGNORE
    weights, target = weighted_panel(panel)
    torch.testing.assert_close(votes(target, 2)[:, 1], weights)
    assert weights.mean(0).tolist() == pytest.approx([0.2] * 5 + [0], abs=0.015)
    equal, alone = (weights[:, :5] == 0.2).all(1), weights.amax(1) == 1
    assert [equal.float().mean(), alone.float().mean()] == pytest.approx([3 / 6, 1 / 6], abs=0.03)


def test_disagreement_is_twice_the_standard_deviation_for_two_classes():
    foreground = np.random.default_rng(0).random((2, 5, 7))
    found = disagreement(torch.tensor(np.stack([1 - foreground, foreground], 2)))
    assert found[:, 0].numpy() == pytest.approx(2 * foreground.std(1))


@pytest.mark.parametrize("shape", [(12, 15), (3, 12, 10)])
def test_soft_attention_starts_as_a_gaussian_that_only_adds(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    expected = np.maximum(values, ndimage.gaussian_filter(values, 2, mode="constant", radius=4))
    assert SoftAttention()(torch.tensor(values)[None, None])[0, 0].detach().numpy() == pytest.approx(expected, abs=1e-5)


def test_weights_select_a_rater_and_the_reconstruction_finds_their_disagreement():
    _, maps, masks = taught("mrnet")
    assert (maps.heads[:, 0] > 0.5).sum((1, 2)) == pytest.approx(masks.sum((1, 2)), rel=0.2)
    assert ncc(maps.aleatoric, masks) > 0.8
    assert abs(maps.probability[1] - masks.mean(0))[masks[2] > 0].mean() < 0.12


def test_anonymous_raters_are_refused():
    with pytest.raises(trustseg.InputError, match=r"mrnet .* anonymous"):
        made("mrnet", [task(anonymous=True)])
