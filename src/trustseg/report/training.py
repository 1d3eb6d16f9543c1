"""The training page: loss and validation curves."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from trustseg.report.charts import Axis, Chart, Line
from trustseg.report.page import known, write_page

_COLUMNS = ("step", "epoch", "minutes", "lr", "loss", "val_loss", "val_soft_dice")


def write_training(out: Path, history: Sequence[Mapping[str, float]], kept_step: int) -> Path:
    """Write out/report.html. A row of `history` may lack its validation figures, or hold NaN for them."""
    rows = [{column: row.get(column, math.nan) for column in _COLUMNS} for row in history]
    values = {column: [row[column] for row in rows] for column in _COLUMNS}
    validated = [row for row in rows if known(row["val_soft_dice"])]

    def chart(title: str, *lines: tuple[str, str, str]) -> Chart:
        drawn = [Line(label, values["step"], values[column], style, len(rows) < 30) for label, column, style in lines]
        steps = Axis("Training step", (0, max([*values["step"], kept_step, 5])))
        return Chart(drawn, steps, Axis(title), mark=(kept_step, "kept"))

    return write_page(
        out,
        "training.html",
        rows=rows,
        kept_step=kept_step,
        kept=next((row for row in validated if row["step"] == kept_step), None),
        advice=_advice([row["val_soft_dice"] for row in validated]),
        dice=chart("Soft Dice", ("Validation cases", "val_soft_dice", "main")),
        loss=chart("Loss", ("Training cases", "loss", "second"), ("Validation cases", "val_loss", "main")),
    )


def _advice(scores: Sequence[float]) -> str:
    if not scores:
        return "The model was not scored on validation cases during training."
    if len(scores) < 4:
        return "There were too few validation rounds to tell whether more training would help."
    earlier = max(scores[: len(scores) * 2 // 3])
    if scores[-1] > earlier + 0.01:
        return "The score still rose in the last third of training, so training for longer may help."
    if scores[-1] < max(scores) - 0.02:
        return "The score fell after its peak, so more cases are likelier to help than more time."
    return "The score had levelled off by the end of training."
