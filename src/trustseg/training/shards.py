"""Training on a CPU with one thread for each part of the batch.

torch's own threads wait for each other after every operation, so one that shares its core with another program holds
up all the rest. Here they meet once in a step, and the result doesn't depend on which of them is quicker.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Shards:
    """A network and its replicas, which share its weights and have gradients of their own."""

    def __init__(self, network: nn.Module, count: int, pool: ThreadPoolExecutor) -> None:
        self.networks = [network, *(_replica(network) for _ in range(count - 1))]
        self._pool = pool
        self._draws_at_random: bool | None = None  # as with dropout; the first step tells

    def backward(self, losses: Sequence[Callable[[], Tensor]]) -> list[Tensor]:
        """Compute a loss on each of the first networks, and leave the sum of their gradients in the very first."""
        first, *replicas = self.networks[: len(losses)]
        for replica in replicas:
            replica.zero_grad()
            for buffer, original in zip(replica.buffers(), first.buffers(), strict=True):
                buffer.copy_(original)
        if self._draws_at_random is False:
            pending = [self._pool.submit(lambda loss: _backward(loss()), loss) for loss in losses]
        else:  # threads share torch's random numbers, so their forward passes must take turns
            before = torch.get_rng_state()
            pending = [self._pool.submit(_backward, loss()) for loss in losses]
            self._draws_at_random = self._draws_at_random or not torch.equal(before, torch.get_rng_state())
        values = [future.result() for future in pending]
        for replica in replicas:
            for parameter, twin in zip(first.parameters(), replica.parameters(), strict=True):
                if twin.grad is not None:
                    parameter.grad = twin.grad if parameter.grad is None else parameter.grad.add_(twin.grad)
        return values


@contextmanager
def sharded(network: nn.Module, count: int) -> Iterator[Shards | None]:
    """Divide torch's threads among `count` shards, until the context ends. One shard needs none of this."""
    if count < 2:
        yield None
        return
    threads = torch.get_num_threads()
    each = max(threads // count, 1)
    try:
        torch.set_num_threads(each)
        with ThreadPoolExecutor(min(count, threads), initializer=torch.set_num_threads, initargs=(each,)) as pool:
            yield Shards(network, count, pool)
    finally:
        torch.set_num_threads(threads)


def _replica(network: nn.Module) -> nn.Module:
    twins = {id(values): nn.Parameter(values.data, values.requires_grad) for values in network.parameters()}
    return copy.deepcopy(network, twins).train()


def _backward(loss: Tensor) -> Tensor:
    loss.backward()
    return loss.detach()
