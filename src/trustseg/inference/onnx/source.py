"""A network that ONNX Runtime runs, as a source of maps. Nothing here needs torch."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from trustseg.errors import InputError, require
from trustseg.inference.network_source import NetworkSource, Outputs
from trustseg.runtime.parallel import thread_count
from trustseg.study.cases import Case, CheckedStudy

log = logging.getLogger(__name__)

INPUT = "image"
MOMENTS = "moments"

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


@dataclass(frozen=True)
class OnnxSource(NetworkSource):
    method: ExportedMethod
    sides: tuple[int, ...]
    session: Any
    graph: bytes = field(repr=False)
    stale_novelty_map: bool = False  # the graph's was fitted at another site, where other things are familiar

    stored_as = "export"

    @property
    def multiple(self) -> tuple[int, ...]:
        return self.sides

    def at_site(self, study: CheckedStudy, cases: list[Case], familiar: bool, seconds: float) -> Self:
        if familiar or "novelty" not in self.forward(self.example_window())[0][0]:
            return self
        log.warning("An export can't renew its novelty map, so it now gives none. Calibrate the model folder instead.")
        return replace(self, stale_novelty_map=True)

    def forward(self, window: np.ndarray) -> Outputs:
        names = [output.name for output in self.session.get_outputs()]
        names = [name for name in names if not (self.stale_novelty_map and name.endswith(".novelty"))]
        parts: dict[str, dict[str, np.ndarray]] = {}
        for key, values in zip(names, self.session.run(names, {INPUT: window}), strict=True):
            owner, _, name = key.partition(".")
            parts.setdefault(owner, {})[name] = values
        moments = list(parts.pop(MOMENTS, {}).values())
        return list(parts.values()), moments


def named_outputs(by_task: list[dict[str, Any]], moments: list[Any]) -> dict[str, Any]:
    """As the graph names them: "<task>.<map>" and "moments.<level>"."""
    named = {f"{task}.{name}": values for task, maps in enumerate(by_task) for name, values in maps.items()}
    return named | {f"{MOMENTS}.{level}": values for level, values in enumerate(moments)}


def open_session(graph: bytes, name: str, device: str | None) -> Any:
    runtime = require("onnxruntime", "onnx", "Running an export")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # it would print the errors that it also raises
    options.intra_op_num_threads = thread_count()  # left to itself, it takes cores that the process was not given
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other threads have work meanwhile
    providers = _providers(device, _CUDA in runtime.get_available_providers())
    try:
        session = runtime.InferenceSession(graph, options, providers)
    except Exception as error:  # its errors share no narrower class
        raise InputError(
            f"ONNX Runtime {runtime.__version__} can't open {name}: {error}", "Upgrade onnxruntime."
        ) from error
    session.__reduce_ex__ = lambda protocol: (open_session, (graph, name, device))  # a copy or pickle opens it anew
    return session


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
