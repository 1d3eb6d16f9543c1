"""The tune command."""

from pathlib import Path
from typing import Annotated

import typer

from trustseg import cli
from trustseg.cli import options as o
from trustseg.cli.next_steps import suggest_using
from trustseg.cli.terminal import say, session


def tune(
    model: o.ModelFolder,
    out: Annotated[Path, typer.Option(metavar="MODEL2", help="The new model folder.")],
    data: o.Data = None,
    reward: Annotated[
        str,
        typer.Option(metavar="calibration|ood", help="For honest confidence, or for doubt where images are corrupted."),
    ] = "calibration",
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="direct, branch (the default for ood), fisher, uniform or coded.")
    ] = None,
    minutes: o.Minutes = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Tune for this many steps.")] = None,
    kl_weight: Annotated[float | None, typer.Option(metavar="X", help="How firmly to hold to the old model.")] = None,
    learning_rate: Annotated[float | None, typer.Option(metavar="X", help="The size of the steps.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For batches and draws.")] = None,
    device: o.Device = None,
    images: o.Images = None,
    masks: o.Masks = None,
    raters: o.Raters = None,
    ignore: o.Ignore = None,
    labels: o.Labels = None,
    threshold: o.Threshold = None,
    fill_gaps: o.FillGaps = False,
) -> None:
    """Tune a model's uncertainty by reward, into a new model. No test case is used."""
    with session() as progress:
        from trustseg.workflows.tune import tune_with

        reading = o.reading(images, masks, raters, ignore, labels, threshold, fill_gaps)
        settings = {"reward": reward, "recipe": recipe, "minutes": minutes, "steps": steps, "seed": seed}
        settings |= {"kl_weight": kl_weight, "learning_rate": learning_rate}
        tuned = tune_with(model, data, reading, out, settings, device=device, started=cli.STARTED, progress=progress)
        say(f"The new model is in {out}, and its curves in {tuned.report}.")
        if tuned.study:
            suggest_using(out, data, tuned.study, reading, "--corruptions")
