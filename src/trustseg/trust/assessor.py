"""Everything that is fitted to a source of maps, and what it makes of a case."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field, InstanceOf

from trustseg.study.cases import Structure
from trustseg.trust.calibration import Calibration
from trustseg.trust.clean_up import CleanUp, cleaned
from trustseg.trust.decision import Decision, Finding, alarm, decide
from trustseg.trust.expected_dice import Estimator
from trustseg.trust.guarantees import CalibrationScores, RiskCurve
from trustseg.trust.lesions import LesionFit, Listing
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.novelty import Reference
from trustseg.trust.presence import by_presence
from trustseg.trust.quality_features import QualityFeatures
from trustseg.trust.shapes import UsualShape


@dataclass(frozen=True)
class Thresholds:
    """What a user asked for, the thresholds that give it, and what they promise in plain words."""

    measure: str
    min_dice: float
    max_miss: float
    outer_levels: dict[str, float | None]
    accept_from: float | None
    promises: tuple[str, ...]
    lesion_levels: dict[str, dict[int, float | None]] = field(default_factory=dict)  # by structure and class


@dataclass(frozen=True)
class Estimate:
    """Of one structure in one case. NaN stands for what is not known."""

    dice: float  # in the measure of the terms
    interval: tuple[float, float]
    others: dict[str, float]  # every estimate that the model has, by the keys of `QualityFeatures.dice_features`
    sizes: list[tuple[float, float, float]]  # for each class, in pixels: the mask's, and the raters' low and high
    outer_level: float | None
    lesions: dict[int, Listing] = field(default_factory=dict)  # by class

    def unknown(self) -> "Estimate":
        others = dict.fromkeys(self.others, math.nan)
        lesions = {label: listing.without_figures() for label, listing in self.lesions.items()}
        return replace(self, dice=math.nan, interval=(0.0, 1.0), others=others, lesions=lesions)


@dataclass(frozen=True)
class Assessment:
    measure: str
    estimates: dict[str, Estimate]
    novelty: float
    unfamiliar: bool
    decision: Decision

    def expected(self, names: Iterable[str]) -> tuple[float, float, float]:
        """For these structures together: the expected Dice, and its interval's ends."""
        rows = [(self.estimates[name].dice, *self.estimates[name].interval) for name in names]
        dice, low, high = (of_case(self.measure, column) for column in zip(*rows, strict=True))
        return dice, low, high


def of_case(measure: str, by_structure: Sequence[float]) -> float:
    return float((np.min if measure == "class" else np.mean)(by_structure)) if len(by_structure) else math.nan


@dataclass(frozen=True)
class StructureFit:
    calibration: Calibration = field(default_factory=Calibration)
    estimator: Estimator = field(default_factory=Estimator)  # of the soft Dice
    misses: RiskCurve = field(default_factory=RiskCurve)
    other_estimators: dict[str, Estimator] = field(
        default_factory=dict
    )  # by the keys of `QualityFeatures.dice_features`
    size_errors: tuple[tuple[float, float] | None, ...] = ()  # like `shapes`, for each foreground class
    shapes: tuple[UsualShape, ...] = ()
    clean_ups: tuple[CleanUp, ...] = ()
    lesions: dict[int, LesionFit] | None = None  # for the classes that come as lesions; None if nobody looked
    by_presence: bool = False  # whether outlines are chosen object by object, from the source's map of presence

    @property
    def estimators(self) -> dict[str, Estimator]:
        return {"soft": self.estimator} | self.other_estimators

    def calibrated(self, maps: Maps, fused: bool, in_place: bool) -> Maps:
        new = self.calibration.calibrated(maps, fused, in_place)
        if self.by_presence and fused:
            return by_presence(new, in_place or new is not maps)
        return cleaned(new, self.clean_ups)

    def estimate(self, check: QualityFeatures, measure: str, outer_level: float | None) -> Estimate:
        others = {key: own.estimate(check.dice_features[key]) for key, own in self.estimators.items()}
        estimator = self.estimators.get(measure, Estimator())
        dice, errors = estimator.estimate(check.dice_features[measure]), self.size_errors or [None] * len(check.sizes)
        sizes = [(size.mask, *size.range(own)) for size, own in zip(check.sizes, errors, strict=True)]
        return Estimate(dice, estimator.interval(dice), others, sizes, outer_level)

    def listings(self, levels: Mapping[int, float | None]) -> dict[int, Listing]:
        return {label: Listing(own, levels.get(label)) for label, own in (self.lesions or {}).items()}

    def oddities(self, check: QualityFeatures) -> dict[int, str]:
        """By class."""
        found = (
            usual.oddity(usual.in_own_unit(shape, check.unit, size.mask))
            for usual, shape, size in zip(self.shapes, check.shapes, check.sizes, strict=False)
        )
        return {label: oddity for label, oddity in enumerate(found, start=1) if oddity}


@dataclass(frozen=True)
class Assessor:
    structures: dict[str, StructureFit]
    alarm_level: float
    typical_dice: float = 0.5  # the median expected soft Dice of held-out cases
    results: CalibrationScores = field(default_factory=CalibrationScores)  # in soft Dice
    other_results: dict[str, CalibrationScores] = field(default_factory=dict)  # by measure
    rater_dice: float | None = None  # the mean of a left-out rater, where the held-out cases had several
    novelties: tuple[float, ...] = ()  # of held-out cases, one for each group
    folds: int = 0  # if the cases were held out in turn: how many networks scored them
    references: Annotated[tuple[InstanceOf[Reference], ...], Field(exclude=True)] = ()  # stored as arrays

    @classmethod
    def unfitted(cls, structures: Sequence[Structure]) -> "Assessor":
        """It orders cases by their own signs, and estimates and promises nothing."""
        return cls({structure.name: StructureFit() for structure in structures}, 0.0)

    @property
    def all_results(self) -> dict[str, CalibrationScores]:
        return {"soft": self.results} | self.other_results

    def calibrated(self, case: CaseMaps, fused: bool = True, in_place: bool = False) -> CaseMaps:
        maps = {name: self.structures[name].calibrated(own, fused, in_place) for name, own in case.structures.items()}
        return replace(case, structures=maps)

    def assess(
        self,
        structures: Sequence[Structure],
        checks: Mapping[str, QualityFeatures],
        novelty: float,
        thresholds: Thresholds,
    ) -> Assessment:
        """From the checks of calibrated maps. An unfamiliar image gets no expected Dice."""
        estimates, findings = {}, {}
        for structure in structures:
            fitted, check = self.structures[name := structure.name], checks[structure.name]
            estimate = fitted.estimate(check, thresholds.measure, thresholds.outer_levels[name])
            estimates[name] = replace(estimate, lesions=fitted.listings(thresholds.lesion_levels.get(name, {})))
            by_class = {int(key): value for key, value in estimate.others.items() if key.isdigit()}
            weakest = class_title(structure, min(by_class, key=by_class.__getitem__, default=0), len(structures) > 1)
            oddities = (
                f"The outline{title and ' of ' + title} {oddity}."
                for label, oddity in fitted.oddities(check).items()
                for title in [class_title(structure, label, len(structures) > 1)]
            )
            unmarked = check.unmarked and bool(self.other_results)  # format 1 counted those cases in its promise
            findings[name] = Finding(check, estimate.dice, weakest, next(oddities, ""), unmarked)
        expected, results = of_case(thresholds.measure, [one.dice for one in estimates.values()]), self.other_results
        typical = results[thresholds.measure].typical if thresholds.measure in results else self.typical_dice
        flagged = alarm(findings, novelty - self.alarm_level)
        decision = flagged or decide(findings, expected, thresholds.min_dice, thresholds.accept_from, typical)
        if flagged or not self.references:
            estimates = {name: estimate.unknown() for name, estimate in estimates.items()}
        score = novelty if self.references else math.nan
        return Assessment(thresholds.measure, estimates, score, not novelty <= self.alarm_level, decision)


def class_label(structure: Structure, label: int, among_structures: bool) -> str:
    """What tables call a foreground class."""
    if len(structure.classes) == 2:
        return structure.name
    return f"{structure.name} " * among_structures + structure.classes[label]


def class_title(structure: Structure, label: int, among_structures: bool) -> str:
    """What to call a class, or with `label` 0 the structure, where there is more than one to tell apart."""
    own = structure.classes[label] if label and len(structure.classes) > 2 else ""
    return " ".join(filter(None, [structure.name * among_structures, f"class {own}" if own.isdigit() else own]))
