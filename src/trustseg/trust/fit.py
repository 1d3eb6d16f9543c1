"""Fitting an assessor to held-out cases, whatever made their maps."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trustseg.metrics.calibration import CalibrationBins, calibration_bins
from trustseg.metrics.overlap import class_overlaps, soft_dice
from trustseg.metrics.undefined import group_means
from trustseg.study.cases import Structure
from trustseg.trust.agreement_fit import ReadCase, by_agreement, fit_agreement
from trustseg.trust.assessor import Assessment, Assessor, StructureFit, case_dice, unmarked_structures
from trustseg.trust.calibration import Pixels, fit_calibration
from trustseg.trust.clean_up import Parts, choose_clean_up, measure_parts
from trustseg.trust.expected_dice import Estimator, Example, cross_fit, folds_of
from trustseg.trust.fault_limits import FaultLimits, case_agreement
from trustseg.trust.guarantees import CalibrationScores, RiskCurve
from trustseg.trust.intervals import fit_size_errors
from trustseg.trust.lesion_classes import ENOUGH_CASES, LesionSurvey
from trustseg.trust.lesions import Grouped, LesionFit
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.margins import calibration_sample
from trustseg.trust.novelty import Reference, alarm_level, fit_references, left_out_novelty, novelty, one_for_each_group
from trustseg.trust.presence import by_presence, is_worth_it
from trustseg.trust.quality_features import QualityFeatures, case_features
from trustseg.trust.reader_maps import ReaderMaps
from trustseg.trust.settings import MEASURES, TrustSettings
from trustseg.trust.shapes import UsualShape
from trustseg.trust.true_scores import ObservedScores, observed_scores
from trustseg.votes import majority


@dataclass(frozen=True)
class RatedCase:
    """A source's maps beside the (R, *spatial) masks of each structure that somebody rated."""

    group: str
    maps: CaseMaps
    masks: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class HeldOut:
    """What is kept of a rated case. `features` has every structure, and `observed` those that were rated."""

    group: str
    summaries: list[np.ndarray]
    novelty: float
    features: dict[str, QualityFeatures]
    observed: dict[str, ObservedScores]
    near_before: CalibrationBins
    near_after: CalibrationBins
    reader_dice: dict[str, np.ndarray] = field(default_factory=dict)  # for each class; NaN where raters drew none
    left_out: Assessment | None = None  # by an assessor that was fitted to the other groups
    watched: Any = None  # what the fitter's watcher made of the case


def fit_read_outs(
    structures: Sequence[Structure], cases: Iterable[RatedCase], settings: TrustSettings, seed: int = 0
) -> dict[str, StructureFit]:
    """Fit what the later steps need first: each structure's calibration, its way to outline, and its lesion classes."""
    rng = np.random.default_rng(seed)
    names = [structure.name for structure in structures]
    pixels: dict[str, list[Pixels]] = {name: [] for name in names}
    parts: dict[str, list[list[Parts]]] = {name: [] for name in names}
    surveys = {structure.name: LesionSurvey(structure, settings.lesions) for structure in structures}
    gains: dict[str, list[tuple[str, float]]] = {name: [] for name in names}
    for case in cases if settings.calibrate else itertools.islice(cases, ENOUGH_CASES):
        for name, masks in case.masks.items():
            maps = case.maps.structures[name]
            if surveys[name].needs_masks:
                surveys[name].add(masks, maps.grid)
            if isinstance(maps, Maps) and maps.presence is not None:
                gain = soft_dice(by_presence(maps).nested_shares, masks) - soft_dice(maps.nested_shares, masks)
                gains[name].append((case.group, gain))
            if not settings.calibrate:
                continue
            pixels[name].append(calibration_sample(maps, masks, rng))
            if settings.clean_up and isinstance(maps, Maps) and maps.fixed_mask is None:
                parts[name].append(measure_parts(maps, masks, case.group))
    fits = {}
    for name in names:
        presence_helps = is_worth_it(group_means(gains[name]))
        clean_ups = () if presence_helps else tuple(map(choose_clean_up, zip(*parts[name], strict=True)))
        lesions = dict.fromkeys(surveys[name].lesion_classes(), LesionFit())
        calibration = fit_calibration(pixels[name])
        fits[name] = StructureFit(calibration, clean_ups=clean_ups, lesions=lesions, by_presence=presence_helps)
    return fits


def hold_out(case: RatedCase, calibrated: CaseMaps, base: Assessor, references: Sequence[Reference]) -> HeldOut:
    """Reduce a rated case to the few numbers that fitting needs, so that its maps can be freed."""
    features = case_features(calibrated)
    observed = {
        name: observed_scores(calibrated.structures[name], masks, base.structures[name].lesions or ())
        for name, masks in case.masks.items()
    }
    before = after = CalibrationBins()
    for name in sorted(case.masks.keys() & calibrated.probability_maps.keys()):
        before += calibration_bins(case.maps.probability_maps[name].probability, case.masks[name], True)
        after += calibration_bins(calibrated.probability_maps[name].probability, case.masks[name], True)
    summaries = case.maps.summaries
    read = {name: _reader_dice(case.maps.reader[name], masks) for name, masks in case.masks.items() if case.maps.reader}
    return HeldOut(case.group, summaries, novelty(references, summaries), features, observed, before, after, read)


def _reader_dice(reader: ReaderMaps, masks: np.ndarray) -> np.ndarray:
    classes = len(reader.probability)
    drawn = majority(np.stack([reader.on_reader_grid(mask) for mask in masks]), classes)
    shared, own, theirs = class_overlaps(reader.labels, drawn, classes)
    return np.where(theirs > 0, 2 * shared / np.maximum(own + theirs, 1), np.nan)


def fit_assessor(
    base: Assessor,
    choose: Sequence[HeldOut],
    kept: Sequence[HeldOut],
    settings: TrustSettings,
    level: float | None = None,
) -> Assessor:
    """Fit the estimates and the risk curves. `base` holds the calibrations and references that scored the cases.

    `choose` fits the expected Dice, and `kept` backs the guarantees. Without `choose`, `kept` does both, and each of
    its cases gets the estimate of a fit without its group. `level` keeps an alarm level that is known.
    """
    structures, expected = {}, {}
    for name, fitted in base.structures.items():
        structures[name], expected[name] = _structure(name, fitted, choose, kept)
    everyone = [*choose, *kept]
    scores, groups = [case.novelty for case in everyone], [case.group for case in everyone]
    level = alarm_level(scores, groups, settings.false_alarms) if level is None else level
    limits = FaultLimits.of([(case.features, true_score(case.observed, "mask")) for case in everyone])

    def may_be_accepted(case: HeldOut) -> bool:
        is_odd = any(structures[name].oddities(found) for name, found in case.features.items())
        is_flagged = is_odd or unmarked_structures(structures, case.features) or limits.faults(case.features)
        return case.novelty <= level and not is_flagged

    acceptable = list(map(may_be_accepted, kept))
    results = {measure: _scores(measure, kept, expected, acceptable) for measure in MEASURES}
    soft = [
        [
            fit.estimator.estimate(by_agreement(fit.agreement_fits, case.features[name])["soft"])
            for name, fit in structures.items()
        ]
        for case in everyone
    ]
    raters = group_means((case.group, seen.rater_dice) for case in everyone for seen in case.observed.values())
    agreements = [case_agreement(case.features.values()) for case in everyone]
    return replace(
        base,
        structures=structures,
        alarm_level=level,
        typical_dice=float(np.median(np.mean(soft, 1))),
        results=results.pop("soft"),
        other_results=results,
        rater_dice=float(raters.mean()) if raters.size else None,
        novelties=one_for_each_group(scores, groups),
        agreements=one_for_each_group(agreements, groups),
        fault_limits=limits,
    )


def _structure(
    name: str, base: StructureFit, choose: Sequence[HeldOut], kept: Sequence[HeldOut]
) -> tuple[StructureFit, dict[str, list[float]]]:
    """Fit one structure. Also returns, by measure, the expected Dice of each of `kept`."""
    if with_reader := any(name in case.reader_dice for case in kept):
        base, kept = _with_reader(name, base, kept)
    everyone = [*choose, *kept]
    first = everyone[0].features[name]
    rated = [case for case in everyone if name in case.observed]
    estimators: dict[str, Estimator] = {}
    expected: dict[str, list[float]] = {}
    for key in first.dice_features:
        fitting, others = (_examples(cases, name, key) for cases in (choose, kept))
        if key == "class" and len(first.sizes) == 1:
            estimators[key], expected[key] = estimators["mask"], expected["mask"]
            continue
        left_out: dict[int, float] = {}
        if choose:
            estimators[key], _ = cross_fit(list(fitting.values()), list(others.values()))
        else:
            estimators[key], estimates = cross_fit(list(others.values()), offset_only=with_reader)
            left_out = dict(zip(others, estimates, strict=False))
        by_whole_fit = (estimators[key].estimate(case.features[name].dice_features[key]) for case in kept)
        expected[key] = [left_out.get(index, value) for index, value in enumerate(by_whole_fit)]
    labels = range(1, len(first.sizes) + 1)
    groups = [case.group for case in everyone]
    units = {case.features[name].unit for case in everyone}
    size_errors, shapes = [], []
    for index in range(len(labels)):
        sizes = [(case.group, case.features[name].sizes[index], case.observed[name].sizes[index]) for case in rated]
        size_errors.append(fit_size_errors(sizes))
        shapes.append(
            UsualShape.of([case.features[name].shapes[index] for case in everyone], groups, units, len(labels))
        )
    lesions = base.lesions and {
        label: LesionFit.fit(_marks(choose, name, label), _marks(kept, name, label)) for label in base.lesions
    }
    fitted = replace(
        base,
        estimator=estimators.pop("soft"),
        other_estimators=estimators,
        misses=_risk_curve(kept, name, 0),
        class_misses={label: _risk_curve(kept, name, label) for label in labels},
        size_errors=tuple(size_errors),
        group_size_errors=_group_size_errors(rated, name),
        shapes=tuple(shapes),
        lesions=lesions,
        may_be_absent=any(not case.observed[name].sizes.any() for case in rated),
    )
    return fitted, expected


def _with_reader(name: str, base: StructureFit, kept: Sequence[HeldOut]) -> tuple[StructureFit, list[HeldOut]]:
    """Fit a structure's Dice to its agreement with the reader. Each case gets the guess of a fit without its group."""
    rated = [case for case in kept if name in case.reader_dice]
    labels = range(1, len(rated[0].reader_dice[name]) + 1)
    keys = list(map(str, labels)) if len(labels) > 1 else ["mask"]
    by_class = (group_means((case.group, case.reader_dice[name][label - 1]) for case in rated) for label in labels)
    # A class that no rater drew shows no weakness, and a mask that has it disagrees with the reader.
    reader_dice = tuple(float(dice.mean()) if dice.size else 1.0 for dice in by_class)
    examples = [
        ReadCase(case.group, case.features[name], np.array([case.observed[name].scores[key] for key in keys]))
        for case in rated
    ]
    groups = [case.group for case in kept]
    fold_of = dict(zip(groups, folds_of(groups).tolist(), strict=True))
    without = {
        fold: fit_agreement([one for one in examples if fold_of[one.group] != fold], reader_dice)
        for fold in set(fold_of.values())
    }
    guessed = []
    for case in kept:
        features = replace(
            case.features[name], dice_features=by_agreement(without[fold_of[case.group]], case.features[name])
        )
        guessed.append(replace(case, features=case.features | {name: features}))
    return replace(base, reader_dice=reader_dice, agreement_fits=fit_agreement(examples, reader_dice)), guessed


def _group_size_errors(cases: Sequence[HeldOut], name: str) -> dict[str, tuple[tuple[float, ...], ...]]:
    by_unit: dict[str, dict[str, list[np.ndarray]]] = {}
    for case in cases:
        features = case.features[name]
        errors = case.observed[name].sizes.mean(1) - [size.mask for size in features.sizes]
        by_unit.setdefault(features.unit, {}).setdefault(case.group, []).append(errors * features.pixel_size)
    means = {unit: np.sort([np.mean(own, 0) for own in groups.values()], 0) for unit, groups in by_unit.items()}
    return {unit: tuple(map(tuple, errors.T.round(6).tolist())) for unit, errors in means.items()}


def _risk_curve(cases: Sequence[HeldOut], name: str, label: int) -> RiskCurve:
    marked = [case for case in cases if name in case.observed and label in case.observed[name].misses]
    return RiskCurve.of([case.observed[name].misses[label] for case in marked], [case.group for case in marked])


def _marks(cases: Sequence[HeldOut], name: str, label: int) -> Grouped:
    return [(case.group, case.observed[name].lesions[label]) for case in cases if name in case.observed]


def _examples(cases: Sequence[HeldOut], name: str, key: str) -> dict[int, Example]:
    return {
        index: Example(case.features[name].dice_features[key], truth.scores[key], truth.empty_scores[key], case.group)
        for index, case in enumerate(cases)
        if (truth := case.observed.get(name)) and key in truth.scores
    }


def true_score(observed: Mapping[str, ObservedScores], measure: str) -> float:
    """Return a case's observed Dice, over the structures that have it in this measure. NaN if none has."""
    return case_dice(measure, [truth.scores[measure] for truth in observed.values() if measure in truth.scores])


def _scores(
    measure: str, kept: Sequence[HeldOut], expected: Mapping[str, Mapping[str, list[float]]], acceptable: Sequence[bool]
) -> CalibrationScores:
    """Only cases with a mask of every structure count, since the one that nobody rated could be the poor one."""
    scores = [true_score(case.observed, measure) if len(case.observed) == len(expected) else math.nan for case in kept]
    rated = [index for index, score in enumerate(scores) if not math.isnan(score)]
    sizes = Counter(kept[index].group for index in rated)
    groups = {group: number for number, group in enumerate(sizes)}
    chosen = [index for index in rated if acceptable[index]]
    return CalibrationScores(
        len(groups),
        tuple(groups[kept[index].group] for index in chosen),
        tuple(case_dice(measure, [dice[measure][index] for dice in expected.values()]) for index in chosen),
        tuple(scores[index] for index in chosen),
        len(rated),
        tuple(sizes.values()),
    )


def refit_assessor(
    old: Assessor, base: Assessor, kept: Sequence[HeldOut], settings: TrustSettings, anew: bool = False
) -> tuple[Assessor, list[HeldOut]]:
    """Fit anew to the cases of one site, which `old` scored for novelty. Also returns them with their new novelty.

    A site that is unfamiliar, or shifted as a whole, gets references of its own: by the old ones, corrupted images
    would hardly stand out from it.
    `anew` says that the old references were fitted on some of these cases, which they would find far too ordinary.
    """
    base = replace(base, needs_reader=old.needs_reader)
    strange = group_means((case.group, float(not case.novelty <= old.alarm_level)) for case in kept).mean()
    shifted = old.batch_alarm([case.novelty for case in kept], settings.false_alarms)
    if old.references and not (anew or shifted) and strange <= 2 * settings.false_alarms:
        fitted = fit_assessor(replace(base, references=old.references), [], kept, settings, old.alarm_level)
        return fitted, list(kept)
    summaries, groups = [case.summaries for case in kept], [case.group for case in kept]
    scores = left_out_novelty(summaries, groups)
    kept = [replace(case, novelty=score) for case, score in zip(kept, scores, strict=True)]
    return fit_assessor(replace(base, references=fit_references(summaries, groups)), [], kept, settings), kept
