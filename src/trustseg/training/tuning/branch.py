"""The ood reward for a branch of its own, which changes the epistemic map and no other."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.data.batches import Batch
from trustseg.inference.device import place_images
from trustseg.inference.engine import Engine
from trustseg.networks.doubt import Doubt, shifted
from trustseg.training.tuning.policy import some_pixels, spoil_some
from trustseg.training.tuning.rewards import ood_reward_by_pixel


class BranchPolicy:
    def __init__(self, engine: Engine, kl_weight: float) -> None:
        self._engine, self._kl_weight = engine, kl_weight
        self.module = cast(Doubt, engine.doubt)

    def parameters(self) -> list[nn.Parameter]:
        return list(self.module.parameters())

    def objective(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        """The reward, less a penalty on the squared shift of clean pixels."""
        engine, pixels = self._engine, some_pixels(batch, rng)
        images, spoiled = spoil_some(batch.images, engine.plan.input.channels, rng)
        with torch.no_grad():
            output, features = engine.network.eval()(place_images(images, engine.device))
            tasks = engine.method.maps(output.flatten(2)[..., pixels])
        shift = self.module(features, output.shape[2:]).flatten(1)[:, pixels]
        spoiled = spoiled.flatten(1)[:, pixels].to(engine.device)
        rewards = [ood_reward_by_pixel(shifted(maps["epistemic"][:, 0], shift), spoiled) for maps in tasks]
        return torch.stack(rewards).mean() - self._kl_weight * shift[~spoiled].square().mean()
