"""Reading settings from a --config file, combining them, and writing a plan for editing."""

import difflib
import json
import logging
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from trustseg.errors import InputError
from trustseg.io.atomic import write_text
from trustseg.io.text import decode
from trustseg.plan.presets import Config
from trustseg.plan.schema import PLAN_FORMAT, Plan, without_patterns
from trustseg.study.options import DataOptions

Model = TypeVar("Model", bound=BaseModel)

log = logging.getLogger(__name__)

# Text pasted from a web page or a word processor brings these. Between two words, a space may be part of a file's name.
_PASTED_SPACES = re.compile(r"(?<!\w){0}+|{0}+(?!\w)".format("[\u00a0\u2000-\u200a\u202f\u205f\u3000]"))
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u202a\u202c\u2060]")
_HEADER = """\
# The settings of this training run. Editing this file doesn't change the trained model.
# To train with changes, copy it, keep the lines you want fixed, and pass it as --config.
"""


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, and reads 010 as ten where YAML 1.1 would read eight."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _without_repeats([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"'{repeated[0]}' is given twice")
    return dict(pairs)


def _parse(path: Path) -> Any:
    text, note = decode(path.read_bytes(), path)
    if note:
        log.warning("%s", note)
    text = _PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), _INVISIBLE.sub("", text))
    if path.suffix.lower() == ".toml":
        return tomllib.loads(text)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError:
        return yaml.load(text.expandtabs(2), _Loader)


def read_config(path: Path) -> Config:
    """Settings from a YAML, JSON or TOML file that holds any part of a plan."""
    try:
        config = _parse(path)
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}.", "Check the path given as --config.") from error
    except InputError:
        raise
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not valid YAML, JSON or TOML: {error}", "Correct the file.") from error
    return check_config({} if config is None else config, str(path))


def check_config(config: Any, source: str) -> Config:
    """Check each setting's name and value on its own, so that a typo is reported before any image is read."""
    if not isinstance(config, Mapping):
        raise InputError(f"{source} doesn't hold settings.", "Use the layout of a model folder's plan.yaml.")
    if config.get("format", PLAN_FORMAT) not in (PLAN_FORMAT, str(PLAN_FORMAT)):
        raise InputError(f"{source} is a plan of format {config['format']}.", "Upgrade trustseg to read it.")
    checked: Config = {}
    for section, values in config.items():
        _require_known(section, Plan, "", source)
        if section == "format" or values is None:
            continue
        if not isinstance(values, Mapping):
            raise InputError(f"{source}: '{section}' is a section, not a value.", "Put its settings under it.")
        checked[section] = {key: _checked(section, key, value, source) for key, value in values.items()}
    return checked


def _checked(section: str, key: str, value: Any, source: str) -> Any:
    model: Any = Plan.model_fields[section].annotation
    _require_known(key, model, f"{section}.", source)
    if section == "data":  # its settings have several spellings, which only the whole section can read
        return value
    field = model.model_fields[key]
    if isinstance(value, bool) and field.annotation not in (bool, bool | None):
        raise InputError(f"{source}: {section}.{key} can't be {value}.", "That setting is not a yes or no.")
    try:
        return TypeAdapter(field.rebuild_annotation(), config={"allow_inf_nan": False}).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{source}: {section}.{key} can't be {value!r}.", f"{error.errors()[0]['msg']}.") from error


def _require_known(key: Any, model: type[BaseModel], prefix: str, source: str) -> None:
    known = list(model.model_fields)
    if key not in known:
        inner = [
            f"{name}.{key}" for name in known if key in getattr(model.model_fields[name].annotation, "model_fields", ())
        ]
        close = inner or difflib.get_close_matches(str(key).lower(), known, n=1)
        fix = f"Did you mean {prefix}{close[0]}?" if close else f"The settings there are: {', '.join(known)}."
        raise InputError(f"{source}: there is no setting {prefix}{key}.", fix)


def combine(*layers: Config) -> Config:
    """Later layers win. A layer that sets epochs or minutes replaces both."""
    combined: Config = {}
    for layer in layers:
        if {"epochs", "minutes"} & set(layer.get("training", {})):
            combined.setdefault("training", {}).update(epochs=None, minutes=None)
        for section, values in layer.items():
            combined.setdefault(section, {}).update(values)
    return combined


def validated(model: type[Model], values: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        if isinstance(cause := error.errors()[0].get("ctx", {}).get("error"), InputError):
            raise cause from None
        faults = [
            ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")]))
            for fault in error.errors()
        ]
        raise InputError(
            f"The settings can't be used: {'; '.join(faults)}.", "Correct the option, preset or --config file."
        ) from error


def write_plan(path: Path, plan: Plan) -> None:
    content = plan.model_dump(mode="json")
    write_text(path, _HEADER + yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True))


def options_as_trained(trained: DataOptions, given: Mapping[str, Any]) -> DataOptions:
    """Read masks as they were read for training, except where an option is given."""
    stored = without_patterns(trained).model_dump()
    return validated(DataOptions, stored | {key: value for key, value in given.items() if value is not None})


def data_options(config: Path | None, given: Mapping[str, Any]) -> DataOptions:
    """How to read a study, for the commands that need no other part of a plan."""
    return validated(DataOptions, {**(read_config(config).get("data", {}) if config else {}), **given})
