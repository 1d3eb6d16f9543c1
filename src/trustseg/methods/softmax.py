"""The plain network, and the base of the methods that average several sets of its logits."""

import torch
from torch import Tensor, nn

from trustseg.methods.maps import MapBatch
from trustseg.methods.protocol import Method
from trustseg.methods.shared import background_first, maps_of_one_head, maps_of_weight_draws, supervised_loss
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
        return [self._task_maps(sets.softmax(2)) for sets in self._logits(output)]

    def _logits(self, output: Tensor) -> list[Tensor]:
        return self.by_task(output, output.shape[1] // self.classes)

    def _task_maps(self, probabilities: Tensor) -> MapBatch[Tensor]:
        """Make a task's maps. One network has no spread, so 1 − the top probability stands in for epistemic."""
        probability, classes = probabilities[:, 0], probabilities.shape[2]
        doubt = (1 - probability.amax(1, keepdim=True)) * classes / (classes - 1)
        return maps_of_one_head(probability, doubt.clamp(max=1))


class Averaged(Softmax):
    """The base of the methods whose network gives several sets of logits, whose probabilities are averaged."""

    def _task_maps(self, probabilities: Tensor) -> MapBatch[Tensor]:
        return maps_of_weight_draws(probabilities)
