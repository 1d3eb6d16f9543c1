"""The commands."""

from pathlib import Path
from typing import Annotated

import typer

from trustseg import __version__, cli
from trustseg.cli import options as o
from trustseg.cli.compare import compare
from trustseg.cli.export import export
from trustseg.cli.next_steps import suggest_training, suggest_using
from trustseg.cli.terminal import BAD_INPUT, say, session
from trustseg.cli.tune import tune

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def start(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """Segmentation that knows when to ask for a second opinion."""
    if version:
        say(f"trustseg {__version__}")
        raise typer.Exit


@app.command()
def demo(out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to write to.")] = None) -> None:
    """Run the whole job on generated images with simulated raters, offline."""
    with session() as progress:
        from trustseg.cli.demo import run_demo

        run_demo(out, progress)


@app.command(cls=o.ListsIgnoredValues)
def check(
    data: o.Data = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also audit the raters, and write it here.")] = None,
    config: o.Config = None,
    images: o.Images = None,
    masks: o.Masks = None,
    raters: o.Raters = None,
    ignore: o.Ignore = None,
    labels: o.Labels = None,
    threshold: o.Threshold = None,
    fill_gaps: o.FillGaps = False,
) -> None:
    """Find every problem in a study, and measure how well its raters agree."""
    with session() as progress:
        from trustseg.cli.results import show_check
        from trustseg.plan.config import data_options
        from trustseg.runtime.progress import counting
        from trustseg.workflows.check import check as run

        reading = o.reading(images, masks, raters, ignore, labels, threshold, fill_gaps)
        result = run(data, data_options(config, reading), out, counting(progress, "Checking"))
        show_check(result)
        if not result.inspection.errors and result.inspection.study.split("train"):
            suggest_training(data, config, reading)
    raise typer.Exit(BAD_INPUT if result.inspection.errors else 0)


@app.command(cls=o.ListsIgnoredValues)
def train(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model folder to make.")],
    data: o.Data = None,
    minutes: o.Minutes = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Train for this many passes over the data.")] = None,
    method: Annotated[str | None, typer.Option(metavar="NAME", help="tms, or a rival such as ensemble.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="paper-riga or paper-lidc.")] = None,
    config: o.Config = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For weights and batches. Splits don't change.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last checkpoint in MODEL.")] = False,
    device: o.Device = None,
    images: o.Images = None,
    masks: o.Masks = None,
    raters: o.Raters = None,
    ignore: o.Ignore = None,
    labels: o.Labels = None,
    threshold: o.Threshold = None,
    fill_gaps: o.FillGaps = False,
) -> None:
    """Check a study, plan a model for it, train it and calibrate it."""
    with session("Stopped. Add --resume to go on from the last checkpoint.") as progress:
        from trustseg.workflows.train import gather_settings, train_with

        reading = o.reading(images, masks, raters, ignore, labels, threshold, fill_gaps)
        settings = gather_settings(preset, config, reading, method, minutes, epochs, seed)
        trained = train_with(data, out, settings, resume=resume, device=device, started=cli.STARTED, progress=progress)
        say(f"The model is in {out}, and its training curves in {trained.report}.")
        if trained.study:
            suggest_using(out, data, trained.study, {})


@app.command()
def predict(
    model: o.ModelFolder,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Files, folders or a manifest.")],
    out: o.Out,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Only this split of a manifest.")] = None,
    device: o.Device = None,
    fusion: o.Fusion = None,
    flips: o.Flips = False,
    max_miss: o.MaxMiss = None,
    min_dice: o.MinDice = None,
    fill_gaps: o.FillGaps = False,
) -> None:
    """Write a mask and maps for each image, and a list of the cases to review."""
    with session() as progress:
        from trustseg.cli.results import show_predictions
        from trustseg.trust.settings import Request
        from trustseg.workflows.predict.run import predict as run

        request = Request(fusion, flips, max_miss, min_dice)
        result = run(model, inputs, out, request, split=split, fill_gaps=fill_gaps, device=device, progress=progress)
        show_predictions(result)
    raise typer.Exit(BAD_INPUT if result.failures else 0)


@app.command(cls=o.ListsIgnoredValues)
def evaluate(
    model: o.ModelFolder,
    out: o.Out,
    data: o.Data = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="train, val, test or all. By default test, or what is unseen.")
    ] = None,
    corruptions: o.Corruptions = False,
    device: o.Device = None,
    fusion: o.Fusion = None,
    flips: o.Flips = False,
    max_miss: o.MaxMiss = None,
    min_dice: o.MinDice = None,
    images: o.Images = None,
    masks: o.Masks = None,
    raters: o.Raters = None,
    ignore: o.Ignore = None,
    labels: o.Labels = None,
    threshold: o.Threshold = None,
    fill_gaps: o.FillGaps = False,
) -> None:
    """Score a model against raters. Masks are read as they were for training."""
    with session() as progress:
        from trustseg.cli.results import show_evaluation
        from trustseg.trust.settings import Request
        from trustseg.workflows.evaluate.run import evaluate as run

        reading = o.reading(images, masks, raters, ignore, labels, threshold, fill_gaps)
        request = Request(fusion, flips, max_miss, min_dice)
        result = run(
            model, data, reading, out, request, split=split, corruptions=corruptions, device=device, progress=progress
        )
        show_evaluation(result)


@app.command(cls=o.ListsIgnoredValues)
def fuse(
    out: o.Out,
    data: o.Data = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="majority, staple, mean, union or intersection.")
    ] = "majority",
    config: o.Config = None,
    images: o.Images = None,
    masks: o.Masks = None,
    raters: o.Raters = None,
    ignore: o.Ignore = None,
    labels: o.Labels = None,
    threshold: o.Threshold = None,
    fill_gaps: o.FillGaps = False,
) -> None:
    """Combine each case's masks into one, without a model."""
    with session() as progress:
        from trustseg.cli.results import show_fusion
        from trustseg.plan.config import data_options
        from trustseg.runtime.progress import counting
        from trustseg.workflows.fuse import fuse as run

        options = data_options(config, o.reading(images, masks, raters, ignore, labels, threshold, fill_gaps))
        show_fusion(run(data, options, method, out, counting(progress, "Fusing")))


app.command(cls=o.ListsIgnoredValues)(tune)
app.command(cls=o.ListsIgnoredValues)(compare)
app.command()(export)
