"""Fitting the trust to records of held-out cases, whatever made their maps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.metrics.calibration import CalibrationBins, calibration_bins
from trustseg.metrics.overlap import soft_dice
from trustseg.trust.calibration import Calibration, Pixels, fit_calibration, sample_pixels
from trustseg.trust.expected_dice import Example, fit_estimator
from trustseg.trust.fitted import StructureTrust, Trust
from trustseg.trust.guarantees import Misses, Results, miss_curve
from trustseg.trust.maps import CaseMaps
from trustseg.trust.novelty import Reference, alarm_level, novelty
from trustseg.trust.settings import TrustSettings
from trustseg.trust.signs import Signs, self_check


@dataclass(frozen=True)
class RatedCase:
    """A source's maps beside the (R, *spatial) masks of each structure that somebody rated."""

    group: str
    maps: CaseMaps
    masks: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class HeldOut:
    """What is kept of a rated case. `signs` has every structure, the others only those that were rated."""

    group: str
    novelty: float
    signs: dict[str, Signs]
    examples: dict[str, Example]
    misses: dict[str, np.ndarray]
    near_before: CalibrationBins
    near_after: CalibrationBins


def fit_calibrations(names: Sequence[str], cases: Iterable[RatedCase], seed: int = 0) -> dict[str, Calibration]:
    rng = np.random.default_rng(seed)
    pixels: dict[str, list[Pixels]] = {name: [] for name in names}
    for case in cases:
        for name, masks in case.masks.items():
            pixels[name].append(sample_pixels(case.maps.structures[name].probability, masks, rng))
    return {name: fit_calibration(own) for name, own in pixels.items()}


def hold_out(case: RatedCase, calibrations: Mapping[str, Calibration], references: Sequence[Reference]) -> HeldOut:
    signs, examples, misses, before, after = {}, {}, {}, CalibrationBins(), CalibrationBins()
    for name, raw in case.maps.structures.items():
        maps = calibrations[name].calibrated(raw)
        signs[name], probability = self_check(maps).signs, maps.probability
        if (masks := case.masks.get(name)) is not None:
            before += calibration_bins(raw.probability, masks, near=True)
            after += calibration_bins(probability, masks, near=True)
            nothing = np.broadcast_to(np.eye(len(probability), 1, dtype=np.float32), (len(probability), masks[0].size))
            scores = soft_dice(probability, masks), soft_dice(nothing.reshape(probability.shape), masks)
            examples[name] = Example(signs[name], *scores, case.group)
            if (curve := miss_curve(probability, masks)) is not None:
                misses[name] = curve
    return HeldOut(case.group, novelty(references, case.maps.summaries), signs, examples, misses, before, after)


def fit_trust(
    choose: Sequence[HeldOut],
    kept: Sequence[HeldOut],
    calibrations: Mapping[str, Calibration],
    references: tuple[Reference, ...],
    settings: TrustSettings,
) -> Trust:
    """`choose` fits the expected Dice, and `kept` backs the guarantees."""
    structures = {name: _structure(name, calibration, choose, kept) for name, calibration in calibrations.items()}
    everyone = [*choose, *kept]
    level = alarm_level([case.novelty for case in everyone], [case.group for case in everyone], settings.false_alarms)
    typical = float(np.median([_expected(case, structures) for case in everyone]))
    return Trust(structures, level, typical, _results(kept, structures, level), references)


def _structure(
    name: str, calibration: Calibration, choose: Sequence[HeldOut], kept: Sequence[HeldOut]
) -> StructureTrust:
    fitting, others = ([case.examples[name] for case in cases if name in case.examples] for cases in (choose, kept))
    marked = [case for case in kept if name in case.misses]
    misses = Misses.of([case.misses[name] for case in marked], [case.group for case in marked])
    return StructureTrust(calibration, fit_estimator(fitting, others), misses)


def _expected(case: HeldOut, structures: dict[str, StructureTrust]) -> float:
    return float(np.mean([structures[name].estimator.estimate(signs) for name, signs in case.signs.items()]))


def _results(kept: Sequence[HeldOut], structures: dict[str, StructureTrust], level: float) -> Results:
    rated = [case for case in kept if case.examples]
    groups = {group: index for index, group in enumerate(dict.fromkeys(case.group for case in rated))}
    open_ = [case for case in rated if case.novelty <= level and not any(s.empty for s in case.signs.values())]
    return Results(
        len(groups),
        tuple(groups[case.group] for case in open_),
        tuple(_expected(case, structures) for case in open_),
        tuple(float(np.mean([example.dice for example in case.examples.values()])) for case in open_),
    )
