"""Notes and compressed arrays in one string of bytes, for the cache. Reading it runs no code."""

import json
from typing import Any

import imagecodecs
import numpy as np

from trustseg.arrays import memory_order

_CODECS: Any = imagecodecs  # its annotations leave out the arrays that it takes

Place = tuple[int, int, str, list[int], list[int]]  # an array's first and last byte, type, stored shape and axes


class Packer:
    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._size = 0

    def add(self, array: np.ndarray) -> Place:
        """The array's place, for the notes. It is stored in the order in which it lies in memory."""
        axes = memory_order(array)
        stored = np.ascontiguousarray(array.transpose(axes))
        self._parts.append(_CODECS.lz4f_encode(stored.reshape(-1).view(np.uint8)) if array.size else b"")
        start, self._size = self._size, self._size + len(self._parts[-1])
        return start, self._size, array.dtype.str, list(stored.shape), [axes.index(at) for at in range(array.ndim)]

    def pack(self, notes: Any) -> bytes:
        text = json.dumps(notes).encode()
        return b"".join([len(text).to_bytes(8, "little"), text, *self._parts])


class Packed:
    def __init__(self, content: bytes) -> None:
        end = 8 + int.from_bytes(content[:8], "little")
        self.notes = json.loads(content[8:end].decode())
        self._arrays = memoryview(content)[end:]

    def array(self, place: Place) -> np.ndarray:
        start, stop, dtype, shape, axes = place
        array = np.empty(shape, dtype)
        if array.size:
            _CODECS.lz4f_decode(self._arrays[start:stop], out=array.reshape(-1).view(np.uint8))
        return array.transpose(axes)
