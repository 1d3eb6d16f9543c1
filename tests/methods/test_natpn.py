import math

import numpy as np
import pytest
import torch
from method_samples import batch, made, task
from scipy import integrate, special, stats

from trustseg.evidence.losses import dirichlet_entropy
from trustseg.methods.natpn import RadialFlow

BUDGET = 8 * math.log(4 * math.pi)  # for codes of 16 numbers


def bent_flow(size):
    torch.manual_seed(0)
    flow = RadialFlow(size).double().requires_grad_(False)
    for parameter in flow.parameters():
        parameter.normal_()
    return flow


def test_the_log_determinant_is_that_of_autograds_jacobian():
    flow = bent_flow(5)
    for code in torch.randn(4, 5, dtype=torch.float64):
        jacobian = torch.autograd.functional.jacobian(lambda code: flow.transform(code)[0], code)
        torch.testing.assert_close(flow.transform(code)[1][0], jacobian.logdet())


def test_the_density_integrates_to_one():
    codes = torch.linspace(-25, 25, 20001, dtype=torch.float64)
    assert integrate.simpson(bent_flow(1)(codes[:, None])[:, 0].exp(), x=codes) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("alpha", [(1, 1), (4, 2), (1.5, 29, 31), (2e4, 3, 700), (1e7, 1e6)])
def test_the_dirichlets_entropy_is_scipys_even_in_single_precision(alpha):
    found = dirichlet_entropy(torch.tensor([alpha], dtype=torch.float32) - 1).item()
    assert found == pytest.approx(stats.dirichlet(alpha).entropy(), abs=1e-4)


def output_of(proportions, log_count):
    return torch.tensor([*np.log(proportions), log_count - BUDGET], dtype=torch.float32).view(1, -1, 1, 1)


def test_evidence_is_the_density_shared_out_and_the_loss_is_bayesian_with_two_guards():
    method, _ = made("natpn", [task(classes=3, raters=1)], dice_weight=0, extra_weight=0.1)
    output, alpha = output_of([0.1, 0.6, 0.3], math.log(20)), np.array([3, 13, 7])
    (evidence,), (maps,) = method.evidence(output), method.maps(output)
    torch.testing.assert_close(evidence, torch.tensor([2.0, 12, 6]).view(1, 1, 3, 1, 1))
    assert maps.epistemic.item() == pytest.approx(3 / 23, rel=1e-5)
    assert maps.aleatoric.item() == pytest.approx(stats.entropy(alpha), rel=1e-5)
    expected = special.digamma(23) - special.digamma(13) - 0.1 * stats.dirichlet(alpha).entropy()
    expected += math.log(21 / 20) - math.log(0.6)
    assert method.loss(output, torch.ones(1, 1, 1, 1), 1.0).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("log_count", [-1e9, 500])
def test_the_gradient_passes_the_bound_on_evidence(log_count):
    method, _ = made("natpn")
    output = output_of([0.5, 0.5], log_count).requires_grad_()
    log_total = method.evidence(output)[0].sum().log()
    log_total.backward()
    assert log_total.item() == pytest.approx(math.copysign(30, log_count))
    assert output.grad[0, -1].item() == pytest.approx(1)


def test_a_pixel_that_lost_all_evidence_is_pulled_back_and_still_learns_its_class():
    method, _ = made("natpn", [task(raters=1)])
    output = output_of([1, 1e-9], -200).requires_grad_()
    method.loss(output, torch.ones(1, 1, 1, 1), 0.5).backward()
    _, to_class, to_density = output.grad.flatten().tolist()
    assert (to_class, to_density) == pytest.approx((-1, -1), abs=1e-4)


def test_a_code_far_from_all_others_has_no_evidence():
    method, network = made("natpn")
    near, far = (method.maps(network.read(torch.full((1, 16, 1, 1), value)))[0] for value in (0.1, 50.0))
    assert near.epistemic.item() < 0.05 and far.epistemic.item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("progress", "parts"),
    [(0, {"flow"}), (0.5, {"flow", "backbone", "head"}), (0.95, {"flow"})],
    ids=["first", "middle", "last"],
)
def test_the_flow_alone_learns_first_and_last(progress, parts):
    method, network = made("natpn")
    method.step(network, *batch(method), progress).backward()
    assert {name.split(".")[0] for name, value in network.named_parameters() if value.grad is not None} == parts
