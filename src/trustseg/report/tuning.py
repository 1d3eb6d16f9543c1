"""The tuning page: before and after, and the curves of reward and Dice."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from trustseg.report.charts import Axis, Chart, Line
from trustseg.report.page import number, write_page

Row = Mapping[str, float]

# Each score's name, and what it means.
_SCORES = {
    "reward": ("Reward", "What tuning raises"),
    "dice": ("Dice", "Overlap with the raters' majority"),
    "ece_top": ("ECE", "The gap between confidence and being right; lower is better"),
    "mi": ("MI", "How much confidence tells of being right"),
    "pr": ("PR", "How many times the epistemic map grows when an image is spoiled"),
    "br": ("BR", "The share of that map that lies in a spoiled box"),
}


def changes(before: Row, after: Row) -> str:
    shown = [(label, before[key], after.get(key)) for key, (label, _) in _SCORES.items() if key in before]
    return ", ".join(f"{label} {number(first, 3)} to {number(second, 3)}" for label, first, second in shown)


def write_tuning(out: Path, history: Sequence[Row], kept: Row, reward: str, tolerance: float) -> Path:
    """Write out/report.html. The first row of `history` is the model before tuning."""
    steps, before = [row["step"] for row in history], history[0]

    def chart(key: str, *others: Line) -> Chart:
        line = Line("Held-out cases", steps, [row.get(key, math.nan) for row in history], dots=True)
        across = Axis("Tuning step", (0, max(*steps, 5)))
        return Chart([line, *others], across, Axis(_SCORES[key][0]), mark=(kept["step"], "kept"))

    limit = Line("Lowest allowed", [0, steps[-1]], [before["dice"] - tolerance] * 2, "baseline")
    return write_page(
        out,
        "tuning.html",
        goal="calibration" if reward == "calibration" else "spoiled images",
        kept_step=kept["step"],
        share=kept.get("share"),
        last_step=steps[-1],
        scores=[(*texts, before[key], kept[key]) for key, texts in _SCORES.items() if key in before],
        flat=before.get("br_flat"),
        reward=chart("reward"),
        dice=chart("dice", limit),
    )
