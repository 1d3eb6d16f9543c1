"""A deep ensemble: whole networks that start apart and see different batches (Lakshminarayanan et al. 2017).

Unlike the paper's, it has no adversarial examples, and all members start from the same pretrained encoder. Members take
turns, so `--epochs` is for each and `train --minutes` for all together. The recipe could not be confirmed against the
authors' text or code.
"""

from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from trustseg.methods.softmax import Averaged
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config
from trustseg.plan.schema import Plan


class Members(nn.Module):
    turn: Tensor  # a buffer, so that a resumed run goes on with the right member

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.register_buffer("turn", torch.tensor(0))

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits of all members, concatenated, and the first member's features."""
        first, *others = self.networks
        logits, features = first(inputs)
        return torch.cat([logits, *(network(inputs)[0] for network in others)], 1), features

    def take_turn(self) -> nn.Module:
        turn = int(self.turn)
        self.turn.fill_((turn + 1) % len(self.networks))
        return self.networks[turn]


class Ensemble(Averaged):
    defaults: ClassVar[Config] = {"method": {"members": 5}}

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        super().__init__(plan, tasks)
        self.members = cast(int, plan.method.members)

    def build(self, pretrained: bool) -> nn.Module:
        build_member = super().build
        return Members([build_member(pretrained) for _ in range(self.members)])

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        return super().step(cast(Members, network).take_turn(), images, masks, progress)
