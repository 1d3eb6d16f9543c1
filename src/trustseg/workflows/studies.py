"""Reading the study that a command is given."""

import logging
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trustseg.runtime.progress import Progress
from trustseg.study.cases import CheckedStudy, Structure
from trustseg.study.checks.inspection import Inspection, inspect
from trustseg.study.in_memory import Data
from trustseg.study.options import DataOptions
from trustseg.worklist.reviews import sync_corrections

log = logging.getLogger(__name__)

# The kinds of problem that vanish when all cases are pooled, to be cut into folds.
SPLIT_PROBLEMS = ("splits", "group in two splits", "duplicate image across splits")


def read_study(
    data: str | Data,
    options: DataOptions,
    progress: Progress,
    harmless: Collection[str] = (),
    structures: Sequence[Structure] | None = None,
    split: str | None = None,
) -> Inspection:
    """Inspect a study, with a review's latest corrections. Any error but of a `harmless` kind raises InputError."""
    sync_corrections(data)
    inspection = inspect(data, options, structures=structures, split=split, progress=progress)
    inspection = without_problems(inspection, harmless)
    inspection.raise_errors()
    return inspection


def without_problems(inspection: Inspection, kinds: Collection[str]) -> Inspection:
    return replace(inspection, problems=tuple(one for one in inspection.problems if one.kind not in kinds))


def log_problems(inspection: Inspection) -> None:
    for severity, text in inspection.summary():
        if severity == "note":
            log.info("note: %s", textwrap.indent(text, " " * len("note: ")).lstrip())
        else:
            log.log(logging.ERROR if severity == "error" else logging.WARNING, "%s", text)


def files_of(study: CheckedStudy) -> Iterator[Path]:
    """What a run on this study reads, for `OutputFolder.protect`."""
    yield from study.tables
    for case in study.cases:
        yield from case.image.paths
        yield from (path for rating in case.ratings for path in rating.mask.paths)
