"""This process's place among those that torchrun started, read from the environment."""

import os
from dataclasses import dataclass

from trustseg.errors import InputError


@dataclass(frozen=True)
class Launch:
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # on this machine
    address: str = ""  # where the processes meet. No two launches use one at the same time

    @property
    def leads(self) -> bool:
        """The first process speaks for all, and writes what they share."""
        return self.rank == 0


def current_launch() -> Launch:
    words = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE")]
    if not all(word.isdecimal() for word in words):
        return Launch()
    rank, size = map(int, words)
    local = os.environ.get("LOCAL_RANK", "")
    address = ":".join(os.environ.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT"))
    return Launch(rank, size, int(local) if local.isdecimal() else rank, address) if rank < size else Launch()


def absent_processes(cause: str) -> InputError:
    return InputError(cause, "Start them all with torchrun. To run one alone, unset RANK and WORLD_SIZE.")
