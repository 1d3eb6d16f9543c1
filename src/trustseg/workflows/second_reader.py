"""Getting a checker its second reader: a model that the user gives, or a newly trained one."""

import logging
from collections.abc import Sequence
from pathlib import Path

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.reader import Reader
from trustseg.runtime.progress import Progress
from trustseg.store.loading import open_model
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.problems import count
from trustseg.training.time_limit import OutOfTimeError

log = logging.getLogger(__name__)

_LEAST_GROUPS = 6


def open_reader(given: Path | Model, device: str | None) -> Model:
    """Open the model of `--reader`. A checker stands for its own reader."""
    model = given if isinstance(given, Model) else open_model(given, device)
    model = model.source.reader.model if model.source.reader else model
    if not model.plan:
        raise InputError("The model of --reader has no network.", "Give a model that trustseg trained, or its export.")
    return model


def trained_reader(
    study: CheckedStudy,
    calibration: Sequence[Case],
    minutes: float | None,
    out: Path | None,
    device: str | None,
    progress: Progress,
) -> Reader | None:
    """Train a reader on the calibration cases, and on the study's others.

    Where that can't be done, a warning says why, and there is none.
    """
    if (groups := len({case.group for case in study.cases})) < _LEAST_GROUPS:
        why = f"That takes {_LEAST_GROUPS} rated patients, and there are {groups}. Give more, or a model as --reader."
    else:
        try:
            from trustseg.training.reader import train_reader

            return Reader.of(train_reader(study, calibration, minutes, out, device, progress), study.structures)
        except ModuleNotFoundError as error:
            why = f"That needs {error.name}, which is not installed. Install it, or give an export as --reader."
        except OutOfTimeError as error:
            why = f"The time allowed only {count(error.steps, 'step')}. Give more --minutes, or leave that out."
        except InputError as error:
            why = f"{error.cause} Check the study with trustseg check, or give a model as --reader."
    log.warning("No second reader could be trained. %s", why)
    return None
