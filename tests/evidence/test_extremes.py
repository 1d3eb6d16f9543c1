"""From no evidence to huge evidence, in every precision."""

import itertools
from functools import partial

import mpmath as mp
import pytest
import torch
from torch.testing import assert_close

from trustseg import evidence as ev
from trustseg.evidence.fusion import FUSIONS
from trustseg.evidence.losses import likelihood_loss

LOGITS = [-200, -20, -12, -8, 0, 3, 100, 1e4]
AMOUNTS = [0, 1e-9, 0.5, 28.5, 29.5, 1e3, 1e6, 1e12, 1e30]
EVERY = {**FUSIONS, "lenient": partial(ev.discounted_fusion, leniency=3)}
LOSSES = {"paper": ev.tms_loss, "likelihood": partial(likelihood_loss, kl_weight=0.02, dice_weight=0.5)}
every_precision = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)


def grid(values, raters, classes):
    """Every combination, as the pixels of one (1, R, K, n) panel."""
    return torch.cartesian_prod(*[torch.tensor(values)] * (raters * classes)).T.reshape(1, raters, classes, -1)


def read_out(fused):
    return torch.cat([ev.probability(fused), ev.epistemic(fused)[:, None], ev.aleatoric(fused)[:, None]], 1)


def with_gradient(function, values):
    values = values.clone().requires_grad_()
    result = function(values)
    weights = torch.arange(1, result.shape[1] + 1).view(-1, 1) if result.ndim > 1 else 1
    return result.detach().double(), torch.autograd.grad((result * weights).sum(), values)[0].double()


def check_against_float64(function, logits, dtype):
    (value, gradient), (exact, exact_gradient) = (
        with_gradient(lambda z: function(ev.to_evidence(z)), logits.to(dtype).to(kind))
        for kind in (dtype, torch.float64)
    )
    assert_close(value, exact, rtol=1e-5, atol=2e-5)
    assert_close(gradient, exact_gradient, rtol=1e-2, atol=1e-5)


@every_precision
@pytest.mark.parametrize("name", EVERY)
def test_fused_maps_and_gradients_over_all_logits(name, dtype):
    logits = grid(LOGITS, 2, 2)
    logits[:, 1] = 1.25 * logits[:, 1] + 0.5  # conflict has a kink, and so no gradient, where two raters agree
    check_against_float64(lambda e: read_out(EVERY[name](e)), logits, dtype)


@every_precision
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("classes", [2, 3])
def test_losses_and_gradients_over_all_logits(name, classes, dtype):
    logits = grid(LOGITS, 1, classes)
    pixels = logits.shape[-1]
    for masks in (torch.zeros(1, 1, pixels).long(), torch.arange(pixels).view(1, 1, -1) % classes):
        check_against_float64(lambda e, masks=masks: pixels * LOSSES[name](e, masks), logits, dtype)


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("copies", [1, 16])
def test_fusing_huge_evidence(name, copies):
    sources = grid([0, 2, 1e12, 1e30], 2, 2).repeat(1, copies, 1, 1)
    value, gradient = with_gradient(lambda e: read_out(EVERY[name](e)), sources)
    assert_close(value, read_out(EVERY[name](sources.double())), rtol=0, atol=2e-4)
    assert gradient.isfinite().all()


def test_total_conflict_leaves_no_evidence_even_when_lenient():
    fused = ev.discounted_fusion(torch.tensor([[[1e12, 0], [0, 1e12]]]), leniency=3)
    assert fused[0].tolist() == pytest.approx([(3 * 6e-12) ** (1 / 3)] * 2, rel=1e-3)


def exact_terms(right, *wrong):
    """Cross-entropy, KL and expected entropy as printed in the paper."""
    alpha = [mp.mpf(amount) + 1 for amount in (right, *wrong)]
    total, kept = sum(alpha), [mp.mpf(1), *alpha[1:]]
    kl = mp.loggamma(sum(kept)) - mp.loggamma(len(kept))
    kl += sum((a - 1) * (mp.digamma(a) - mp.digamma(sum(kept))) - mp.loggamma(a) for a in kept)
    entropy = sum(a / total * (mp.digamma(total + 1) - mp.digamma(a + 1)) for a in alpha)
    return [mp.digamma(total) - mp.digamma(alpha[0]), kl, entropy]


@pytest.mark.parametrize("others", [(), (0.5,), (1e30,)], ids=["two classes", "faint third", "huge third"])
def test_terms_and_gradients_against_a_hundred_digits(others):
    rows = torch.tensor([[right, wrong, *others] for right, wrong in itertools.product([0, 1e6, 1e30], AMOUNTS)])
    evidence, masks = rows[:, None].clone().requires_grad_(), torch.zeros(len(rows), 1).long()
    found = [term(evidence, masks)[:, 0] for term in (ev.expected_cross_entropy, ev.misleading_evidence_kl)]
    found.append(ev.aleatoric(evidence[:, 0]))
    slopes = [torch.autograd.grad(term.sum(), evidence)[0][:, 0, 1] * (rows[:, 1] + 1) for term in found]
    with mp.workdps(100):
        for index, (right, wrong, *rest) in enumerate(rows.tolist()):
            here, step = exact_terms(right, wrong, *rest), mp.mpf(10) ** -20
            there = exact_terms(right, wrong + step * (wrong + 1), *rest)
            rise = [float((b - a) / step) for a, b in zip(here, there, strict=True)]
            assert [term[index].item() for term in found] == pytest.approx(list(map(float, here)), rel=1e-5, abs=3e-5)
            assert [slope[index].item() for slope in slopes] == pytest.approx(rise, abs=1e-4)


@every_precision
def test_kl_where_half_precision_fails_silently(dtype):
    evidence = torch.tensor([[[[0, 0, 0], [100, 1e3, 1e4]]]]).to(dtype)
    found = ev.misleading_evidence_kl(evidence, torch.zeros(1, 1, 3).long())
    assert found.flatten().tolist() == pytest.approx([3.625, 5.910, 8.211], abs=3e-3)


def test_evidence_is_bounded():
    assert ev.to_evidence(torch.tensor([-torch.inf, 3e38, torch.inf])).tolist() == pytest.approx([0, 1e30, 1e30])
