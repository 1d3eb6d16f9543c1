import torch
from method_samples import batch, made


def test_each_channel_is_dropped_in_its_share_of_the_passes():
    _, network = made("mc-dropout", dropout=0.25, draws=8)
    assert ((network.masks == 0).sum(0) == 2).all()
    torch.testing.assert_close(network.masks.mean(0), torch.ones(12 + 16 + 12))


def test_a_pass_is_the_plain_network_with_those_channels_weights_zeroed():
    method, network = made("mc-dropout", draws=3)
    images, unet = batch(method)[0], network.eval().unet
    with torch.no_grad():
        passes = network(images)[0].split(2, 1)
        middle, deepest, decoded = network.masks[1].view(-1, 1, 1).split([12, 16, 12])
        unet.reduce[1].weight *= deepest
        unet.reduce[0].weight *= decoded
        unet.skip[1].register_forward_hook(lambda module, inputs, output: output * middle)
        torch.testing.assert_close(passes[1], unet(images)[0])
    assert len(passes) == 3 and not torch.allclose(passes[0], passes[1])


def test_training_makes_one_pass_with_new_masks_for_each_image():
    _, network = made("mc-dropout")
    twins = torch.randn(1, 1, 16, 16).repeat(2, 1, 1, 1)
    first, second = network(twins)[0], network(twins)[0]
    assert first.shape == (2, 2, 16, 16)
    assert not torch.allclose(first[0], first[1]) and not torch.allclose(first, second)
