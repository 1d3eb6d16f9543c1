"""The settings of a training, gathered from a preset, a config and the options."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.io.names import PathLike
from trustseg.methods import method_class
from trustseg.plan.config import check_config, combine, read_config
from trustseg.plan.presets import Config, preset_config


def gather_config(
    preset: str | None,
    config: PathLike | Mapping[str, Any] | None,
    reading: Mapping[str, Any],
    method: str | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    folds: int | None = None,
    ship: str | None = None,
) -> Config:
    """Options win over the config, and that over the preset."""
    if minutes is not None and epochs is not None:
        raise InputError("Both --minutes and --epochs are given.", "Give one of them.")
    sections = {
        "data": reading,
        "method": {"name": method},
        "training": {"minutes": minutes, "epochs": epochs, "seed": seed, "folds": folds, "ship": ship},
    }
    options = {name: {k: v for k, v in values.items() if v is not None} for name, values in sections.items()}
    if isinstance(config, str | os.PathLike):
        configured = read_config(Path(config).expanduser())
    else:
        configured = check_config(config or {}, "config")
    settings = combine(preset_config(preset) if preset else {}, configured, check_config(options, "The options"))
    method_class(settings.get("method", {}).get("name", "tms"))
    return settings
