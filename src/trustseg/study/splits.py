"""Train, val and test splits, and the folds of a cross-validation. All go by group."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace

import numpy as np

from trustseg.errors import InputError
from trustseg.io.read import read_image
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.checks.case_facts import fingerprint
from trustseg.study.listing.rows import split_name
from trustseg.study.problems import Problem, count, every, some

_HELD_OUT = 0.15  # the share of cases for val, and again for test


def check_groups(cases: Sequence[Case], problems: list[Problem]) -> None:
    splits: dict[str, dict[str, str]] = {}
    for case in cases:
        if case.split:
            splits.setdefault(case.group, {}).setdefault(case.split, case.name)
    for group, examples in splits.items():
        if len(examples) > 1:
            places = some(f"{split} (case {name})" for split, name in examples.items())
            fix = "Put all its cases in one split, or remove the split column: figures would flatter the model."
            problems.append(Problem("error", "group in two splits", f"The group {group} is in {places}.", fix))


def only_split(cases: Sequence[Case], split: str, seed: int, source: str, problems: list[Problem]) -> list[Case]:
    """The cases of one split, exactly as `inspect` would assign them with this seed."""
    name = split_name(split)
    listed = {case.split for case in cases}
    is_settled = None not in listed and ("val" in listed or name not in ("train", "val"))  # or val is cut from train
    if name and not is_settled:
        cases = assign([_with_fingerprint(case) for case in cases], seed, problems)
    chosen = [case for case in cases if name and case.split == name]
    if not chosen:
        existing = some(sorted({case.split for case in cases if case.split})) or "train, val, test"
        raise InputError(f"{source} has no cases in the split '{split}'.", f"Choose one of: {existing}.")
    return chosen


def _with_fingerprint(case: Case) -> Case:
    with suppress(InputError):
        return replace(case, fingerprint=fingerprint(read_image(case.image)))
    return case


def assign(cases: Sequence[Case], seed: int, problems: list[Problem]) -> list[Case]:
    """Give every case a split. Cases of one group, or with the same fingerprint, stay together.

    The result does not depend on the order of the cases, and adding cases moves few of the others.
    """
    units = _tied_groups(cases)
    listed = {case.split for case in cases} - {None}
    by_unit = {units[case.group]: case.split for case in cases if case.split}
    by_group = {case.group: case.split for case in cases if case.split}
    splits = [case.split or by_group.get(case.group) or by_unit.get(units[case.group], "train") for case in cases]
    if listed and (blank := [case.name for case in cases if not case.split]):
        cause = f"No split is given for {some(blank)}. They follow their group, or else go to training."
        problems.append(Problem("note", "splits", cause, items=every(blank)))
    if "val" not in listed:
        sizes = Counter(units[case.group] for case, split in zip(cases, splits, strict=True) if split == "train")
        held = _hold_out(sizes, seed, with_test=not listed)
        splits = [held.get(units[c.group], s) if s == "train" else s for c, s in zip(cases, splits, strict=True)]
        if held:
            what = (
                "No val split is given, so one is taken from train" if listed else "No split is given, so one is made"
            )
            problems.append(Problem("note", "splits", f"{what} by group."))
        elif sizes:
            cause = f"Training has one group ({count(sizes.total(), 'case')}), so none can be held out for val."
            problems.append(Problem("warning", "splits", cause, "Add cases from other groups."))
    return [replace(case, split=split) for case, split in zip(cases, splits, strict=True)]


def join_groups(cases: Sequence[Case]) -> list[Case]:
    """Make one group of the groups that share an image."""
    units = _tied_groups(cases)
    return [
        replace(case, group=units[case.group], joined_from=None if units[case.group] == case.group else case.group)
        for case in cases
    ]


def _tied_groups(cases: Sequence[Case]) -> dict[str, str]:
    """Map each group to the first of the groups that duplicate images tie it to."""
    parent = {case.group: case.group for case in cases}

    def root(group: str) -> str:
        while parent[group] != group:
            parent[group] = parent[parent[group]]
            group = parent[group]
        return group

    owners: dict[bytes, str] = {}
    for case in cases:
        if case.fingerprint:
            low, high = sorted((root(case.group), root(owners.setdefault(case.fingerprint, case.group))))
            parent[high] = low
    return {group: root(group) for group in parent}


def _hold_out(sizes: Counter[str], seed: int, with_test: bool) -> dict[str, str]:
    """Take val from one end of a seeded order and test from the other, always leaving something to train on."""
    order = seeded_order(sizes, f"{seed}:")
    target = _HELD_OUT * sizes.total()
    largest = max(order, key=sizes.__getitem__, default="")
    if sizes[largest] > 2 * target:
        order.remove(largest)
    else:
        del order[len(order) // 2 : len(order) // 2 + 1]
    held: dict[str, str] = {}
    for split, units in (("val", order), ("test", order[::-1] if with_test else [])):
        taken = 0
        for unit in [unit for unit in units if unit not in held][: max(1, len(order) // 2)]:
            if taken and taken + sizes[unit] / 2 > target:
                break
            held[unit] = split
            taken += sizes[unit]
    return held


def spread_over_groups(cases: list[Case]) -> list[Case]:
    """The cases in a seeded order that takes one from every group before a second from any.

    It goes by the groups as listed, since a checkpoint's digest holds this order.
    """
    turns: dict[str, int] = defaultdict(int)
    keyed = []
    for index in np.random.default_rng(0).permutation(len(cases)):
        turns[cases[index].listed_group] += 1
        keyed.append((turns[cases[index].listed_group], cases[index]))
    return [case for _, case in sorted(keyed, key=lambda pair: pair[0])]


def seeded_order(groups: Iterable[str], salt: str = "") -> list[str]:
    """Sort groups by a hash of their names, so that adding a group moves no other."""
    return sorted(groups, key=lambda group: hashlib.sha256(f"{salt}{group}".encode(errors="replace")).digest())


def deal(cases: Sequence[Case], allowed: Sequence[Set[str]], source: str) -> dict[str, int]:
    """Give each group the number of one of the folds, of which each takes only the groups that it is `allowed`.

    Groups that share an image stay together. The order of the cases plays no part.
    """
    units = _tied_groups(cases)
    sizes = Counter(units[case.group] for case in cases)
    members = defaultdict[str, set[str]](set)
    fold_of = dict[str, int]()
    filled = [0] * len(allowed)
    for group, unit in units.items():
        members[unit].add(group)
    for unit in sorted(seeded_order(sizes), key=lambda unit: -sizes[unit]):
        if open_to := [fold for fold, groups in enumerate(allowed) if members[unit] <= groups]:
            fold = min(open_to, key=filled.__getitem__)
            fold_of |= dict.fromkeys(members[unit], fold)
            filled[fold] += sizes[unit]
    if not all(filled):
        cause = f"{source} has {count(len(sizes), 'separate group')}, too few for {len(allowed)} folds."
        raise InputError(cause, "Give fewer --folds, or add cases from other groups.")
    return fold_of


def make_folds(study: CheckedStudy, folds: int) -> list[CheckedStudy]:
    """Split the study anew for each fold. Every case is in test once, and val is cut from the rest."""
    fold_of = deal(study.cases, [{case.group for case in study.cases}] * folds, study.source)
    studies = []
    for fold in range(folds):
        cases = [replace(case, split="test" if fold_of[case.group] == fold else "train") for case in study.cases]
        studies.append(replace(study, cases=tuple(assign(cases, fold, []))))
    return studies
