"""Keeping results from replacing the files they were made from."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from trustseg.data.study import Study
from trustseg.errors import InputError


def protect_inputs(study: Study, out: Path, targets: Iterable[Path]) -> None:
    """Refuse if `out` is no folder, or if one of the `targets` is, under any name, a file of the study."""
    if blocking := next((path for path in (out, *out.parents) if path.is_file()), None):
        raise InputError(f"{blocking} is a file, so results can't be written in {out}.", "Give --out a folder.")
    existing = {_identity(path): path for path in targets}
    existing.pop(None, None)
    for path in _inputs(study) if existing else ():
        if target := existing.get(_identity(path)):
            raise InputError(f"Writing {target} would replace one of the inputs.", "Give --out another folder.")


def _inputs(study: Study) -> Iterator[Path]:
    yield from study.tables
    for case in study.cases:
        yield from case.image.paths
        yield from (rating.mask.path for rating in case.ratings)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
