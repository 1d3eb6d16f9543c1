"""Encoders from timm. Each takes images of any size, and states the channels and strides of its features."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trustseg.errors import InputError
from trustseg.plan.presets import Pretraining

# timm's ways to lift a fixed input size
_ANY_SIZE: tuple[dict[str, bool], ...] = ({}, {"dynamic_img_size": True}, {"strict_img_size": False})
_ANOTHER = "Name a timm model such as resnet18.a1_in1k, convnext_tiny or vit_small_patch14_dinov2.lvd142m"


class TimmEncoder(nn.Module):
    """The first stages of a hierarchical timm network, such as a ResNet or a ConvNeXt. Its input is the image."""

    def __init__(self, body: Any) -> None:
        super().__init__()
        self.body = body
        self.channels: list[int] = body.feature_info.channels()
        self.strides: list[int] = body.feature_info.reduction()

    def forward(self, image: Tensor, first: Tensor) -> list[Tensor]:
        """Return features from fine to coarse. Each has the image's size divided by its stride, rounded up."""
        if self.strides[-1] <= 2 ** len(self.strides):  # windows are multiples of that already
            return self._levels(image)
        levels = zip(self._levels(_padded(image, self.strides[-1])), self.strides, strict=True)
        return [level[:, :, *map(slice, _cells(image, stride))] for level, stride in levels]

    def _levels(self, image: Tensor) -> list[Tensor]:
        last = getattr(self.body, "output_fmt", None) == "NHWC"
        return [level.permute(0, 3, 1, 2) if last else level for level in self.body(image)]


class TransformerEncoder(TimmEncoder):
    """Blocks from all depths of a plain vision transformer, resampled from their one resolution to a pyramid."""

    def __init__(self, body: Any, widths: Sequence[int]) -> None:
        super().__init__(body)
        self._patch, narrow = self.strides[0], list(widths[1:-1])
        self.project = nn.ModuleList(nn.Conv2d(self.channels[0], width, 1) for width in narrow)
        self.channels = [*narrow, self.channels[-1]]
        self.strides = [2**level for level in range(1, len(widths))]

    def _levels(self, image: Tensor) -> list[Tensor]:
        cell = 2 ** round(math.log2(self._patch))  # a patch of 14 stands for 16 pixels, so that all grids line up
        padded = _padded(image, max(cell, self.strides[-1]))
        resized = _resized(padded, [side * self._patch for side in _cells(padded, cell)])
        # The blocks' outputs grow with depth, and pretrained ones have a few channels that dwarf the rest.
        *finer, last = (functional.normalize(level) * math.sqrt(self.channels[-1]) for level in self.body(resized))
        levels = [*(project(level) for project, level in zip(self.project, finer, strict=True)), last]
        return [
            _resized(level, _cells(padded, stride))[:, :, *map(slice, _cells(image, stride))]
            for level, stride in zip(levels, self.strides, strict=True)
        ]


def _cells(image: Tensor, stride: int) -> list[int]:
    return [(side + stride - 1) // stride for side in image.shape[2:]]


def _padded(image: Tensor, multiple: int) -> Tensor:
    rows, columns = _cells(image, multiple)
    return functional.pad(image, (0, columns * multiple - image.shape[3], 0, rows * multiple - image.shape[2]))


def _resized(values: Tensor, shape: Sequence[int]) -> Tensor:
    return functional.interpolate(values, shape, mode="bilinear")


@cache
def pretraining(name: str) -> Pretraining:
    """Look up a timm encoder's input mean and standard deviation, and its number of stages, for the planner."""
    import timm

    try:
        stages = _body(name, 3, None).feature_info.info
        listed = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except Exception as error:  # each family of models fails in its own way
        raise InputError(f"network.encoder '{name}' can't be built: {error}", f"{_ANOTHER}.") from error
    return Pretraining(tuple(listed.mean), tuple(listed.std), len(stages))


def timm_encoder(name: str, channels: int, widths: Sequence[int], weights: Path | None = None) -> TimmEncoder:
    """Build a timm encoder for a U-Net of `widths`. Two image sizes are tried, so that it fails before training."""
    levels, causes = len(widths) - 1, []
    for options in _ANY_SIZE:
        try:
            body = _body(name, channels, weights, out_indices=tuple(range(levels)), **options)
            stages = body.feature_info.info
            if len(stages) > 1 and len({stage["reduction"] for stage in stages}) == 1:
                depths = tuple(len(stages) * (level + 1) // levels - 1 for level in range(levels))
                options = options or _ANY_SIZE[1]
                return _checked(
                    TransformerEncoder(_body(name, channels, weights, out_indices=depths, **options), widths), channels
                )
            return _checked(TimmEncoder(body), channels)
        except Exception as error:  # each family of models fails in its own way
            causes.append(" ".join(str(error).split())[:200] or type(error).__name__)
    if weights:
        raise _misfit(weights, name, causes[0])
    cause = f"network.encoder '{name}' can't be built with {levels} levels for images of any size: {causes[0]}"
    raise InputError(cause, f"{_ANOTHER}, or give fewer network.widths.")


def check_weights(name: str, channels: int, widths: Sequence[int], weights: Path) -> None:
    """Refuse a weights file that lacks layers. timm leaves those random, so they differ between two builds."""
    if not weights.is_file():
        raise InputError(f"network.weights names {weights}, which is not a file.", "Correct the path in --config.")
    with torch.random.fork_rng(devices=[]):
        first, second = (timm_encoder(name, channels, widths, weights).body.state_dict() for _ in range(2))
    if missing := [key for key in first if not torch.equal(first[key], second[key])]:
        raise _misfit(weights, name, f"it lacks {len(missing)} tensors, such as {missing[0]}")


def _misfit(weights: Path, name: str, cause: str) -> InputError:
    return InputError(
        f"{weights} doesn't hold weights of {name}: {cause}",
        "Give network.weights a state dict of the timm model that network.encoder names, as .safetensors or .pth.",
    )


def _body(name: str, channels: int, weights: Path | None, **options: Any) -> Any:
    import timm

    if weights:
        overlay = {"file": str(weights), "custom_load": weights.suffix == ".npz"}
        options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
    return timm.create_model(name, features_only=True, in_chans=channels, **options)


@torch.no_grad()
def _checked(encoder: TimmEncoder, channels: int) -> TimmEncoder:
    side = max(16, 2 ** len(encoder.strides))
    for shape in ((side, side), (2 * side, 3 * side)):
        image = torch.zeros(1, channels, *shape)
        if [level.shape[1] for level in encoder.eval()(image, image)] != encoder.channels:
            raise ValueError("its features have other channels than it states")
    return encoder.train()
