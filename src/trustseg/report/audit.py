"""The page of `check`: problems in the data, and an audit of the raters."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trustseg.data.study import LoadedCase


def write_audit(out: Path, audit: Any, problems: Sequence[Any], load: Callable[[str], LoadedCase]) -> Path:
    """Write out/report.html. `load` reads a case by name; only the few cases that are pictured are read."""
    raise NotImplementedError
