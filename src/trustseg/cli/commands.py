"""The commands. All but demo and review call the public function of their name, and print the result."""

import gc
import importlib
import os
import signal
import sys
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import trustseg
from trustseg import InputError, __version__
from trustseg.cli import options as o
from trustseg.cli import results
from trustseg.cli.terminal import BAD_INPUT, say, session
from trustseg.runtime.memory import without_collecting
from trustseg.study.problems import count
from trustseg.workflows.next_steps import command_line, suggest_training, unused_name

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def command(interrupted: str = "Stopped.") -> Callable[[Callable[..., None]], None]:
    """Register a command, to run within a terminal `session`. `interrupted` is what it says after Ctrl+C."""

    def register(function: Callable[..., None]) -> None:
        app.command(cls=o.ListsIgnoredValues)(o.with_groups(session(interrupted)(function)))

    return register


@app.callback(invoke_without_command=True)
def start(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """Segmentation that knows when to ask for a second opinion."""
    if version:
        say(f"trustseg {__version__}")
        raise typer.Exit


@command()
def demo(out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to write to.")] = None) -> None:
    """Run the whole job on generated images with simulated raters, offline."""
    from trustseg.cli.demo import run_demo

    run_demo(out)


@command()
def check(
    data: o.Data = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also audit the raters, and write it here.")] = None,
    config: o.Config = None,
    *,
    reading: o.Reading,
) -> None:
    """Find every problem in a study, and measure how well its raters agree."""
    result = trustseg.check(data, out, config=config, **reading)
    results.show_check(result)
    if result.ok and result.inspection.study.split("train"):
        suggest_training(data, result.inspection.study, config, reading)
    raise typer.Exit(0 if result.ok else BAD_INPUT)


@command("Stopped. Add --resume to go on from the last checkpoint.")
def train(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model folder to make.")],
    data: Annotated[
        list[Path] | None,
        typer.Argument(metavar="DATA...", help="A study, or several: such as the old one and a review's corrections."),
    ] = None,
    start: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Go on from this model's weights.")
    ] = None,
    minutes: o.Minutes = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Train for this many passes over the data.")] = None,
    method: Annotated[str | None, typer.Option(metavar="NAME", help="tms, or a rival such as ensemble.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="paper-riga or paper-lidc.")] = None,
    config: o.Config = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For weights and batches. Splits don't change.")] = None,
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="Cross-validate, so that every case backs the promises.")
    ] = None,
    ship: Annotated[
        str | None, typer.Option(metavar="one|folds", help="One more network (default), or the folds together.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last checkpoint in MODEL.")] = False,
    device: o.Device = None,
    *,
    reading: o.Reading,
) -> None:
    """Check a study, plan a model for it, train it and calibrate it."""
    with without_collecting():
        importlib.import_module("trustseg.workflows.train")
    gc.freeze()  # or every later collection would go through all of torch again

    options: dict[str, Any] = {"minutes": minutes, "epochs": epochs, "method": method, "preset": preset}
    options |= {"config": config, "seed": seed, "folds": folds, "ship": ship, "start": start, "resume": resume}
    trustseg.train(data, out, device=device, **options, **reading)


@command()
def predict(
    model: o.ModelFolder,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Files, folders or a manifest.")],
    out: o.Out,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Only this split of a manifest.")] = None,
    predictions: o.Predictions = None,
    spot_checks: Annotated[
        int | None, typer.Option(metavar="N", help="About how many cases to draw at random for a check (a tenth).")
    ] = None,
    device: o.Device = None,
    *,
    predicting: o.Predicting,
    fill_gaps: o.FillGaps = False,
) -> None:
    """Write a mask and maps for each image, and a list of the cases to review."""
    options: dict[str, Any] = {"split": split, "predictions": predictions, "spot_checks": spot_checks}
    result = trustseg.predict(model, inputs, out, device=device, fill_gaps=fill_gaps, **options, **predicting)
    results.show_predictions(result)
    raise typer.Exit(BAD_INPUT if result.failures else 0)


@command()
def cohort(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that predict wrote.")],
    out: o.Out,
    join: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Add this CSV or Excel table's columns, by case or patient.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Compare the subsets of a joined column.")] = None,
) -> None:
    """Measure the final masks, and estimate each class's mean, corrected for the model's bias."""
    results.show_cohort(trustseg.cohort(folder, out, join=join, by=by))


@command()
def evaluate(
    model: o.ModelOrPredictions,
    out: o.Out,
    data: o.Data = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="train, val, test or all. By default test, or what is unseen.")
    ] = None,
    predictions: o.Predictions = None,
    reference: Annotated[
        str | None, typer.Option(metavar="RATER", help="Score against this rater alone, not against all of them.")
    ] = None,
    corruptions: o.Corruptions = False,
    device: o.Device = None,
    *,
    predicting: o.Predicting,
    reading: o.Reading,
) -> None:
    """Score a model, or another model's outputs, against raters. Masks are read as they were for training."""
    options: dict[str, Any] = {"split": split, "predictions": predictions, "reference": reference}
    options |= {"corruptions": corruptions, "device": device}
    results.show_evaluation(trustseg.evaluate(model, data, out, **options, **predicting, **reading))


@command()
def calibrate(
    model: o.ModelOrPredictions,
    out: Annotated[Path, typer.Option(metavar="MODEL2", help="The new model folder.")],
    data: o.Data = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Only this split. By default all but test.")] = None,
    predictions: o.Predictions = None,
    reader: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Take this model as the second reader, and train none.")
    ] = None,
    minutes: o.Minutes = None,
    device: o.Device = None,
    *,
    promising: o.Promising,
    reading: o.Reading,
) -> None:
    """Fit all trust anew on rated cases: for a new site, or for another model's outputs."""
    options: dict[str, Any] = {"split": split, "predictions": predictions, "minutes": minutes, "device": device}
    result = trustseg.calibrate(model, data, out, reader=reader, **options, **promising, **reading)
    results.show_calibration(result, out)


@command()
def fuse(
    out: o.Out,
    data: o.Data = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="majority, staple, mean, union or intersection.")
    ] = "majority",
    config: o.Config = None,
    *,
    reading: o.Reading,
) -> None:
    """Combine each case's masks into one, without a model."""
    results.show_fusion(trustseg.fuse(data, out, method=method, config=config, **reading))


@command()
def tune(
    model: o.ModelFolder,
    out: Annotated[Path, typer.Option(metavar="MODEL2", help="The new model folder.")],
    data: o.Data = None,
    reward: Annotated[
        str,
        typer.Option(metavar="calibration|ood", help="For honest confidence, or to flag what is out of distribution."),
    ] = "calibration",
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="scale (for calibration), branch (for ood), direct, fisher, uniform or coded."
        ),
    ] = None,
    minutes: o.Minutes = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Tune for this many steps.")] = None,
    kl_weight: Annotated[float | None, typer.Option(metavar="X", help="How firmly to hold to the old model.")] = None,
    learning_rate: Annotated[float | None, typer.Option(metavar="X", help="The size of the steps.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For batches and draws.")] = None,
    device: o.Device = None,
    *,
    reading: o.Reading,
) -> None:
    """Tune a model's uncertainty by reward, into a new model. No test case is used."""
    options: dict[str, Any] = {"reward": reward, "recipe": recipe, "minutes": minutes, "steps": steps, "seed": seed}
    options |= {"kl_weight": kl_weight, "learning_rate": learning_rate, "device": device}
    trustseg.tune(model, data, out, **options, **reading)


@command("Stopped. Run the same command to go on.")
def compare(
    out: o.Out,
    data: o.Data = None,
    methods: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="Rows to train: NAME, NAME:key=value or a config file.")
    ] = None,
    predictions: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="A row for another model's outputs. Repeat for several.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(metavar="N", help="For each run, or ensemble member.")] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the data, in place of time.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Train every row this many times.")] = 1,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The first seed. Splits don't change.")] = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Cross-validate by group, over all cases.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="test, or val for choosing settings.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="Settings for all rows, as in train.")] = None,
    config: o.Config = None,
    device: o.Device = None,
    *,
    reading: o.Reading,
) -> None:
    """Score methods trained with equal budgets, and other models' outputs. Run it again to go on, or to add more."""
    options: dict[str, Any] = {"minutes": minutes, "epochs": epochs, "seeds": seeds, "seed": seed, "folds": folds}
    options |= {"split": split, "preset": preset, "config": config, "device": device}
    result = trustseg.compare(data, out, methods=methods, predictions=predictions, **options, **reading)
    results.show_comparison(result.rows, result.report)
    if not any(row["seeds"] for row in result.rows):
        raise InputError("Every run failed.", "See the causes above, and compare with other settings.")


@command()
def export(model: o.ModelFolder, out: o.Out) -> None:
    """Write a model as ONNX, to predict where torch is not installed."""
    summary = trustseg.export(model, out).summary
    say(summary, f"The commands predict, evaluate and calibrate take {out} in place of the model.")


@command("Stopped. Every edit is kept, and the next review writes the masks that are still due.")
def review(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that predict wrote.")],
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="By default the last one, or any that is free.")
    ] = None,
    reviewer: Annotated[str | None, typer.Option(metavar="NAME", help="By default your login name.")] = None,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser.")] = True,
) -> None:
    """Go through predicted cases in a browser: decide on each, and correct its mask."""
    from trustseg.workflows.review import serve_review
    from trustseg.worklist.records import MANIFEST

    with serve_review(folder, port=port, reviewer=reviewer) as server:
        worklist = server.reviews.worklist
        cases = count(len(worklist.cases()), "case")
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            say(f"Reviewing {cases} as {server.reviewer} at {server.address}")
            say("Everything is saved as you go. Press Ctrl+C to stop.")
            if browser and _has_screen():
                webbrowser.open(server.address)
            server.wait()
        signal.signal(signal.SIGTERM, before)
    server.reviews.warn_of_unfinished()
    if worklist.decisions.exists():
        say(f"The decisions are in {folder / worklist.decisions.name}.")
    if (worklist.corrections / MANIFEST).exists():
        say("The corrected and accepted masks are a study, which train can learn from. To check it first, run:")
        say(command_line("check", folder / worklist.corrections.name / MANIFEST))
    say("For the final table and the means, run:", command_line("cohort", folder, "--out", unused_name("results")))


def _has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
