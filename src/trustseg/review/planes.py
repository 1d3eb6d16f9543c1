"""The planes that the page asks for, as raw bytes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from trustseg.errors import InputError
from trustseg.review.editor import Editor
from trustseg.review.scan import SAMPLES, Scan
from trustseg.review.tools import Axis


class Wanted(BaseModel):
    case: str
    layer: Literal["image", "mask", "model", "probability", "sample", "aleatoric", "epistemic", "novelty", "outer"]
    structure: NonNegativeInt = 0
    axis: Axis = 0
    index: NonNegativeInt = 0
    channel: NonNegativeInt = 0
    chosen: NonNegativeInt | None = Field(None, alias="class")
    sample: int = Field(0, ge=0, lt=SAMPLES)


@dataclass(frozen=True)
class Plane:
    content: bytes
    shape: tuple[int, ...]
    kind: str  # "uint8", "int16", "float32" or "rgb"
    revision: int


def plane_of(editor: Editor, wanted: Wanted) -> Plane | None:
    """None for a layer that the case lacks."""
    scan = editor.scan
    if wanted.index >= scan.shape[wanted.axis] or wanted.channel >= len(scan.channels):
        raise InputError(f"{wanted.case} has no such plane.", "Reload the page.")
    if (wanted.chosen or 0) >= len(scan.case.structures[wanted.structure].classes):
        raise InputError(f"{wanted.case} has no class number {wanted.chosen}.", "Reload the page.")
    part: tuple[slice | int, ...] = (*[slice(None)] * wanted.axis, wanted.index)
    if wanted.layer == "mask":
        with editor.held():
            labels = editor.labels(wanted.structure)[part]
            return Plane(labels.tobytes(), labels.shape, "uint8", editor.revision)
    if wanted.layer == "image" and scan.is_colour:
        colours = np.moveaxis(scan.channels, 0, -1)[part]
        return Plane(scan.as_bytes(colours).tobytes(), colours.shape[:-1], "rgb", editor.revision)
    if (volume := _volume(scan, wanted)) is None:
        return None
    values = volume[part]
    kind = values.dtype.name if values.dtype.name in ("uint8", "int16") else "float32"
    return Plane(
        values.astype(np.dtype(kind).newbyteorder("<"), copy=False).tobytes(), values.shape, kind, editor.revision
    )


def _volume(scan: Scan, wanted: Wanted) -> np.ndarray | None:
    match wanted.layer:
        case "image":
            return scan.channels[wanted.channel]
        case "model":
            return scan.model(wanted.structure)
        case "probability":
            return scan.probability(wanted.structure, wanted.chosen)
        case "sample":
            return scan.sample(wanted.structure, wanted.sample)
        case "outer":
            return scan.outer(wanted.structure)
    return scan.doubt(wanted.structure, wanted.layer)
