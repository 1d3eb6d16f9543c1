import pytest
import torch

from trustseg.evidence.fused_loss import LARGEST_LOGIT, fused_loss
from trustseg.evidence.losses import likelihood_loss, revival_loss

WEIGHTS = {"kl_weight": 0.3, "dice_weight": 0.5}


def by_autograd(logits, masks):
    evidence = (logits - (logits.detach() - LARGEST_LOGIT).clamp(min=0)).exp()
    return likelihood_loss(evidence, masks, **WEIGHTS) + 0.7 * revival_loss(logits, evidence, masks)


@pytest.mark.parametrize("shape", [(3, 4, 2, 9, 8), (2, 1, 5, 4, 5, 3)], ids=["2D", "3D"])
@pytest.mark.parametrize("spread", [1, 8, 60])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-12), (torch.float32, 1e-6)])
def test_it_has_the_value_and_gradient_of_the_plain_formulas(shape, spread, dtype, error):
    generator = torch.Generator().manual_seed(0)
    logits = (spread * torch.randn(shape, generator=generator)).to(dtype).requires_grad_()
    masks = torch.randint(shape[2], shape[:2] + shape[3:], generator=generator, dtype=torch.uint8)
    masks[0] = 0
    masks[1, 0, :2] = masks[0, -1] = 255
    exact, before = logits.detach().double().requires_grad_(), logits.detach().clone()
    found, wanted = fused_loss(logits, masks, **WEIGHTS, revival_weight=0.7), by_autograd(exact, masks)
    (3 * found).backward(), (3 * wanted).backward()
    torch.testing.assert_close(found.double(), wanted, rtol=error, atol=0)
    torch.testing.assert_close(logits.grad.double(), exact.grad, rtol=0, atol=error * exact.grad.abs().max().item())
    assert torch.equal(logits, before) and not logits.grad[0, -1].any()


def test_a_logit_that_is_nan_is_not_hidden():
    logits = torch.tensor([[[[0.0, torch.nan], [1.0, 1.0]]]])
    assert fused_loss(logits, torch.ones(1, 1, 2), **WEIGHTS, revival_weight=1).isnan()
