"""The planes that the page asks for, as raw bytes."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt
from starlette.exceptions import HTTPException
from starlette.responses import Response

from trustseg.errors import InputError
from trustseg.review.tools import Axis
from trustseg.worklist.edits import Editor
from trustseg.worklist.maps import SAMPLES


class PlaneQuery(BaseModel):
    case: str
    layer: Literal["image", "mask", "model", "probability", "sample", "aleatoric", "epistemic", "novelty", "outer"]
    structure: NonNegativeInt = 0
    reviewer: str = ""  # a colleague, whose mask is wanted
    axis: Axis = 0
    index: NonNegativeInt = 0
    channel: NonNegativeInt = 0
    chosen: NonNegativeInt = Field(1, alias="class")
    sample: int = Field(0, ge=0, lt=SAMPLES)


def plane_response(editor: Editor, query: PlaneQuery) -> Response:
    """Answer with one plane of one layer. The headers give its shape and its type."""
    scan = editor.scan
    if query.index >= scan.shape[query.axis] or query.channel >= len(scan.channels):
        raise InputError(f"{query.case} has no such plane.", "Reload the page.")
    if query.chosen >= len(scan.case.structures[query.structure].classes):
        raise InputError(f"{query.case} has no class number {query.chosen}.", "Reload the page.")
    part: tuple[slice | int, ...] = (*[slice(None)] * query.axis, query.index)
    if query.layer == "mask":
        with editor.locked():
            return _response(editor.labels(query.structure)[part], "uint8")
    if query.layer == "image" and scan.is_colour:
        return _response(scan.as_bytes(np.moveaxis(scan.channels, 0, -1)[part]), "rgb")
    if query.layer == "image":
        values = scan.channels[query.channel][part]
    elif scan.has(query.structure, query.layer):
        number = query.chosen if query.layer == "probability" else query.sample
        values = scan.layer(query.structure, query.layer, number)[part]
    else:
        raise HTTPException(404, f"{query.case} has no layer {query.layer}.")
    kind = values.dtype.name if values.dtype.name in ("uint8", "int16") else "float32"
    return _response(values.astype(np.dtype(kind).newbyteorder("<"), copy=False), kind)


def _response(values: np.ndarray, kind: str) -> Response:
    headers = {"X-Shape": ",".join(map(str, values.shape[:2])), "X-Type": kind}
    return Response(values.tobytes(), headers=headers, media_type="application/octet-stream")
