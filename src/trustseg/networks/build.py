"""The network that a plan describes."""

from pathlib import Path

import numpy as np
from torch import nn

from trustseg.errors import InputError
from trustseg.networks.deeplab import DeepLab
from trustseg.networks.encoders import timm_encoder
from trustseg.networks.pretrained import cached
from trustseg.networks.unet import PlainEncoder, UNet
from trustseg.plan.schema import NetworkPlan, Plan
from trustseg.transforms.preprocess import POSITION_CHANNELS


def _strides(plan: Plan) -> list[tuple[int, ...]]:
    network = plan.network
    given = None if network.encoder else network.strides
    return list(given or [(2,) * plan.input.network_ndim] * (len(network.widths) - 1))


def build_network(plan: Plan, outputs: int, pretrained: bool) -> UNet | DeepLab:
    """Build the plan's network. `pretrained` loads the plan's weights file, or the one that `fetch` has cached."""
    return build_unet(plan, outputs, pretrained) if plan.network.name == "unet" else DeepLab(outputs, pretrained)


def build_unet(plan: Plan, outputs: int, pretrained: bool) -> UNet:
    """Build the plan's network for a method that needs a U-Net's inner layers, and refuse any other kind."""
    network, inputs = plan.network, plan.input
    if network.name != "unet":
        cause = f"The method {plan.method.name} can't be built on {network.name}."
        raise InputError(cause, "Leave out the preset, or set network.name: unet.")
    encoder = (
        timm_encoder(
            network.encoder, inputs.network_channels, network.widths, weights_file(network) if pretrained else None
        )
        if network.encoder
        else PlainEncoder(network.widths, _strides(plan))
    )
    return UNet(
        inputs.network_ndim,
        inputs.network_channels,
        POSITION_CHANNELS * inputs.position,
        network.widths,
        encoder,
        outputs,
    )


def weights_file(network: NetworkPlan) -> Path:
    if (path := Path(network.weights).expanduser() if network.weights else cached(network)) is None:
        raise FileNotFoundError(f"The weights of {network.encoder} have not been fetched.")
    return path


def padded_shape(shape: tuple[int, ...], plan: Plan) -> tuple[int, ...]:
    """Round a shape up to a multiple of the network's total stride."""
    multiple = np.prod(_strides(plan), 0) if plan.network.name == "unet" else 1
    return tuple((-(-np.array(shape) // multiple) * multiple).tolist())


class Folds(nn.ModuleList):
    """The networks of a cross-validation, whose maps are averaged. The first one's features stand for all."""
