"""What every method provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.errors import InputError
from trustseg.methods.maps import MapBatch
from trustseg.methods.shared import background_first, cross_entropy
from trustseg.networks.build import build_unet
from trustseg.networks.unet import UNet
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config
from trustseg.plan.schema import Plan


class Method(ABC):
    """A method that can't take the plan or the tasks raises InputError when it is made, which is before training."""

    defaults: ClassVar[Config] = {}  # any part of a plan. It is written into the plan, under the user's settings
    reads: ClassVar[tuple[str, ...]] = ("dice_weight",)  # of the method settings that every plan has
    predicts_raters: ClassVar[bool] = False  # whether the "heads" map is one head for each rater, in their order
    sampling = "levels"  # a name in SAMPLERS
    members = 1  # networks that take turns at the training steps

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        self.plan, self.settings, self.tasks = plan, plan.method, tuple(tasks)

    @abstractmethod
    def build(self, pretrained: bool) -> nn.Module:
        """A network from (B, C, *spatial) to its output (B, channels, *spatial) and a list of feature maps.

        In evaluation mode it draws no random numbers, so that tiles agree, predictions repeat and it can be exported.
        The layers that give logits have the word "head" in their name, and no others. They learn faster, by
        `training.head_rate`.
        """

    def backbone(self, pretrained: bool) -> UNet:
        """A U-Net with one head for each task, for `build` to add to."""
        unet = build_unet(self.plan, self.classes, pretrained)
        unet.head.bias = background_first(self.tasks)
        return unet

    def head_rows(self) -> list[tuple[str, str, int]]:
        """For each output of the layers called "head": its structure, its rater or "", and its class.

        Nothing, if they are laid out otherwise. Training on from a model then begins them anew if their number changes.
        """
        return []

    def merge(self, masks: np.ndarray, classes: int) -> np.ndarray | None:
        """One mask for all heads to learn in place of a case's own (R, *spatial), if the method wants that."""
        return None

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        """The loss of a training batch. A method whose network must see the masks, or run twice, overrides this."""
        return self.loss(network(images)[0], masks, progress)

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        """The loss of an output; by default its probability's cross-entropy with the raters.

        `masks` is (B, heads, *spatial), task after task. `progress` runs from 0 to 1 during training.
        """
        pairs = zip(self.maps(output), self.panels(masks), strict=True)
        logs = [(maps.probability.clamp(min=1e-12).log(), panel) for maps, panel in pairs]
        return torch.stack([cross_entropy(*pair) for pair in logs]).sum()

    @abstractmethod
    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        """The maps of each task. Each pixel's depend on that pixel's output alone."""

    def evidence(self, output: Tensor) -> list[Tensor]:
        """For each task, the evidence (B, H, K, *spatial) of its heads' Dirichlet opinions, if it is `evidential`."""
        raise NotImplementedError

    @property
    def evidential(self) -> bool:
        return type(self).evidence is not Method.evidence

    def check_fusion(self, fusion: str | None) -> None:
        """Raise InputError unless `maps` can fuse this way."""
        if fusion is not None:
            raise InputError(f"A model of the method {self.settings.name} has no opinions to fuse.", "Drop --fusion.")

    def panels(self, masks: Tensor) -> tuple[Tensor, ...]:
        """Each task's part of a batch's masks, (B, R, *spatial). IGNORE fills those of raters who skipped a case."""
        return masks.split([len(task.raters) for task in self.tasks], 1)

    def by_task(self, output: Tensor, copies: int = 1) -> list[Tensor]:
        """Logits (B, copies × ΣK, *spatial), copy after copy, as (B, copies, K, *spatial) float32 for each task."""
        return list(output.float().unflatten(1, (copies, -1)).split([task.classes for task in self.tasks], 2))

    @property
    def classes(self) -> int:
        """ΣK: the outputs of a network that has one head for each task."""
        return sum(task.classes for task in self.tasks)


class OfNamedRaters(Method):
    """The base of the methods that are told which rater to imitate."""

    predicts_raters = True

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        if any(task.anonymous for task in tasks):
            raise InputError(
                f"The method {plan.method.name} learns each rater's habits, but the raters are anonymous.",
                "Name the raters and train with --raters named, or choose another method, such as tms.",
            )
        super().__init__(plan, tasks)
