"""The export folder: an ONNX graph, with all that prediction needs beside it. Nothing here needs torch."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt
from safetensors import numpy as safetensors

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.onnx.source import ExportedMethod, OnnxSource, open_session
from trustseg.io.atomic import discard
from trustseg.store.description import (
    EXPORT_DESCRIPTION,
    UNDO_EDITS,
    Description,
    fitted_arrays,
    read_description,
    read_hashed,
    write_description,
    write_hashed,
)
from trustseg.trust.sampling import SAMPLERS

EXPORT_FORMAT = 3
GRAPH = "model.onnx"
FITTED = "fitted.safetensors"


@dataclass(frozen=True)
class _Export(Description):
    method: ExportedMethod
    multiple: tuple[PositiveInt, ...]
    graph_sha256: str
    fitted_sha256: str
    stale_novelty_map: bool = False


def save_export(model: Model[OnnxSource], folder: Path) -> None:
    """export.json comes last: a folder that has one is whole."""
    source = model.source
    discard(folder / EXPORT_DESCRIPTION)
    export = _Export(
        plan=source.plan,
        tasks=source.tasks,
        trust=model.assessor,
        provenance=model.provenance,
        method=source.method,
        multiple=source.multiple,
        graph_sha256=write_hashed(folder / GRAPH, source.graph),
        fitted_sha256=write_hashed(folder / FITTED, safetensors.save(fitted_arrays(model))),
        stale_novelty_map=source.stale_novelty_map,
    )
    write_description(folder / EXPORT_DESCRIPTION, export, EXPORT_FORMAT)


def load_export(folder: Path, device: str | None) -> Model[OnnxSource]:
    export = read_description(folder / EXPORT_DESCRIPTION, _Export, EXPORT_FORMAT)
    if export.method.sampling not in SAMPLERS:
        raise InputError(
            f"{folder / EXPORT_DESCRIPTION} draws outlines by '{export.method.sampling}', which this trustseg can't.",
            "Upgrade trustseg.",
        )
    arrays = safetensors.load(read_hashed(folder / FITTED, export.fitted_sha256, EXPORT_DESCRIPTION))
    graph = read_hashed(folder / GRAPH, export.graph_sha256, EXPORT_DESCRIPTION)
    session = open_session(graph, str(folder / GRAPH), device)
    source = OnnxSource(
        export.plan, export.tasks, export.method, export.multiple, session, graph, export.stale_novelty_map
    )
    if not _fits(source):
        raise InputError(f"{folder / EXPORT_DESCRIPTION} doesn't describe the network in {GRAPH}.", UNDO_EDITS)
    return export.model(source, arrays)


def _fits(source: OnnxSource) -> bool:
    """Whether the graph takes and gives what the description says, tried on one small window."""
    shape = source.session.get_inputs()[0].shape
    if not len(shape) - 2 == len(source.multiple) == source.plan.input.network_ndim:
        return False
    if (window := source.example_window()).shape[1] != shape[1]:
        return False
    by_task, _ = source.forward(window)
    if [maps["probability"].shape[1] for maps in by_task] != [task.classes for task in source.tasks]:
        return False
    heads = [len(task.raters) * (task.classes - 1) for task in source.tasks]
    return not source.method.predicts_raters or [maps["heads"].shape[1] for maps in by_task] == heads
