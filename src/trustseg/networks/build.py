"""The network that a plan describes."""

import numpy as np

from trustseg.data.plan import Plan
from trustseg.data.preprocess import POSITION_CHANNELS
from trustseg.errors import InputError
from trustseg.networks.deeplab import DeepLab
from trustseg.networks.unet import PlainEncoder, TimmEncoder, UNet


def _strides(plan: Plan) -> list[tuple[int, ...]]:
    network = plan.network
    given = None if network.encoder else network.strides
    return list(given or [(2,) * plan.input.ndim] * (len(network.widths) - 1))


def build_network(plan: Plan, outputs: int, pretrained: bool) -> UNet | DeepLab:
    """Only `pretrained` reaches for the internet; without it the weights are random."""
    return build_unet(plan, outputs, pretrained) if plan.network.name == "unet" else DeepLab(outputs, pretrained)


def build_unet(plan: Plan, outputs: int, pretrained: bool) -> UNet:
    """For methods that reach into the network."""
    network, inputs = plan.network, plan.input
    if network.name != "unet":
        raise InputError(
            f"The method {plan.method.name} can't be built on {network.name}.",
            "Leave out the preset, or set network.name: unet.",
        )
    encoder = (
        TimmEncoder(network.encoder, inputs.channels, len(network.widths) - 1, pretrained)
        if network.encoder
        else PlainEncoder(network.widths, _strides(plan))
    )
    return UNet(inputs.ndim, inputs.channels, POSITION_CHANNELS * inputs.position, network.widths, encoder, outputs)


def padded_shape(shape: tuple[int, ...], plan: Plan) -> tuple[int, ...]:
    """The next shape that the network's strides divide."""
    multiple = np.prod(_strides(plan), 0) if plan.network.name == "unet" else 1
    return tuple((-(-np.array(shape) // multiple) * multiple).tolist())
