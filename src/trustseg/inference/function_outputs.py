"""Another model as a Python function of an image, in place of a folder of its outputs."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.inference.prediction_files import Opener, PredictionFiles
from trustseg.io.held import as_array, is_a
from trustseg.io.predictions.coding import Target
from trustseg.io.predictions.match import CaseFiles, Member
from trustseg.io.predictions.names import organ_key
from trustseg.io.predictions.output import Output
from trustseg.io.read import read_image
from trustseg.study.problems import some

_RETURN = "Return probabilities, logits or a mask as an array or a tensor, or a dict of them by structure or class."
_SURVEYED = 16  # outputs that mark something, from which the function's coding is settled


@dataclass(frozen=True, kw_only=True)
class FunctionOutputs(PredictionFiles):
    """Calls a function for each image, and reads what it returns as if that were the image's files."""

    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any], targets: Mapping[str, Target]) -> Self:
        return cls((name_of(function),), targets, function=function)

    def _outputs_of(self, image: Image) -> tuple[CaseFiles, Opener]:
        what = f"The output of {self.places[0]} for {image.source or 'the array'}"
        returned = self._call(image)
        arrays = {"": returned}
        if isinstance(returned, Mapping):
            organs = {key: key for target in self.targets.values() for key in target.names}
            organs |= {organ_key(name): name for name in self.targets}
            arrays = {organs[key]: returned[name] for name in returned if (key := organ_key(str(name))) in organs}
            if not arrays:
                fix = f"Return a dict with the keys {some(self.targets, 20)}, or with the names of the classes."
                raise InputError(f"{what} has no entry '{next(iter(self.targets))}'.", fix)
        paths = {name: Path(f"{what} ({name})" if name else what) for name in arrays}
        outputs = {path: _on_image(as_array(arrays[name], what, _RETURN), image, path) for name, path in paths.items()}
        return {name: [Member(path)] for name, path in paths.items()}, outputs.__getitem__

    def _surveyed(self, images: Sequence[ImageRef]) -> Iterator[tuple[CaseFiles, Opener]]:
        """Calling a model is slow, so a sample stands for all its outputs."""
        marked = 0
        for index in np.random.default_rng(0).permutation(len(images)):
            files, opener = self._outputs_of(read_image(images[index]))
            yield files, opener
            outputs = (opener(members[0].file) for members in files.values())
            marked += any(isinstance(output, Output) and output.array.any() for output in outputs)
            if marked == _SURVEYED:
                return

    def _call(self, image: Image) -> Any:
        function, array = self.function, np.array(image.array, np.float32, order="C")  # a copy, which it may change
        if not is_a(function, "torch.nn", "Module"):
            return function(array, **_wanted(function, image))
        module, torch = function, sys.modules["torch"]
        # A frozen TorchScript module has no mode. Nor has one from torch.export, which replaces its `eval` to say so.
        training = any(getattr(part, "training", False) for part in module.modules())  # type: ignore[attr-defined]
        if training and "eval" not in vars(module):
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


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _on_image(array: np.ndarray, image: Image, path: Path) -> Output:
    """Find the channels, first or last, of an array that has the image's own axes, alone or in a batch of one."""
    shape = image.geometry.shape
    single = array[0] if array.ndim == len(shape) + 2 and len(array) == 1 else array
    for channels in (single[None], single, np.moveaxis(single, -1, 0)):
        if channels.shape[1:] == shape:
            return Output.of(path, channels, image.geometry)
    raise InputError(
        f"{path} has the shape {array.shape}, but the image's is {shape}.",
        "Return a mask, or a channel for each class, on the grid that the function was given.",
    )
