"""The maths of tuning."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression

from trustseg import metrics
from trustseg.networks.ood_branch import shifted
from trustseg.tuning import dirichlet
from trustseg.tuning.authors_recipe import binned, platt_scaled
from trustseg.tuning.optimiser import WeightedAdam, fisher_information, gradient_weights, step_weights
from trustseg.tuning.rewards import (
    calibration_reward,
    ood_reward,
    ood_reward_by_pixel,
    policy_gradient,
    reward_of_mean,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def column(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


def test_the_density_and_the_divergence_agree_with_scipy_and_torch():
    alpha, other, point = column(4, 2, 1.5), column(1, 7, 300), column(0.5, 0.3, 0.2)
    assert dirichlet.log_density(point, alpha).item() == pytest.approx(stats.dirichlet([4, 2, 1.5]).logpdf(point[:, 0]))
    pair = (torch.distributions.Dirichlet(values[:, 0]) for values in (alpha, other))
    assert dirichlet.divergence(alpha, other).item() == pytest.approx(torch.distributions.kl_divergence(*pair).item())
    assert dirichlet.divergence_of_means(alpha, other).item() == pytest.approx(stats.entropy([1, 7, 300], [4, 2, 1.5]))
    assert dirichlet.draw(alpha, 20_000).var(0)[:, 0] == pytest.approx(stats.dirichlet([4, 2, 1.5]).var(), rel=0.05)


def test_the_calibration_reward_is_minus_the_log_of_the_ece_against_the_votes():
    probability, masks = torch.rand(3, 200).softmax(0) ** 3, np.random.default_rng(0).integers(3, size=(4, 200))
    probability /= probability.sum(0)
    votes = torch.from_numpy(np.eye(3)[masks].mean(0).T).float()
    expected = -math.log(metrics.top_label_ece(probability.numpy(), masks))
    assert calibration_reward(probability, votes).item() == pytest.approx(expected, 1e-4)
    assert calibration_reward(votes, votes).isfinite()


def test_the_policy_gradient_is_the_slope_of_the_expected_reward():
    """A model that is 90% sure and 70% right. The slope is along its evidence for the class that it favours."""
    votes = column(0.7, 0.3).expand(2, 50)

    def alpha(evidence):
        return torch.stack([evidence, torch.tensor(2.0)]).double()[:, None].expand(2, 50)

    def expected(evidence):
        return calibration_reward(dirichlet.draw(alpha(torch.tensor(evidence)), 4000), votes).mean().item()

    evidence = torch.tensor(18.0, requires_grad=True)
    torch.stack([policy_gradient(alpha(evidence), votes) for _ in range(400)]).mean().backward()
    assert evidence.grad.item() == pytest.approx((expected(19.0) - expected(17.0)) / 2, rel=0.15)
    assert evidence.grad < 0


def test_the_reward_of_the_mean_has_the_gradient_of_its_formula():
    """With α = (18, 2) and 70% of the votes it is −ln(α₁/S − 0.7), whose slope in α₁ is −(α₂/S²)/0.2."""
    alpha = column(18, 2).requires_grad_()
    reward_of_mean(alpha, column(0.7, 0.3)).backward()
    assert alpha.grad[:, 0] == pytest.approx([-0.025, 0.225])


def test_by_pixel_the_ood_reward_takes_the_geometric_mean_of_the_spoiled_ones():
    vacuity = torch.tensor([[0.2, 0.8, 0.05, 0.15]])
    assert ood_reward_by_pixel(vacuity, vacuity > 0.17).item() == pytest.approx(math.log(4))


def test_a_shift_multiplies_the_evidence():
    assert shifted(torch.tensor(2 / (2 + 6)), torch.tensor(math.log(3))).item() == pytest.approx(2 / (2 + 18))


def test_the_ood_reward_is_a_ratio_of_means_whatever_the_size_of_the_region():
    vacuity = torch.tensor([[0.8, 0.8, 0.8, 0.8], [0.2, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.1]])
    assert ood_reward(vacuity, vacuity > 0.15).item() == pytest.approx((math.log(8) + math.log(2)) / 2)


def test_platt_scaling_is_a_logistic_regression_and_passes_over_an_absent_class():
    probability = (2 * torch.randn(3, 500, dtype=torch.float64)).softmax(0)
    labels = (torch.rand(500) < probability[0] ** 0.5).long()
    fitted = platt_scaled(probability, torch.stack([labels, 1 - labels, 0 * labels]).double())
    logits = probability[0].logit()[:, None].numpy()
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(logits, labels).predict_proba(logits)[:, 1]
    assert fitted[0] == pytest.approx(expected, abs=1e-4) and torch.equal(fitted[2], probability[2])
    assert binned(torch.arange(20.0).flip(0)[None])[0, :4].tolist() == [18.5, 18.5, 16.5, 16.5]


def test_the_fisher_information_of_a_coin():
    """For the logit of a Bernoulli variable it is p (1 − p)."""
    logit, unused = torch.nn.Parameter(torch.tensor(0.25).logit()), torch.nn.Parameter(torch.ones(2))
    outcomes = (torch.distributions.Bernoulli(logits=logit).log_prob(torch.tensor(x)) for x in (1.0, 0.0, 0.0, 0.0))
    information, none = fisher_information([logit, unused], outcomes)
    assert information.item() / 4 == pytest.approx(0.25 * 0.75) and not none.any()


def moved(steps, **weights):
    parameter = torch.nn.Parameter(torch.zeros(3))
    optimiser = WeightedAdam([parameter], **weights)
    for _ in range(steps):
        optimiser.ascend(-(parameter - torch.tensor([1.0, -2, 3])).square().sum(), 0.01)
    return parameter.detach()


def test_fisher_weights_scale_the_step_where_adam_would_cancel_them_in_the_gradient():
    fisher = [torch.tensor([0.1, 1.0, 1.9])]
    assert moved(1) == pytest.approx([0.01, -0.01, 0.01])
    assert moved(1, on_step=step_weights([5 * fisher[0]])) == pytest.approx([0.001, -0.01, 0.019], rel=1e-4)
    assert moved(20, on_gradient=gradient_weights(fisher)) == pytest.approx(moved(20), rel=1e-4)


def test_a_gradient_that_is_not_finite_moves_nothing():
    parameter = torch.nn.Parameter(torch.zeros(2))
    WeightedAdam([parameter]).ascend(parameter.sqrt().sum(), 0.1)
    assert not parameter.any()
