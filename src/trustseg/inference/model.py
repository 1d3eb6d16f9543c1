"""A trained model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.inference.opening import open_predictor
from trustseg.inference.prediction import Prediction
from trustseg.inference.predictor import Predictor, Request
from trustseg.io.image import Image, ImageRef
from trustseg.io.read import from_array, read_image

Source = str | os.PathLike[str]


class Model:
    """Get one from `trustseg.train` or `trustseg.load`."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        predictor.engine.freeze()

    @property
    def structures(self) -> tuple[str, ...]:
        return tuple(task.structure.name for task in self._predictor.engine.tasks)

    def promises(self, *, max_miss: float | None = None, min_dice: float | None = None) -> tuple[str, ...]:
        """What `outer` and `decision` guarantee with these settings, and on what assumption, in plain words."""
        return self._predictor.terms(Request(max_miss=max_miss, min_dice=min_dice)).promises

    def predict(
        self,
        image: Source | Sequence[Source] | np.ndarray,
        *,
        spacing: Sequence[float] | None = None,
        fusion: str | None = None,
        flips: bool = False,
        max_miss: float | None = None,
        min_dice: float | None = None,
    ) -> Prediction:
        """Predict a file, a DICOM folder, a list of one file per channel, or an array.

        An array holds values on the scale of the training files, with channels first or last. `spacing` gives the
        millimetres along each of its axes. `fusion` overrides how raters' opinions are combined, and `flips`
        averages over mirrored passes; either withdraws the guarantees that `max_miss` and `min_dice` ask for.
        """
        request = Request(fusion, flips, max_miss, min_dice)
        read = self._read(image)
        if spacing is not None:
            if len(spacing) != len(read.geometry.shape) or not all(0 < step < np.inf for step in spacing):
                raise InputError(f"The spacing can't be {spacing}.", "Give one length above 0 for each spatial axis.")
            read = replace(read, geometry=replace(read.geometry, spacing=tuple(map(float, spacing))))
        return Prediction(self._predictor.predict(read, request))

    def _read(self, image: Source | Sequence[Source] | np.ndarray) -> Image:
        plan = self._predictor.engine.plan
        paths: list[Any] = list(image) if isinstance(image, list | tuple) else [image]
        if paths and all(isinstance(path, str | os.PathLike) for path in paths):
            return read_image(ImageRef(tuple(Path(path).expanduser() for path in paths), fill_gaps=plan.data.fill_gaps))
        return from_array(np.asarray(image), plan.input.ndim, plan.input.channels)

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.structures)}, {self._predictor.engine.plan.input.ndim}D>"


def load(folder: Source, *, device: str | None = None) -> Model:
    """Open a model folder or an export, offline. An export runs on ONNX Runtime, without torch.

    `device` is "cpu", "cuda", "cuda:1" or "mps"; by default the best one present.
    """
    return Model(open_predictor(Path(folder).expanduser(), device))
