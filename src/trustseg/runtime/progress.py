"""How long jobs tell whoever is watching how far they are."""

from collections.abc import Callable

# (stage, share done from 0 to 1, detail)
Progress = Callable[[str, float, str], None]


def silent(stage: str, share: float, detail: str) -> None:
    """Nobody is watching."""


def counting(progress: Progress, stage: str) -> Callable[[int, int], None]:
    """For a stage that counts (done, total)."""
    return lambda done, total: progress(stage, done / max(total, 1), f"{done:,} of {total:,}")
