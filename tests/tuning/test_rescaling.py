import pytest
import torch
from torch import nn

from trustseg.tuning.rescaling import rescalable


@pytest.mark.parametrize(
    ("head", "shape"),
    [(nn.Conv2d(4, 5, 1), (2, 4, 9, 9)), (nn.Conv3d(4, 5, 1), (2, 4, 5, 5, 5)), (nn.Linear(4, 5), (99, 4))],
)
def test_rescaling_keeps_the_order_of_the_classes_and_folds_into_the_head(head, shape):
    torch.manual_seed(0)
    network, features = nn.ModuleDict({"head": head}), torch.randn(shape)
    names, before = list(network.state_dict()), head(features)
    with rescalable(network) as parameters:
        assert torch.equal(head(features), before)
        for parameter in parameters:
            nn.init.normal_(parameter)
        during = head(features)
    after = head(features)
    assert list(network.state_dict()) == names and torch.equal(after, during)
    assert torch.equal(after.argsort(1), before.argsort(1)) and not torch.allclose(after.softmax(1), before.softmax(1))
