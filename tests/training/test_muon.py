import numpy as np
import pytest
import torch
from method_samples import made

from trustseg.inference.torch_source import TorchSource
from trustseg.training.checkpoint import Learner
from trustseg.training.muon import Muon, orthogonalised


def by_svd(matrix):
    """Three rounds of Muon's polynomial on each singular value, after scaling by their fourth powers' sum."""
    left, values, right = np.linalg.svd(matrix.double().numpy(), full_matrices=False)
    values = values / (values**4).sum() ** 0.25
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return torch.from_numpy(left * values @ right).float()


@pytest.mark.parametrize("shape", [(16, 9), (8, 72), (32, 32), (1, 5)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_singular_values_go_where_the_polynomial_takes_them(shape, scale):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * scale
    torch.testing.assert_close(orthogonalised(matrix), by_svd(matrix), atol=1e-3, rtol=0)
    torch.testing.assert_close(orthogonalised(matrix, torch.bfloat16).float(), by_svd(matrix), atol=0.05, rtol=0)


def test_a_matrix_of_one_direction_or_of_none_stays_bounded():
    torch.manual_seed(0)
    single = torch.randn(64, 1) * torch.randn(576)
    assert torch.linalg.matrix_norm(orthogonalised(single, torch.bfloat16).float(), 2) < 1.3
    assert not orthogonalised(torch.zeros(4, 9)).any()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_kernels_turn_at_a_constant_norm_and_the_rest_is_adamws(layout):
    torch.manual_seed(0)
    kernel = torch.nn.Parameter((7 * torch.randn(4, 3, 3, 3)).to(memory_format=layout))
    bias, twin = torch.nn.Parameter(torch.ones(4)), torch.nn.Parameter(torch.ones(4))
    muon = Muon([{"params": [bias]}, {"params": [kernel], "orthogonal": True, "lr": 0.1}], True, torch.float32)
    adamw, wanted, momentum = torch.optim.AdamW([twin]), kernel.detach().flatten(1).clone(), 0
    for _ in range(3):
        kernel.grad, bias.grad = torch.randn_like(kernel), torch.randn(4)
        twin.grad, gradient, norm = bias.grad.clone(), kernel.grad.flatten(1).clone(), wanted.norm()
        muon.step()
        adamw.step()
        momentum = 0.9 * momentum + 0.1 * gradient
        wanted -= 0.1 * norm / 2 * by_svd(0.9 * momentum + 0.1 * gradient)
        wanted *= norm / wanted.norm()
    torch.testing.assert_close(kernel.detach().flatten(1), wanted, atol=1e-3, rtol=0)
    torch.testing.assert_close(bias, twin)


@pytest.mark.parametrize(("learning_rate", "moved"), [(2e-3, 0.04), (0.02, 0.1)])
def test_muon_takes_only_the_kernels_of_the_u_net_and_never_turns_them_far(learning_rate, moved):
    method, network = made("tab")
    plan = method.plan.with_training(optimiser="muon", learning_rate=learning_rate)
    learner = Learner(TorchSource(plan, method.tasks, method, network, torch.device("cpu")), "study")
    (group,) = (group for group in learner.optimiser.param_groups if group["orthogonal"])
    kernels = {
        values for name, values in network.backbone.named_parameters() if values.ndim == 4 and "head" not in name
    }
    assert set(group["params"]) == kernels and group["lr"] == pytest.approx(moved)


@pytest.mark.parametrize(
    ("steps", "encoder", "moved"),
    [
        (0, "resnet18", 0.04),
        (700, "resnet18", 0.04),
        (2800, "resnet18", 0.02),
        (9000, "resnet18", 0.02),
        (2800, None, 0.04),
    ],
)
def test_a_long_run_moves_a_pretrained_networks_kernels_half_as_far(steps, encoder, moved):
    method, network = made("tms")
    named = method.plan.network.model_copy(update={"encoder": encoder, "pretrained": True})
    plan = method.plan.with_training(optimiser="muon").model_copy(update={"network": named})
    learner = Learner(TorchSource(plan, method.tasks, method, network, torch.device("cpu")), "study")
    learner.set_learning_rate(2e-3, steps)
    groups = learner.optimiser.param_groups
    assert groups[0]["lr"] == 2e-3 and [group["lr"] for group in groups if group["orthogonal"]] == [moved]
