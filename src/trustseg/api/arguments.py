"""Converting a Python caller's arguments to what the workflows take. A wrong type raises InputError."""

import functools
import inspect
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import NoneType
from typing import Any, ParamSpec, TypeVar, get_args

import numpy as np

from trustseg.errors import InputError
from trustseg.io.held import described
from trustseg.io.names import PathLike
from trustseg.plan.config import check_config, data_options
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.torch_state import own_torch_state
from trustseg.study.options import DataOptions

P = ParamSpec("P")
R = TypeVar("R")

Paths = PathLike | Iterable[PathLike]
Config = PathLike | Mapping[str, Any] | None
Ignore = int | str | Sequence[int | str] | None
Labels = str | Mapping[str, Any] | None

_PLAIN: dict[type, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    NoneType: (NoneType, "None"),
}


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Wrap a function to check its number, text and bool options against their annotations, and unwrap NumPy's.

    A lack of memory that the function doesn't explain itself, as in loading a model, raises InputError too.
    """
    kinds = {name: get_args(kind) or (kind,) for name, kind in inspect.get_annotations(function).items()}
    plain = {name: types for name, types in kinds.items() if all(kind in _PLAIN for kind in types)}

    @functools.wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> R:
        for name in plain.keys() & options.keys():
            if not any(isinstance(value := options[name], _PLAIN[kind][0]) for kind in plain[name]):
                taken = " or ".join(_PLAIN[kind][1] for kind in plain[name] if kind is not NoneType)
                raise InputError(f"{name} can't be {value!r}.", f"Give {taken}.")
            options[name] = value.item() if isinstance(value, np.generic) else value
        with memory_explained(f"trustseg {function.__name__}", "Use a machine with more memory."), own_torch_state():
            return function(*arguments, **options)

    return run


def as_path(value: Any, name: str, fix: str = "Give the path of a folder.") -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} is {described(value)}.", fix)
    return Path(value).expanduser()


def as_paths(values: Any, name: str, fix: str) -> list[Path]:
    if isinstance(values, str | os.PathLike) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        return [as_path(values, name, fix)]
    return [as_path(value, f"An entry of {name}", fix) for value in values]


def as_places(predictions: Paths | None) -> list[Path]:
    fix = "Give a folder of another model's outputs, a pattern with {case}, or a list of those."
    return [] if predictions is None else as_paths(predictions, "predictions", fix)


def as_model(model: Any, *following: object, functions: bool = False) -> Any:
    """Return a Model as it is, and a function too if `functions` are allowed. Anything else must be a folder.

    `following` are the arguments after it, with which it may have been swapped.
    """
    from trustseg.inference.model import Model
    from trustseg.store.description import is_model

    if isinstance(model, Model) or (functions and callable(model)):
        return model
    more = (
        "Another model may be a folder of its outputs, or a function from an image to probabilities."
        if functions
        else "To make one of a function, call trustseg.calibrate."
    )
    path = as_path(model, "The model", f"Give a trustseg Model, or the path of its folder. {more}")
    if "{case}" in str(path) or is_model(path):
        return path
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Check the path, and put quotes round one that has spaces.")
    for other in following:
        if isinstance(other, str | os.PathLike) and is_model(Path(other)):
            raise InputError(f"{other} is the model, but it comes after {path}.", "Give the model first.")
    if path.is_file() and is_model(path.parent):
        raise InputError(f"{path} is a file.", f"Give the model's whole folder: {path.parent}")
    return path


def as_config(config: Config) -> Path | Mapping[str, Any] | None:
    if config is None or isinstance(config, Mapping):
        return config
    return as_path(config, "config", "Give the path of a file of settings, or a dict of them by section.")


def options_from(config: Config, reading: Mapping[str, Any]) -> DataOptions:
    if isinstance(given := as_config(config), Mapping):
        return data_options(None, {**check_config(given, "config").get("data", {}), **reading})
    return data_options(given, reading)
