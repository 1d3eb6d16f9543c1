import math

import pytest
import torch

from trustseg.arrays import IGNORE
from trustseg.evidence.presence import presence_loss


def scene(ndim):
    """A small and a large object, far apart. Both raters mark the large one, and only the second the small one."""
    shape = (5,) * (ndim - 2) + (30, 120)
    probability, masks = torch.zeros(1, 2, 1, *shape), torch.zeros(1, 2, *shape, dtype=torch.uint8)
    small, large = (..., slice(8, 16), slice(8, 16)), (..., slice(4, 24), slice(90, 110))
    probability[small] = probability[large] = 1
    masks[large] = masks[:, 1][small] = 1
    return probability, masks, small, large


@pytest.mark.parametrize("ndim", [2, 3])
def test_each_object_counts_about_once_whatever_its_size(ndim):
    probability, masks, small, large = scene(ndim)
    logits = torch.zeros_like(probability, requires_grad=True)
    loss = presence_loss(logits, probability, masks)
    loss.backward()
    assert loss.item() == pytest.approx(2 * math.log(2), rel=0.05)
    pulls = [[logits.grad[:, rater][place].sum().item() for rater in (0, 1)] for place in (small, large)]
    assert pulls == [pytest.approx([0.25, -0.25], rel=0.06), pytest.approx([-0.25, -0.25], rel=0.06)]
    assert not logits.grad[probability == 0].any()


def test_a_rater_who_skipped_the_case_teaches_nothing():
    probability, masks, _, _ = scene(2)
    masks[:, 0] = IGNORE
    logits = torch.zeros_like(probability, requires_grad=True)
    presence_loss(logits, probability, masks).backward()
    assert not logits.grad[:, 0].any() and logits.grad[:, 1].any()


@pytest.mark.parametrize("shape", [(34, 30), (3, 9, 6)])
def test_sides_of_any_length_are_pooled_by_a_whole_factor_as_mps_demands(shape):
    logits = torch.zeros(2, 1, 1, *shape, requires_grad=True)
    with torch.profiler.profile() as profile:
        presence_loss(logits, torch.ones_like(logits), torch.ones(2, 1, *shape, dtype=torch.uint8)).backward()
    assert not [event.name for event in profile.events() if "adaptive" in event.name]
    assert (logits.grad < 0).all()
