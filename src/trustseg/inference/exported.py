"""The export folder, and running its graph with ONNX Runtime. Nothing here needs torch. See docs/export.md."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt
from safetensors import numpy as safetensors

from trustseg.errors import InputError, require
from trustseg.inference.description import (
    EXPORT_DESCRIPTION,
    UNDO_EDITS,
    Description,
    fitted_arrays,
    read_description,
    read_hashed,
    write_description,
    write_hashed,
)
from trustseg.inference.predictor import Predictor
from trustseg.inference.quotas import cpu_limit
from trustseg.inference.runner import Outputs, Runner
from trustseg.io.atomic import discard
from trustseg.methods.maps import Maps
from trustseg.methods.sampling import SAMPLERS

EXPORT_FORMAT = 1
GRAPH = "model.onnx"
FITTED = "fitted.safetensors"
INPUT = "image"

_CUDA = "CUDAExecutionProvider"


@dataclass(frozen=True)
class ExportedMethod:
    """What is left of a method when its maps are in the graph."""

    fusion: str | None  # None if it has no opinions to fuse
    sampling: str
    predicts_raters: bool

    def check_fusion(self, fusion: str | None) -> None:
        if fusion not in (None, self.fusion):
            raise InputError(
                f"An export has its read-out built in, and can't change to the fusion '{fusion}'.",
                "Drop --fusion" + (", or use the model folder that was exported." if self.fusion else "."),
            )

    def sample(self, maps: Maps[np.ndarray], count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return SAMPLERS[self.sampling](maps, count, rng)


@dataclass(frozen=True)
class OnnxEngine(Runner):
    method: ExportedMethod
    sides: tuple[int, ...]
    session: Any

    @property
    def multiple(self) -> tuple[int, ...]:
        return self.sides

    def forward(self, window: np.ndarray, fusion: str | None = None) -> Outputs:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, {INPUT: window}), strict=True))


@dataclass(frozen=True)
class _Export(Description):
    method: ExportedMethod
    multiple: tuple[PositiveInt, ...]
    graph_sha256: str
    fitted_sha256: str


def open_session(graph: bytes, name: str, device: str | None) -> Any:
    runtime = require("onnxruntime", "onnx", "Running an export")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # it would print the errors that it also raises
    options.intra_op_num_threads = _threads()
    providers = _providers(device, _CUDA in runtime.get_available_providers())
    try:
        return runtime.InferenceSession(graph, options, providers)
    except Exception as error:  # its errors share no narrower class
        raise InputError(
            f"ONNX Runtime {runtime.__version__} can't open {name}: {error}", "Upgrade onnxruntime."
        ) from error


def _threads() -> int:
    """Left to itself, ONNX Runtime takes every core of the machine, also those that the process was not given."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return cpu_limit() or 0


def _providers(device: str | None, has_cuda: bool) -> list[Any]:
    if device == "cpu" or (device is None and not has_cuda):
        return ["CPUExecutionProvider"]
    kind, _, index = (device or "cuda").partition(":")
    if kind != "cuda" or not has_cuda or not (index or "0").isdecimal():
        raise InputError(
            f"An export can't run on the device '{device}' here.",
            "Choose cpu or cuda." if has_cuda else "Choose cpu. For cuda, install onnxruntime-gpu.",
        )
    return [(_CUDA, {"device_id": int(index or 0), "use_tf32": 0}), "CPUExecutionProvider"]


def save_export(predictor: Predictor[OnnxEngine], graph: bytes, folder: Path) -> None:
    """export.json comes last: a folder that has one is whole."""
    engine = predictor.engine
    discard(folder / EXPORT_DESCRIPTION)
    hashes = (
        write_hashed(folder / GRAPH, graph),
        write_hashed(folder / FITTED, safetensors.save(fitted_arrays(predictor))),
    )
    common = engine.plan, engine.tasks, predictor.trust, predictor.provenance
    export = _Export(*common, engine.method, engine.multiple, *hashes)
    write_description(folder / EXPORT_DESCRIPTION, export, EXPORT_FORMAT)


def load_export(folder: Path, device: str | None) -> Predictor[OnnxEngine]:
    export = read_description(folder / EXPORT_DESCRIPTION, _Export, EXPORT_FORMAT)
    if export.method.sampling not in SAMPLERS:
        raise InputError(
            f"{folder / EXPORT_DESCRIPTION} draws outlines by '{export.method.sampling}', which this trustseg can't.",
            "Upgrade trustseg.",
        )
    arrays = safetensors.load(read_hashed(folder / FITTED, export.fitted_sha256, EXPORT_DESCRIPTION))
    graph = read_hashed(folder / GRAPH, export.graph_sha256, EXPORT_DESCRIPTION)
    session = open_session(graph, str(folder / GRAPH), device)
    engine = OnnxEngine(export.plan, export.tasks, export.method, export.multiple, session)
    if not _fits(engine):
        raise InputError(f"{folder / EXPORT_DESCRIPTION} doesn't describe the network in {GRAPH}.", UNDO_EDITS)
    return export.predictor(engine, arrays)


def _fits(engine: OnnxEngine) -> bool:
    """Whether the graph takes and gives what the description says, tried on one small window."""
    shape = engine.session.get_inputs()[0].shape
    if not len(shape) - 2 == len(engine.multiple) == engine.plan.input.ndim:
        return False
    if (window := engine.noise()).shape[1] != shape[1]:
        return False
    channels = {name: values.shape[1] for name, values in engine.forward(window).items()}
    classes = [count for name, count in channels.items() if name.endswith(".probability")]
    return classes == [task.classes for task in engine.tasks] and not any(
        engine.method.predicts_raters and channels.get(f"{index}.heads") != len(task.raters) * (task.classes - 1)
        for index, task in enumerate(engine.tasks)
    )
