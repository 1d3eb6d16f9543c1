"""After `train --from`: the old model against the new one, on the same held-out cases."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.arrays import IGNORE
from trustseg.inference.model import Model
from trustseg.inference.source import maps_of
from trustseg.io.tables import write_csv
from trustseg.metrics.bootstrap import bootstrap_intervals
from trustseg.metrics.overlap import dice
from trustseg.report.evaluation.verdict import FEW_GROUPS
from trustseg.runtime.clock import Clock
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.loading import load_case
from trustseg.study.problems import count
from trustseg.votes import majority, took_part
from trustseg.workflows.messages import by_case_folder

log = logging.getLogger(__name__)

_TABLE = "old-against-new.csv"
TIME_SHARE = 0.06  # of a time limit
_LEAST_CASES, _MOST_CASES = 3, 500


def old_against_new(
    models_for: Callable[[Case], tuple[Model, Model]], study: CheckedStudy, cases: list[Case], out: Path, clock: Clock
) -> None:
    """Compare the two models by their masks' Dice, in the classes that both know and the case labels.

    `models_for` gives an old and a new model that never learned the case.
    """
    rows: list[dict[str, Any]] = []
    for done, case in enumerate(cases[:_MOST_CASES]):
        if done >= _LEAST_CASES and clock.left <= 0:
            break
        rows += _scores(*models_for(case), study, case)
    _report(rows, out)


def _scores(old: Model, new: Model, study: CheckedStudy, case: Case) -> list[dict[str, Any]]:
    loaded, rows = load_case(study, case), []
    maps = [model.assessor.calibrated(maps_of(model.source, loaded.image)).structures for model in (old, new)]
    for name, masks in loaded.drawn.items():
        if name in maps[0] and took_part(masks).any():
            known = maps[0][name].classes
            drawn = majority(masks, maps[1][name].classes)
            drawn[drawn >= known] = IGNORE
            scored = [label for label in range(known) if (name, label) not in case.unlabelled]
            before, after = (
                dice(model_maps[name].mask * np.isin(model_maps[name].mask, scored), drawn) for model_maps in maps
            )
            if not np.isnan(before):
                row = {"case": case.name, "group": case.group, "structure": name}
                rows.append(row | {"old_dice": before, "new_dice": after, "corrected": case.reviewed})
    return rows


def _report(rows: list[dict[str, Any]], out: Path) -> None:
    if not rows:
        log.warning("No case could be held out, so it is not known whether the new model is better than the old one.")
        return
    write_csv(by_case_folder(out) / _TABLE, list(rows[0]), rows)
    before, after = np.array([(row["old_dice"], row["new_dice"]) for row in rows]).T
    groups, gains = [row["group"] for row in rows], after - before
    cases = count(len({row["case"] for row in rows}), "held-out case")
    said = f"On the same {cases}, the old model has a Dice of {before.mean():.3f} and the new one {after.mean():.3f}."
    is_worse = gains.mean() < 0
    if len(set(groups)) >= FEW_GROUPS:
        low, high = bootstrap_intervals(lambda drawn: {"gain": gains[drawn].mean()}, groups, 1000)["gain"]
        said += f" The change is {low:+.3f} to {high:+.3f} with 95% confidence."
        is_worse = high < 0
    else:
        said += " They are few, so the difference may be chance."
    if any(row["corrected"] for row in rows):
        said += " Corrected masks began as the old model's, which favours it."
    if is_worse:
        log.warning("The new model is worse than the old one. %s Keep the old one, or train with more cases.", said)
    else:
        log.info("%s", said)
