"""A network as a policy, beside a frozen copy of itself, and the objective of each tuning step."""

import copy
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.evidence.fusion import FUSIONS
from trustseg.inference.torch_source import TorchSource
from trustseg.methods.shared import votes
from trustseg.networks.ood_branch import OodBranch, shifted
from trustseg.runtime.device import place_images
from trustseg.training.batches import Batch
from trustseg.transforms.corruptions import CORRUPTIONS, SEVERITIES, corrupt, pasted, random_box
from trustseg.transforms.foreign_objects import other_camera, with_foreign_object
from trustseg.tuning.authors_recipe import coded_objective
from trustseg.tuning.dirichlet import divergence, divergence_of_means, draw, log_density
from trustseg.tuning.rewards import ood_reward, ood_reward_by_pixel, policy_gradient, reward_of_mean
from trustseg.tuning.settings import Tuning

_REWARDS = {"scale": reward_of_mean, "direct": reward_of_mean, "coded": coded_objective}
_PIXELS = 2048  # of each image, drawn anew at each step
_OTHER_CAMERA = 0.75  # of the images that get a foreign object
_MEANS = 2000  # under the ood reward the evidence must be free to grow, while its proportions stay
_MOST_EVIDENCE = 1e9  # beyond, even float64 loses the KL divergence


class Policy:
    """Tunes the network itself, with frozen batch norms. `slots` is how many of a batch's masks belong to each task."""

    def __init__(self, source: TorchSource, tuning: Tuning, slots: Sequence[int]) -> None:
        self._source, self._tuning, self._slots = source, tuning, list(slots)
        self.module = source.network.eval()
        self._frozen = copy.deepcopy(self.module).requires_grad_(False)

    def parameters(self) -> list[nn.Parameter]:
        network = self._source.network
        if self._tuning.recipe == "coded":
            network = [module for module in network.modules() if isinstance(module, nn.Conv2d | nn.Conv3d)][-1]
        return list(network.parameters())

    def objective(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        """Return the objective to maximise on a batch: the reward, less the KL penalty."""
        pixels = some_pixels(batch, rng)
        if self._tuning.reward == "ood":
            return self._ood_objective(batch, pixels, rng)
        alphas, terms = self._alphas(self._source.network, batch.images, pixels), []
        reward = _REWARDS.get(self._tuning.recipe, policy_gradient)
        for alpha, panel in zip(alphas, batch.masks.flatten(2)[..., pixels].cpu().split(self._slots, 1), strict=True):
            for values, share in zip(alpha, votes(panel, alpha.shape[1]).double(), strict=True):
                if (rated := share.sum(0) > 0).any():
                    terms.append(reward(values[:, rated], share[:, rated]))
        objective = torch.stack(terms).mean() if terms else 0 * alphas[0].sum()
        if self._tuning.kl_weight:
            pairs = zip(alphas, self._alphas(self._frozen, batch.images, pixels), strict=True)
            objective = objective - self._tuning.kl_weight * torch.stack([divergence(*pair) for pair in pairs]).mean()
        return objective

    def log_likelihood(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        """Return the log-likelihood of sampled maps, for the Fisher information. "coded" uses the objective instead."""
        if self._tuning.recipe == "coded":
            return self.objective(batch, rng)
        alphas = self._alphas(self._source.network, batch.images, some_pixels(batch, rng))
        return torch.stack([log_density(draw(alpha, 1), alpha) for alpha in alphas]).sum()

    def _ood_objective(self, batch: Batch, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        """Return the ood reward on corrupted images, less a penalty for changing the opinion on their clean pixels."""
        images, corrupted = corrupt_some(batch.images, self._source.plan.input.network_channels, rng)
        corrupted, terms = corrupted.flatten(1)[:, pixels], []
        tuned = self._alphas(self._source.network, images, pixels)
        frozen = self._alphas(self._frozen, batch.images, pixels)
        for alpha, reference in zip(tuned, frozen, strict=True):
            penalty = (divergence(alpha, reference) + _MEANS * divergence_of_means(alpha, reference))[~corrupted].mean()
            terms.append(ood_reward(alpha.shape[1] / alpha.sum(1), corrupted) - self._tuning.kl_weight * penalty)
        return torch.stack(terms).mean()

    def _alphas(self, network: nn.Module, images: Tensor, pixels: Tensor) -> list[Tensor]:
        """Return each task's fused α, (B, K, pixels), on the CPU, since not every device has float64."""
        source = self._source
        output, _ = network(place_images(images, source.device))
        heads = source.method.evidence(output.flatten(2)[..., pixels])
        fused = [FUSIONS[source.plan.method.fusion](evidence.cpu().double()) for evidence in heads]
        return [1 + part / (part.sum(1, keepdim=True) / _MOST_EVIDENCE).clamp(min=1) for part in fused]


def some_pixels(batch: Batch, rng: np.random.Generator) -> Tensor:
    count = batch.images[0, 0].numel()
    return torch.from_numpy(rng.choice(count, min(count, _PIXELS), replace=False))


def corrupt_some(images: Tensor, channels: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Corrupt the first image as a whole, and a box in each other. Return them with masks of where, (B, *spatial)."""
    arrays, places = images.cpu().numpy().copy(), []
    for index, array in enumerate(arrays[:, :channels]):
        corrupted = corrupt(array, CORRUPTIONS[rng.integers(len(CORRUPTIONS))], int(rng.integers(SEVERITIES)), rng)
        box = random_box(array.shape[1:], rng.uniform(0.15, 0.6) if index else 1, rng)
        array[:], inside = pasted(array, corrupted, box)
        places.append(inside)
    return torch.from_numpy(arrays), torch.from_numpy(np.stack(places))


def add_objects(images: Tensor, channels: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Paste a foreign object into each of the last two images. Return those with the objects' masks, (B, *spatial)."""
    donors = images.cpu().numpy()
    arrays, places = donors[-2:].copy(), []
    for array, donor in zip(arrays[:, :channels], donors[:, :channels], strict=False):
        scene = other_camera(array, rng) if rng.random() < _OTHER_CAMERA else array
        array[:], inside = with_foreign_object(scene, donor, rng)
        places.append(inside)
    return torch.from_numpy(arrays), torch.from_numpy(np.stack(places))


class BranchPolicy:
    """Tunes only an `OodBranch`, by the ood reward. That changes the epistemic map and no other.

    Foreign objects count as corrupted, and another camera's look as clean. A branch that met corruptions alone would
    answer to any unusual picture as a whole, and drown the doubt that the network has of an unknown object in it.
    """

    def __init__(self, source: TorchSource, kl_weight: float) -> None:
        self._source, self._kl_weight = source, kl_weight
        self.module = cast(OodBranch, source.ood_branch)

    def parameters(self) -> list[nn.Parameter]:
        return list(self.module.parameters())

    def objective(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        """Return the reward less a penalty on the squared shift, which is then large only where the branch is sure."""
        source, pixels = self._source, some_pixels(batch, rng)
        channels = source.plan.input.network_channels
        parts = corrupt_some(batch.images[:3], channels, rng), add_objects(batch.images, channels, rng)
        images, corrupted = (torch.cat(values) for values in zip(*parts, strict=True))
        with torch.no_grad():
            output, features = source.network.eval()(place_images(images, source.device))
            tasks = source.method.maps(output.flatten(2)[..., pixels])
        shift = self.module(features, output.shape[2:]).flatten(1)[:, pixels]
        corrupted = corrupted.flatten(1)[:, pixels].to(source.device)
        rewards = [ood_reward_by_pixel(shifted(maps.epistemic[:, 0], shift), corrupted) for maps in tasks]
        penalty = shift[corrupted].square().mean() + shift[~corrupted].square().mean()
        return torch.stack(rewards).mean() - self._kl_weight * penalty
