"""Sums over a whole batch, also when each of several processes holds a part of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_ADD_OTHERS: ContextVar[Callable[[Tensor], Tensor] | None] = ContextVar("add_others", default=None)


@contextmanager
def split_batch(add_others: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Make `batch_sums` use `add_others`, a differentiable sum over the processes, within this context."""
    token = _ADD_OTHERS.set(add_others)
    try:
        yield
    finally:
        _ADD_OTHERS.reset(token)


def batch_sums(*sums: Tensor) -> tuple[Tensor, ...]:
    """Add the other processes' sums to this one's, giving sums over the whole batch. All must have one shape.

    All processes must make the same calls, so never call it in a branch that depends on the cases.
    """
    add_others = _ADD_OTHERS.get()
    return add_others(torch.stack(sums)).unbind() if add_others else sums


def batch_mean(total: Tensor, count: Tensor) -> Tensor:
    """Return `total` / `count` over the whole batch, or 0 where the count is 0."""
    total, count = batch_sums(total, count)
    return total / count.clamp(min=1)
