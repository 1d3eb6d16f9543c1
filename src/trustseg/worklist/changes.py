"""The difference between two label volumes, as runs of voxels. It is small, and can be applied and taken back."""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_CHUNK = 2**22  # voxels indexed at a time


@dataclass(frozen=True, eq=False)
class Change:
    """Each run, of the flattened volume, held one class and now holds another. Runs are in order and don't overlap."""

    starts: np.ndarray
    lengths: np.ndarray
    old: np.ndarray
    new: np.ndarray

    @classmethod
    def between(cls, before: np.ndarray, after: np.ndarray, offset: int = 0) -> "Change":
        """From two versions of the stretch of voxels that begins at `offset`."""
        before, after = before.ravel(), after.ravel()
        parts = [np.zeros((4, 0), np.int64)]
        for first in range(0, before.size, _CHUNK):
            old, new = before[first : first + _CHUNK], after[first : first + _CHUNK]
            if not np.array_equal(old, new):
                edges = np.flatnonzero(np.r_[True, (old[1:] != old[:-1]) | (new[1:] != new[:-1]), True])
                starts = edges[:-1]
                runs = np.stack([starts + first + offset, np.diff(edges), old[starts], new[starts]])
                parts.append(runs[:, runs[2] != runs[3]])
        return cls(*np.concatenate(parts, axis=1))

    @classmethod
    def decode(cls, text: str) -> "Change":
        steps, *rest = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<u4").reshape(4, -1).astype(np.int64)
        return cls(steps.cumsum(), *rest)

    def encode(self) -> str:
        table = np.stack([np.diff(self.starts, prepend=0), self.lengths, self.old, self.new]).astype("<u4")
        return base64.b64encode(zlib.compress(table.tobytes(), 1)).decode()

    @property
    def size(self) -> int:
        return int(self.lengths.sum())

    def apply(self, labels: np.ndarray) -> None:
        flat = labels.reshape(-1)
        for indices, _, new in self._voxels():
            flat[indices] = new

    def undone(self, labels: np.ndarray) -> "Change":
        """What takes it back from `labels`. A voxel that was given another class since keeps that class."""
        first, end = (int(self.starts[0]), int(self.starts[-1] + self.lengths[-1])) if self.size else (0, 0)
        before = labels.reshape(-1)[first:end]
        after = before.copy()
        for indices, old, new in self._voxels():
            indices -= first
            after[indices] = np.where(before[indices] == new, old, before[indices])
        return Change.between(before, after, first)

    def box(self, shape: tuple[int, ...]) -> tuple[list[int], list[int]] | None:
        """The first corner and the shape of a box that holds it."""
        if not self.size:
            return None
        first, last = (np.array(np.unravel_index(at, shape)) for at in (self.starts, self.starts + self.lengths - 1))
        low, high = first.min(axis=1), last.max(axis=1)
        for axis in range(1, len(shape)):
            if (first[:axis] != last[:axis]).any():  # a run goes on into the next row or slice
                low[axis], high[axis] = 0, shape[axis] - 1
        return low.tolist(), (high - low + 1).tolist()

    def _voxels(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Indices with their old and new classes, a bounded number at a time."""
        ends = self.lengths.cumsum()
        for runs in np.split(np.arange(len(ends)), np.flatnonzero(np.diff(ends // _CHUNK)) + 1):
            lengths = self.lengths[runs]
            indices = np.repeat(self.starts[runs] - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
            old, new = (np.repeat(values[runs].astype(np.uint8), lengths) for values in (self.old, self.new))
            yield indices, old, new
