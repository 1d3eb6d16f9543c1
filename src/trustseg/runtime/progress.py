"""The callback by which long jobs report their progress."""

from collections.abc import Callable

# (stage, share done from 0 to 1, detail)
Progress = Callable[[str, float, str], None]


def silent(stage: str, share: float, detail: str) -> None:
    """Ignore a report of progress."""


def counting(progress: Progress, stage: str) -> Callable[[int, int], None]:
    """Adapt `progress` for a stage that reports (done, total)."""
    return lambda done, total: progress(stage, done / max(total, 1), f"{done:,} of {total:,}")
