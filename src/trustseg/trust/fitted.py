"""Everything that is fitted to a source of maps, and the promises that follow from it."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field, InstanceOf

from trustseg.trust.calibration import Calibration
from trustseg.trust.decision import Decision, decide
from trustseg.trust.expected_dice import Estimator
from trustseg.trust.guarantees import CONFIDENCE, Misses, Results, groups_for_accepting, groups_for_outline
from trustseg.trust.maps import CaseMaps
from trustseg.trust.novelty import Reference, novelty
from trustseg.trust.signs import self_check

_ASSUMPTION = (
    "These promises are about averages, not about each case, and hold only for patients, scanners and raters like "
    "those of the {groups} calibration groups."
)
_MORE = "That takes more patients in the val or calibration split, and the time to go through them."


@dataclass(frozen=True)
class StructureTrust:
    calibration: Calibration = field(default_factory=Calibration)
    estimator: Estimator = field(default_factory=Estimator)
    misses: Misses = field(default_factory=Misses)


@dataclass(frozen=True)
class Terms:
    """The thresholds for what a user asked for, and what they promise in plain words."""

    outer_levels: dict[str, float | None]
    accept_from: float | None
    promises: tuple[str, ...]


@dataclass(frozen=True)
class Estimate:
    """Of one structure in one case."""

    dice: float
    interval: tuple[float, float]
    size_ranges: np.ndarray  # (K − 1, 2) pixel counts
    outer_level: float | None


@dataclass(frozen=True)
class Assessment:
    estimates: dict[str, Estimate]
    novelty: float
    unfamiliar: bool
    decision: Decision


@dataclass(frozen=True)
class Trust:
    structures: dict[str, StructureTrust]
    alarm_level: float
    typical_dice: float = 0.5  # the median expected Dice of held-out cases
    results: Results = field(default_factory=Results)
    references: Annotated[tuple[InstanceOf[Reference], ...], Field(exclude=True)] = ()  # stored as arrays

    def calibrated(self, case: CaseMaps, fused: bool = True) -> CaseMaps:
        maps = {name: self.structures[name].calibration.calibrated(own, fused) for name, own in case.structures.items()}
        return replace(case, structures=maps)

    def assess(self, case: CaseMaps, terms: Terms) -> Assessment:
        """From calibrated maps. An unfamiliar image gets no expected Dice."""
        score, checks = novelty(self.references, case.summaries), {n: self_check(m) for n, m in case.structures.items()}
        unfamiliar, signs = not score <= self.alarm_level, {name: check.signs for name, check in checks.items()}
        expected, estimates = {name: self.structures[name].estimator.estimate(signs[name]) for name in signs}, {}
        for name, dice in expected.items():
            known = (math.nan, (0.0, 1.0)) if unfamiliar else (dice, self.structures[name].estimator.interval(dice))
            estimates[name] = Estimate(*known, checks[name].size_ranges, terms.outer_levels[name])
        decision = decide(signs, expected, score - self.alarm_level, terms.accept_from, self.typical_dice)
        return Assessment(estimates, score, unfamiliar, decision)

    def terms(self, max_miss: float, min_dice: float) -> Terms:
        levels = {name: part.misses.level(max_miss) for name, part in self.structures.items()}
        threshold = self.results.accept_from(min_dice)
        promises = [self._outline_promise(name, level, max_miss) for name, level in levels.items()]
        promises.append(self._accept_promise(threshold, min_dice))
        if threshold is not None or any(level is not None for level in levels.values()):
            promises.append(_ASSUMPTION.format(groups=self.results.groups))
        return Terms(levels, threshold, tuple(promises))

    def no_terms(self, why: str) -> Terms:
        return Terms(dict.fromkeys(self.structures), None, (f"Nothing is promised: {why}.",))

    def _outline_promise(self, name: str, level: float | None, max_miss: float) -> str:
        outline = f"outer outline of {name}" if len(self.structures) > 1 else "outer outline"
        if level is None:
            return (
                f"No {outline} is promised: one that misses at most {100 * max_miss:g}% needs "
                f"{groups_for_outline(max_miss)} calibration groups with marks, and the model has "
                f"{self.structures[name].misses.groups}. {_MORE}"
            )
        whole = " To keep that promise it has to cover the whole image." if level == 0 else ""
        return f"The {outline} misses at most {100 * max_miss:g}% of what raters mark in a case, on average.{whole}"

    def _accept_promise(self, threshold: float | None, min_dice: float) -> str:
        if threshold is not None:
            return (
                f"With {CONFIDENCE:.0%} confidence, accepted cases have a mean soft Dice of at least {min_dice:g}, "
                f"with each patient counting once. Cases are accepted from an expected Dice of {threshold:.3f}."
            )
        groups, needed = self.results.groups, groups_for_accepting(min_dice)
        lower = self.results.most_promised(min_dice)
        offer = f" A --min-dice of {lower:g} can be promised." if lower else ""
        if groups < needed:
            return (
                f"No case is accepted: promising a mean soft Dice of {min_dice:g} needs at least {needed} "
                f"calibration groups, and the model has {groups}. Unless all score near 1, it needs two or three "
                f"times as many. {_MORE}{offer}"
            )
        return (
            f"No case is accepted: on {groups} calibration groups, no threshold was safely above a mean soft Dice of "
            f"{min_dice:g}. That takes a better model or more such groups.{offer}"
        )
