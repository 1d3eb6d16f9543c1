"""`trustseg export`: a model as ONNX, with all that prediction needs beside it."""

from dataclasses import dataclass
from pathlib import Path

import torch

from trustseg.errors import InputError
from trustseg.inference.description import CHECKPOINT, DESCRIPTION, EXPORT_DESCRIPTION
from trustseg.inference.exported import FITTED, GRAPH, save_export
from trustseg.inference.folder import load_predictor
from trustseg.inference.graph import convert
from trustseg.inference.memory import memory_explained
from trustseg.inference.predictor import Predictor
from trustseg.store.ledger import Status
from trustseg.store.owner import owned

_FILES = (EXPORT_DESCRIPTION, GRAPH, FITTED)


@dataclass(frozen=True)
class ExportResult:
    graph: Path
    difference: float  # the largest between its maps and torch's


def export(model: Path, out: Path) -> ExportResult:
    source = load_predictor(model, torch.device("cpu"))
    if (out / DESCRIPTION).exists() or (out / CHECKPOINT).exists():
        raise InputError(f"{out} is a model folder, and an export needs a folder of its own.", "Choose another --out.")
    with owned(out, "export", _FILES) as owner:
        for path in (out / name for name in _FILES):  # they only work together, so none can be written beside another
            if owner.ledger.status(path) is Status.EDITED:
                raise InputError(f"{path} was edited since it was exported.", "Move it away, or choose another --out.")
        with memory_explained("exporting", "Use a machine with more memory."):
            graph, engine, difference = convert(source.engine, str(model))
        save_export(Predictor(engine, source.trust, source.references, source.seen, source.provenance), graph, out)
    return ExportResult(out / GRAPH, difference)
