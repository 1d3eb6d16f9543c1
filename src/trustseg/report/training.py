"""The training page: loss and validation curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path


def write_training(out: Path, history: Sequence[Mapping[str, float]], kept_step: int) -> Path:
    raise NotImplementedError
