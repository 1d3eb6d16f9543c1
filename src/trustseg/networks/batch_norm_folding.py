"""Folding batch normalisation into the convolutions before it, which spares a pass over every feature map."""

import copy
import itertools

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from trustseg.networks.unet import Conv3d

_PAIRS = ((nn.Conv2d, nn.BatchNorm2d), (Conv3d, nn.BatchNorm3d))


@torch.no_grad()
def folded(network: nn.Module, probe: Tensor) -> nn.Module:
    """Return a copy of a network in evaluation mode with its batch norms folded, or itself if that changes outputs.

    Pairs are found by the order in which layers were made. `probe` tells whether they also run in that order.
    """
    faster = copy.deepcopy(network)
    for parent in list(faster.modules()):
        for (name, convolution), (next_name, norm) in itertools.pairwise(list(parent.named_children())):
            if _foldable(convolution, norm):
                setattr(parent, name, fuse_conv_bn_eval(convolution, norm))  # type: ignore[type-var, arg-type]
                setattr(parent, next_name, nn.Identity())
    wanted, found = ([output, *features] for output, features in (network(probe), faster(probe)))
    same = all((a - b).abs().max() <= 1e-4 * a.abs().max() for a, b in zip(wanted, found, strict=True))
    return faster if same else network


def _foldable(convolution: nn.Module, norm: nn.Module) -> bool:
    """Tell whether a pair can be folded. Subclasses can't: timm's also standardise weights, or hold an activation."""
    return (
        (type(convolution), type(norm)) in _PAIRS
        and convolution.out_channels == norm.num_features
        and norm.running_mean is not None
    )
