"""Another model as a Python function from an image to probabilities, in place of a folder of its outputs."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.inference.predictions_source import PredictionFiles
from trustseg.io.held import as_array, is_a
from trustseg.io.predictions.labels import Target, by_value, looked_up
from trustseg.io.predictions.probabilities import check_range, is_label_map, of_classes
from trustseg.io.predictions.read import Predicted
from trustseg.study.cases import Structure
from trustseg.study.problems import some

_RETURN = "Return probabilities as an array or a tensor, or a dict of them by structure."


@dataclass(frozen=True, kw_only=True)
class FunctionOutputs(PredictionFiles):
    """It reads no files."""

    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "FunctionOutputs":
        return cls((getattr(function, "__name__", type(function).__name__),), function=function)

    def read(self, image: Image, structures: Sequence[Structure]) -> dict[str, Predicted]:
        names = [structure.name for structure in structures]
        output, what = self._call(image), f"The output of {self.places[0]} for {image.source or 'the array'}"
        outputs = output if isinstance(output, Mapping) else {names[0]: output} if len(names) == 1 else {}
        if absent := [name for name in names if name not in outputs]:
            raise InputError(f"{what} has no entry '{absent[0]}'.", f"Return a dict with the keys {some(names, 20)}.")
        return {
            own.name: _predicted(as_array(outputs[own.name], what, _RETURN), image, own, what) for own in structures
        }

    def _call(self, image: Image) -> Any:
        function, array = self.function, np.array(image.array, np.float32, order="C")  # a copy, which it may change
        if not is_a(function, "torch.nn", "Module"):
            return function(array, **_wanted(function, image))
        module, torch = function, sys.modules["torch"]
        if any(part.training for part in module.modules()):  # type: ignore[attr-defined]
            raise InputError(f"{self.places[0]} is in training mode.", "Call its eval() first.")
        weights = next(module.parameters(), torch.empty(0))  # type: ignore[attr-defined]
        with torch.no_grad():
            return module(torch.from_numpy(array)[None].to(weights))


def _wanted(function: Callable[..., Any], image: Image) -> dict[str, Any]:
    """As much of the image's geometry as the function has parameters for."""
    try:
        names = list(inspect.signature(function).parameters)[1:]
    except ValueError:  # it is written in C
        return {}
    affine = image.geometry.affine
    known = {"spacing": image.geometry.spacing, "affine": None if affine is None else affine.copy()}
    return {name: value for name, value in known.items() if name in names}


def _predicted(array: np.ndarray, image: Image, structure: Structure, what: str) -> Predicted:
    shape, classes, notes, name = image.geometry.shape, structure.classes, list[str](), Path(what)
    own = array[0] if array.ndim == len(shape) + 2 and len(array) == 1 else array  # a batch of one
    if (channels := next((c for c in (own[None], own, np.moveaxis(own, -1, 0)) if c.shape[1:] == shape), None)) is None:
        raise InputError(
            f"{what} has the shape {array.shape}, but the image's is {shape}.",
            f"Return {(len(classes), *shape)}: a probability for each class, on the grid that the function was given.",
        )
    if len(channels) == 1 and is_label_map(channels):
        labels = np.rint(channels[0]).astype(int)
        present = np.unique(labels).tolist()
        mask = looked_up(labels, present, by_value(present, Target(classes, structure.values), name, notes))
    else:
        check_range(channels, name)
        probabilities = of_classes(channels.astype(np.float32), classes, name)
        if not np.isin(channels, (0, 1)).all():
            return Predicted(None, probabilities[None], False)
        mask = probabilities.argmax(0).astype(np.uint8)
    return Predicted(mask, np.equal.outer(np.arange(len(classes)), mask)[None].astype(np.float32), True, tuple(notes))
