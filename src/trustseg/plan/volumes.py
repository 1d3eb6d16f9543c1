"""Whether a volume goes to a 3D network, or slice by slice to the pretrained 2D one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.plan.measure import Measured
from trustseg.plan.presets import Config
from trustseg.runtime.hardware import Hardware

_THICK = 2.5  # times a pixel's side
_FEW_SLICES = 16
_LONG_RUN = 30.0  # minutes on a GPU, in which a 3D network makes use of thick slices too
_CONTEXT_MM = 4.0  # how far the neighbouring slices reach, if there are one or two on each side
# What a 3D network gets through in a second of training: on a GPU, and on the first thread of a CPU.
_VOXELS_ON_A_GPU, _VOXELS_ON_A_CPU = 1e7, {"bf16": 6e5, "fp32": 3e5}
_VOXELS_TO_LEARN = 5e7  # from scratch, for scans of `_SMALL_SCAN`. Larger ones hold more that is not the structure
_SMALL_SCAN = 40**3


@dataclass(frozen=True)
class Choice:
    slices: int | None  # their axis; None for a 3D network
    context: int
    why: str


def choose_network(measured: Sequence[Measured], hardware: Hardware, config: Config) -> Choice:
    shape = np.median([case.geometry.shape for case in measured], 0)
    spacing = np.median([case.geometry.spacing or (1, 1, 1) for case in measured], 0)
    thickness = spacing.max() / np.median(spacing)
    if thickness > 1.5:
        axis = int(spacing.argmax())
    else:
        axis = int(shape.argmin()) if shape.min() < _FEW_SLICES else measured[0].geometry.display_turn()[0][0]
    by_slice, why = _asked(config, axis), "as the settings ask"
    if by_slice is None:
        by_slice, why = _suited(shape, axis, thickness, hardware, config.get("training", {}))
    if not by_slice:
        return Choice(None, 0, why)
    given = config.get("input", {}).get("slices")
    axis = axis if given is None else given
    return Choice(axis, 2 if 2 * spacing[axis] <= _CONTEXT_MM else 1, why)


def _asked(config: Config, axis: int) -> bool | None:
    """Whether the settings fit only slices along `axis`, or only a 3D network."""
    inputs, network, training = (config.get(name, {}) for name in ("input", "network", "training"))
    if "slices" in inputs:
        return inputs["slices"] is not None
    by_axis = inputs.get("size"), inputs.get("spacing"), training.get("patch"), training.get("tile")
    lengths = {len(sides) for sides in by_axis if sides}
    own_encoder = network.keys() & {"encoder", "widths"} and not network.get("encoder")
    if 3 in lengths or network.get("strides") or own_encoder:
        return False
    if 2 in lengths or network.get("encoder") or network.get("weights") or inputs.get("context"):
        return True
    varied = config.get("augmentation", {})
    renumbered = any(named >= axis for named in (*varied.get("flips", ()), *varied.get("plane", ())))
    return False if renumbered else None  # within a slice, those numbers would stand for other axes


def _suited(shape: np.ndarray, axis: int, thickness: float, hardware: Hardware, training: Config) -> tuple[bool, str]:
    minutes = training.get("minutes") or math.inf
    if shape[axis] < _FEW_SLICES:
        return True, f"as a scan has only about {shape[axis]:.0f} slices"
    if thickness >= _THICK and not (hardware.accelerated and minutes >= _LONG_RUN):
        return True, f"as the slices are {thickness:.1f} times as thick as a pixel is wide"
    pace = _VOXELS_ON_A_GPU if hardware.accelerated else _VOXELS_ON_A_CPU[hardware.precision] * hardware.threads**0.7
    needed = _VOXELS_TO_LEARN * max(shape.prod() / _SMALL_SCAN, 1) ** (2 / 3) / pace / 60 * (training.get("folds") or 1)
    if needed > minutes:
        return True, f"as a 3D network would need about {math.ceil(needed)} minutes here"
    return False, "as there are enough slices and enough time for it"
