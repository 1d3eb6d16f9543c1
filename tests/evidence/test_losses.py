import math
from functools import partial

import pytest
import torch
from torch.distributions import Dirichlet, kl_divergence
from torch.nn.functional import one_hot
from torch.testing import assert_close

from trustseg import evidence as ev
from trustseg.evidence.losses import likelihood_loss

LIKELIHOOD = partial(likelihood_loss, kl_weight=0.02, dice_weight=0.5)
both_losses = pytest.mark.parametrize("loss", [ev.tms_loss, LIKELIHOOD], ids=["paper", "likelihood"])


def batch(classes):
    generator = torch.Generator().manual_seed(classes)
    evidence = (1 + 2.5 * torch.randn(2, 3, classes, 4, 5, generator=generator, dtype=torch.float64)).exp()
    return evidence.requires_grad_(), torch.randint(classes, (2, 3, 4, 5), generator=generator)


def by_distributions(evidence, masks):
    """Cross-entropy and KL. −E[ln p_y] is the slope of the Dirichlet's log normaliser, which its density gives."""
    alpha, truth = evidence.movedim(2, -1) + 1, one_hot(masks, evidence.shape[2])
    centre = torch.ones_like(alpha) / alpha.shape[-1]
    (slope,) = torch.autograd.grad(Dirichlet(alpha).log_prob(centre).sum(), alpha, create_graph=True)
    kl = kl_divergence(Dirichlet(truth + (1 - truth) * alpha), Dirichlet(torch.ones_like(alpha)))
    return ((slope - centre.log()) * truth).sum(-1), kl


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_the_papers_loss_agrees_with_torch_distributions(classes):
    evidence, masks = batch(classes)
    entropy, kl = by_distributions(evidence, masks)
    assert_close(ev.expected_cross_entropy(evidence, masks), entropy, rtol=1e-9, atol=1e-9)
    assert_close(ev.misleading_evidence_kl(evidence, masks), kl, rtol=1e-9, atol=1e-9)
    mean, truth = Dirichlet(evidence.movedim(2, -1) + 1).mean, one_hot(masks, classes)
    dice = 1 - (2 * (mean * truth).sum((0, 2, 3)) + 1e-5) / ((mean + truth).sum((0, 2, 3)) + 1e-5)
    expected = ((entropy + 0.07 * kl).mean((0, 2, 3)) + 0.1 * dice.mean(1)).sum()
    found = ev.tms_loss(evidence, masks, kl_weight=0.07)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(loss, evidence) for loss in (found, expected)))


def test_likelihood_loss_by_hand():
    evidence = torch.tensor([[[[3.0, 1.0], [1.0, 7.0]]], [[[2.0, 2.0], [0.0, 0.0]]]])
    masks = torch.tensor([[[0, 1]], [[0, 0]]])
    likelihood = -math.log(4 / 6 * 8 / 10 * 3 / 4 * 3 / 4) / 4
    kl = 2 * (math.log(2) - 0.5) / 4
    dice = 1 - (2 * 0.8 + 1) / (2 / 6 + 0.8 + 1 + 1)  # of the first case alone: the second has nothing drawn
    assert LIKELIHOOD(evidence, masks).item() == pytest.approx(likelihood + 0.02 * kl + 0.5 * dice)


@both_losses
@pytest.mark.parametrize("classes", [2, 4])
def test_skipped_raters_and_ignored_pixels_count_for_nothing(loss, classes):
    evidence, masks = batch(classes)
    holed = masks.to(torch.uint8)
    holed[:, 2] = holed[..., 4] = 255
    found, expected = loss(evidence, holed), loss(evidence[:, :2, ..., :4], masks[:, :2, :, :4])
    assert_close(found, expected)
    (gradient,) = torch.autograd.grad(found, evidence)
    assert not gradient[:, 2].any() and not gradient[..., 4].any()
    assert_close(gradient, torch.autograd.grad(expected, evidence)[0])


@both_losses
def test_a_batch_that_nobody_rated_costs_nothing(loss):
    evidence, masks = batch(3)
    value = loss(evidence, torch.full_like(masks, 255))
    assert value == 0 and not torch.autograd.grad(value, evidence)[0].any()


def test_rated_marks_who_skipped_a_case():
    evidence, masks = batch(2)
    rated = torch.tensor([[True, False, True], [True, True, False]])
    (gradient,) = torch.autograd.grad(ev.tms_loss(evidence, masks, rated), evidence)
    assert gradient.flatten(2).any(2).equal(rated)


@both_losses
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_counts_more_pixels_than_it_can_hold(loss, dtype):
    evidence, masks = torch.full((1, 1, 2, 70_001), 3.0), torch.ones(1, 1, 70_001, dtype=torch.uint8)
    assert_close(loss(evidence.to(dtype), masks), loss(evidence, masks))


def test_masks_of_another_shape_are_refused():
    evidence, masks = batch(2)
    with pytest.raises(ValueError, match="needs masks of shape"):
        ev.tms_loss(evidence, masks[:, :1])
