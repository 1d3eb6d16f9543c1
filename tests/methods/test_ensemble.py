import math

import pytest
import torch
from method_samples import batch, made
from scipy import stats


def learners(method, network):
    network.zero_grad()
    method.step(network, *batch(method), 0.5).backward()
    return [index for index, one in enumerate(network.networks) if any(p.grad is not None for p in one.parameters())]


def test_members_start_apart_and_take_turns_across_a_checkpoint():
    method, network = made("ensemble", members=3)
    assert len({float(one.stem[0].weight.detach().sum()) for one in network.networks}) == method.members == 3
    assert [learners(method, network) for _ in range(4)] == [[0], [1], [2], [0]]
    _, resumed = made("ensemble", members=3)
    resumed.load_state_dict(network.state_dict())
    assert learners(method, resumed) == [1]


def test_probabilities_are_averaged_and_disagreement_is_epistemic():
    method, _ = made("ensemble", members=2)
    (maps,) = method.maps(torch.tensor([0.99, 0.01, 0.41, 0.59]).log().view(1, 4, 1, 1))
    within = (stats.entropy([0.99, 0.01]) + stats.entropy([0.41, 0.59])) / 2
    assert maps.probability.flatten().tolist() == pytest.approx([0.7, 0.3])
    assert maps.aleatoric.item() == pytest.approx(within)
    assert maps.epistemic.item() == pytest.approx((stats.entropy([0.7, 0.3]) - within) / math.log(2), abs=1e-6)
