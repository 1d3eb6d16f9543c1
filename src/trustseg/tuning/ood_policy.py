"""The ood reward for a branch of its own, which changes the epistemic map and no other."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.inference.torch_source import TorchSource
from trustseg.networks.ood_branch import OodBranch, shifted
from trustseg.runtime.device import place_images
from trustseg.training.batches import Batch
from trustseg.tuning.policy import corrupt_some, some_pixels
from trustseg.tuning.rewards import ood_reward_by_pixel


class BranchPolicy:
    def __init__(self, source: TorchSource, kl_weight: float) -> None:
        self._source, self._kl_weight = source, kl_weight
        self.module = cast(OodBranch, source.ood_branch)

    def parameters(self) -> list[nn.Parameter]:
        return list(self.module.parameters())

    def objective(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        """The reward, less a penalty on the squared shift of clean pixels."""
        source, pixels = self._source, some_pixels(batch, rng)
        images, corrupted = corrupt_some(batch.images, source.plan.input.channels, rng)
        with torch.no_grad():
            output, features = source.network.eval()(place_images(images, source.device))
            tasks = source.method.maps(output.flatten(2)[..., pixels])
        shift = self.module(features, output.shape[2:]).flatten(1)[:, pixels]
        corrupted = corrupted.flatten(1)[:, pixels].to(source.device)
        rewards = [ood_reward_by_pixel(shifted(maps.epistemic[:, 0], shift), corrupted) for maps in tasks]
        return torch.stack(rewards).mean() - self._kl_weight * shift[~corrupted].square().mean()
