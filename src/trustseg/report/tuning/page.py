"""The tuning page: before and after, and the curves of reward and Dice."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trustseg.report.charts import Axis, Chart, Line
from trustseg.report.glossary import TERMS
from trustseg.report.rendering import number, write_page
from trustseg.study.problems import count

Row = Mapping[str, float]

LEAST_GAIN = 0.01  # rewards are logarithms, so this is about 1%
FEW_STEPS = 50  # half of the shortest recipe
_LABELS = {"reward": "Reward", "dice": "Dice", "ece_top": "ECE", "mi": "MI", "pr": "PR", "br": "BR"}


def changes(before: Row, after: Row) -> str:
    shown = [(label, before[key], after.get(key)) for key, label in _LABELS.items() if key in before]
    return ", ".join(f"{label} {number(first, 3)} to {number(second, 3)}" for label, first, second in shown)


def cautions(history: Sequence[Row], kept: Row, minutes: float | None) -> list[str]:
    """Return the cautions about a tuning run's result. `minutes` is its time limit, if it had one."""
    found, steps = [], int(history[-1]["step"])
    if minutes and steps < FEW_STEPS:
        found.append(
            f"Time ran out after {count(steps, 'step')}, too few to show what tuning can do. Give it more --minutes."
        )
    if kept["step"] and not gained(history, kept):
        found.append(f"The reward rose by less than {LEAST_GAIN:g}, which is too little to tell the two models apart.")
    return found


def gained(history: Sequence[Row], kept: Row) -> bool:
    return kept["reward"] - history[0]["reward"] >= LEAST_GAIN


def write_tuning(
    out: Path,
    history: Sequence[Row],
    kept: Row,
    reward: str,
    tolerance: float,
    minutes: float | None = None,
    held_out: bool = True,
    confirmation: Mapping[str, Any] | None = None,
) -> Path:
    """Write out/report.html. The first row of `history` is the model before tuning.

    `held_out` is false where training cases stood in for validation cases. `confirmation` has the fields of a
    `tuning.confirmation.Confirmation`. With one, `history` is of the cases that were tuned on.
    """
    judged = "cases tuned on" if confirmation else "held-out cases" if held_out else "training cases"
    unjudged = [] if held_out else ["The study has no validation cases, so tuning was judged on the cases it tuned on."]
    steps, before = [row["step"] for row in history], history[0]

    def chart(key: str, *others: Line) -> Chart:
        line = Line(judged.capitalize(), steps, [row.get(key, math.nan) for row in history], dots=True)
        across = Axis("Tuning step", (0, max(*steps, 5)))
        return Chart([line, *others], across, Axis(_LABELS[key]), mark=(kept["step"], "kept"))

    old, new = (confirmation["before"], confirmation["after"]) if confirmation else (before, kept)
    limit = Line("Lowest allowed", [0, steps[-1]], [before["dice"] - tolerance] * 2, "baseline")
    return write_page(
        out,
        "tuning.html",
        goal="calibration" if reward == "calibration" else "corrupted images",
        judged=judged,
        confirmation=confirmation,
        held_out=held_out,
        gained=gained(history, kept),
        minutes=minutes,
        cautions=[*cautions(history, kept, minutes), *unjudged],
        kept_step=kept["step"],
        share=kept.get("share"),
        last_step=steps[-1],
        scores=[(label, TERMS[key].meaning, old[key], new[key]) for key, label in _LABELS.items() if key in old],
        flat=before.get("br_flat"),
        reward=chart("reward"),
        dice=chart("dice", limit),
    )
