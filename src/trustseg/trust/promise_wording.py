"""From what a user asks for to thresholds, and to what they promise in plain words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trustseg.errors import InputError
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor, Thresholds, class_title
from trustseg.trust.guarantees import (
    CONFIDENCE,
    MOST_GROUPS,
    CalibrationScores,
    groups_for_accepting,
    groups_for_outline,
)
from trustseg.trust.intervals import LEAST_GROUPS, interval_caution
from trustseg.trust.lesions import LesionFit
from trustseg.trust.settings import MEASURES, RATERS, TrustSettings

_ASSUMPTION = (
    "These promises are about averages, not about each case, and hold only for patients, scanners and raters like "
    "those of the {groups} calibration groups."
)
_FOLDS = (
    "They were measured on the {folds} networks of a cross-validation, each on cases that it never saw. This model is "
    "not one of those: it is {shipped}. They carry over if it does no worse, which is usual but not proven."
)
_MORE = "Give more patients to trustseg calibrate. Or give them to train, with enough time to calibrate on them."
_MOST_OFFERED = 0.5  # share of missed lesions
_TARGETS = (0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)


def thresholds_for(
    trust: Assessor, asked: TrustSettings, networks: int = 1, structures: Sequence[Structure] = ()
) -> Thresholds:
    """`networks` is how many the model averages. The promises by lesion are put in words for `structures`."""
    measure, target = _target(trust, asked)
    results = trust.all_results.get(measure, CalibrationScores())
    levels = {name: part.misses.level(asked.max_miss) for name, part in trust.structures.items()}
    threshold = results.accept_from(target)
    promises = [_outline_promise(trust, name, level, asked.max_miss) for name, level in levels.items()]
    lesion_levels = {
        name: {label: own.level(asked.max_miss) for label, own in (part.lesions or {}).items()}
        for name, part in trust.structures.items()
    }
    promises += [
        _lesion_promise(own, class_title(structure, label, len(structures) > 1), asked.max_miss)
        for structure in structures
        for label, own in (trust.structures[structure.name].lesions or {}).items()
    ]
    promises.append(_accept_promise(results, threshold, target, measure))
    if threshold is not None or any(level is not None for level in levels.values()):
        promises.append(assumption(trust, networks))
    promises += _interval_cautions(trust, measure)
    thresholds = Thresholds(measure, target, asked.max_miss, levels, threshold, tuple(promises), lesion_levels)
    return (
        thresholds
        if trust.references
        else withdrawn(thresholds, "these outputs have not been through trustseg calibrate")
    )


def assumption(trust: Assessor, networks: int) -> str:
    shipped = "their mean" if networks > 1 else "one more network, trained on all cases"
    folds = " " + _FOLDS.format(folds=trust.folds, shipped=shipped) if trust.folds else ""
    return _ASSUMPTION.format(groups=trust.results.groups) + folds


def _interval_cautions(trust: Assessor, measure: str) -> list[str]:
    counts = [part.estimators.get(measure, part.estimator).groups for part in trust.structures.values()]
    if (groups := min((count for count in counts if count is not None), default=None)) is None:
        return []
    cautions = list(filter(None, [interval_caution(groups)]))
    rare = [name for name, part in trust.structures.items() if None in part.size_errors]
    if rare and groups >= LEAST_GROUPS:
        cautions.append(
            f"Not every size range of {', '.join(rare)} is calibrated: a class needs {LEAST_GROUPS} held-out groups "
            "that show it."
        )
    return cautions


def withdrawn(thresholds: Thresholds, why: str) -> Thresholds:
    levels = dict.fromkeys(thresholds.outer_levels)
    promises = (f"Nothing is promised: {why}.",)
    return replace(thresholds, outer_levels=levels, accept_from=None, promises=promises, lesion_levels={})


def _target(trust: Assessor, asked: TrustSettings) -> tuple[str, float]:
    if trust.references and not trust.other_results and (asked.measure != "soft" or asked.min_dice == RATERS):
        raise InputError(
            "The model's trust was fitted for the soft Dice alone.",
            "Run trustseg calibrate on rated cases that it has not seen, or drop --measure and --min-dice raters.",
        )
    if not isinstance(asked.min_dice, str):
        return asked.measure, asked.min_dice
    if not trust.references:
        raise InputError(
            "The level of a left-out rater is not known before calibrating.",
            "Drop --min-dice raters, or run trustseg calibrate on these outputs first.",
        )
    if trust.rater_dice is None:
        raise InputError(
            "The level of a left-out rater is not known, as no calibration case had two raters.",
            "Give --min-dice a number, or run trustseg calibrate on cases with several raters.",
        )
    return "left-out", min(max(round(trust.rater_dice, 3), 0.001), 0.999)


def _outline_promise(trust: Assessor, name: str, level: float | None, max_miss: float) -> str:
    outline = f"outer outline of {name}" if len(trust.structures) > 1 else "outer outline"
    if level is None:
        return (
            f"No {outline} is promised: one that misses at most {100 * max_miss:g}% needs "
            f"{groups_for_outline(max_miss)} calibration groups with marks, and the model has "
            f"{trust.structures[name].misses.groups}. {_MORE}"
        )
    whole = " To keep that promise it has to cover the whole image." if level == 0 else ""
    return f"The {outline} misses at most {100 * max_miss:g}% of what raters mark in a case, on average.{whole}"


def _lesion_promise(trust: LesionFit, title: str, max_miss: float) -> str:
    listed, share, groups = f"list of lesions{title and f' ({title})'}", f"{100 * max_miss:g}%", trust.misses.groups
    if trust.level(max_miss) is not None:
        return f"The {listed} misses at most {share} of the objects that raters mark in a case, on average."
    least = math.ceil(100 * trust.least_promised - 1e-10) / 100
    offer = f" A --max-miss of {least:g} can be promised." if least <= _MOST_OFFERED else ""
    if groups < groups_for_outline(max_miss):
        return (
            f"The {listed} promises nothing: missing at most {share} of them needs {groups_for_outline(max_miss)} "
            f"calibration groups with lesions, and the model has {groups}.{offer}"
        )
    cure = "more such groups" if trust.misses.curve[0] < max_miss else "a better model"
    return (
        f"The {listed} promises nothing: on {groups} calibration groups, even its longest form missed "
        f"{trust.misses.curve[0]:.1%} of the objects that raters marked. Promising {share} takes {cure}.{offer}"
    )


def _accept_promise(results: CalibrationScores, threshold: float | None, target: float, measure: str) -> str:
    mean, level = f"a mean {MEASURES[measure]} of", " (a left-out rater's level)" * (measure == "left-out")
    if threshold is not None:
        return (
            f"With {CONFIDENCE:.0%} confidence, accepted cases have {mean} at least {target:g}{level}, "
            f"with each patient counting once. Cases are accepted from an expected Dice of {threshold:.3f}."
        )
    groups, needed = results.groups, groups_for_accepting(target)
    lower = None if level else results.most_promised(target)
    offer = f" A --min-dice of {lower:g} can be promised." if lower else ""
    if groups < needed:
        return (
            f"No case is accepted: promising {mean} {target:g}{level} needs at least {needed} "
            f"calibration groups, and the model has {groups}. Unless all score near 1, it needs two or three "
            f"times as many. {_MORE}{offer}"
        )
    return (
        f"No case is accepted: on {groups} calibration groups, no threshold was safely above {mean} "
        f"{target:g}{level}. That takes a better model or more such groups.{offer}"
    )


def clean_up_lines(trust: Assessor, structures: Sequence[Structure]) -> Iterator[str]:
    for structure in structures:
        for label, rule in enumerate(trust.structures[structure.name].clean_ups, start=1):
            title = class_title(structure, label, len(structures) > 1)
            does = ["keeps its largest part"] * rule.largest
            does += [f"loses parts under {rule.least_size:.3g} {rule.unit}".strip()] * bool(rule.least_size)
            if does:
                yield f"Clean-up: the mask{title and ' of ' + title} {' and '.join(does)}."


def acceptance_table(trust: Assessor, soft: bool = True) -> list[str]:
    """For each target and measure, the share of cases that can be accepted, or what that would take."""
    if not trust.results.groups:
        return []
    columns = {key: own for key, own in trust.all_results.items() if key != "left-out" and (soft or key != "soft")}
    if columns.get("class") == columns.get("mask"):
        columns.pop("class", None)
    rows = [["--min-dice", *(f"--measure {key}" for key in columns)]]
    offers = (_offers(own, _TARGETS) for own in columns.values())
    rows += [[f"{target:g}", *cells] for target, *cells in zip(_TARGETS, *offers, strict=True)]
    lines = ["  " + "".join(f"{cell:<{26 if at else 12}}" for at, cell in enumerate(row)).rstrip() for row in rows]
    if trust.rater_dice is not None:
        (offer,) = _offers(trust.other_results["left-out"], [_target(trust, TrustSettings(min_dice="raters"))[1]])
        lines.append(f"  {RATERS:<12}{offer}, at a left-out rater's Dice of {trust.rater_dice:.3f}")
    return ["The share of cases that can be accepted, or what that would take:", *lines]


def _offers(results: CalibrationScores, targets: Sequence[float]) -> Iterator[str]:
    """A higher target is foretold from fewer cases, which may be lucky, so it never needs less than a lower one."""
    needed = 0.0
    for target in targets:
        if (threshold := results.accept_from(target)) is not None:
            yield f"{results.share_from(threshold):.0%}"
        elif (needed := max(needed, results.groups_needed(target) or math.inf)) == math.inf:
            yield "a better model"
        elif needed > MOST_GROUPS:
            yield f"over {MOST_GROUPS:,} patients"
        else:
            yield f"about {needed - results.groups} more patients"
