"""Which cases train the model, which choose it, and which are kept for its guarantees."""

import logging
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, replace

import numpy as np

from trustseg.study.cases import ACCEPTED, Case, CheckedStudy, identities
from trustseg.study.problems import count
from trustseg.study.splits import seeded_order, spread_over_groups

log = logging.getLogger(__name__)

_LEAST_TO_CHOOSE = 5
_LEAST_TO_CALIBRATE = 10
_LEAST_FULLY_RATED = 9  # groups; fewer accept no case, even at a --max-poor of 0.1
_CORRECTED_FOR_EACH_HELD_OUT = 5
_MOST_SPARED = 0.15  # of the training cases; beyond that, folds cost less accuracy


@dataclass(frozen=True)
class Roles:
    """Any first part of each list is spread over its groups, so that it can be cut short for time."""

    train: list[Case]
    choose: list[Case]  # pick the checkpoint, and fit the calibration and the expected Dice
    calibrate: list[Case]  # back the promises. Without `choose`, they fit the calibration and the expected Dice too


def assign_roles(study: CheckedStudy, quiet: bool = False) -> Roles:
    """Without a calibration split, half of val's groups become one, if there are enough for both jobs.

    No group has two roles, even where the user's splits put copies of one image on both sides.
    """
    train, val, calibrate = (study.split(name) for name in ("train", "val", "calibration"))
    held_out = len(val) + len(calibrate)
    val, _ = _split_off(val, groups_of(train))
    calibrate, _ = _split_off(calibrate, groups_of(train + val))
    if (shared := held_out - len(val) - len(calibrate)) and not quiet:
        log.warning("%d held-out cases are left out: their groups share an image with another split.", shared)
    if not calibrate:
        val, calibrate = _halves(val, lambda case: case.group)
    val += [case for case in calibrate if not case.backs_promises]
    calibrate = [case for case in calibrate if case.backs_promises]
    if not (val or quiet):
        log.warning("There are no validation cases, so training cases stand in: expected Dice and novelty will be off.")
    return Roles(*(spread_over_groups(cases) for cases in (train, val or train, calibrate)))


def holding_out(study: CheckedStudy, needed: int, learned: Set[int] = frozenset()) -> Roles | None:
    """Roles in which at least `needed` groups back the promises, or None if training can't spare enough.

    All of val and calibration do, and then a few training groups, none of which has an image among `learned`.
    """
    free, train = unlearned_groups(study, learned), study.split("train")
    held, counted = free - groups_of(train), counted_groups(study, learned)
    for group in seeded_order(free - held):
        if len(held & counted) >= needed:
            break
        held.add(group)
    if len(held & counted) < needed or sum(case.group in held for case in train) > _MOST_SPARED * len(train):
        return None
    cases = [case for case in study.cases if case.split != "test"]
    train, calibrate = _split_off(cases, held)
    return Roles(spread_over_groups(train), [], spread_over_groups(calibrate))


def set_aside(cases: list[Case], one_in: int) -> tuple[list[Case], list[Case]]:
    """Split off one group in so many. Returns the other cases first."""
    groups = list(dict.fromkeys(case.group for case in cases))
    return _split_off(cases, set(groups[1::one_in]))


def groups_of(cases: Iterable[Case]) -> set[str]:
    return {case.group for case in cases}


def images_of_groups(study: CheckedStudy, cases: Iterable[Case]) -> set[int]:
    """The images of these cases' groups, also in the test split: to learn one of a patient's is to know them all."""
    groups = groups_of(cases)
    return identities(case for case in study.cases if case.group in groups)


def unlearned_groups(study: CheckedStudy, learned: Set[int]) -> set[str]:
    """The groups outside the test split that can back a promise through a network that has `learned` those images."""
    cases = [case for case in study.cases if case.split != "test"]
    return groups_of(cases) - groups_of(c for c in cases if not c.backs_promises or identities([c]) & learned)


def fully_rated_groups(study: CheckedStudy, learned: Set[int] = frozenset()) -> set[str]:
    """Those of the `unlearned_groups` that can back the accepting of cases, which takes a mask of every structure."""
    rated = (case for case in study.cases if len({one.structure for one in case.ratings}) == len(study.structures))
    return unlearned_groups(study, learned) & groups_of(rated)


def counted_groups(study: CheckedStudy, learned: Set[int]) -> set[str]:
    """The groups of which enough must be held out: the fully rated ones, or else all, for the outer outlines."""
    groups = fully_rated_groups(study, learned)
    return groups if len(groups) >= _LEAST_FULLY_RATED else unlearned_groups(study, learned)


def with_one_split(study: CheckedStudy, keep_test: bool = True) -> CheckedStudy:
    """Move the cases into the train split, for folds to be cut from it."""
    cases = (case if keep_test and case.split == "test" else replace(case, split="train") for case in study.cases)
    return replace(study, cases=tuple(cases))


def with_learned_in_train(study: CheckedStudy, learned: Set[int]) -> CheckedStudy:
    """Move into training the cases whose images are among `learned`, also from a test split that folds had pooled."""
    cases = (replace(case, split="train") if identities([case]) & learned else case for case in study.cases)
    return replace(study, cases=tuple(cases))


def with_test_groups_whole(study: CheckedStudy, set_aside: Set[int]) -> CheckedStudy:
    """Move into the test split what other studies hold of the patients whose images the user has `set_aside` there.

    Reviewed cases stay, since they were given to be learned from.
    """
    groups = groups_of(case for case in study.split("test") if identities([case]) & set_aside)
    moved = {case.name for case in study.cases if case.group in groups and case.split != "test" and not case.reviewed}
    if moved:
        log.warning("Left out: %s whose groups are in another study's test split.", count(len(moved), "case"))
    cases = (replace(case, split="test") if case.name in moved else case for case in study.cases)
    return replace(study, cases=tuple(cases))


def with_fair_splits(
    study: CheckedStudy, trained: Set[int] = frozenset(), backed_by: Iterable[int] = ()
) -> CheckedStudy:
    """Move into training the groups that can't be held out: they back no promise, or have an image among `trained`.

    Reviewed cases were picked for being hard, and an accepted mask is the model's own. If that leaves no validation
    cases, some corrected ones choose the weights and fit the estimates, though they never back a promise.
    The few training groups that an earlier model held out, whose images are among `backed_by`, go to val.
    """
    used = {case.group for case in study.cases if not case.backs_promises or identities([case]) & trained}
    cases = [
        replace(case, split="train") if case.group in used and (case.reviewed or case.split != "test") else case
        for case in study.cases
    ]
    if moved := sum(new.split != old.split and old.backs_promises for new, old in zip(cases, study.cases, strict=True)):
        log.info(
            "Moved from val to training: %s whose groups the model has learned or will learn from.",
            count(moved, "case"),
        )
    train, images = [case for case in cases if case.split == "train"], set(backed_by)
    spared = groups_of(case for case in train if identities([case]) & images) - used
    if sum(case.group in spared for case in train) <= _MOST_SPARED * len(train):
        cases = [replace(c, split="val") if c.split == "train" and c.group in spared else c for c in cases]
    if used and not any(case.split == "val" for case in cases):
        unfit = {
            c.group for c in cases if identities([c]) & trained or any(r.provenance == ACCEPTED for r in c.ratings)
        }
        free = [case for case in spread_over_groups(cases) if case.split == "train" and case.group not in unfit]
        groups = list(dict.fromkeys(case.group for case in free))
        held = set(groups[: len(groups) // _CORRECTED_FOR_EACH_HELD_OUT])
        cases = [replace(c, split="val") if c.split == "train" and c.group in held else c for c in cases]
    return replace(study, cases=tuple(cases))


def checkpoint_identities(study: CheckedStudy) -> set[int]:
    """The images that a checkpoint's digest covers: those that train and choose, by the groups as listed."""
    val = study.split("val")
    if not study.split("calibration"):
        val, _ = _halves(val, lambda case: case.listed_group)
    return identities(study.split("train") + val)


def _split_off(cases: list[Case], groups: Set[str]) -> tuple[list[Case], list[Case]]:
    """The cases outside these groups, and those in them."""
    return [case for case in cases if case.group not in groups], [case for case in cases if case.group in groups]


def _halves(val: list[Case], group: Callable[[Case], str]) -> tuple[list[Case], list[Case]]:
    """The cases that choose, and those that calibrate."""
    groups = sorted(set(map(group, val)))
    if len(groups) < _LEAST_TO_CHOOSE + _LEAST_TO_CALIBRATE:
        return val, []
    shuffled = np.random.default_rng(0).permutation(len(groups))
    kept = {groups[index] for index in shuffled[: max(_LEAST_TO_CALIBRATE, len(groups) // 2)]}
    return [case for case in val if group(case) not in kept], [case for case in val if group(case) in kept]
