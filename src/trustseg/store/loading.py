"""Opening and saving a model of any kind: a model folder, an export or a checker."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.inference.function_outputs import FunctionOutputs
from trustseg.inference.model import Model
from trustseg.inference.prediction_files import targets_of
from trustseg.io.held import described
from trustseg.io.names import PathLike
from trustseg.runtime.torch_state import own_torch_state
from trustseg.store.checker_folder import load_checker, save_checker
from trustseg.store.description import READER, check_whole, is_checker, is_export
from trustseg.store.export_folder import load_export, save_export


def save(model: Model, folder: Path) -> None:
    """Write the kind of folder that holds the model's source."""
    if model.source.stored_as == "checker":
        if model.source.reader:
            (folder / READER).mkdir(exist_ok=True)
            save(model.source.reader.model, folder / READER)
        save_checker(model, folder)
    elif model.source.stored_as == "export":
        save_export(model, folder)
    else:
        from trustseg.store.model_folder import save_model  # the only kind that needs torch

        save_model(model, folder)


def open_model(folder: Path, device: str | None = None) -> Model:
    """Open a model folder, an export or a checker for prediction. To train further, use `load_torch_model`."""
    if is_export(folder):
        return load_export(folder, device)
    check_whole(folder)
    if is_checker(folder):
        return load_checker(folder, partial(open_model, device=device))
    try:
        from trustseg.runtime.device import choose_device
        from trustseg.store.model_folder import load_torch_model
    except ModuleNotFoundError as error:
        raise InputError(
            f"{folder} is a model folder, which needs {error.name}, and that is not installed.",
            "Install that. Or in a full installation, run trustseg export on it, and use the export here or as the "
            "--reader of a checker.",
        ) from error
    model = load_torch_model(folder, choose_device(device))
    return replace(model, source=model.source.frozen())


def load(folder: PathLike, *, device: str | None = None, function: Callable[..., Any] | None = None) -> Model:
    """Open a model folder or an export, offline. An export runs on ONNX Runtime, without torch.

    `device` is "cpu", "cuda", "cuda:1" or "mps"; by default the best one present.

    A model that `calibrate` made of a function holds no code, so give the `function` again. The promises hold only
    if it computes what it did then, which trustseg can't see.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"The folder is {described(folder)}.", "Give the path of a model folder or an export.")
    with own_torch_state():
        model = open_model(Path(folder).expanduser(), device)
    if function is None:
        return model
    if not callable(function):
        raise InputError(f"The function is {described(function)}.", "Give a callable from an image to probabilities.")
    if not model.source.files:
        raise InputError(f"{folder} has a network of its own, so it takes no function.", "Leave out the function.")
    outputs = FunctionOutputs.of(function, targets_of(model.source.structures, model.reading))
    return model.with_files(replace(outputs, as_masks=model.mask_only).settled(model.source.codings))
