"""The plan: every setting of a training run. Stored with the model, and editable by the user."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, field_serializer, model_validator

from trustseg.geometry import Geometry
from trustseg.study.options import DataOptions
from trustseg.trust.settings import Rate, TrustSettings

PLAN_FORMAT = 1

T = TypeVar("T")
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Shape = tuple[Annotated[int, Field(gt=0, le=16384)], ...]
Fusion = Literal["pooled", "weighted", "averaging", "constraint", "cumulative", "discounted"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class InputPlan(Section):
    """How an image becomes the network's input. The first of size, spacing, longest and scale that applies is used.

    With `slices`, a 2D network sees a volume slice by slice. All that the plan gives by axis is then for the two axes
    within a slice, and the slices stay as they are.
    """

    ndim: Literal[2, 3]
    channels: PositiveInt
    size: Shape | None = None
    spacing: tuple[PositiveFloat, ...] | None = None
    longest: PositiveInt | None = None
    scale: Annotated[float, Field(gt=0, le=8)] = 1.0
    normalisation: Literal["fixed", "per-image"] = "fixed"
    clip: tuple[float, float] | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[PositiveFloat, ...] = (1.0,)
    position: bool = False
    slices: Literal[0, 1, 2] | None = None  # the canonical axis along which they follow each other
    context: Annotated[int, Field(ge=0, le=8)] = 0  # neighbouring slices on each side, given as more channels

    @property
    def network_ndim(self) -> int:
        return self.ndim if self.slices is None else 2

    @property
    def network_channels(self) -> int:
        return self.channels * (2 * self.context + 1)

    def slices_first(self, array: np.ndarray) -> np.ndarray:
        """A canonical (C, *spatial), viewed with the axes of the network's grid."""
        return np.moveaxis(array, 1 + (self.slices or 0), 1)

    def on_grid(self, sides: Sequence[int], slices: int = 1) -> tuple[int, ...]:
        """A window of the network as a box on its grid."""
        return tuple(sides) if self.slices is None else (slices, *sides)

    def working_shape(self, geometry: Geometry) -> tuple[int, ...]:
        """The shape of an image on the network's grid, which is canonical in orientation, with any `slices` first."""
        canonical = geometry.canonical()
        shape, spacing = (within_slices(by_axis, self.slices) for by_axis in (canonical.shape, canonical.spacing or ()))
        if self.spacing and spacing:
            factors = np.divide(spacing, self.spacing)
        else:
            factors = np.full(len(shape), self.longest / max(shape) if self.longest else self.scale)
        sides = self.size or [max(1, round(side * factor)) for side, factor in zip(shape, factors, strict=True)]
        return self.on_grid(sides, canonical.shape[self.slices or 0])


def without_patterns(data: DataOptions) -> DataOptions:
    """How masks are read, without the patterns that say where a study lies."""
    return data.model_copy(update={"images": None, "masks": None})


def within_slices(by_axis: Iterable[T], slices: int | None) -> tuple[T, ...]:
    return tuple(value for axis, value in enumerate(by_axis) if axis != slices)


class NetworkPlan(Section):
    name: Literal["unet", "deeplabv3-resnet101"] = "unet"
    encoder: Annotated[str, Field(pattern=r"^[\w.]+$")] | None = None
    pretrained: bool = True
    weights: str | None = None  # a file that takes the place of the encoder's download
    widths: tuple[Annotated[int, Field(gt=0, le=2048)], ...] = Field(
        default=(16, 32, 64, 96, 128), min_length=2, max_length=8
    )
    strides: tuple[tuple[Literal[1, 2], ...], ...] | None = None

    @field_serializer("weights", when_used="json-unless-none")
    def _file_name(self, weights: str) -> str:
        """A stored plan holds no path."""
        return Path(weights).name


class MethodPlan(Section):
    """A setting whose default is None belongs to a few methods, which fill it in."""

    name: str = "tms"
    evidence: Literal["exp", "softplus"] = "exp"
    loss: Literal["likelihood", "paper"] = "likelihood"
    kl_weight: Amount = 0.02
    kl_ramp: Share = 0.5
    dice_weight: Amount = 0.5
    revival_weight: Amount = 0.0  # with the likelihood loss
    presence: bool = False  # whether each head also learns if its rater marks an object at all
    fusion: Fusion = "pooled"
    sampling: Literal["levels", "dirichlet"] = "levels"
    members: Annotated[int, Field(ge=2, le=32)] | None = None
    draws: Annotated[int, Field(ge=2, le=256)] | None = None
    dropout: Rate | None = None
    latent: Annotated[int, Field(ge=1, le=256)] | None = None
    extra_weight: Amount | None = None
    targets: Literal["majority", "staple"] | None = None


class TrainingPlan(Section):
    epochs: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    batch: Annotated[int, Field(ge=2, le=4096)]
    shards: PositiveInt = 1  # the most parts of a batch that a CPU's threads work on at once
    patch: Shape
    tile: Shape
    tile_growth: Annotated[float, Field(ge=1, le=4)] | None = None  # None is 1
    tile_share: Share = 0.0
    foreground_share: Share = 0.5
    slots: Literal["by-size", "as-listed"] = "by-size"
    optimiser: Literal["muon", "adamw", "adam"] = "adamw"
    learning_rate: PositiveFloat = 2e-3
    head_rate: PositiveFloat = 1.0
    weight_decay: Amount = 0.05
    clip_gradient: PositiveFloat | None = 1.0
    schedule: Literal["linear", "averaged", "plateau"] = "linear"
    select: Literal["soft_dice", "loss", "last"] = "soft_dice"
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    coarse_pass: bool | None = Field(default=None, exclude=True)  # read from older plans, and without effect
    predict_bf16: bool | None = None  # on devices that have it; None is no
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    start: str | None = None  # a digest of the weights that `--from` gave
    ship: Literal["folds", "one"] | None = None  # with folds: their networks together, or one more on all cases
    finish: Rate | None = None  # the share of the training in which that one goes on from a fold; None starts it anew

    @property
    def cross_fits(self) -> bool:
        """Whether folds back the promises. `finish` without `folds` stands for short ones that `train` chose."""
        return bool(self.folds or self.finish)

    @property
    def measuring_precision(self) -> str:
        """Of passes that only measure the network. No scaler watches those, so an overflow in fp16 would spoil them."""
        return "bf16" if self.precision == "bf16" else "fp32"

    @property
    def networks(self) -> int:
        """How many the model averages."""
        return self.folds if self.folds and self.ship == "folds" else 1


class AugmentationPlan(Section):
    flips: tuple[Literal[0, 1, 2], ...] = ()
    plane: tuple[Literal[0, 1, 2], Literal[0, 1, 2]] = (0, 1)
    transpose: bool = False
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    zoom: Share = 0.0
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    intensity: Share = 0.0


class Plan(Section):
    format: Literal[1] = 1
    data: DataOptions = DataOptions()
    input: InputPlan
    network: NetworkPlan = NetworkPlan()
    method: MethodPlan = MethodPlan()
    training: TrainingPlan
    augmentation: AugmentationPlan = AugmentationPlan()
    trust: TrustSettings = TrustSettings()

    def with_training(self, **changes: object) -> Self:
        return self.model_copy(update={"training": self.training.model_copy(update=changes)})

    @field_serializer("data", when_used="json")
    def _reading_only(self, data: DataOptions) -> DataOptions:
        """A stored plan holds no path."""
        return without_patterns(data)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        ndim, network, augmentation = self.input.network_ndim, self.network, self.augmentation
        if self.input.ndim == 2 and self.input.slices is not None:
            raise ValueError("input.slices is for volumes")
        if self.input.context and self.input.slices is None:
            raise ValueError("input.context needs input.slices")
        per_axis = {
            "input.size": self.input.size,
            "input.spacing": self.input.spacing,
            "training.patch": self.training.patch,
            "training.tile": self.training.tile,
            **{f"network.strides.{level}": stride for level, stride in enumerate(network.strides or ())},
        }
        for name, value in per_axis.items():
            if value is not None and len(value) != ndim:
                raise ValueError(
                    f"{name} needs {ndim} numbers, one for each axis that the network sees, but has {len(value)}"
                )
        if not {len(self.input.mean), len(self.input.std)} <= {1, self.input.channels}:
            raise ValueError(f"input.mean and input.std need one number, or {self.input.channels}: one a channel")
        if self.input.clip and self.input.clip[0] >= self.input.clip[1]:
            raise ValueError("input.clip needs the lower bound first")
        if max((*augmentation.flips, *augmentation.plane)) >= ndim or len(set(augmentation.plane)) < 2:
            raise ValueError(f"augmentation.flips and .plane need different axes from 0 to {ndim - 1}")
        if network.strides is not None and len(network.strides) != len(network.widths) - 1:
            raise ValueError(f"network.strides needs {len(network.widths) - 1} entries, one fewer than network.widths")
        if ndim == 3 and (network.encoder or network.name != "unet"):
            raise ValueError("a 3D network needs network.name: unet and network.encoder: null")
        if network.weights and not (network.name == "unet" and network.encoder and network.pretrained):
            raise ValueError("network.weights needs a network.encoder, network.name: unet and network.pretrained: true")
        if network.name != "unet" and (self.input.network_channels != 3 or self.input.position):
            raise ValueError(f"{network.name} needs input.channels: 3 and input.position: false")
        return self
