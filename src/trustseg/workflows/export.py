"""`trustseg export`: a model as ONNX, with all that prediction needs beside it."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.onnx.graph import convert
from trustseg.inference.torch_source import TorchSource
from trustseg.outputs.folder import output_folder
from trustseg.outputs.write_log import FileStatus
from trustseg.runtime.memory import memory_explained
from trustseg.store.description import CHECKPOINT, DESCRIPTION, EXPORT_DESCRIPTION
from trustseg.store.export_folder import FITTED, GRAPH, save_export
from trustseg.store.model_folder import load_torch_model
from trustseg.workflows.result import Result, Row, as_table

_FILES = (EXPORT_DESCRIPTION, GRAPH, FITTED)


@dataclass(frozen=True, eq=False, repr=False)
class ExportResult(Result):
    """From `trustseg.export`. `graph` is the ONNX file, and `difference` the largest between its maps and torch's."""

    rows: list[Row]
    summary: str
    graph: Path
    difference: float
    report: None = None


def export(model: Path | Model, out: Path) -> ExportResult:
    trained = _on_cpu(model) if isinstance(model, Model) else load_torch_model(model, torch.device("cpu"))
    if (out / DESCRIPTION).exists() or (out / CHECKPOINT).exists():
        raise InputError(f"{out} is a model folder, and an export needs a folder of its own.", "Choose another --out.")
    with output_folder(out, "export", _FILES) as output:
        for path in (out / name for name in _FILES):  # they only work together, so none can be written beside another
            if output.write_log.status(path) is FileStatus.EDITED:
                raise InputError(f"{path} was edited since it was exported.", "Move it away, or choose another --out.")
        with memory_explained("exporting", "Use a machine with more memory."):
            source, difference = convert(trained.source, str(model))
        save_export(Model.of_network(source, trained.assessor, trained.seen, trained.provenance), out)
    graph = out / GRAPH
    row = {"graph": str(graph), "bytes": graph.stat().st_size, "difference": difference}
    summary = f"Wrote {graph}. At two sizes, its maps were within {difference:.0e} of the model's."
    return ExportResult(as_table([row]), summary, graph, difference)


def _on_cpu(model: Model) -> Model[TorchSource]:
    source = model.source.torch_copy("cpu")
    if source is None:
        raise InputError("The model has no torch network to export.", "Give a model that train or tune made.")
    return replace(model, source=source)
