"""Ending a long run with the average of its weights (Izmailov et al., 2018).

Lowering the learning rate to 0 lets a network learn its raters' noise by heart. An average of the weights, at a rate
that stays high, removes the jitter of single steps just as well, and overfits less.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trustseg.inference.torch_source import TorchSource
from trustseg.runtime.device import autocast, place_images
from trustseg.training.batches import Batch
from trustseg.training.stepping import LEAST_IN_PART

AVERAGE_FROM = 0.55  # the progress at which the learning rate stops falling, and the average begins
LEAST_STEPS_BEFORE = 800  # a shorter run gains nothing by it, and lowers its rate to the end
STEPS_APART = 8  # between two weights of the average
BATCHES_TO_MEASURE = 80


def add_to_average(average: dict[str, Tensor], network: nn.Module) -> None:
    """Add the network's weights to a running mean, which begins empty. It holds their number under "count"."""
    count = average.setdefault("count", torch.zeros(())).add_(1)
    for name, weights in network.named_parameters():
        mean = average[name].to(weights.device) if name in average else torch.zeros_like(weights)
        average[name] = mean.lerp_(weights.detach(), 1 / float(count))


@torch.no_grad()
def take_average(source: TorchSource, average: dict[str, Tensor], batches: Iterable[Batch], parts: int) -> None:
    """Give the network the averaged weights, and measure anew the batch statistics that go with them.

    That takes one of each batch's `parts`, which is as much as training has passed through the network at once.
    """
    network = source.network
    for name, weights in network.named_parameters():
        weights.copy_(average[name])
    for layer in network.modules():
        if isinstance(layer, _BatchNorm):
            layer.reset_running_stats()
            layer.momentum = None  # a plain mean over the batches
    for batch in batches:
        part = slice(max(len(batch.images) // parts, LEAST_IN_PART))
        images = place_images(batch.images[part], source.device)
        with autocast(source.device, source.plan.training.measuring_precision):
            source.method.step(network.train(), images, batch.masks[part], 1.0)
