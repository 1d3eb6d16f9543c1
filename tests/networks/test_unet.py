import pytest
import torch

from trustseg.networks.unet import Conv3d


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(2, 2, 2), (8, 8, 2), (3, 8, 8), (6, 6, 6), (7, 10, 6), (8, 6, 12)])
def test_bf16_gives_a_volume_the_gradients_of_fp32(shape, stride):
    torch.manual_seed(0)
    layer = Conv3d(32, 64, 3, stride, 1, bias=False).to(memory_format=torch.channels_last_3d)
    volume = torch.randn(2, 32, *shape).to(memory_format=torch.channels_last_3d).requires_grad_()

    def gradients(halved):
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            return torch.autograd.grad(layer(volume).float().square().sum(), [layer.weight, volume])

    for rounded, exact in zip(gradients(True), gradients(False), strict=True):
        assert (rounded - exact).norm() < 0.02 * exact.norm()
