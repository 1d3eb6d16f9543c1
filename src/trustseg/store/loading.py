"""Opening a model folder or an export to predict with it."""

from dataclasses import replace
from pathlib import Path

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.io.names import PathLike
from trustseg.store.checker_folder import load_checker
from trustseg.store.description import check_whole, is_checker, is_export
from trustseg.store.export_folder import load_export


def open_model(folder: Path, device: str | None = None) -> Model:
    """Only a model folder imports torch. To train further, use `load_torch_model`."""
    if is_export(folder):
        return load_export(folder, device)
    check_whole(folder)
    if is_checker(folder):
        return load_checker(folder)
    try:
        from trustseg.runtime.device import choose_device
        from trustseg.store.model_folder import load_torch_model
    except ModuleNotFoundError as error:
        raise InputError(
            f"{folder} is a model folder, which needs {error.name}, and that is not installed.",
            "Run trustseg export on it in a full installation, and use the export here.",
        ) from error
    model = load_torch_model(folder, choose_device(device))
    return replace(model, source=model.source.frozen())


def load(folder: PathLike, *, device: str | None = None) -> Model:
    """Open a model folder or an export, offline. An export runs on ONNX Runtime, without torch.

    `device` is "cpu", "cuda", "cuda:1" or "mps"; by default the best one present.
    """
    return open_model(Path(folder).expanduser(), device)
