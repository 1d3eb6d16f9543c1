"""Keeping a Python caller's settings of torch apart from trustseg's, without importing torch."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def own_torch_state() -> Iterator[None]:
    """Work in float32, whatever the caller has set. Afterwards, put back their settings and their random numbers."""
    with ExitStack() as undo:
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            undo.enter_context(torch.random.fork_rng(gpus))
            for device in ("cpu", "cuda") if gpus else ("cpu",):
                undo.enter_context(torch.autocast(device, enabled=False))
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
        yield
