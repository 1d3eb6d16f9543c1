"""Other ways to train on volumes, each for the same time and scored on val. volumes.md has the figures.

    python benchmarks/volume_ideas.py DATA WORK hippocampus padded fp32 inflated --minutes 2

Half of val also chooses the weights, which favours all rows alike. Two ideas are no settings, and are patched in here.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
from folds import show
from sets import manifest, predicted, rated_cases
from torch import nn
from torch.nn import functional

import trustseg
from trustseg.methods.tms import Tms
from trustseg.networks.unet import Conv3d
from trustseg.runtime.memory import reuse_freed_memory
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions

VOLUME = {"input": {"slices": None}}
WHOLE = {"patch": [40, 56, 40]}  # holds most hippocampus volumes, with padding
PADDED = VOLUME | {"training": WHOLE}
SETTINGS = {
    "default": {},
    "slices": {"input": {"context": 2}},
    "padded": PADDED,
    "fp32": VOLUME | {"training": WHOLE | {"precision": "fp32"}},
    "lighter-first-level": PADDED | {"network": {"widths": [8, 32, 64, 96, 128]}},
    "faster-rate": VOLUME | {"training": WHOLE | {"learning_rate": 0.005}},
    "deep-supervision": PADDED,
    "inflated": PADDED | {"network": {"widths": [16, 32, 64, 128], "strides": [[2, 2, 2]] * 3}},
    "no-padding": VOLUME,
    "no-padding, deep-supervision": VOLUME,
    "larger-batch": {"training": {"batch": 8}},
    "free-rotation": {"augmentation": {"flips": [0, 1], "rotation": 45, "transpose": True}},
    "per-image": {"input": {"normalisation": "per-image"}},
    "slower-rate": {"training": {"learning_rate": 0.001}},
}


def inflate(module: nn.Module) -> nn.Module:
    """The 3D form of a 2D network. Each kernel is repeated along the new axis (Carreira and Zisserman, 2017)."""
    if isinstance(module, nn.Conv2d):
        side = module.kernel_size[0]
        new = Conv3d(module.in_channels, module.out_channels, side, module.stride[0], module.padding[0], bias=False)
        new.weight.data = module.weight.data[:, :, None].repeat(1, 1, side, 1, 1) / side
    elif isinstance(module, nn.BatchNorm2d):
        (new := nn.BatchNorm3d(module.num_features)).load_state_dict(module.state_dict())
    elif isinstance(module, nn.MaxPool2d):
        new = nn.MaxPool3d(3, 2, 1)
    else:
        for name, child in (new := module).named_children():
            setattr(module, name, inflate(child))
    return new


class Inflated(nn.Module):
    """The first three stages of the default's ResNet-18."""

    def __init__(self, *_: object) -> None:
        super().__init__()
        flat = timm.create_model("resnet18.a1_in1k", True, in_chans=1, features_only=True, out_indices=(0, 1, 2))
        self.stages, self.channels = inflate(flat), flat.feature_info.channels()

    def forward(self, image: torch.Tensor, first: torch.Tensor) -> list[torch.Tensor]:
        return self.stages(image)


class DeeplySupervised(Tms):
    """With heads on two coarser levels too, at nnU-Net's weights of a half and a quarter."""

    def build(self, pretrained: bool) -> nn.Module:
        network = super().build(pretrained)
        outputs, widths = network.head.out_channels, self.plan.network.widths
        network.side_heads = nn.ModuleList(nn.Conv3d(width, outputs, 1) for width in widths[1:3])
        for head in network.side_heads:
            head.bias.data.copy_(network.head.bias)
        return network

    def step(self, network: nn.Module, images: torch.Tensor, masks: torch.Tensor, progress: float) -> torch.Tensor:
        levels, total = network.up(network.down(images), images)[::-1], 0
        for depth, (head, level) in enumerate(zip([network.head, *network.side_heads], levels, strict=False)):
            coarse = functional.interpolate(masks.float(), level.shape[2:], mode="nearest-exact").to(masks.dtype)
            total = total + self.loss(head(level), coarse, progress) / 2**depth
        return total / 1.75


PATCHES = {
    "inflated": mock.patch("trustseg.networks.build.PlainEncoder", Inflated),
    "deep-supervision": mock.patch("trustseg.methods.tms.Tms", DeeplySupervised),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("set")
    parser.add_argument("ideas", nargs="+", choices=SETTINGS)
    parser.add_argument("--minutes", type=float, default=2)
    options, rows = parser.parse_args(), {}
    reuse_freed_memory()
    study = inspect(data := manifest(options.data, options.set), DataOptions()).study
    for idea in options.ideas:
        with PATCHES.get(idea.split()[-1], nullcontext()):
            out = options.work / f"{options.set}-{idea}"
            model = trustseg.train(data, out=out, minutes=options.minutes, config=SETTINGS[idea])
        pairs = ((predicted(model, image)[0].mask, mask) for image, (mask,) in rated_cases(study, study.split("val")))
        rows[idea] = {"dice": float(np.mean([trustseg.metrics.dice(*pair) for pair in pairs]))} | model.provenance
        show(f"Ideas on the val split of {options.set}", rows, ("dice", "steps"))


if __name__ == "__main__":
    main()
