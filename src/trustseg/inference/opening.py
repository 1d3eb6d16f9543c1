"""Opening a model folder or an export to predict with it."""

from pathlib import Path

from trustseg.errors import InputError
from trustseg.inference.description import check_whole, is_export
from trustseg.inference.exported import load_export
from trustseg.inference.predictor import Predictor
from trustseg.inference.runner import Runner


def open_predictor(folder: Path, device: str | None = None) -> Predictor[Runner]:
    """Only a model folder imports torch. To train further, use `load_predictor`."""
    if is_export(folder):
        return load_export(folder, device)
    check_whole(folder)
    try:
        from trustseg.inference.device import choose_device
        from trustseg.inference.folder import load_predictor
    except ModuleNotFoundError as error:
        raise InputError(
            f"{folder} is a model folder, which needs {error.name}, and that is not installed.",
            "Run trustseg export on it in a full installation, and use the export here.",
        ) from error
    predictor = load_predictor(folder, choose_device(device))
    predictor.engine.freeze()
    return predictor
