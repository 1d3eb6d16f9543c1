"""failed.csv: the inputs that could not be predicted. Each stays on it until it succeeds, or is gone."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from trustseg.image import ImageRef
from trustseg.io.atomic import discard
from trustseg.io.tables import write_csv
from trustseg.workflows.predict.records import RECORDS, located, read_record, write_record

FAILED = "failed.csv"
_REMEMBERED = ".failed.json"


@dataclass(frozen=True)
class Failure:
    case: str
    image: ImageRef
    cause: str
    fix: str

    def without_folders(self) -> str:
        """The page may be sent on, and folders are often named after patients."""
        text = f"{self.cause} {self.fix}"
        for path in self.image.paths:
            text = text.replace(str(path), path.name)
        return text


_FAILURES = TypeAdapter(list[tuple[ImageRef, Failure]])  # each with its image's absolute paths


def list_failures(out: Path, failures: Sequence[Failure], tried: Iterable[ImageRef]) -> list[Failure]:
    """Write this run's, and those of earlier runs whose images it has not `tried`. Returns them all."""
    listed, again = [(located(failure.image), failure) for failure in failures], set(map(located, tried))
    with suppress(OSError, ValueError):
        earlier = read_record(out / RECORDS / _REMEMBERED, _FAILURES)
        listed += [pair for pair in earlier if pair[0] not in again and any(map(Path.exists, pair[0].paths))]
    if listed:
        write_record(out / RECORDS / _REMEMBERED, _FAILURES, listed)
        rows = (vars(failure) | {"image": str(failure.image)} for _, failure in listed)
        write_csv(out / FAILED, ("case", "image", "cause", "fix"), rows)
    else:
        discard(out / RECORDS / _REMEMBERED)
        discard(out / FAILED)
    return [failure for _, failure in listed]
