"""The evaluation page: a verdict, then the evidence for it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trustseg.report.views import CaseView


def write_evaluation(
    out: Path, summary: Any, worst: Sequence[CaseView], card: Mapping[str, Mapping[str, str]], limits: Sequence[str]
) -> Path:
    raise NotImplementedError
