"""How the promises and intervals held on scored cases: class by class, with each group counting once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from trustseg.metrics.summary import dice_covered
from trustseg.metrics.undefined import group_means, mean_of_defined, ratio
from trustseg.report.evaluation.promises import PromiseCheck, check_promise
from trustseg.report.evaluation.verdict import Acceptance
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor
from trustseg.trust.fit import true_score
from trustseg.trust.guarantees import LEVELS
from trustseg.trust.intervals import COVERAGE
from trustseg.trust.promises import Thresholds, class_title
from trustseg.workflows.evaluate.scoring import Scored

Values = list[tuple[str, float]]  # (group, value)
ClassFigure = Callable[[Scored, str, int], float]  # of a case, a structure's name and a class


def outer_missed(case: Scored, name: str, label: int = 0) -> float:
    """Return the share of a class's marks outside the outer outline, or with 0 of all marks. NaN without either."""
    level = case.assessment.estimates[name].outer_level
    if level is None or name not in case.observed or label not in case.observed[name].misses:
        return math.nan
    return float(case.observed[name].misses[label][np.searchsorted(LEVELS, level)])


def sizes_covered(case: Scored, name: str, label: int) -> float:
    """Return the share of the raters' sizes of a class inside its range. NaN without a range, or if nobody drew it."""
    size, low, high = case.assessment.estimates[name].sizes[label - 1]
    if name not in case.observed or math.isnan(low):
        return math.nan
    drawn = case.observed[name].sizes[label - 1]
    return float(np.mean((low <= drawn) & (drawn <= high))) if size or drawn.any() else math.nan


def _values(scored: Iterable[Scored], figure: ClassFigure, name: str, label: int) -> Values:
    return [(case.record.group, figure(case, name, label)) for case in scored]


def _by_class(scored: Sequence[Scored], figure: ClassFigure) -> Iterator[float]:
    """Yield the mean over groups for each class that has the figure."""
    for name, estimate in scored[0].assessment.estimates.items():
        for label in range(1, len(estimate.sizes) + 1):
            if (means := group_means(_values(scored, figure, name, label))).size:
                yield float(means.mean())


def acceptance_of(scored: Sequence[Scored], thresholds: Thresholds) -> Acceptance:
    poor = (case for case in scored if true_score(case.observed, thresholds.measure) < thresholds.min_dice)
    return Acceptance(
        thresholds.acceptance,
        promised=thresholds.accept_from is not None,
        floor=f"{thresholds.dice_name} is below {thresholds.min_dice:g}",
        accepted=frozenset(case.record.case for case in scored if case.accepted and case.observed),
        poor=frozenset(case.record.case for case in poor),
    )


def _accepted_poor(scored: Sequence[Scored], thresholds: Thresholds) -> Values:
    """Give each case that has a Dice a 1 if it was accepted though poor, and else a 0."""
    through = acceptance_of(scored, thresholds).let_through
    rated = (case.record for case in scored if not math.isnan(true_score(case.observed, thresholds.measure)))
    return [(record.group, float(record.case in through)) for record in rated]


def how_they_held(scored: Sequence[Scored], thresholds: Thresholds) -> dict[str, float]:
    """Return the promises' headline figures for metrics.json. Those that go by class are the weakest class's."""
    accepted = [case.observed for case in scored if case.accepted and case.observed]
    unfamiliar = [case.assessment.unfamiliar for case in scored if not math.isnan(case.assessment.novelty)]
    return {
        "accepted_share": ratio(len(accepted), sum(bool(case.observed) for case in scored)),
        "accepted_poor_share": mean_of_defined([poor for _, poor in _accepted_poor(scored, thresholds)]),
        "accepted_soft_dice": mean_of_defined([true_score(observed, "soft") for observed in accepted]),
        "accepted_dice": mean_of_defined([true_score(observed, thresholds.measure) for observed in accepted]),
        "outer_missed": max(_by_class(scored, outer_missed), default=math.nan),
        "size_coverage": min(_by_class(scored, sizes_covered), default=math.nan),
        "unfamiliar_share": mean_of_defined(unfamiliar),
    }


def check_promises(
    scored: Sequence[Scored], structures: Sequence[Structure], assessor: Assessor, thresholds: Thresholds
) -> list[PromiseCheck]:
    """Judge each promise that was made, for each class that it was made for."""

    def title(structure: Structure, label: int) -> str:
        return class_title(structure, label, len(structures) > 1) or structure.name

    checks, max_miss = [], thresholds.max_miss
    for structure in structures:
        if thresholds.outer_levels[structure.name] is None:
            continue
        for label, curve in assessor.structures[structure.name].outer_curves.items():
            if curve.level(max_miss) is not None:
                subject = f"Share of the raters' marks outside the outer outline of {title(structure, label)}"
                missed = _values(scored, outer_missed, structure.name, label)
                checks.append(check_promise(subject, missed, max_miss, at_most=True))
    if thresholds.accept_from is not None:
        subject = f"Share of cases accepted though their {thresholds.dice_name} is below {thresholds.min_dice:g}"
        whole = [case for case in scored if len(case.observed) == len(structures)]  # an unrated one may be the poor one
        checks.append(check_promise(subject, _accepted_poor(whole, thresholds), thresholds.max_poor, at_most=True))
    if covered := dice_covered([case.record for case in scored]):
        subject = "Share of cases whose Dice lies in its stated interval"
        checks.append(check_promise(subject, covered, COVERAGE, at_most=False, nominal=True))
    for structure in structures:
        for label, errors in enumerate(assessor.structures[structure.name].size_errors, start=1):
            if errors:
                subject = f"Share of the raters' sizes of {title(structure, label)} that lie in the stated range"
                covered = _values(scored, sizes_covered, structure.name, label)
                checks.append(check_promise(subject, covered, COVERAGE, at_most=False, nominal=True))
    return checks
