"""Heads whose raters have no mask in the training cases, as after training on from corrections alone."""

import torch
from torch import Tensor

from trustseg.inference.torch_source import TorchSource
from trustseg.training.cache import Cache


class IdleHeads:
    """Each moves with the mean of the heads that learn. So it takes the corrections in, and keeps its rater's style."""

    def __init__(self, source: TorchSource, train: Cache) -> None:
        heads = [(task.structure.name, rater) for task in source.tasks for rater in task.raters]
        taught = {heads[head] for case in range(len(train)) for head, mask in enumerate(train[case].heads) if mask >= 0}
        rows = source.method.head_rows() if len(taught) < len(heads) else []
        self._leaders = {
            index: torch.tensor(leaders, device=source.device)
            for index, (structure, rater, label) in enumerate(rows)
            if rater and (structure, rater) not in taught
            if (leaders := [at for at, row in enumerate(rows) if row[:2] in taught and row[::2] == (structure, label)])
        }
        self._layers = list(source.network.get_submodule("head").parameters()) if self._leaders else []
        self._offsets: list[dict[int, Tensor]] = []

    @torch.no_grad()
    def note(self) -> None:
        """Before a step."""
        self._offsets = [{at: rows[at] - rows[by].mean(0) for at, by in self._leaders.items()} for rows in self._layers]

    @torch.no_grad()
    def follow(self) -> None:
        """After it."""
        for rows, offsets in zip(self._layers, self._offsets, strict=True):
            for at, by in self._leaders.items():
                rows[at] = rows[by].mean(0) + offsets[at]
