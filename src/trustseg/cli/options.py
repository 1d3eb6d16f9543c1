"""Arguments that several commands share.

A parameter of the type `Reading`, `Predicting` or `Promising` stands for a group of flags, and gets them as one value.
"""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

_READING, _PREDICTING = "Reading the data", "Predicting"


def _option(text: str, metavar: str, panel: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


Data = Annotated[
    Path | None,
    typer.Argument(metavar="DATA", help="A manifest, a folder in a known layout, or an annotation export."),
]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that train wrote.")]
ModelOrPredictions = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="A model, an export or a checker; or a folder of another model's outputs."),
]
Out = Annotated[Path, _option("The folder to write to.", "DIR")]
Config = Annotated[Path | None, _option("Any part of a plan, as YAML, JSON or TOML.", "FILE")]
Minutes = Annotated[float | None, _option("Finish the whole command in this time.", "N")]
Device = Annotated[str | None, _option("cpu, cuda, cuda:1 or mps. By default the best one present.", "NAME")]

Images = Annotated[str | None, _option("In place of DATA, such as 'scans/{group}/{case}.png'.", "PATTERN", _READING)]
Masks = Annotated[str | None, _option("With --images, such as 'outlines/{rater}/{case}.png'.", "PATTERN", _READING)]
Raters = Annotated[
    str | None,
    _option("anonymous if a rater's name is not the same person in every case.", "named|anonymous", _READING),
]
Ignore = Annotated[list[str] | None, _option("Mask values that take no part.", "VALUE ...", _READING)]
Labels = Annotated[str | None, _option("Such as 'liver=1, tumour=2+3' or 'disc: 128+255; cup: 255'.", "MAP", _READING)]
Threshold = Annotated[float | None, _option("Where to cut blurred masks; 0.5 is half-way.", "LEVEL", _READING)]
FillGaps = Annotated[
    bool, typer.Option("--fill-gaps", help="Resample DICOM series with uneven slices.", rich_help_panel=_READING)
]

Fusion = Annotated[
    str | None, _option("pooled, weighted, averaging, constraint, cumulative or discounted.", "NAME", _PREDICTING)
]
Flips = Annotated[bool, typer.Option("--flips", help="Average over mirrored passes.", rich_help_panel=_PREDICTING)]
Corruptions = Annotated[bool, typer.Option("--corruptions", help="Also corrupt each image, to measure PR and BR.")]
MaxMiss = Annotated[
    float | None,
    _option(
        "The share of raters' marks that the outer outline, or the list of lesions, may miss (0.1).",
        "SHARE",
        _PREDICTING,
    ),
]
MinDice = Annotated[
    str | None,
    _option("The Dice below which a case is poor (0.8), or a left-out rater's.", "DICE|raters", _PREDICTING),
]
MaxPoor = Annotated[
    float | None, _option("The share of all cases that may be accepted though poor (0.05).", "SHARE", _PREDICTING)
]
Measure = Annotated[
    str | None,
    _option(
        "The Dice to estimate and promise: the weakest class's, the mask's, or soft.", "class|mask|soft", _PREDICTING
    ),
]
Predictions = Annotated[
    list[str] | None, _option("Another model's outputs: a folder, or a pattern with {case}. Repeat for several.", "DIR")
]


def _reading(
    images: Images = None,
    masks: Masks = None,
    raters: Raters = None,
    ignore: Ignore = None,
    labels: Labels = None,
    threshold: Threshold = None,
    fill_gaps: FillGaps = False,
) -> dict[str, Any]:
    """Return the options for reading data, without those that were not given."""
    given = {"images": images, "masks": masks, "raters": raters, "ignore": ignore or None, "labels": labels}
    given_too = {"threshold": threshold, "fill_gaps": fill_gaps or None}
    return {name: value for name, value in (given | given_too).items() if value is not None}


def _promising(
    max_miss: MaxMiss = None, min_dice: MinDice = None, max_poor: MaxPoor = None, measure: Measure = None
) -> dict[str, Any]:
    target: float | str | None = min_dice
    with suppress(TypeError, ValueError):
        target = float(min_dice)  # type: ignore[arg-type]
    return {"max_miss": max_miss, "min_dice": target, "max_poor": max_poor, "measure": measure}


def _predicting(
    fusion: Fusion = None,
    flips: Flips = False,
    max_miss: MaxMiss = None,
    min_dice: MinDice = None,
    max_poor: MaxPoor = None,
    measure: Measure = None,
) -> dict[str, Any]:
    return {"fusion": fusion, "flips": flips} | _promising(max_miss, min_dice, max_poor, measure)


Reading = Annotated[Mapping[str, Any], _reading]
Predicting = Annotated[Mapping[str, Any], _predicting]
Promising = Annotated[Mapping[str, Any], _promising]
_GROUPS: dict[Any, Callable[..., Any]] = {Reading: _reading, Predicting: _predicting, Promising: _promising}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command for Typer, replacing each parameter that stands for a group of flags by those flags."""
    declared = inspect.signature(command).parameters
    types = {name: parameter.annotation for name, parameter in declared.items()}
    groups = {name: gather for name in declared for kind, gather in _GROUPS.items() if types[name] is kind}
    flags = {name: inspect.signature(gather).parameters for name, gather in groups.items()}

    @functools.wraps(command)
    def run(**given: Any) -> None:
        gathered = {name: gather(**{flag: given.pop(flag) for flag in flags[name]}) for name, gather in groups.items()}
        command(**given, **gathered)

    spread = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name in declared
        for parameter in flags.get(name, {name: declared[name]}).values()
    ]
    vars(run)["__signature__"] = inspect.Signature(spread)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return run


class ListsIgnoredValues(TyperCommand):
    """Lets `--ignore 11 255` mean `--ignore 11 --ignore 255`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            if spread[-2:-1] == ["--ignore"] and re.fullmatch(r"-?\d+|#[0-9a-fA-F]{6}", argument):
                spread.append("--ignore")
            spread.append(argument)
        return super().parse_args(ctx, spread)
