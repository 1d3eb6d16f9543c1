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
from trustseg.workflows.output import claimed


@dataclass(frozen=True)
class ExportResult:
    graph: Path
    difference: float  # the largest between its maps and torch's


def export(model: Path, out: Path) -> ExportResult:
    source = load_predictor(model, torch.device("cpu"))
    if (out / DESCRIPTION).exists() or (out / CHECKPOINT).exists():
        raise InputError(f"{out} is a model folder, and an export needs a folder of its own.", "Choose another --out.")
    with claimed(out, "export", (EXPORT_DESCRIPTION, GRAPH, FITTED)):
        with memory_explained("exporting", "Use a machine with more memory."):
            graph, engine, difference = convert(source.engine, str(model))
        save_export(Predictor(engine, source.trust, source.references, source.seen, source.provenance), graph, out)
    return ExportResult(out / GRAPH, difference)
