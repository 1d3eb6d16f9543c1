"""Testing whether a tuning for calibration helped, on groups that neither tuned the weights nor chose among them.

ECE must fall both for the calibrated models, which are what a user gets, and for the networks alone. Otherwise a
calibration that was merely fitted anew would pass for a gain.
"""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trustseg.inference.model import Model
from trustseg.inference.source import with_maps
from trustseg.metrics.confidence import top_label_ece
from trustseg.metrics.overlap import dice
from trustseg.metrics.undefined import mean_of_defined
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.checks.inspection import Inspection
from trustseg.study.checks.near_duplicates import near_pairs
from trustseg.study.loading import load_case
from trustseg.study.problems import count
from trustseg.study.roles import Roles
from trustseg.trust.maps import Maps
from trustseg.tuning.tuner import DICE_TOLERANCE, split_for_tuning
from trustseg.votes import vote_share, winner

Outcome = Literal["helped", "no gain", "costs Dice", "too alike", "too few"]
Scores = Mapping[str, float]

_KEYS = ("ece_top", "ece_network", "dice", "confidence", "error")
_LEAST_CASES = 4
_TRAINING_CASES = 30
_HARDER = 1.25  # times the training cases' error, from which held-out cases count as new to the model
_LEAST_GAIN = 0.01  # as a share of the ECE
_SURE = 0.95
_DRAWS = 1000
_REGROUP = "Give the frames of one video, drive or patient one group, and put whole groups in val."


@dataclass(frozen=True)
class Confirmation:
    outcome: Outcome
    reason: str
    groups: int
    cases: int
    before: Scores
    after: Scores

    @property
    def helped(self) -> bool:
        return self.outcome == "helped"


class Confirmer:
    """Compares a tuned model with the old one on held-out cases.

    Making it scores the old model, for at most about `seconds`. `confirm` then needs about `self.seconds`.
    """

    def __init__(self, old: Model, inspection: Inspection, roles: Roles, seconds: float) -> None:
        tuned, held_out = split_for_tuning(roles, "calibration")
        usable = _without_near_duplicates(held_out, roles.train + tuned, inspection.thumbnails)
        self._study, self._objection = inspection.study, _objection(len(held_out), len(usable))
        started, cases = time.monotonic(), held_out if self._objection else usable
        self._before = _in_time(_scores(old, self._study, cases), seconds)
        self._cases, self.seconds = cases[: len(self._before)], time.monotonic() - started
        self._on_train = _means(_in_time(_scores(old, self._study, roles.train[:_TRAINING_CASES]), seconds / 2))

    def confirm(self, new: Model) -> Confirmation:
        after = list(_scores(new, self._study, self._cases))
        found = compare(self._before, after, [case.group for case in self._cases], self._on_train["error"])
        return replace(found, outcome=self._objection[0], reason=self._objection[1]) if self._objection else found


def _without_near_duplicates(
    cases: Sequence[Case], seen: Sequence[Case], thumbnails: Mapping[str, np.ndarray]
) -> list[Case]:
    """Return the cases that have no near-duplicate image among the `seen` cases."""
    pictured, others = ([case for case in part if case.name in thumbnails] for part in (cases, seen))
    twins = {case.name for case, _ in near_pairs(pictured, others, thumbnails)}
    return [case for case in cases if case.name not in twins]


def _objection(held_out: int, usable: int) -> tuple[Outcome, str] | None:
    """Return an outcome and its reason if the held-out cases are too few, or mostly near-duplicates, for a test."""
    if (twins := held_out - usable) > usable:
        return "too alike", (
            f"Val is too alike to tell whether tuning helps: of the {held_out} cases that test it, {twins} are nearly "
            f"the same picture as one that trained or tuned the model. {_REGROUP}"
        )
    if usable < _LEAST_CASES:
        return "too few", (
            f"Val is too small to tell whether tuning helps: it leaves {count(usable, 'case')} to test it on, and "
            f"that takes {_LEAST_CASES}. Add cases that the model was not trained on, and mark them val."
        )
    return None


def compare(
    before: Sequence[Scores], after: Sequence[Scores], groups: Sequence[str], training_error: float
) -> Confirmation:
    """Decide whether tuning helped, from each case's scores under the old model and the new."""
    old, new = _means(before), _means(after)
    held_out = f"on {count(len(groups), 'held-out case')} in {count(len(set(groups)), 'group')}"
    change = f"ECE {old['ece_top']:.3g} to {new['ece_top']:.3g}, Dice {old['dice']:.3f} to {new['dice']:.3f}"
    familiar = old["error"] < _HARDER * training_error
    errors = f"the model gets {old['error']:.1%} of their pixels wrong, and {training_error:.1%} in training cases"
    outcome: Outcome
    if not all(_fell(key, before, after, groups) for key in ("ece_top", "ece_network")):
        outcome, reason = "no gain", f"Tuning gained nothing beyond chance {held_out}: {change}."
        if old["ece_network"] != old["ece_top"]:
            reason += f" Before calibrating, ECE went from {old['ece_network']:.3g} to {new['ece_network']:.3g}."
        if familiar:
            reason += f" They may be too like train to show overconfidence: {errors}."
    elif new["dice"] < old["dice"] - DICE_TOLERANCE:
        outcome, reason = "costs Dice", f"Tuning cost more than {DICE_TOLERANCE:g} of Dice {held_out}: {change}."
    elif familiar and new["confidence"] > old["confidence"]:
        outcome = "too alike"
        reason = (
            f"Val is too like train to tell whether tuning helps. It made the model surer of itself {held_out} "
            f"({change}), but those are hardly new to it: {errors}. On harder images it would be too sure. {_REGROUP}"
        )
    else:
        outcome, reason = "helped", f"Tuning helped {held_out} that neither tuned nor chose the weights: {change}."
        if len(set(groups)) == 1:
            reason += " One group can't show how much the gain varies between groups."
    return Confirmation(outcome, reason, len(set(groups)), len(groups), old, new)


def _fell(key: str, before: Sequence[Scores], after: Sequence[Scores], groups: Sequence[str]) -> bool:
    """Tell whether a score fell by enough, and in nearly all draws of a bootstrap over groups and then their cases."""
    old, new = (np.array([row[key] for row in rows]) for rows in (before, after))
    rng, names = np.random.default_rng(0), np.array(groups)
    parts = [(old - new)[names == name] for name in dict.fromkeys(groups)]
    sums = np.array([np.nansum(rng.choice(part, (_DRAWS, len(part))), 1) for part in parts])
    draws = np.take_along_axis(sums, rng.integers(len(parts), size=sums.shape), 0).sum(0)
    return bool(np.nansum(old - new) > _LEAST_GAIN * np.nansum(old) and (draws > 0).mean() >= _SURE)


def _scores(model: Model, study: CheckedStudy, cases: Sequence[Case]) -> Iterator[Scores]:
    for loaded, raw in with_maps(model.source, (load_case(study, case) for case in cases), lambda one: one.image):
        before, after = raw.probability_maps, model.assessor.calibrated(raw).probability_maps
        yield _means([_of_panel(before[name], after[name], masks) for name, masks in loaded.panels().items()])


def _of_panel(raw: Maps, maps: Maps, masks: np.ndarray) -> Scores:
    votes, rated = vote_share(masks, len(maps.probability))
    return {
        "ece_top": top_label_ece(maps.probability, masks),
        "ece_network": top_label_ece(raw.probability, masks),
        "dice": dice(maps.mask, winner(votes)),
        "confidence": float(maps.probability.max(0)[rated].mean()),
        "error": 1 - float(np.take_along_axis(votes, maps.mask[None], 0)[0, rated].mean()),
    }


def _means(rows: Sequence[Scores]) -> Scores:
    return {key: mean_of_defined([row[key] for row in rows]) for key in _KEYS}


def _in_time(scores: Iterator[Scores], seconds: float) -> list[Scores]:
    deadline = time.monotonic() + seconds
    rows = list(itertools.islice(scores, _LEAST_CASES))
    while time.monotonic() < deadline and (row := next(scores, None)):
        rows.append(row)
    return rows
