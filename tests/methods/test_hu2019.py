import math

import numpy as np
import pytest
import torch
from method_samples import batch, made, sampled
from rival_samples import assert_as_varied_as_the_raters, taught
from scipy import stats

from trustseg.methods.hu2019 import dropout_kl


@pytest.mark.parametrize("alpha", [0.01, 0.1, 1, 10])
def test_the_weights_kl_agrees_with_the_integral(alpha):
    """KL = E ln|ε| − ½ ln α + C for ε ~ N(1, α), with the C that takes it to 0 as α grows."""
    noise = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000, 1, math.sqrt(alpha))
    exact = np.log(abs(noise)).mean() - math.log(alpha) / 2 + (np.euler_gamma + math.log(2)) / 2
    assert dropout_kl(torch.tensor(math.log(alpha))).item() == pytest.approx(exact, abs=0.01)


def test_variance_is_split_between_the_weights_and_the_rest():
    method, _ = made("hu2019", draws=2)
    foreground = torch.tensor([0.1, 0.7, *[0.3, 0.5] * 4])
    (maps,) = method.maps(torch.stack([1 - foreground, foreground], 1).log().view(1, -1, 1, 1))
    assert maps.probability.flatten().tolist() == pytest.approx([0.6, 0.4])
    assert maps.epistemic.item() == pytest.approx(4 * 0.01)
    assert maps.aleatoric.item() == pytest.approx(4 * (0.4 * 0.6 - 0.01) * math.log(2))


def test_only_the_weights_noise_is_epistemic():
    largest = []
    for rate in (1e-9, 0.5):
        method, network = made("hu2019", dropout=rate, draws=2)
        largest.append(method.maps(network.eval()(batch(method)[0])[0])[0].epistemic.max())
    assert largest[0] < 1e-9 and largest[1] > 1e-6


def test_the_mean_of_the_draws_follows_the_votes():
    method, maps, masks = taught("hu2019")
    assert_as_varied_as_the_raters(sampled(method, maps), masks)
    for share in (1 / 3, 2 / 3):
        assert maps.probability[1][np.isclose(masks.mean(0), share)].mean() == pytest.approx(share, abs=0.12)


def test_gamma_weighs_a_term_of_its_own():
    losses = []
    for gamma in (0, 1, 3):
        method, network = made("hu2019", extra_weight=gamma)
        losses.append(method.step(network, *batch(method), 0.5).item())
    without, once, thrice = losses
    assert once > without + 0.1 and thrice - without == pytest.approx(3 * (once - without), rel=1e-4)
