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
    """A way to build, train and read a network. Making one raises InputError if the plan or tasks don't suit it."""

    defaults: ClassVar[Config] = {}  # any part of a plan. It is written into the plan, under the user's settings
    reads: ClassVar[tuple[str, ...]] = ("dice_weight",)  # of the method settings that every plan has
    predicts_raters: ClassVar[bool] = False  # whether the "heads" map is one head for each rater, in their order
    sampling = "levels"  # a name in SAMPLERS
    members = 1  # networks that take turns at the training steps

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        self.plan, self.settings, self.tasks = plan, plan.method, tuple(tasks)

    @abstractmethod
    def build(self, pretrained: bool) -> nn.Module:
        """Build a network that maps (B, C, *spatial) to an output (B, channels, *spatial) and a list of features.

        In evaluation mode it draws no random numbers, so that tiles agree, predictions repeat and it can be exported.
        The layers that give logits have the word "head" in their name, and no others. They learn faster, by
        `training.head_rate`.
        """

    def backbone(self, pretrained: bool) -> UNet:
        """Build a U-Net with one head for each task, which `build` can extend."""
        unet = build_unet(self.plan, self.classes, pretrained)
        unet.head.bias = background_first(self.tasks)
        return unet

    def head_rows(self) -> list[tuple[str, str, int]]:
        """List the structure, the rater (or "") and the class of each output of the layers called "head".

        The list is empty if they have another layout. Fine-tuning then resets the heads if their size changes.
        """
        return []

    def merge(self, masks: np.ndarray, classes: int) -> np.ndarray | None:
        """Merge a case's (R, *spatial) masks into one target for all heads, or return None to keep them apart."""
        return None

    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        """Return a training batch's loss. Override it if the network must see the masks, or run twice."""
        return self.loss(network(images)[0], masks, progress)

    def loss(self, output: Tensor, masks: Tensor, progress: float) -> Tensor:
        """Return the loss of an output: by default, the cross-entropy of its probability with the raters' votes.

        `masks` is (B, heads, *spatial), task after task. `progress` runs from 0 to 1 during training.
        """
        pairs = zip(self.maps(output), self.panels(masks), strict=True)
        losses = [cross_entropy(maps.probability.clamp(min=1e-12).log(), panel) for maps, panel in pairs]
        return torch.stack(losses).sum()

    @abstractmethod
    def maps(self, output: Tensor, fusion: str | None = None) -> list[MapBatch[Tensor]]:
        """Turn an output into each task's maps. A pixel's values depend on that pixel's output alone."""

    def evidence(self, output: Tensor) -> list[Tensor]:
        """Return each task's Dirichlet evidence, (B, H, K, *spatial). Only `evidential` methods have it."""
        raise NotImplementedError

    @property
    def evidential(self) -> bool:
        return type(self).evidence is not Method.evidence

    def check_fusion(self, fusion: str | None) -> None:
        """Raise InputError unless `maps` can fuse this way."""
        if fusion is not None:
            raise InputError(f"A model of the method {self.settings.name} has no opinions to fuse.", "Drop --fusion.")

    def panels(self, masks: Tensor) -> tuple[Tensor, ...]:
        """Split a batch's masks into (B, R, *spatial) for each task. A rater who skipped a case has only IGNORE."""
        return masks.split([len(task.raters) for task in self.tasks], 1)

    def by_task(self, output: Tensor, copies: int = 1) -> list[Tensor]:
        """Split logits (B, copies × ΣK, *spatial) into (B, copies, K, *spatial) float32 for each task."""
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
