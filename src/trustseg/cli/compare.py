"""`trustseg compare`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from trustseg.cli import options as o
from trustseg.cli.terminal import BAD_INPUT, complain, say, session

_SHOWN = ("soft_dice", "dice", "ged", "aurc", "ece_near")


def compare(
    methods: Annotated[
        str, typer.Option(metavar="A,B,...", help="The rows. Each is NAME, NAME:key=value:key=value or a config file.")
    ],
    out: o.Out,
    data: o.Data = None,
    minutes: Annotated[float | None, typer.Option(metavar="N", help="For each run, or ensemble member.")] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the data, in place of time.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Train every row this many times.")] = 1,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The first seed. Splits don't change.")] = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Cross-validate by group, over all cases.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="test, or val for choosing settings.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="Settings for all rows, as in train.")] = None,
    config: o.Config = None,
    device: o.Device = None,
    images: o.Images = None,
    masks: o.Masks = None,
    raters: o.Raters = None,
    ignore: o.Ignore = None,
    labels: o.Labels = None,
    threshold: o.Threshold = None,
    fill_gaps: o.FillGaps = False,
) -> None:
    """Train and score several methods on one split with equal budgets. Run it again to go on, or to add more."""
    with session("Stopped. Run the same command to go on.") as progress:
        from trustseg.workflows.compare.run import compare as run

        rows = run(
            data,
            methods,
            out,
            minutes=minutes,
            epochs=epochs,
            seeds=seeds,
            seed=seed,
            folds=folds,
            split=split,
            config=config,
            preset=preset,
            reading=o.reading(images, masks, raters, ignore, labels, threshold, fill_gaps),
            device=device,
            progress=progress,
        )
        _show(rows, out)
    if not any(row["seeds"] for row in rows):
        complain("error", "Every run failed.\nSee the causes above, and compare with other settings.")
        raise typer.Exit(BAD_INPUT)


def _show(rows: Sequence[Mapping[str, Any]], out: Path) -> None:
    from trustseg.report.comparison.tables import TITLES

    width = max(len(row["method"]) for row in rows)
    say("", " " * width + "".join(f"{TITLES[key]:>11}" for key in _SHOWN) + f"  on {rows[0]['split']}")
    for row in rows:
        cells = "".join(f"{'–' if math.isnan(row[key]) else format(row[key], '.3f'):>11}" for key in _SHOWN)
        failed = f", {row['failed']} of {row['failed'] + row['seeds']} failed" if row["failed"] else ""
        say(f"{row['method']:<{width}}{cells}  {row['budget']}{failed}")
    say(f"Open {out / 'report.html'}. The tables are beside it, in results.csv, results.md and results.tex.")
