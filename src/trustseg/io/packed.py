"""Dataclasses with compressed arrays as bytes, for the cache and for worker processes.

It is a pickle that can name only slices, arrays of numbers and the dataclasses that describe cases, so reading it runs
no other code.
"""

import io
import pickle
import sys
from dataclasses import is_dataclass
from typing import Any

import imagecodecs
import numpy as np

from trustseg.arrays import memory_order

_CODECS: Any = imagecodecs  # its annotations leave out the arrays that it takes
_PACKED = ("trustseg.geometry", "trustseg.image", "trustseg.io.", "trustseg.study.", "trustseg.training.prepared")


def pack(value: object) -> bytes:
    file = io.BytesIO()
    _Packer(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def unpack(content: bytes) -> Any:
    return _Unpacker(io.BytesIO(content)).load()


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        if not isinstance(value, np.ndarray):
            return NotImplemented
        axes = memory_order(value)  # it is stored as it lies in memory
        stored = np.ascontiguousarray(value.transpose(axes))
        content = _CODECS.lz4f_encode(stored.reshape(-1).view(np.uint8)) if value.size else b""
        return _array, (content, value.dtype.str, stored.shape, [axes.index(axis) for axis in range(value.ndim)])


class _Unpacker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        if found in (_array, slice, bool, int, float, str) or (module.startswith(_PACKED) and is_dataclass(found)):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is no packed data")


def _array(content: bytes, dtype: str, shape: tuple[int, ...], axes: list[int]) -> np.ndarray:
    array = np.empty(shape, dtype)
    if array.size:
        _CODECS.lz4f_decode(content, out=array.reshape(-1).view(np.uint8))  # NumPy gives no such view of objects
    return array.transpose(axes)
