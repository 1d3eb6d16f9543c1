"""Carrying promises over from the networks of folds to the one that is shipped.

That one has learned more, and is surer of itself, also where it is wrong. With the folds' threshold it would accept
more cases than they did, poor ones among them, and its size ranges would be narrower than those that were tested.
Its novelty has a scale of its own too, on which the folds' alarm level could flag many ordinary images.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np
from scipy import special

from trustseg.trust.assessor import Assessor, StructureFit, case_dice
from trustseg.trust.fault_limits import Features
from trustseg.trust.guarantees import CalibrationScores
from trustseg.trust.novelty import alarm_level, one_for_each_group
from trustseg.trust.quality_features import QualityFeatures

_MARGIN = 1e-6  # keeps a logit finite


def carried_over(assessor: Assessor, pairs: Sequence[tuple[Features, Features]]) -> Assessor:
    """Take back what the shipped network gains by confidence alone. `pairs` are a fold's features of a case, and its.

    It has seen those cases, and learned the hardest by heart. So the two are compared by their medians.
    """
    if not pairs:
        return assessor
    by_folds, by_shipped = zip(*pairs, strict=True)
    results, gains = dict(assessor.all_results), {}
    for measure, scores in results.items():
        gain = _typical_logit(assessor, measure, by_shipped) - _typical_logit(assessor, measure, by_folds)
        if gain > 0:
            results[measure], gains[measure] = _raised(scores, gain), gain
    structures = {
        name: _widened(fit, [(fold[name], shipped[name]) for fold, shipped in pairs], gains)
        for name, fit in assessor.structures.items()
    }
    return replace(assessor, structures=structures, results=results.pop("soft"), other_results=results)


def with_own_alarm(assessor: Assessor, scored: Sequence[tuple[float, str]], false_alarms: float) -> Assessor:
    """Raise the alarm level to what the shipped network's training images reach, each judged without its group.

    `scored` has their novelties and groups. The network has learned those images, so new ones won't seem less novel.
    """
    novelties, groups = [novelty for novelty, _ in scored], [group for _, group in scored]
    if not scored or (level := alarm_level(novelties, groups, false_alarms)) <= assessor.alarm_level:
        return assessor
    usual = max(filter(None, (assessor.novelties, one_for_each_group(novelties, groups))), key=median, default=())
    return replace(assessor, alarm_level=level, novelties=usual)


def _typical_logit(assessor: Assessor, measure: str, cases: Sequence[Features]) -> float:
    """The logit of the median expected Dice."""
    estimators = {name: fit.estimators[measure] for name, fit in assessor.structures.items()}
    expected = [
        case_dice(measure, [one.estimate(case[name].dice_features[measure]) for name, one in estimators.items()])
        for case in cases
    ]
    return float(special.logit(np.clip(np.median(expected), _MARGIN, 1 - _MARGIN)))


def _raised(scores: CalibrationScores, gain: float) -> CalibrationScores:
    """Raise the held-out cases' expected Dice, and with it the threshold that keeps the poor ones out."""
    return replace(scores, expected=tuple(special.expit(special.logit(scores.expected) + gain).tolist()))


def _widened(
    fit: StructureFit, pairs: Sequence[tuple[QualityFeatures, QualityFeatures]], gains: Mapping[str, float]
) -> StructureFit:
    """Stretch the Dice's intervals down by each measure's gain, and each class's size range to the folds' width."""
    estimators = {key: replace(one, unproven_gain=gains.get(key, 0.0)) for key, one in fit.estimators.items()}
    size_errors = []
    for index, errors in enumerate(fit.size_errors):
        sizes = ((fold.sizes[index], own.sizes[index]) for fold, own in pairs)
        ratios = [fold.spread / own.spread for fold, own in sizes if fold.mask or own.mask]
        factor = max(float(np.median(ratios or [1])), 1)
        size_errors.append(errors and (errors[0] * factor, errors[1] * factor))
    return replace(fit, estimator=estimators.pop("soft"), other_estimators=estimators, size_errors=tuple(size_errors))
