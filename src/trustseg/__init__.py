"""Segmentation that knows when to ask for a second opinion.

The public names are those here, in `trustseg.evidence` and in `trustseg.metrics`. Everything else is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from trustseg.errors import InputError

if TYPE_CHECKING:
    from trustseg.api.functions import calibrate, check, cohort, compare, evaluate, export, fuse, predict, train, tune
    from trustseg.inference.model import Model
    from trustseg.inference.prediction import Prediction
    from trustseg.store.loading import load
    from trustseg.study.in_memory import Study
    from trustseg.workflows.calibrate import CalibrateResult
    from trustseg.workflows.check import CheckResult
    from trustseg.workflows.cohort.run import CohortResult
    from trustseg.workflows.compare.run import CompareResult
    from trustseg.workflows.evaluate.results import EvaluateResult
    from trustseg.workflows.export import ExportResult
    from trustseg.workflows.fuse import FuseResult
    from trustseg.workflows.predict.run import PredictResult

__version__ = "0.3.0"
__all__ = [
    "CalibrateResult",
    "CheckResult",
    "CohortResult",
    "CompareResult",
    "EvaluateResult",
    "ExportResult",
    "FuseResult",
    "InputError",
    "Model",
    "PredictResult",
    "Prediction",
    "Study",
    "calibrate",
    "check",
    "cohort",
    "compare",
    "evaluate",
    "export",
    "fuse",
    "load",
    "predict",
    "train",
    "tune",
]

# Imported on first use, so that the command line starts without torch.
_FUNCTIONS = ("calibrate", "check", "cohort", "compare", "evaluate", "export", "fuse", "predict", "train", "tune")
_HOMES = {
    **dict.fromkeys(_FUNCTIONS, "api.functions"),
    "CalibrateResult": "workflows.calibrate",
    "CheckResult": "workflows.check",
    "CohortResult": "workflows.cohort.run",
    "CompareResult": "workflows.compare.run",
    "EvaluateResult": "workflows.evaluate.results",
    "ExportResult": "workflows.export",
    "FuseResult": "workflows.fuse",
    "PredictResult": "workflows.predict.run",
    "Model": "inference.model",
    "load": "store.loading",
    "Prediction": "inference.prediction",
    "Study": "study.in_memory",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"trustseg.{_HOMES[name]}"), name)
    if name in ("evidence", "metrics"):
        return importlib.import_module(f"trustseg.{name}")
    raise AttributeError(f"module 'trustseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "evidence", "metrics"]
