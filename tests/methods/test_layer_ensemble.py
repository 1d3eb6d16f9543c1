import pytest
import torch
from method_samples import batch, made

from trustseg import InputError


def test_each_head_reads_a_later_stage_and_all_are_taught():
    method, network = made("layer-ensemble", members=5)
    (images, masks), unet = batch(method), network.unet
    stages = [stage[0].weight for stage in (unet.stem, *(one[0] for one in unet.encoder.levels), *unet.decode[::-1])]
    output, _ = network(images)
    for depth, logits in enumerate(output.split(2, 1), start=1):
        gradients = torch.autograd.grad(logits.square().sum(), stages, retain_graph=True, materialize_grads=True)
        assert [bool(gradient.any()) for gradient in gradients] == [stage < depth for stage in range(5)]
    method.loss(output, masks, 0.5).backward()
    assert all(head.weight.grad.any() for head in (*network.early_heads, unet.head))


def test_more_heads_than_stages_are_refused():
    with pytest.raises(InputError, match=r"method\.members to at most 5"):
        made("layer-ensemble", members=6)
