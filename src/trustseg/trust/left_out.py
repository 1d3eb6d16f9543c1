"""Deciding on the cases that fitted an assessor as on new ones: each by an assessor that the other groups give."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessment, Assessor
from trustseg.trust.fit import HeldOut, fit_assessor
from trustseg.trust.settings import RATERS, TrustSettings

_FLOORS = (0.6, 0.7, 0.8, 0.85, 0.9)


def left_out_assessors(
    assessor: Assessor,
    kept: Sequence[HeldOut],
    settings: TrustSettings,
    level: float | None = None,
    choose: Sequence[HeldOut] = (),
) -> Iterator[tuple[list[int], Assessor]]:
    """Yield the indices of each part of `kept`, with an assessor that was fitted to the other groups."""
    group = np.unique([case.group for case in kept], return_inverse=True)[1]
    part = group % (20 if group.max() < 40 else 10)
    for number in np.unique(part):
        others = list(itertools.compress(kept, part != number))
        fitted = fit_assessor(assessor, choose, others, settings, level) if others else assessor
        yield np.flatnonzero(part == number).tolist(), fitted


def assess_left_out(
    assessor: Assessor,
    structures: Sequence[Structure],
    kept: Sequence[HeldOut],
    settings: TrustSettings,
    level: float | None = None,
    choose: Sequence[HeldOut] = (),
) -> tuple[list[HeldOut], dict[str, float]]:
    """Return `kept` with each case's assessment, and the share of them that each value of --min-dice would accept.

    `level` is the alarm level, if these cases had no part in setting it.
    """
    by_raters = [] if assessor.rater_target is None else [RATERS]
    floors = sorted({*_FLOORS, *by_raters, settings.min_dice}, key=str)
    wholes = {
        floor: assessor.thresholds(structures, settings.model_copy(update={"min_dice": floor})) for floor in floors
    }
    assessments: dict[int, Assessment] = {}
    refused = assessor.why_none_is_accepted(structures)
    accepted = dict.fromkeys(floors, 0)
    for indices, others in left_out_assessors(assessor, kept, settings, level, choose):
        for floor, whole in wholes.items():
            # The floor and the number of groups are the whole fit's. Or with 19 groups, none would ever be accepted.
            asked = settings.model_copy(update={"measure": whole.measure, "min_dice": whole.min_dice})
            groups = assessor.all_results[whole.measure].groups
            accept_from = others.all_results[whole.measure].accept_from(whole.min_dice, whole.max_poor, groups)
            thresholds = replace(others.thresholds(structures, asked), accept_from=None if refused else accept_from)
            for index in indices:
                assessment = others.assess(structures, kept[index].features, kept[index].novelty, thresholds)
                accepted[floor] += assessment.decision.action == "accept"
                if floor == settings.min_dice:
                    assessments[index] = assessment
    assessed = [replace(case, left_out=assessments[index]) for index, case in enumerate(kept)]
    return assessed, {str(floor): count / len(kept) for floor, count in accepted.items()}
