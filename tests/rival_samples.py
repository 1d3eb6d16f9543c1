"""Teaching a method three simulated raters in memory, to see whether it picks up their differences."""

import numpy as np
import torch
from method_samples import first_of, made
from studies import REACH, blob

from trustseg.metrics import ged

SHAPE = (24, 24)


def balls(rng, count):
    images, insides = zip(*(blob(rng, SHAPE) for _ in range(count)), strict=True)
    masks = np.stack(insides)[:, None] + np.array([*REACH.values()])[:, None, None] > 0
    return torch.tensor(np.stack(images))[:, None] / 50 - 2, torch.tensor(masks, dtype=torch.uint8)


def taught(name, steps=150, panel=(0, 1, 2), **settings):
    """The method, its maps of a new image, and that image's masks from small to large.

    `panel` says which of these three masks each rater draws.
    """
    method, network = made(name, **settings)
    rng, optimiser = np.random.default_rng(0), torch.optim.Adam(network.parameters(), fused=True)
    for step in range(steps):
        images, masks = balls(rng, 4)
        optimiser.param_groups[0]["lr"] = 0.015 * min(1 - step / steps, (step + 1) / 5)
        optimiser.zero_grad()
        method.step(network, images, masks[:, panel], step / steps).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
    images, masks = balls(rng, 1)
    with torch.inference_mode():
        (maps,) = method.maps(network.eval()(images)[0])
    return method, first_of(maps, 2), masks[0].numpy()


def assert_as_varied_as_the_raters(samples, masks):
    assert 0.6 < samples.sum((1, 2)).std() / masks.sum((1, 2)).std() < 1.5
    assert ged(samples, masks) < ged(masks[1:2], masks) / 2  # far nearer than the best single outline
