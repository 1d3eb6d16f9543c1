"""The assessor holds all that was fitted to held-out cases. It calibrates a case's maps, and decides on the case."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field, InstanceOf

from trustseg.errors import InputError
from trustseg.study.cases import Structure
from trustseg.trust import promises
from trustseg.trust.agreement_fit import LEAST_READER_DICE, ClassFit, by_agreement
from trustseg.trust.calibration import Calibration
from trustseg.trust.clean_up import CleanUp, cleaned
from trustseg.trust.decision import Estimate, ModelDecision, alarm, decide, decide_on_fault, weakest_class
from trustseg.trust.expected_dice import Estimator
from trustseg.trust.fault_limits import FaultLimits, batch_disagreement, case_agreement, case_fault
from trustseg.trust.faults import Fault
from trustseg.trust.guarantees import CalibrationScores, RiskCurve
from trustseg.trust.lesions import LesionFit, Listing
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.trust.novelty import Reference, batch_shift
from trustseg.trust.presence import by_presence
from trustseg.trust.promises import Thresholds, class_label, class_title
from trustseg.trust.quality_features import QualityFeatures
from trustseg.trust.settings import RATERS, TrustSettings
from trustseg.trust.shapes import ODD_PLACE, UsualShape

_CONFIRMING_DICE = 0.6  # from this agreement, the second reader confirms an unusual outline


@dataclass(frozen=True)
class Assessment:
    """The assessor's estimates for one case, and its decision."""

    measure: str  # which Dice is estimated: a key of `settings.MEASURES`
    estimates: dict[str, Estimate]  # by structure
    novelty: float
    unfamiliar: bool
    decision: ModelDecision
    fault: Fault | None = None  # the one that the decision's reason names
    agreement: float | None = None  # with the second reader, as a mean over the classes

    def expected(self, names: Iterable[str]) -> tuple[float, float, float]:
        """Return the expected Dice of these structures together, and the ends of its interval."""
        rows = [(self.estimates[name].dice, *self.estimates[name].interval) for name in names]
        dice, low, high = (case_dice(self.measure, column) for column in zip(*rows, strict=True))
        return dice, low, high


def case_dice(measure: str, by_structure: Sequence[float]) -> float:
    """Combine the structures' Dice into the case's: the lowest for the measure "class", and else the mean."""
    if not by_structure:
        return math.nan
    return float(np.min(by_structure) if measure == "class" else np.mean(by_structure))


@dataclass(frozen=True)
class StructureFit:
    """The part of an assessor that belongs to one structure. Its fields are keys of model.json."""

    calibration: Calibration = field(default_factory=Calibration)
    estimator: Estimator = field(default_factory=Estimator)  # of the soft Dice
    misses: RiskCurve = field(default_factory=RiskCurve)  # of the outer outline, for all classes together
    other_estimators: dict[str, Estimator] = field(default_factory=dict)  # keyed like `dice_features`
    size_errors: tuple[tuple[float, float] | None, ...] = ()  # for each foreground class
    # By unit, for each foreground class: each held-out group's mean of the raters' size minus the mask's, sorted.
    group_size_errors: dict[str, tuple[tuple[float, ...], ...]] = field(default_factory=dict)
    shapes: tuple[UsualShape, ...] = ()
    clean_ups: tuple[CleanUp, ...] = ()
    lesions: dict[int, LesionFit] | None = None  # for the classes that come as lesions; None if not surveyed
    by_presence: bool = False  # whether outlines are chosen object by object, from the source's map of presence
    class_misses: dict[int, RiskCurve] = field(default_factory=dict)  # for each class; formats 1 and 2 have none
    reader_dice: tuple[float, ...] = ()  # for each foreground class: the second reader's Dice against the raters
    agreement_fits: tuple[ClassFit, ...] = ()  # for each foreground class, with a second reader
    may_be_absent: bool = False  # whether the raters found none of it in some held-out case; formats 1 and 2 don't say

    def reader_judges(self, label: int) -> bool:
        """Whether the second reader outlines this class well enough to judge it. An untested one is believed."""
        return not self.reader_dice or self.reader_dice[label - 1] >= LEAST_READER_DICE

    @property
    def estimators(self) -> dict[str, Estimator]:
        return {"soft": self.estimator} | self.other_estimators

    @property
    def outer_curves(self) -> dict[int, RiskCurve]:
        """The risk curves that back the outer outline, by class. Key 0 stands for all classes together."""
        return self.class_misses or {0: self.misses}

    def outer_level(self, max_miss: float) -> float | None:
        """Return the level that keeps the promise for every class with enough groups, or None if there is no class."""
        levels = (curve.level(max_miss) for curve in self.outer_curves.values())
        return min((level for level in levels if level is not None), default=None)

    def calibrated(self, maps: Maps | LabelMap, fused: bool, in_place: bool) -> Maps | LabelMap:
        new = self.calibration.calibrated(maps, fused, in_place)
        if isinstance(new, LabelMap):
            return new
        if self.by_presence and fused:
            return by_presence(new, in_place or new is not maps)
        return cleaned(new, self.clean_ups)

    def estimate(self, features: QualityFeatures, name: str, thresholds: Thresholds) -> Estimate:
        """Estimate the Dice and the sizes of the structure `name` in one case."""
        guesses = by_agreement(self.agreement_fits, features)
        all_dice = {key: estimator.estimate(guesses[key]) for key, estimator in self.estimators.items()}
        estimator = self.estimators.get(thresholds.measure, Estimator())
        dice = estimator.estimate(guesses[thresholds.measure])
        size_errors = self.size_errors or [None] * len(features.sizes)
        # A model that is too small to calibrate any range gives the spread of its plausible outlines, and says so.
        uncalibrated = not (any(size_errors) or features.mask_only)
        oddities = self.oddities(features)
        sizes = []
        for label, (size, errors) in enumerate(zip(features.sizes, size_errors, strict=True), start=1):
            has_range = (errors or uncalibrated) and oddities.get(label) in (None, ODD_PLACE)
            low, high = size.range(errors) if has_range else (math.nan, math.nan)
            sizes.append((size.mask, low, high))
        levels = thresholds.lesion_levels.get(name, {})
        lesions = {
            label: Listing(fit, levels.get(label), sizes[label - 1][1:] if size_errors[label - 1] else None)
            for label, fit in (self.lesions or {}).items()
        }
        interval = estimator.interval(dice)
        outer_level = thresholds.outer_levels[name]
        gaps = [abs(one.mask_size - one.reader_size) for one in features.agreement]
        reader_gap = sum(gaps) if gaps else math.nan
        doubt_at = features.location(min(oddities, default=weakest_class(all_dice))).pixel
        return Estimate(dice, interval, all_dice, sizes, outer_level, lesions, oddities, doubt_at, reader_gap)

    def oddities(self, features: QualityFeatures) -> dict[int, str]:
        """Say what is unusual about each class whose outline is unlike the held-out ones, unless a reader agrees.

        Probabilities that are too sure in every class are unusual in any case, or they would raise the expected Dice.
        A class that was quite sure in calibration, or never marked there, can't tell.
        """
        fits = enumerate(self.agreement_fits, start=1)
        marked = {label: fit for label, fit in fits if features.shapes[label - 1] and fit.is_too_sure(1)}
        if marked and all(fit.is_too_sure(features.confidence[label - 1]) for label, fit in marked.items()):
            return dict.fromkeys(marked, "has probabilities far surer than any in calibration, as if thresholded")
        confirmed = {
            label
            for label, agreement in enumerate(features.agreement, start=1)
            if self.reader_judges(label) and agreement.mask_size and agreement.dice >= _CONFIRMING_DICE
        }
        found = (
            usual.oddity(usual.in_own_unit(shape, features.unit, size.mask))
            for usual, shape, size in zip(self.shapes, features.shapes, features.sizes, strict=False)
        )
        return {label: oddity for label, oddity in enumerate(found, start=1) if oddity and label not in confirmed}


def unmarked_structures(
    fits: Mapping[str, StructureFit], features: Mapping[str, QualityFeatures], doubted: Set[str] = frozenset()
) -> list[str]:
    """Name the structures whose empty outline sends a case to review.

    An organ may lie outside a scan that shows others. So it is not named if held-out cases lacked it too, and the model
    is sure that this one does. The `doubted` ones, whose own expected Dice is below the floor, always are.
    """
    unmarked = [name for name, found in features.items() if found.unmarked]
    if len(unmarked) == len(features):
        return unmarked
    absent = {name for name in unmarked if fits[name].may_be_absent and features[name].dice_features["soft"].empty}
    return [name for name in unmarked if name in doubted or name not in absent]


@dataclass(frozen=True)
class Assessor:
    """Calibrates maps and decides on cases, whatever their source. Its fields are the keys of `trust` in model.json."""

    structures: dict[str, StructureFit]
    alarm_level: float  # the novelty above which an image is unfamiliar
    typical_dice: float = 0.5  # the median expected soft Dice of held-out cases
    results: CalibrationScores = field(default_factory=CalibrationScores)  # in soft Dice
    other_results: dict[str, CalibrationScores] = field(default_factory=dict)  # by measure; format 1 has none
    rater_dice: float | None = None  # the mean of a left-out rater, where the held-out cases had several
    novelties: tuple[float, ...] = ()  # of held-out cases, one for each group
    agreements: tuple[float, ...] = ()  # likewise, with the second reader
    fault_limits: FaultLimits = field(default_factory=FaultLimits)
    folds: int = 0  # if the cases were held out in turn: how many networks scored them
    references: Annotated[tuple[InstanceOf[Reference], ...], Field(exclude=True)] = ()  # stored as arrays
    needs_reader: Annotated[bool, Field(exclude=True)] = False  # true of a checker: no reader, no acceptance

    @classmethod
    def unfitted(cls, structures: Sequence[Structure]) -> "Assessor":
        """Make an assessor that orders cases by their quality features, and estimates and promises nothing."""
        return cls({structure.name: StructureFit() for structure in structures}, 0.0)

    def as_second_opinion(self, structures: Sequence[Structure]) -> "Assessor":
        """Make an assessor of masks from elsewhere, with this one's model as their reader. It keeps only novelty."""
        fits = {}
        for structure in structures:
            labels = range(1, len(structure.classes)) if len(structure.classes) > 2 else ()
            estimators = dict.fromkeys(("mask", "class", *map(str, labels)), Estimator())
            lesions = dict.fromkeys(self.structures[structure.name].lesions or (), LesionFit())
            fits[structure.name] = StructureFit(other_estimators=estimators, lesions=lesions)
        unscored = dict.fromkeys(("mask", "class"), CalibrationScores())
        return Assessor(fits, self.alarm_level, other_results=unscored, references=self.references)

    @property
    def all_results(self) -> dict[str, CalibrationScores]:
        return {"soft": self.results} | self.other_results

    def calibrated(self, case: CaseMaps, fused: bool = True, in_place: bool = False) -> CaseMaps:
        """Calibrate the raters' heads, and with `fused` the probability too. `in_place` overwrites the arrays."""
        maps = {name: self.structures[name].calibrated(raw, fused, in_place) for name, raw in case.structures.items()}
        return replace(case, structures=maps)

    def assess(
        self,
        structures: Sequence[Structure],
        features: Mapping[str, QualityFeatures],
        novelty: float,
        thresholds: Thresholds,
    ) -> Assessment:
        """Estimate each structure's Dice and sizes from its quality features, and decide on the case."""
        measure = thresholds.measure
        estimates = {name: self.structures[name].estimate(features[name], name, thresholds) for name in features}
        agreement = case_agreement(features.values())
        faults = self.fault_limits.faults(features)
        fault = case_fault(faults)
        expected = case_dice(measure, [estimate.dice for estimate in estimates.values()])
        doubted = {name for name, estimate in estimates.items() if estimate.dice < thresholds.min_dice}
        unmarked = unmarked_structures(self.structures, features, doubted)
        has_odd_outline = unmarked or any(estimate.oddities for estimate in estimates.values())
        dice_by_reader = None if agreement is None or has_odd_outline else expected
        alarm_decision = alarm(estimates, novelty - self.alarm_level, dice_by_reader, thresholds)
        if fault:
            where = features[fault.structures[0]].location(fault.label).words
            decision = decide_on_fault(structures, fault, where, expected, alarm_decision)
        else:
            decision = alarm_decision or decide(structures, features, estimates, unmarked, expected, thresholds)

        # Withhold the figures that calibration doesn't back.
        for name, suspect in faults.items():
            pixel = suspect.pixel or features[name].location(suspect.fault.label).pixel
            estimates[name] = estimates[name].of_broken_mask(pixel)
        for name, estimate in estimates.items():
            if alarm_decision or not self.references:
                estimates[name] = estimate.without_figures()
            elif estimate.oddities:
                estimates[name] = estimate.without_dice()
        unfamiliar = not novelty <= self.alarm_level
        novelty = novelty if self.references else math.nan
        return Assessment(measure, estimates, novelty, unfamiliar, decision, fault, agreement)

    def batch_alarm(
        self, novelties: Sequence[float], false_alarms: float, agreements: Sequence[float] = (), faulty: int = 0
    ) -> str | None:
        """Test whether a batch as a whole is unlike the calibration cases. If so, none of it may be accepted.

        `faulty` counts the masks that have a fault, and `agreements` are those of the others with the second reader.
        Returns a caution for the batch, or None for a usual batch.
        """
        how = batch_shift(novelties, self.novelties, self.alarm_level, false_alarms) if self.references else ""
        renew = "have some of these images outlined, and run trustseg calibrate on those"
        if not how and (how := batch_disagreement(agreements, faulty, self.agreements)):
            renew = f"mend what made these masks and predict again, or {renew}"
        if not how:
            return None
        return (
            f"A batch is unlike the calibration cases: {how}. The promises lapse for it, so none of it is accepted. "
            f"To renew them, {renew}."
        )

    def thresholds(self, structures: Sequence[Structure], asked: TrustSettings, networks: int = 1) -> Thresholds:
        """Find the thresholds that keep what was asked for, and put what they promise in words.

        `networks` is how many the model averages.
        """
        measure, target = self._target(asked)
        scores = self.all_results.get(measure, CalibrationScores())
        max_miss = asked.max_miss
        outer_levels = {}
        lesion_levels = {}
        curves = {structure: self.structures[structure.name].outer_curves for structure in structures}
        sentences = promises.of_outer_outlines(curves, max_miss)
        for structure in structures:
            fit = self.structures[structure.name]
            outer_levels[structure.name] = fit.outer_level(max_miss)
            lesions = fit.lesions or {}
            lesion_levels[structure.name] = {label: lesion.level(max_miss) for label, lesion in lesions.items()}
            sentences += [
                promises.of_lesions(lesion, class_title(structure, label, len(structures) > 1), max_miss)
                for label, lesion in lesions.items()
            ]
        dice_name = promises.dice_name(measure, structures)
        refusal = self.why_none_is_accepted(structures)
        accept_from = None if refusal else scores.accept_from(target, asked.max_poor)
        acceptance = refusal or promises.of_accepting(
            scores.groups, target, asked.max_poor, dice_name, self.rater_target, len(structures) > 1
        )
        sentences.append(acceptance)
        if accept_from is not None or any(level is not None for level in outer_levels.values()):
            groups = max(self.results.groups, *(fit.misses.groups for fit in self.structures.values()))
            sentences.append(promises.assumption(groups, self.folds, networks))
        sentences += self._interval_cautions(measure)
        thresholds = Thresholds(
            measure=measure,
            min_dice=target,
            max_miss=max_miss,
            outer_levels=outer_levels,
            accept_from=accept_from,
            promises=tuple(sentences),
            lesion_levels=lesion_levels,
            typical_dice=scores.typical if measure in self.other_results else self.typical_dice,
            max_poor=asked.max_poor,
            dice_name=dice_name,
            acceptance=acceptance,
        )
        if not self.references:
            return thresholds.withdrawn("these outputs have not been through trustseg calibrate")
        return thresholds

    def patient_errors(self, structures: Sequence[Structure]) -> dict[str, dict[str, tuple[float, ...]]]:
        """Return how much larger the raters drew than the model on each held-out patient, by unit and class label."""
        errors: dict[str, dict[str, tuple[float, ...]]] = {}
        for structure in structures:
            for unit, by_class in self.structures[structure.name].group_size_errors.items():
                for label, group_errors in enumerate(by_class, start=1):
                    name = promises.class_label(structure, label, len(structures) > 1)
                    errors.setdefault(unit, {})[name] = group_errors
        return errors

    @property
    def rater_target(self) -> float | None:
        """The Dice that `--min-dice raters` stands for."""
        return None if self.rater_dice is None else min(max(round(self.rater_dice, 3), 0.001), 0.999)

    def _target(self, asked: TrustSettings) -> tuple[str, float]:
        """Return the measure and the Dice in it below which a case is poor."""
        if self.references and not self.other_results and (asked.measure != "soft" or asked.min_dice == RATERS):
            raise InputError(
                "The model's trust was fitted for the soft Dice alone.",
                "Run trustseg calibrate on rated cases that it has not seen, or drop --measure and --min-dice raters.",
            )
        if not isinstance(asked.min_dice, str):
            return asked.measure, asked.min_dice
        if not self.references:
            raise InputError(
                "The level of a left-out rater is not known before calibrating.",
                "Drop --min-dice raters, or run trustseg calibrate on these outputs first.",
            )
        if self.rater_target is None:
            raise InputError(
                "The level of a left-out rater is not known, as no calibration case had two raters.",
                "Give --min-dice a number, or run trustseg calibrate on cases with several raters.",
            )
        return "left-out", self.rater_target

    def why_none_is_accepted(self, structures: Sequence[Structure]) -> str:
        """Say that a checker lacks a reader who can judge every class. Empty if it has one, or needs none."""
        fits = [(structure, self.structures[structure.name]) for structure in structures]
        if self.needs_reader and not all(fit.reader_dice for _, fit in fits):
            return promises.WITHOUT_READER
        poor = {
            class_label(structure, label, len(structures) > 1): dice
            for structure, fit in fits
            for label, dice in enumerate(fit.reader_dice, start=1)
            if not fit.reader_judges(label)
        }
        return promises.of_poor_reader(poor, LEAST_READER_DICE) if poor else ""

    def _interval_cautions(self, measure: str) -> list[str]:
        counts = [fit.estimators.get(measure, fit.estimator).groups for fit in self.structures.values()]
        groups = min((count for count in counts if count is not None), default=None)
        rare = [name for name, fit in self.structures.items() if None in fit.size_errors]
        return [] if groups is None else promises.of_intervals(groups, rare)
