import numpy as np
import pytest
import torch
from scipy import special

from trustseg.evidence.opinion import digamma_after


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 5e-7), (torch.float64, 1e-14)])
def test_digamma_and_its_slope_against_scipy(dtype, error):
    x = torch.tensor(np.r_[np.linspace(1, 10, 200), np.geomspace(10, 1e30, 200)], dtype=dtype, requires_grad=True)
    found, exact = digamma_after(x), x.detach().double().numpy() + 1
    np.testing.assert_allclose(found.detach(), special.digamma(exact), rtol=error, atol=error)
    np.testing.assert_allclose(torch.autograd.grad(found.sum(), x)[0], special.polygamma(1, exact), rtol=10 * error)
