"""The difference between two label volumes, as runs of voxels. It is small, and can be applied and taken back."""

import base64
import math
import zlib
from collections.abc import Iterator, Sequence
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

    @property
    def classes(self) -> list[int]:
        """The foreground classes that lose or gain voxels."""
        return [value for value in np.union1d(self.old, self.new).tolist() if value]

    def checksum(self) -> int:
        """Sum each voxel's rise in class, times a random weight of its place, without visiting the voxels.

        Modulo 2⁶⁴, the checksums of changes that lead to one mask have one sum, in whatever way the mask was drawn.
        """
        ends = np.stack([self.starts, self.starts + self.lengths]).astype(np.uint64)
        for _ in range(3):  # scrambled, they stand for the sums of all weights before them
            ends *= np.uint64(0x9E3779B97F4A7C15)
            ends ^= ends >> np.uint64(32)
        return int(((ends[1] - ends[0]) * (self.new - self.old).astype(np.uint64)).sum())

    def sparing(self, classes: Sequence[int]) -> "Change":
        """The same, except that these classes neither lose nor gain a voxel. What they would gain is cleared."""
        new = np.where(np.isin(self.new, classes), 0, self.new)
        kept = ~np.isin(self.old, classes) & (new != self.old)
        return Change(self.starts[kept], self.lengths[kept], self.old[kept], new[kept])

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

    def runs_by_plane(self, shape: tuple[int, ...], axis: int) -> np.ndarray:
        """Count the runs that reach each plane across an axis."""
        side = shape[axis]
        first, count = self._planes(shape, axis)
        edges = np.bincount(first, minlength=2 * side) - np.bincount(first + count, minlength=2 * side)
        return edges.cumsum().reshape(2, side).sum(axis=0)

    def on_plane(self, shape: tuple[int, ...], axis: int, index: int) -> np.ndarray:
        """Return where it changes one plane, as (rows, columns) of bool."""
        first, count = self._planes(shape, axis)
        kept = (index - first) % shape[axis] < count
        changed = np.zeros(shape[:axis] + shape[axis + 1 :], bool)
        for indices, _, _ in Change(self.starts[kept], self.lengths[kept], self.old[kept], self.new[kept])._voxels():
            place = list(np.unravel_index(indices, shape))
            is_on_it = place.pop(axis) == index
            changed[place[0][is_on_it], place[1][is_on_it]] = True
        return changed

    def _planes(self, shape: tuple[int, ...], axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Each run's first plane, and the number that it reaches. After the last plane, a run goes on in the first."""
        stride = math.prod(shape[axis + 1 :])
        first, last = self.starts // stride, (self.starts + self.lengths - 1) // stride
        return first % shape[axis], np.minimum(last - first + 1, shape[axis])

    def _voxels(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Indices with their old and new classes, a bounded number at a time."""
        ends = self.lengths.cumsum()
        for runs in np.split(np.arange(len(ends)), np.flatnonzero(np.diff(ends // _CHUNK)) + 1):
            lengths = self.lengths[runs]
            indices = np.repeat(self.starts[runs] - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
            old, new = (np.repeat(values[runs].astype(np.uint8), lengths) for values in (self.old, self.new))
            yield indices, old, new
