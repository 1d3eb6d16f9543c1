import numpy as np
import pytest
import torch
from method_samples import batch, made, sampled, task
from rival_samples import assert_as_varied_as_the_raters, taught
from scipy import stats

from trustseg.methods.generative import even_noise


def test_the_kl_term_is_weighed_against_the_sum_over_pixels():
    losses = []
    for beta in (0, 100):
        method, network = made("prob-unet", [task(raters=1)], extra_weight=beta)
        images, masks = batch(method)
        losses.append(method.step(network, images, masks, 0).item())
    with torch.no_grad():
        features = network.features(images)[0]
        guess = network.guess(features)
        (m, s), (n, t) = network.posterior(features, guess, [masks.flatten(2)]), network.prior(features, guess)
    kl = ((t / s).log() + (s**2 + (m - n) ** 2) / (2 * t**2) - 0.5).sum(1).mean()
    assert losses[1] - losses[0] == pytest.approx(100 * kl.item() / 16**2, rel=1e-3)


def test_the_stored_noise_is_standard_normal_along_every_axis():
    noise = even_noise(50, 6).numpy()
    assert pytest.approx(np.tile(stats.norm.ppf(np.arange(0.01, 1, 0.02)), (6, 1)), abs=1e-5) == np.sort(noise, 0).T
    assert abs(np.corrcoef(noise.T) - np.eye(6)).max() < 0.25


def test_draws_from_the_prior_vary_as_the_raters_do():
    method, maps, masks = taught("prob-unet")
    assert_as_varied_as_the_raters(sampled(method, maps), masks)
    assert len(maps.heads) == 50 and not maps.epistemic.any()
