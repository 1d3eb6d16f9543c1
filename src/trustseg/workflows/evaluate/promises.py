"""How the promises and intervals held on scored cases, counted by group as they are made."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from trustseg.metrics.undefined import group_means, mean_of_defined
from trustseg.report.evaluation.promises import PromiseCheck, check_promise
from trustseg.trust.fit import true_score
from trustseg.trust.guarantees import LEVELS
from trustseg.trust.intervals import COVERAGE
from trustseg.trust.promises import Thresholds
from trustseg.trust.settings import MEASURES
from trustseg.workflows.evaluate.scoring import Scored

Values = list[tuple[str, float]]  # (group, value)


def outer_missed(case: Scored, name: str) -> float:
    """The share of the raters' marks outside the outer outline; NaN without either."""
    level, truth = case.assessment.estimates[name].outer_level, case.observed.get(name)
    if level is None or truth is None or truth.misses is None:
        return math.nan
    return float(truth.misses[np.searchsorted(LEVELS, level)])


def sizes_covered(case: Scored, name: str) -> float:
    """The share of the raters' sizes inside the stated range, over the classes that anyone drew."""
    if name not in case.observed or math.isnan(case.assessment.estimates[name].dice):  # unfamiliar, or not calibrated
        return math.nan
    pairs = zip(case.assessment.estimates[name].sizes, case.observed[name].sizes, strict=True)
    return mean_of_defined(
        [np.mean((low <= own) & (own <= high)) for (size, low, high), own in pairs if size or own.any()]
    )


def _accepted(scored: Iterable[Scored], measure: str) -> Values:
    accepted = (case for case in scored if case.assessment.decision.action == "accept")
    return [(case.record.group, true_score(case.observed, measure)) for case in accepted]


def _dice_covered(scored: Iterable[Scored]) -> Values:
    ranges = ((case.record, *case.record.expected_dice_range) for case in scored)
    return [(record.group, float(low <= record.quality <= high)) for record, low, high in ranges if not math.isnan(low)]


def how_they_held(scored: Sequence[Scored], measure: str) -> dict[str, float]:
    """For metrics.json."""
    structures = [(case, name) for case in scored for name in case.observed]
    values = {
        "accepted_soft_dice": _accepted(scored, "soft"),
        "accepted_dice": _accepted(scored, measure),
        "outer_missed": [(case.record.group, outer_missed(case, name)) for case, name in structures],
        "size_coverage": [(case.record.group, sizes_covered(case, name)) for case, name in structures],
        "unfamiliar_share": [
            (case.record.group, float(case.assessment.unfamiliar))
            for case in scored
            if not math.isnan(case.assessment.novelty)
        ],
    }
    means = {key: mean_of_defined(group_means(own)) for key, own in values.items()}
    return {"accepted_share": len(values["accepted_dice"]) / len(scored)} | means


def check_promises(scored: Sequence[Scored], thresholds: Thresholds) -> list[PromiseCheck]:
    checks = []
    for name in thresholds.outer_levels:
        if any(case.assessment.estimates[name].outer_level is not None for case in scored):
            missed = [(case.record.group, outer_missed(case, name)) for case in scored]
            subject = f"Share of the raters' marks outside the outer outline of {name}"
            checks.append(check_promise(subject, missed, thresholds.max_miss, at_most=True))
    if (accepted := _accepted(scored, thresholds.measure)) or thresholds.accept_from is not None:
        subject = f"Mean {MEASURES[thresholds.measure]} of the accepted cases ({len(accepted):,} of {len(scored):,})"
        checks.append(check_promise(subject, accepted, thresholds.min_dice, at_most=False))
    if covered := _dice_covered(scored):
        sizes = [(case.record.group, sizes_covered(case, name)) for case in scored for name in case.observed]
        for subject, values in (
            ("Share of cases whose Dice lies in its stated interval", covered),
            ("Share of the raters' sizes that lie in the stated range", sizes),
        ):
            checks.append(replace(check_promise(subject, values, COVERAGE, at_most=False), nominal=True))
    return checks
