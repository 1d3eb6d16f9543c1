"""Where an image's maps are put together: here in main memory, and in `device_workspace.py` on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trustseg.methods.maps import MapBatch
from trustseg.transforms.resample import resize
from trustseg.trust.calibration import Calibration


class Workspace:
    """The few operations that NumPy's arrays and torch's tensors spell differently."""

    def zeros(self, shape: Sequence[int], half: bool = False) -> Any:
        return np.zeros(shape, np.float16 if half else np.float32)

    def put(self, values: np.ndarray) -> Any:
        return values

    def taken(self, tensor: Any) -> Any:
        """From torch, on any device."""
        return tensor.cpu().numpy()

    def fetch(self, values: Any) -> np.ndarray:
        return values

    def flipped(self, values: Any, axes: tuple[int, ...]) -> Any:
        return np.flip(values, axes)

    def resized(self, values: Any, shape: Sequence[int]) -> Any:
        return resize(values, shape)

    def calibrate(self, maps: MapBatch[Any], calibration: Calibration, fused: bool) -> bool:
        """Whether it did so, in place. In main memory that is left to the trust, which another process may run."""
        return False
