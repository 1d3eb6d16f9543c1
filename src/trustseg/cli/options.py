"""Arguments that several commands share.

A parameter of the type `Reading`, `Predicting` or `Promising` stands for a group of flags, and gets those given.
"""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict, get_args, get_type_hints, is_typeddict

import typer
from typer.core import TyperCommand

_READING, _PREDICTING = "Reading the data", "Predicting"


def _option(text: str, metavar: str, panel: str | None = None, parser: Callable[[str], Any] | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=False, parser=parser)


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


Data = Annotated[
    Path | None,
    typer.Argument(metavar="DATA", help="A manifest, a folder in a known layout, or an annotation export."),
]
ModelFolder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A folder that train, calibrate, tune or export wrote.")
]
ModelOrPredictions = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="A model, an export or a checker; or a folder of another model's outputs."),
]
Out = Annotated[Path, _option("The folder to write to.", "DIR")]
Config = Annotated[Path | None, _option("Any part of a plan, as YAML, JSON or TOML.", "FILE")]
Minutes = Annotated[float | None, _option("Finish the whole command in this time.", "N")]
Device = Annotated[str | None, _option("cpu, cuda, cuda:1 or mps. By default the best one present.", "NAME")]
FillGaps = Annotated[
    bool, typer.Option("--fill-gaps", help="Resample DICOM series with uneven slices.", rich_help_panel=_READING)
]
Corruptions = Annotated[bool, typer.Option("--corruptions", help="Also corrupt each image, to measure PR and BR.")]
Predictions = Annotated[
    list[str] | None, _option("Another model's outputs: a folder, or a pattern with {case}. Repeat for several.", "DIR")
]


class Reading(TypedDict, total=False):
    images: Annotated[str | None, _option("In place of DATA, such as 'scans/{group}/{case}.png'.", "PATTERN", _READING)]
    masks: Annotated[str | None, _option("With --images, such as 'outlines/{rater}/{case}.png'.", "PATTERN", _READING)]
    raters: Annotated[
        str | None,
        _option("anonymous if a rater's name is not the same person in every case.", "named|anonymous", _READING),
    ]
    ignore: Annotated[list[str] | None, _option("Mask values that take no part.", "VALUE ...", _READING)]
    labels: Annotated[
        str | None, _option("Such as 'liver=1, tumour=2+3' or 'disc: 128+255; cup: 255'.", "MAP", _READING)
    ]
    threshold: Annotated[float | None, _option("Where to cut blurred masks; 0.5 is half-way.", "LEVEL", _READING)]
    fill_gaps: FillGaps


class _Passes(TypedDict, total=False):
    fusion: Annotated[
        str | None, _option("pooled, weighted, averaging, constraint, cumulative or discounted.", "NAME", _PREDICTING)
    ]
    flips: Annotated[bool, typer.Option("--flips", help="Average over mirrored passes.", rich_help_panel=_PREDICTING)]


class Promising(TypedDict, total=False):
    max_miss: Annotated[
        float | None,
        _option(
            "The share of raters' marks that the outer outline, or the list of lesions, may miss (0.1).",
            "SHARE",
            _PREDICTING,
        ),
    ]
    min_dice: Annotated[
        str | None,
        _option(
            "The Dice below which a case is poor (0.8), or a left-out rater's.",
            "DICE|raters",
            _PREDICTING,
            parser=_number_or_text,
        ),
    ]
    max_poor: Annotated[
        float | None, _option("The share of all cases that may be accepted though poor (0.05).", "SHARE", _PREDICTING)
    ]
    measure: Annotated[
        str | None,
        _option(
            "The Dice to estimate and promise: the weakest class's, the mask's, or soft.",
            "class|mask|soft",
            _PREDICTING,
        ),
    ]


class Predicting(_Passes, Promising):
    pass


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command for Typer, replacing each parameter that stands for a group of flags by those flags."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        if not is_typeddict(parameter.annotation):
            parameters.append(parameter)
            continue
        groups[name] = get_type_hints(parameter.annotation, include_extras=True)
        for flag, kind in groups[name].items():
            default = False if get_args(kind)[0] is bool else None
            parameters.append(parameter.replace(name=flag, annotation=kind, default=default))

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, flags in groups.items():
            values = {flag: given.pop(flag) for flag in flags}
            given[name] = {flag: value for flag, value in values.items() if value is not None and value is not False}
        command(**given)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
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
