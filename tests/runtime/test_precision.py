import numpy as np
import torch
from studies import blob

IMAGE = blob(np.random.default_rng(0))[0]


def switches():
    return torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision(), torch.is_autocast_enabled("cpu")


def test_prediction_is_fp32_whatever_the_caller_allows_and_leaves_their_settings(model):
    expected, seen = model.predict(IMAGE).probability, set()
    torch.set_float32_matmul_precision("medium")
    try:
        with (
            torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: seen.add(switches())),
            torch.autocast("cpu", torch.bfloat16),
        ):
            found = model.predict(IMAGE).probability
            assert switches() == (True, "medium", True)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {(False, "highest", False)} and np.array_equal(found, expected)
