import math

import numpy as np
import pytest
import torch
from method_samples import made, sampled
from rival_samples import taught

from trustseg.arrays import IGNORE
from trustseg.methods.mose import matching_cost, transport

COST = torch.tensor([[[0.2, 0.1], [0.3, 0.9], [0.8, 0.4]]])  # three masks, two raters


@pytest.mark.parametrize(
    ("mass", "room", "plan"),
    [
        ([0.5, 0.5], 1, [[0.5, 0.5], [0, 0], [0, 0]]),
        ([0.5, 0.5], 0.6, [[0.1, 0.5], [0.4, 0], [0, 0]]),
        ([0.5, 0.5], 0.4, [[0, 0.4], [0.4, 0], [0.1, 0.1]]),
        ([1, 0], 0.6, [[0.6, 0], [0.4, 0], [0, 0]]),
    ],
)
def test_raters_fill_their_cheapest_masks_in_turn(mass, room, plan):
    assert transport(COST, torch.tensor([mass]), room)[0].numpy() == pytest.approx(np.array(plan), abs=1e-6)


def test_the_cost_is_soft_iou_and_cross_entropy_over_the_rated_pixels():
    foreground = torch.tensor([0.9, 0.5, 0.2, 0.7])
    cost = matching_cost(
        torch.stack([1 - foreground, foreground]).log()[None, None], torch.tensor([[[1, 1, 0, IGNORE]]])
    )
    assert cost.item() == pytest.approx(1 - (1.4 + 1) / (2.2 + 1) - math.log(0.9 * 0.5 * 0.8) / 3)


def test_the_gate_weighs_the_experts():
    method, _ = made("mose", draws=7)  # two for each expert
    foreground, gate = torch.tensor([0.1, 0.3, 0.4, 0.4, 0.5, 0.7, 0.9, 0.9]), torch.tensor([0.1, 0.2, 0.3, 0.4])
    (maps,) = method.maps(
        torch.cat([torch.stack([1 - foreground, foreground], 1).flatten(), gate]).log().view(1, -1, 1, 1)
    )
    assert maps.probability[0, 1].item() == pytest.approx(0.02 + 0.08 + 0.18 + 0.36)


def test_a_style_is_drawn_as_often_as_raters_hold_it():
    method, maps, masks = taught("mose", panel=(0, 2, 2))
    sizes = sampled(method, maps).sum((1, 2))
    small, large = (np.mean(abs(sizes / masks[rater].sum() - 1) < 0.2) for rater in (0, 2))
    assert (small, large) == pytest.approx((1 / 3, 2 / 3), abs=0.12)


def test_the_expert_that_the_gate_reads_never_starts_outermost():
    method, _ = made("mose")
    for seed in range(8):
        torch.manual_seed(seed)
        means = method.build(pretrained=False).means[:, 0]
        assert means.min() < means[len(means) // 2] < means.max()
