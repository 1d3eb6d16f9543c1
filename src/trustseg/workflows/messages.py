"""What the commands share round an output folder: its log, its results by case, and a full disk."""

import codecs
import errno
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING

from trustseg.errors import InputError
from trustseg.io.atomic import write_text
from trustseg.outputs.folder import output_folder
from trustseg.study.cases import CheckedStudy, identities

if TYPE_CHECKING:
    from trustseg.inference.model import Model

log = logging.getLogger(__name__)

# The modules whose messages during a training or a tuning name no case and no path.
_SHAREABLE = {
    "inference.novelty_fitting",
    "inference.trust_fitting",
    "training.fine_tuning",
    "training.loop",
    "training.run",
    "training.stepping",
    "workflows.compare.training",
    "workflows.messages",
    "workflows.old_against_new",
    "workflows.train",
    "workflows.tune",
}


@contextmanager
def full_disk_explained(folder: Path, fix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(f"The disk that holds {folder} is full, or your quota on it is.", fix) from error
        raise


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A line that finds no room is no reason for a traceback. The next file that is written reports it."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logged_to(path: Path) -> Iterator[None]:
    """Append the run's messages to a log in a model folder, apart from any that could name a case or a path."""
    if not path.exists():
        write_text(path, "")  # so that the folder's write log knows it
    logger, handler = logging.getLogger("trustseg"), _LogFile(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.addFilter(lambda record: record.name.removeprefix("trustseg.") in _SHAREABLE)
    with ExitStack() as undo:
        undo.callback(handler.close)
        _take_every_level(logger, undo)
        logger.addHandler(handler)
        undo.callback(logger.removeHandler, handler)
        yield


def _take_every_level(logger: logging.Logger, undo: ExitStack) -> None:
    """Open a logger to all levels for one more handler, while the caller's handlers get what they did before."""
    wanted, handlers = logger.getEffectiveLevel(), [*logger.handlers, *logging.root.handlers]
    if not handlers and logging.lastResort:  # which prints warnings only while there is no other handler
        handlers = [logging.lastResort]
        logger.addHandler(logging.lastResort)
        undo.callback(logger.removeHandler, logging.lastResort)

    def was_asked_for(record: logging.LogRecord) -> bool:
        is_opened = record.name.startswith(f"{logger.name}.") and not logging.getLogger(record.name).level
        return record.levelno >= wanted or not is_opened

    for handler in handlers:
        handler.addFilter(was_asked_for)
        undo.callback(handler.removeFilter, was_asked_for)
    undo.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.DEBUG)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Yield a list that holds the warnings that were logged, once the block has ended."""
    logger = logging.getLogger("trustseg")
    handler = BufferingHandler(sys.maxsize)
    warnings = list[str]()
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield warnings
    finally:
        logger.removeHandler(handler)
        warnings += dict.fromkeys(record.getMessage() for record in handler.buffer)


def by_case_folder(model: Path) -> Path:
    """Where a model's results by case go: beside its folder, which can then be sent whole."""
    named = model if model.name not in ("", "..") else model.resolve()
    return named.with_name(f"{named.name}-by-case")


@contextmanager
def holding_by_case_folder(model: Path) -> Iterator[None]:
    """Hold that folder for a run, and then remove what is left there of an earlier model's results."""
    with output_folder(by_case_folder(model), "trustseg", ("report.html", "cases.csv", "metrics.json")) as output:
        yield
        output.sweep(output.path)


def has_columns(table: Path, columns: Iterable[str]) -> bool:
    """Whether a table begins as a command's does. That is all there is to know `check`'s and `fuse`'s oldest by."""
    with suppress(OSError), table.open("rb") as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).startswith(",".join(columns).encode())
    return False


def warn_of_lost_site(old: "Model", study: CheckedStudy) -> None:
    """Warn if a model that `calibrate` moved to a site gets new promises from a study without that site's cases."""
    if (site := old.provenance.get("calibrated_on")) and identities(study.cases).isdisjoint(site):
        log.warning("The new promises don't rest on the cases that you calibrated on. For their site, calibrate again.")


def log_promises(model: "Model") -> None:
    from trustseg.trust.promises import class_title  # late, so that `check` starts quickly

    structures = model.source.structures
    for structure in structures:
        for label, rule in enumerate(model.assessor.structures[structure.name].clean_ups, start=1):
            does = ["keeps its largest part"] if rule.largest else []
            if rule.least_size:
                does.append(f"loses parts under {float(f'{rule.least_size:.3g}'):,g} {rule.unit}".strip())
            if does:
                title = class_title(structure, label, len(structures) > 1)
                log.info("Clean-up: the %s %s.", f"mask of {title}" if title else "mask", " and ".join(does))
    log.info("%s", "\n".join(promise_lines(model)))


def promise_lines(model: "Model") -> list[str]:
    """Say what a new model promises, and end with the share of reviews that it spares at each floor."""
    from trustseg.trust.settings import PredictOptions

    thresholds, spared = model.thresholds(PredictOptions()), model.provenance.get("spared")
    lines = [*(promise for promise in thresholds.promises if promise != thresholds.acceptance), thresholds.acceptance]
    if thresholds.accept_from is None or not spared:
        return lines
    return [
        *lines,
        f"For patients like these, the promise spares {spared[str(model.settings.min_dice)]:.0%} of reviews. By floor:",
        "  --min-dice    " + "".join(f"{floor:>8}" for floor in spared),
        "  reviews spared" + "".join(f"{share:>8.0%}" for share in spared.values()),
    ]
