from dataclasses import replace

import torch
from method_samples import made
from torch import nn

from trustseg.inference.torch_source import TorchSource
from trustseg.networks.batch_norm_folding import folded
from trustseg.networks.encoders import timm_encoder
from trustseg.networks.unet import UNet


def used(network):
    """With statistics that are not the initial ones, which fold to nothing."""
    torch.manual_seed(0)
    network(3 * torch.randn(2, 1, 16, 16) + 1)
    return network.eval()


def norms(network):
    return sum(isinstance(module, nn.BatchNorm2d) for module in network.modules())


def test_a_resnet_loses_every_normalisation_and_keeps_its_output():
    network = used(UNet(2, 1, 0, (4, 4, 4, 4), timm_encoder("resnet18", 1, (4, 4, 4, 4)), 2))
    faster, image = folded(network, torch.randn(1, 1, 16, 16)), torch.randn(1, 1, 24, 40)
    assert norms(faster) == 0 < norms(network)
    torch.testing.assert_close(faster(image), network(image), atol=1e-4, rtol=1e-4)


class NormFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(1, 1, 3), nn.BatchNorm2d(1)

    def forward(self, inputs):
        return self.convolution(self.norm(inputs).relu()), []


def test_layers_that_run_in_another_order_are_left_alone():
    network = used(NormFirst())
    assert folded(network, torch.randn(1, 1, 16, 16)) is network


def test_another_network_in_a_frozen_source_is_the_one_that_runs():
    method, network = made("softmax")
    source = TorchSource(method.plan, method.tasks, method, network, torch.device("cpu")).frozen()
    other = method.build(pretrained=False)
    nn.init.constant_(other.head.bias[1:], 50)
    window = source.example_window()
    assert source.forward(window)[0][0]["probability"][0, 1].max() < 0.5
    assert replace(source, network=other).forward(window)[0][0]["probability"][0, 1].min() > 0.99
