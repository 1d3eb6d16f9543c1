"""The rows of a comparison, from what the user typed to a plan for each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from trustseg.errors import InputError
from trustseg.methods import warn_of_unread, with_defaults
from trustseg.plan.config import check_config, combine, read_config
from trustseg.plan.heads import assign_heads
from trustseg.plan.measure import measure
from trustseg.plan.presets import Config
from trustseg.plan.schema import MethodPlan, Plan
from trustseg.runtime.device import able_to_run
from trustseg.study.cases import CheckedStudy
from trustseg.training.checkpoint import Learner
from trustseg.training.new_network import new_source
from trustseg.training.run import planner_for

_CONFIG_ENDINGS = (".yaml", ".yml", ".json", ".toml")
_THE_SAME_FOR_ALL = ("minutes", "epochs", "seed")
_AS_IN_THE_PAPERS = {"trust": {"measure": "soft"}}  # their AURC is of the soft Dice
_NOT_PLANNED: dict[str, Any] = dict.fromkeys(("format", "data", "trust"), True)  # a run or the options settle these
_NOT_PLANNED |= {"network": {"pretrained", "weights"}, "training": {"minutes", "seed", "predict_bf16"}}


@dataclass(frozen=True)
class MethodSpec:
    label: str
    config: Config  # goes over the one that all rows share


def read_rows(methods: str | Sequence[str], shared: Config) -> list[MethodSpec]:
    """Find whatever is wrong with a row that can be found without the data."""
    typed = re.split(r",(?![^\[]*\])", methods) if isinstance(methods, str) else map(str, methods)
    rows = [_row(text.strip()) for text in typed if text.strip()]
    if not rows:
        raise InputError("--methods names no method.", "Give some, such as --methods tms,softmax.")
    for row in rows:
        if sum(other.label == row.label for other in rows) > 1:
            raise InputError(f"Two rows are called '{row.label}'.", "Remove one, or rename its file.")
        fixed = [f"data.{key}" for key in row.config.get("data", {})]
        if fixed := fixed + [f"training.{key}" for key in _THE_SAME_FOR_ALL if key in row.config.get("training", {})]:
            cause = f"The row '{row.label}' sets {fixed[0]}, but all rows have the same data, budget and seeds."
            raise InputError(cause, "Remove it from the row, and give it as an option or in --config.")
        if any(combine(shared, row.config).get("training", {}).get(key) for key in ("folds", "ship")):
            raise InputError(
                f"The row '{row.label}' sets training.folds or training.ship, which only train reads.",
                "Remove both from the settings. To cross-validate a comparison, give it --folds.",
            )
        with _blamed(row):
            warn_of_unread(with_defaults(combine(shared, row.config)))
    return rows


def _row(text: str) -> MethodSpec:
    if text.lower().endswith(_CONFIG_ENDINGS):
        path = Path(text).expanduser()
        if not path.is_file():
            raise InputError(f"There is no file {path}.", "Check that path in --methods.")
        return MethodSpec(path.stem, read_config(path))
    name, *pairs = (part.strip() for part in text.split(":"))
    config: Config = {"method": {"name": name}}
    for pair in pairs:
        place, equals, value = (part.strip() for part in pair.partition("="))
        if not (place and equals and value):
            raise InputError(f"The row '{text}' has '{pair}' in place of key=value.", "Write tms:fusion=weighted.")
        section, _, key = place.rpartition(".")
        values = config.setdefault(section or "method", {})
        if key in values:
            raise InputError(f"The row '{text}' sets {place} twice.", "Remove one.")
        try:
            values[key] = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise InputError(
                f"The row '{text}' has no readable value for {place}.", "Write a list as [8,16]."
            ) from error
    return MethodSpec(text, check_config(config, f"The row '{text}'"))


@contextmanager
def _blamed(row: MethodSpec, fix: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The row '{row.label}' can't be run. {error.cause}", fix or error.fix) from error


def plan_rows(
    rows: Sequence[MethodSpec],
    shared: Config,
    studies: Sequence[CheckedStudy],
    device: torch.device,
    begun: Sequence[tuple[MethodSpec, Plan]],
) -> list[dict[str, Plan]]:
    """Plan each row for each fold. What another release or machine planned for the `begun` rows holds for later runs.

    Networks and optimisers are built once here, so that no run fails to start or pays for imports and downloads.
    """
    plans: list[dict[str, Plan]] = []
    kept: dict[str, Config] = {}
    for study in studies:
        planned, tasks = planner_for(study, measure(study), device), assign_heads(study)
        common = planned(shared).training
        base = combine(_AS_IN_THE_PAPERS, shared, {"training": {"epochs": common.epochs, "minutes": common.minutes}})
        kept = kept or {
            row.label: _differences(plan, planned(with_defaults(combine(base, row.config)))) for row, plan in begun
        }
        plans.append({})
        for row in rows:
            as_before = kept.get(row.label, combine(*reversed(kept.values())))
            with _blamed(row):
                plan = planned(with_defaults(combine(base, as_before, row.config)))
                source = new_source(plan, tasks, able_to_run(device, plan.input.network_ndim))
                method = Learner(source, "").source.method
            if (fusion := row.config.get("method", {}).get("fusion")) not in (None, MethodPlan().fusion):
                with _blamed(row, "Remove fusion from the row."):
                    method.check_fusion(fusion)
            plans[-1][row.label] = plan.with_training(minutes=common.minutes and common.minutes * method.members)
    return plans


def _differences(stored: Plan, planned: Plan) -> Config:
    before, now = stored.model_dump(exclude=_NOT_PLANNED), planned.model_dump()
    return {name: {key: value for key, value in before[name].items() if value != now[name][key]} for name in before}
