import math

import numpy as np
import pytest
import torch
from method_samples import batch, made
from scipy import spatial, special, stats

from trustseg.arrays import IGNORE
from trustseg.methods.ldu import doubt_loss, prototype_loss


def test_pixels_are_described_by_their_cosines_with_the_prototypes():
    _, network = made("ldu", latent=5)
    latent, prototypes = torch.randn(7, 16), network.prototypes.requires_grad_(False).mul_(3)
    cosines = 1 - spatial.distance.cdist(latent, prototypes, "cosine")
    np.testing.assert_allclose(network.similarity(latent[..., None, None])[..., 0, 0], cosines, atol=1e-6)


def test_the_prototype_loss_rewards_distance_and_entropy():
    prototypes, similarity = torch.tensor([[2.0, 0], [0, 3], [-1, 0]]), torch.tensor([0.9, -0.2, 0.4])
    distance = 2 * (2 + 2 * math.sqrt(2)) / 9
    expected = -distance - stats.entropy(special.softmax(similarity.numpy()))
    assert prototype_loss(prototypes, similarity.view(1, 3, 1, 1)).item() == pytest.approx(expected)


def test_doubt_is_best_at_the_scaled_loss_of_the_rated_pixels():
    right = torch.tensor([-1.0, -2, -5, -9]).exp()
    logs = torch.stack([1 - right, right]).log()[None].requires_grad_()
    doubt = torch.zeros(1, 4, requires_grad=True)
    doubt_loss(doubt, logs, torch.tensor([[[1, 1, 1, IGNORE]]])).backward()
    torch.testing.assert_close(doubt.grad[0], (0.5 - torch.tensor([0, 0.25, 1, 0.5])) / 3)
    assert logs.grad is None


def test_a_step_adds_the_prototype_loss_and_teaches_the_doubt():
    method, network = made("ldu", extra_weight=0.3)
    images, masks = batch(method)
    loss = method.step(network, images, masks, 0.5)
    extra = prototype_loss(network.prototypes, network.similarity(network.backbone(images)[0]))
    torch.testing.assert_close(loss, method.loss(network(images)[0], masks, 0.5) + 0.3 * extra)
    loss.backward()
    assert network.doubt[0].weight.grad.any()
