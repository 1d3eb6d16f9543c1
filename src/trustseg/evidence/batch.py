"""Sums over a whole batch, also when each of several processes holds a part of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_ADD_OTHERS: ContextVar[Callable[[Tensor], Tensor] | None] = ContextVar("add_others", default=None)


@contextmanager
def split_batch(add_others: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Within this, `batch_sums` goes through `add_others`, a differentiable sum over the processes."""
    token = _ADD_OTHERS.set(add_others)
    try:
        yield
    finally:
        _ADD_OTHERS.reset(token)


def batch_sums(*sums: Tensor) -> tuple[Tensor, ...]:
    """From sums of one shape over this process's cases, those over the whole batch.

    All processes must make the same calls, so never call it in a branch that depends on the cases.
    """
    add_others = _ADD_OTHERS.get()
    return add_others(torch.stack(sums)).unbind() if add_others else sums


def batch_mean(total: Tensor, count: Tensor) -> Tensor:
    """`total` / `count` over the whole batch, or 0 where nothing counts."""
    total, count = batch_sums(total, count)
    return total / count.clamp(min=1)
