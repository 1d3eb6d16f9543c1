"""The plain network, and the base of the methods that average several sets of its logits."""

import math

import torch
from torch import Tensor, nn

from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.methods.shared import background_first, entropy, maps_of_one_head, supervised_loss
from trustseg.networks.build import build_network


class Softmax(Method):
    def build(self, pretrained: bool) -> nn.Module:
        network = build_network(self.plan, self.classes, pretrained)
        network.head.bias = background_first(self.tasks)
        return network

    def head_rows(self) -> list[tuple[str, str, int]]:
        return [(task.structure.name, "", label) for task in self.tasks for label in range(task.classes)]

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        """Average the losses of the sets of logits. A loss on their mean would let the sets drift apart."""
        dice_weight = self.settings.dice_weight
        losses = [
            torch.stack([supervised_loss(one.log_softmax(1), panel, dice_weight) for one in sets.unbind(1)])
            for sets, panel in zip(self._logits(output), self.panels(masks), strict=True)
        ]
        return torch.stack(losses).mean(1).sum()

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        """One network has no spread, so 1 − the top probability stands in for epistemic."""
        all_maps = []
        for logits, task in zip(self._logits(output), self.tasks, strict=True):
            probability = logits.softmax(2)[:, 0]
            doubt = (1 - probability.amax(1, keepdim=True)) * task.classes / (task.classes - 1)
            all_maps.append(maps_of_one_head(probability, doubt.clamp(max=1)))
        return all_maps

    def _logits(self, output: Tensor) -> list[Tensor]:
        return self.by_task(output, output.shape[1] // self.classes)


class Averaged(Softmax):
    """The base of the methods whose network gives several sets of logits, whose probabilities are averaged."""

    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        """The sets' mean entropy is aleatoric, and their mutual information epistemic."""
        all_maps = []
        for sets in self._logits(output):
            probabilities = sets.softmax(2)
            mean, within = probabilities.mean(1), entropy(probabilities, 2).mean(1)
            between = (entropy(mean) - within).clamp(min=0) / math.log(mean.shape[1])
            all_maps.append(MapBatch(mean, within, between, heads=probabilities[:, :, 1:].flatten(1, 2)))
        return all_maps
