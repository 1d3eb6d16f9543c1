"""One file per method, behind the protocol in `protocol`. A method and torch are imported on first use."""

import importlib
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trustseg.errors import InputError
from trustseg.plan.config import combine
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config
from trustseg.plan.schema import MethodPlan, Plan

if TYPE_CHECKING:
    from trustseg.methods.protocol import Method

log = logging.getLogger(__name__)

# Each name is also its module's, and its class's: layer-ensemble is LayerEnsemble in layer_ensemble.py.
NAMES = (
    "tms", "softmax", "ensemble", "mc-dropout", "layer-ensemble", "ldu", "natpn",
    "edl-mv", "edl-ls", "mrnet", "tab", "mose", "prob-unet", "hu2019",
)  # fmt: skip


def method_class(name: str) -> "type[Method]":
    if name not in NAMES:
        raise InputError(f"There is no method '{name}'.", f"Choose one of: {', '.join(NAMES)}.")
    module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    return getattr(module, name.title().replace("-", ""))


def method_for(plan: Plan, tasks: Sequence[Task]) -> "Method":
    return method_class(plan.method.name)(plan, tasks)


def with_defaults(config: Config) -> Config:
    """Fill in the method's defaults where the user set nothing, and refuse a setting that it doesn't have."""
    given = {key: value for key, value in config.get("method", {}).items() if value is not None}
    name = given.get("name", "tms")
    defaults = method_class(name).defaults
    optional = [key for key, field in MethodPlan.model_fields.items() if field.default is None]
    if unused := [key for key in optional if key in given and key not in defaults.get("method", {})]:
        raise InputError(f"The method {name} has no setting method.{unused[0]}.", "Remove it, or set it to null.")
    return combine(defaults, config | {"method": given})


def warn_of_unread(config: Config) -> None:
    """Warn of shared settings that this method ignores. They are no error, so that one config serves all methods."""
    given, fields = config.get("method", {}), MethodPlan.model_fields
    name = given.get("name") or "tms"
    usual = {key: field.default for key, field in fields.items() if key != "name" and field.default is not None}
    changed = [key for key in usual if given.get(key) not in (None, usual[key])]
    if unread := [f"method.{key}" for key in changed if key not in method_class(name).reads]:
        log.warning("The method %s doesn't use %s, and runs the same without.", name, ", ".join(unread))
