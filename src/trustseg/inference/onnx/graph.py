"""Turning a source into one ONNX graph: the network, the method's maps and the moments of the features."""

import io
import math
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.errors import InputError, require
from trustseg.inference.onnx.operations import StandIns
from trustseg.inference.onnx.source import INPUT, MOMENTS, ExportedMethod, OnnxSource, named_outputs, open_session
from trustseg.inference.torch_source import TorchSource

TOLERANCE = 1e-4
_OPSET = 17
_MOST_BYTES = 2_000_000_000  # a protocol buffer holds under 2 GiB
_AXES = ("depth", "height", "width")
_USE_MODEL = "Predict with the model folder itself."


class _Whole(nn.Module):
    def __init__(self, source: TorchSource) -> None:
        super().__init__()
        self.network, self.ood_branch, self._outputs = source.network, source.ood_branch, source.outputs
        self.novelty_bank = source.novelty_bank

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        with StandIns():
            return tuple(named_outputs(*self._outputs(image)).values())


def convert(source: TorchSource, name: str) -> tuple[OnnxSource, float]:
    """From a source on the CPU to one that runs its graph, with the largest difference between their maps."""
    for package in ("onnx", "onnxruntime"):
        require(package, "onnx", "Exporting")
    if (size := sum(values.nbytes for values in source.network.state_dict().values())) > _MOST_BYTES:
        raise InputError(f"{name} has {size / 1e9:.1f} GB of weights, and an ONNX file holds 2 GB.", _USE_MODEL)
    try:
        graph = _graph(source)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise InputError(f"torch can't turn the network of {name} into ONNX: {cause}", _USE_MODEL) from error
    method = source.method
    kept = ExportedMethod(source.trained_fusion, method.sampling, method.predicts_raters)
    exported = OnnxSource(
        source.plan, source.tasks, kept, source.multiple, open_session(graph, "the graph", "cpu"), graph
    )
    return exported, _verify(source, exported, name)


def _graph(source: TorchSource) -> bytes:
    """By tracing. torch's newer exporter reasons about every size symbolically, and takes minutes over it."""
    whole, example = _Whole(source).eval(), torch.from_numpy(source.example_window((1, 2, 3)))
    sides = dict(enumerate(_AXES[-source.plan.input.network_ndim :], start=2))
    # The tracer warns of all that might depend on the size. `_verify` finds out whether anything does.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), _without_stdout(), io.BytesIO() as file:
        outputs = named_outputs(*source.outputs(example))
        torch.onnx.export(
            whole,
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            input_names=[INPUT],
            output_names=list(outputs),
            dynamic_axes={name: sides for name in (INPUT, *outputs) if not name.startswith(MOMENTS)},
            opset_version=_OPSET,
        )
        return _with_leading_axes(file.getvalue(), outputs)


def _with_leading_axes(graph: bytes, outputs: dict[str, Tensor]) -> bytes:
    """Declare each output's first two axes by their lengths. The exporter may name them after the image's sides."""
    import onnx

    model = onnx.load_from_string(graph)
    for output in model.graph.output:
        for axis, length in zip(output.type.tensor_type.shape.dim, outputs[output.name].shape[:2], strict=False):
            axis.dim_value = length
    return model.SerializeToString()


@contextmanager
def _without_stdout() -> Iterator[None]:
    """When the exporter fails, it prints the whole graph from C++, whatever `verbose` says."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "wb") as stdout, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(stdout.fileno(), 1)


def _verify(source: TorchSource, exported: OnnxSource, name: str) -> float:
    """At the smallest size and at a larger one, neither of which was traced."""
    largest = 0.0
    for window in (source.example_window(), source.example_window((4, 1, 2))):
        size = "×".join(map(str, window.shape[2:]))
        try:
            found = named_outputs(*exported.forward(window))
        except Exception as error:  # ONNX Runtime's errors share no narrower class
            raise InputError(f"The ONNX graph of {name} fails at {size}: {error}", _USE_MODEL) from error
        for key, wanted in named_outputs(*source.forward(window)).items():
            same_shape = found[key].shape == wanted.shape
            off = np.max(np.abs(found[key] - wanted) / np.abs(wanted).clip(1)) if same_shape else math.inf
            if not off <= TOLERANCE:
                raise InputError(f"At {size}, the ONNX graph of {name} gives a '{key}' {off:.0e} off.", _USE_MODEL)
            largest = max(largest, float(off))
    return largest
