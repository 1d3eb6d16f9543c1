import math
from collections import Counter

import pytest
import torch
from method_samples import made, task

from trustseg.arrays import IGNORE

# At both pixels α = (2, 8). The raters mark both, neither, and skip the case.
OUTPUT = torch.tensor([1.0, 7.0]).log().view(1, 2, 1, 1).expand(1, 2, 1, 2)
MASKS = torch.tensor([1, 0, IGNORE], dtype=torch.uint8).view(1, 3, 1, 1).expand(1, 3, 1, 2)


def plain():
    return made("edl-ls", [task(raters=3)], kl_weight=0, dice_weight=0)[0]


def test_each_step_learns_from_one_of_those_who_rated():
    method = plain()
    losses = [method.step(lambda images: (OUTPUT, []), None, MASKS, 1.0) for _ in range(200)]
    likelihoods = Counter(round(math.exp(-loss), 4) for loss in losses)
    assert set(likelihoods) == {0.8, 0.2} and 75 < likelihoods[0.8] < 125


def test_validation_scores_all_raters_and_draws_none():
    assert plain().loss(OUTPUT, MASKS, 1.0) == pytest.approx(-(math.log(0.8) + math.log(0.2)) / 2)
