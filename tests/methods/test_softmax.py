import math

import pytest
import torch
from method_samples import batch, made, task
from torch.nn import functional

from trustseg.arrays import IGNORE


def test_without_dice_the_loss_is_the_cross_entropy_with_every_rater():
    method, _ = made("softmax", [task(classes=3)], dice_weight=0)
    logits, (_, masks) = torch.randn(2, 3, 16, 16), batch(method)
    masks[..., :4] = IGNORE
    each = [functional.cross_entropy(logits, mask.long(), ignore_index=IGNORE) for mask in masks.unbind(1)]
    torch.testing.assert_close(method.loss(logits, masks, 1.0), sum(each) / 3)


def test_the_dice_term_is_weighted():
    method, _ = made("softmax", [task(raters=1)], dice_weight=2)
    loss = method.loss(torch.zeros(1, 2, 1, 4), torch.tensor([[[[1, 0, 0, 0]]]]), 1.0)
    assert loss == pytest.approx(math.log(2) + 2 * (1 - (2 * 0.5 + 1) / (2 + 1 + 1)))


def test_epistemic_runs_from_a_sure_class_to_an_even_split():
    method, _ = made("softmax", [task(classes=4)])
    probability = torch.tensor([[1, 0, 0, 0], [0.1, 0.7, 0.1, 0.1], [0.25] * 4])
    (maps,) = method.maps(probability.log()[..., None, None])
    assert maps.epistemic.flatten().tolist() == pytest.approx([0, 0.4, 1])
