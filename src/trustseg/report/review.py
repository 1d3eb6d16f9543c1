"""The review page: a worklist and a viewer."""

from collections.abc import Sequence
from pathlib import Path

from trustseg.report.views import CaseView, ReviewRow


class ReviewPages:
    def __init__(self, out: Path) -> None:
        self._out = out

    def add(self, view: CaseView) -> None:
        raise NotImplementedError

    def finish(
        self, rows: Sequence[ReviewRow], promises: Sequence[str], failures: Sequence[tuple[str, str]], model: str
    ) -> Path:
        raise NotImplementedError
