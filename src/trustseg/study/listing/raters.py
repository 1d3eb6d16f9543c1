"""Who rated what: named raters, one rater, or anonymous slots."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low

from trustseg.io.limits import MAX_RATERS
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import stem
from trustseg.study.cases import Case, Rating
from trustseg.study.listing.rows import natural
from trustseg.study.problems import Problem, every, some

SOLE_RATER = "rater"
_MANY_RATERS = 8
_SPARSE = 0.25  # the share of the cases that the median rater rated


def is_anonymous(cases: Sequence[Case], choice: str | None, suggested: bool, problems: list[Problem]) -> bool:
    """Follow the user's choice; without one, raters are anonymous where a case has several masks and no names."""
    named = any(rating.rater for case in cases for rating in case.ratings)
    several = not named and any(
        len({(rating.structure, rating.mask) for rating in case.ratings}) > len({r.structure for r in case.ratings})
        for case in cases
    )
    if several and choice == "named":
        fix = "Add a rater column (or {rater} to the pattern), or use --raters anonymous."
        problems.append(Problem("error", "no rater names", "Cases have several masks, but no rater is named.", fix))
    elif several and choice is None:
        cause = "Cases have several masks and no rater is named, so raters are anonymous."
        problems.append(Problem("note", "anonymous raters", cause, "Name them to get figures for each rater."))
    return several or choice == "anonymous" or (choice is None and suggested)


def tidy_ratings(cases: Sequence[Case], anonymous: bool, problems: list[Problem]) -> list[Case]:
    """Drop repeated rows and cases that nobody rated, and report ratings that contradict each other."""
    needs_name = not anonymous and any(rating.rater for case in cases for rating in case.ratings)
    kept = []
    for case in cases:
        if ratings := _distinct(case, anonymous, needs_name, problems):
            kept.append(replace(case, ratings=ratings))
        elif not case.ratings:
            cause = f"{case.image} has no mask, so it is left out."
            fix = "If a rater looked and found nothing, give an empty mask."
            problems.append(Problem("warning", "image without a mask", cause, fix, case.name))
    _check_reuse(kept, problems)
    return kept


def _check_reuse(cases: Sequence[Case], problems: list[Problem]) -> None:
    """Warn of a mask that is listed twice, as when a path is copied down a spreadsheet."""
    owners: dict[MaskRef, tuple[str, str]] = {}
    for case in cases:
        for rating in case.ratings:
            name, rater = owners.setdefault(rating.mask, (case.name, rating.rater))
            if (name, rater) != (case.name, rating.rater):
                cause = f"{rating.mask.path} is also the mask of case {name}{f', rater {rater}' if rater else ''}."
                fix = "Correct the path, unless the file is meant for both, as an empty mask may be."
                problems.append(Problem("warning", "mask used twice", cause, fix, case.name, rating.rater))


def _distinct(case: Case, anonymous: bool, needs_name: bool, problems: list[Problem]) -> tuple[Rating, ...]:
    seen: dict[tuple[object, ...], Rating] = {}
    for rating in case.ratings:
        where = (case.name, rating.rater, rating.structure)
        key = (rating.rater, rating.structure, rating.mask if anonymous else None)
        if needs_name and not rating.rater:
            cause = f"{rating.origin} names no rater, though others do."
            problems.append(Problem("error", "missing rater", cause, "Name one, or use --raters anonymous.", *where))
        elif (first := seen.setdefault(key, rating)) is rating:
            continue
        elif first.mask == rating.mask:
            cause = f"{rating.origin} repeats {first.origin}; it counts once."
            problems.append(Problem("warning", "duplicate row", cause, "Remove the repeated row.", *where))
        else:
            both = (f"{each.mask.path} ({each.origin})" if each.origin else each.mask.path for each in (first, rating))
            cause = f"There are two masks: {' and '.join(map(str, both))}."
            fix = "Keep one, or tell them apart by rater or structure."
            problems.append(Problem("error", "two masks from one rater", cause, fix, *where))
    return tuple(seen.values())


def assign_raters(
    cases: Sequence[Case], anonymous: bool, problems: list[Problem]
) -> tuple[list[Case], tuple[str, ...]]:
    """Give every rating one of the study's raters: its own name, or a slot that means nothing across cases."""
    assigned = [replace(case, ratings=_slots(case) if anonymous else _named(case)) for case in cases]
    raters = tuple(sorted({rating.rater for case in assigned for rating in case.ratings}, key=natural))
    if len(raters) > MAX_RATERS:
        cause = f"There are {len(raters)} raters ({some(raters)}); the limit is {MAX_RATERS}."
        fix = "Keep fewer masks for each case." if anonymous else "If each rated few cases, use --raters anonymous."
        problems.append(Problem("error", "too many raters", cause, fix, items=every(raters)))
    return assigned, raters


def check_sparse(cases: Sequence[Case], problems: list[Problem]) -> None:
    """Warn of many named raters with few cases each. Each gets a head, which learns from those cases alone."""
    rated = Counter(rater for case in cases for rater in {rating.rater for rating in case.ratings})
    if _MANY_RATERS <= len(rated) <= MAX_RATERS and (typical := median_low(rated.values())) <= _SPARSE * len(cases):
        cause = (
            f"There are {len(rated)} raters, and half of them rated at most {typical:,} of {len(cases):,} cases. "
            "Each gets a head of the network, which costs time and learns little from so few."
        )
        fix = "Add --raters anonymous, or --raters named to keep a head for each."
        problems.append(Problem("warning", "sparse raters", cause, fix))


def raters_are_structures(cases: Sequence[Case]) -> Problem:
    """The error for raters whose masks never overlap, as when a folder with a file for each organ is read as theirs."""
    case = max(cases, key=lambda case: len(case.ratings))
    names = [rating.rater for rating in case.ratings]
    cause = f"The masks of {some(names)} hardly overlap in any case, so these seem to be structures, not raters."
    fields = {case.name: "{case}", names[0]: "{structure}"}
    image, mask = (
        "/".join(fields.get(stem(part), stem(part)) + part.removeprefix(stem(part)) for part in path.split("/"))
        for path in (str(case.image).replace("\\", "/"), case.ratings[0].mask.path.as_posix())
    )
    fix = "List them as structures, as in a manifest's column structure."
    if "{case}" in image and "{case}" in mask and "{structure}" in mask and not case.ratings[0].origin:
        image, mask = (shlex.quote(Path(pattern).absolute().as_posix()) for pattern in (image, mask))
        fix = f"To read them as structures, add --images {image} --masks {mask}."
    fix += " If they are raters, add --raters named."
    return Problem("error", "raters never overlap", cause, fix, items=every(names))


def _named(case: Case) -> tuple[Rating, ...]:
    return tuple(rating if rating.rater else replace(rating, rater=SOLE_RATER) for rating in case.ratings)


def _slots(case: Case) -> tuple[Rating, ...]:
    """Number a case's anonymous raters. A rater keeps one number across structures."""
    repeats: Counter[tuple[str, str]] = Counter()
    slots: dict[tuple[str, int], str] = {}
    ratings = []
    for rating in case.ratings:
        repeats[rating.rater, rating.structure] += 1
        slot = slots.setdefault((rating.rater, repeats[rating.rater, rating.structure]), f"rater-{len(slots) + 1}")
        ratings.append(replace(rating, rater=slot))
    return tuple(ratings)
