"""The training page: loss and validation curves."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from trustseg.report.charts import Axis, Chart, Line
from trustseg.report.rendering import known, number, write_page

_COLUMNS = ("step", "epoch", "minutes", "lr", "loss", "val_loss", "val_soft_dice")
NOTHING_LEARNED = 0.05  # of soft Dice
_DO_NOT_USE = "Don't use this model. Train for longer, and check that the masks fit their images."
_NO_VALIDATION = (
    "The study has no validation cases, so the model was chosen and scored on its own training cases. That says "
    "little about new images, and its expected Dice and novelty will be off. Give some cases the split 'val'."
)


def write_training(out: Path, history: Sequence[Mapping[str, float]], kept_step: int, held_out: bool = True) -> Path:
    """Write out/report.html. A row of `history` may lack its validation figures, or hold NaN for them.

    `held_out` is false where training cases stood in for validation cases.
    """
    rows = [{column: row.get(column, math.nan) for column in _COLUMNS} for row in history]
    values = {column: [row[column] for row in rows] for column in _COLUMNS}
    validated = [row for row in rows if known(row["val_soft_dice"])]
    scores = [row["val_soft_dice"] for row in validated]
    scored = "validation cases" if held_out else "training cases"
    cautions = [] if held_out else [_NO_VALIDATION]
    if failed := bool(scores) and max(scores) < NOTHING_LEARNED:
        cautions.insert(0, _DO_NOT_USE)

    def chart(axis: Axis, *lines: tuple[str, str, str]) -> Chart:
        drawn = [Line(label, values["step"], values[column], style, len(rows) < 30) for label, column, style in lines]
        steps = Axis("Training step", (0, max([*values["step"], kept_step, 5])))
        return Chart(drawn, steps, axis, mark=(kept_step, "kept"))

    return write_page(
        out,
        "training.html",
        rows=rows,
        kept_step=kept_step,
        kept=next((row for row in validated if row["step"] == kept_step), None),
        failed=failed,
        held_out=held_out,
        scored=scored,
        cautions=cautions,
        advice=f"Its soft Dice on {scored} never rose above {number(max(scores))}." if failed else _advice(scores),
        dice=chart(Axis("Soft Dice"), (scored.capitalize(), "val_soft_dice", "main")),
        loss=chart(
            Axis("Loss", least=0), ("Training batches", "loss", "second"), (scored.capitalize(), "val_loss", "main")
        ),
    )


def write_fold_training(
    out: Path, histories: Sequence[Sequence[Mapping[str, float]]], folds: int, dice: float, evaluation: Path | None
) -> Path:
    """Write out/report.html for a cross-validation, whose Dice out of fold and whose page are given.

    The first `folds` histories are the folds'. One more is that of a network that learned from all cases.
    """
    names = [f"Fold {index + 1}" if index < folds else "All cases: the model" for index in range(len(histories))]
    steps = Axis("Training step", (0, max(5, *(history[-1]["step"] for history in histories))))

    def chart(axis: Axis, column: str, networks: int) -> Chart:
        lines = []
        for index, history in enumerate(histories[:networks]):
            values = [row[column] for row in history]
            style = "second" if index < folds else "main"
            lines.append(Line(names[index], [row["step"] for row in history], values, style))
        return Chart(lines, steps, axis)

    return write_page(
        out,
        "training-folds.html",
        networks={name: history[-1] for name, history in zip(names, histories, strict=True)},
        folds=folds,
        score=dice,
        evaluation=evaluation and f"{evaluation.parent.name}/{evaluation.name}",
        cautions=[_DO_NOT_USE] if dice < NOTHING_LEARNED else [],
        dice=chart(Axis("Soft Dice"), "val_soft_dice", folds),
        loss=chart(Axis("Loss", least=0), "loss", len(histories)),
    )


def _advice(scores: Sequence[float]) -> str:
    if not scores:
        return "The model was not scored during training."
    if len(scores) < 4:
        return "There were too few rounds of scoring to tell whether more training would help."
    earlier = max(scores[: len(scores) * 2 // 3])
    if scores[-1] > earlier + 0.01:
        return "The score still rose in the last third of training, so training for longer may help."
    if scores[-1] < max(scores) - 0.02:
        return "The score fell after its peak, so more cases are likelier to help than more time."
    if max(scores) < scores[0] + 0.01:
        return "The score never rose after it was first measured."
    return "The learning rate falls as a run ends, so this curve can't show whether training for longer would help."
