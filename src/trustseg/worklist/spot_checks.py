"""Drawing patients at random, for a person to check whatever the model says of their cases."""

import hashlib
import itertools
from collections.abc import Collection, Mapping

_SHARE = 0.1  # of the patients, unless a number of cases is asked for
_MOST_PATIENTS = 50


def draw_order(groups: Mapping[str, str]) -> list[list[str]]:
    """List each patient's cases, given each case's patient. The patients are shuffled by a digest of their names.

    So the order owes nothing to a score, and adding patients never changes it among the others.
    """
    cases: dict[str, list[str]] = {}
    for case, group in groups.items():
        cases.setdefault(group, []).append(case)
    return [cases[group] for group in sorted(cases, key=_ticket)]


def _ticket(group: str) -> bytes:
    return hashlib.sha256(f"spot check {group}".encode(errors="backslashreplace")).digest()


def draw(groups: Mapping[str, str], earlier: Collection[str], wanted: int | None) -> dict[str, int]:
    """Draw the first patients, until they have about `wanted` cases, and any patient of an `earlier` spot check.

    Returns the drawn cases, each with its patient's place in the order, from 1.
    """
    order = draw_order(groups)
    if wanted is None:
        first = min(round(_SHARE * len(order)), _MOST_PATIENTS)
    else:  # by the mean number of cases: counting the drawn patients' own would favour those who have many
        first = max(round(wanted * len(order) / max(len(groups), 1)), min(wanted, 1))
    return {
        case: place
        for place, cases in enumerate(order, start=1)
        if place <= first or any(case in earlier for case in cases)
        for case in cases
    }


def evenly_drawn(groups: Mapping[str, str], drawn: Collection[str]) -> dict[str, int]:
    """Return the places of the spot checks that every patient had the same chance to be among.

    Those are the first of the order. One that was drawn from a shorter list, and now lies beyond them, had a greater.
    """
    first = itertools.takewhile(lambda cases: any(case in drawn for case in cases), draw_order(groups))
    return {case: place for place, cases in enumerate(first, start=1) for case in cases}
