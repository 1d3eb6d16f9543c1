"""How a plain `train` gets enough patients behind its promises: by holding them out, or else by cross-fitting."""

from collections.abc import Set
from dataclasses import dataclass

from trustseg.plan.schema import Plan
from trustseg.study.cases import CheckedStudy
from trustseg.study.roles import Roles, assign_roles, counted_groups, groups_of, holding_out
from trustseg.trust.guarantees import groups_needed
from trustseg.trust.settings import TrustSettings

_LEAST_FOR_FOLDS = 4  # groups
# From so few cases, or so many for each minute, a network gains more by learning them all than it loses to folds.
_SOON_LEARNED, _LEARNED_PER_MINUTE = 100, 20
_USUAL_MINUTES = 10  # of a run without a time limit


@dataclass(frozen=True)
class Backing:
    """`groups` back the promises. Without `roles` that takes folds, and then they are all but those of test."""

    groups: int
    roles: Roles | None


def backing(
    study: CheckedStudy,
    settings: TrustSettings,
    learned: Set[int] = frozenset(),
    by_every_fold: Set[int] | None = None,
    minutes: float | None = None,
) -> Backing:
    """Choose the cheapest way to the most demanding promise that the study's size allows.

    `learned` has the images that trained the network to begin with. If that has folds, `by_every_fold` has theirs.
    """
    counted = counted_groups(study, learned if by_every_fold is None else by_every_fold)
    free = len(counted)
    given = assign_roles(study, quiet=True)
    most = max(_SOON_LEARNED, _LEARNED_PER_MINUTE * (minutes or _USUAL_MINUTES))
    few = len(study.cases) - len(study.split("test")) <= most
    ample, *needs = _needs(settings)
    if not (study.split("calibration") and len(groups_of(given.calibrate) & counted) >= needs[0]):
        for needed in (ample, *needs):
            if roles := holding_out(study, needed, learned):
                return Backing(len(groups_of(roles.calibrate)), roles)
            if free >= max(needed, _LEAST_FOR_FOLDS) and (few or needed != ample):
                return Backing(free, None)
    return Backing(len(groups_of(given.calibrate)), given)


def planned_roles(study: CheckedStudy, plan: Plan, learned: Set[int] = frozenset(), quiet: bool = False) -> Roles:
    """The roles in a run without folds. Where val has no say in the weights, all of it can back the promises."""
    needs = _needs(plan.trust) if plan.training.select == "last" else []
    held_out = (holding_out(study, needed, learned) for needed in needs)
    return next(filter(None, held_out), None) or assign_roles(study, quiet)


def _needs(settings: TrustSettings) -> list[int]:
    """The numbers of groups to aim at, largest first. Below the first, one poor patient can bar most cases."""
    needs = {groups_needed(settings.max_poor), groups_needed(settings.max_miss)}
    return [max(groups_needed(settings.max_poor / 2), max(needs) + 1), *sorted(needs, reverse=True)]
