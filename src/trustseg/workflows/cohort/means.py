"""The rows of cohort.csv: each class's mean in each subset, and their differences."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.metrics.cohort_means import LEAST_PATIENTS, Mean, Sizes, mean_size, random_sample
from trustseg.workflows.cohort.measuring import Measurement, reported_unit
from trustseg.workflows.result import Row
from trustseg.worklist.records import ListRecord, was_accepted
from trustseg.worklist.spot_checks import evenly_drawn

EVERYONE = "all"  # the only subset of a cohort that is not divided
ALL_CHECKED, SPOT_CHECKS, CALIBRATION = "every case was checked", "spot checks", "calibration patients"
COLUMNS = ["class", "subset", "patients", "mean", "low", "high", "uncorrected_mean", "unit"]
COLUMNS += ["population_low", "population_high", "bias_from", "patients_to_halve"]
_MOST_STRANGE = 0.1  # the share of unfamiliar or faulty cases beyond which the calibration patients are no guide


@dataclass(frozen=True)
class Basis:
    """What the correction for the model's bias rests on: a random sample, the calibration patients, or nothing."""

    sample: frozenset[str]  # cases, a few of which may not be checked yet
    calibration: Mapping[str, Mapping[str, Sequence[float]]]  # each patient's error, by unit and class
    is_unlike_calibration: bool
    learned: frozenset[str]  # cases whose review the model has learned from

    @classmethod
    def of(cls, cases: Sequence[Measurement], about: ListRecord) -> "Basis":
        places = evenly_drawn(about.drawable(one.case.name for one in cases), about.spot_checks)
        included = [one for one in cases if one.sizes]
        place = np.array([places.get(one.case.name, 0) for one in included], int)
        chosen = random_sample(place, np.array([one.is_checked for one in included], bool))
        sample = [one for one, is_chosen in zip(included, chosen, strict=True) if is_chosen]
        # A spot check that awaits its correction is a bad one. The others, without it, would flatter the model.
        awaited = any(one.is_flagged and one.case.name in places for one in included)
        if not awaited and len({one.group for one in sample if one.is_checked}) >= LEAST_PATIENTS:
            return cls(frozenset(one.case.name for one in sample), {}, False, frozenset(about.learned))
        strange = sum(bool(one.case.row.unfamiliar or one.case.row.fault) for one in included if not one.is_checked)
        is_unlike = bool(about.cautions or about.failed) or strange > _MOST_STRANGE * len(included)
        return cls(frozenset(), {} if is_unlike else about.size_errors, is_unlike, frozenset(about.learned))


def mean_rows(cases: Sequence[Measurement], subsets: Mapping[str, str], basis: Basis) -> list[Row]:
    """`cases` are in the list's order, and `subsets` gives each one's. Each later subset is compared with the first."""
    rows = []
    for label, unit in dict.fromkeys((label, one.unit) for one in cases for label in one.sizes):
        members = [one for one in cases if label in one.sizes and one.unit == unit]
        sizes = _sizes(members, label, basis)
        own = np.array([subsets.get(one.case.name, "") for one in members], object)
        chosen = {name: own == name for name in sorted(set(own) - {""}, key=_natural)}
        for name, subset in chosen.items():
            rows.append(_row(label, name, unit, mean_size(sizes, subset), sizes, subset))
        for name, subset in list(chosen.items())[1:]:
            first, minus = next(iter(chosen.items()))
            rows.append(_row(label, f"{name} - {first}", unit, mean_size(sizes, subset, minus), sizes, subset | minus))
    return rows


def _sizes(cases: Sequence[Measurement], label: str, basis: Basis) -> Sizes:
    rows = [one.case.row for one in cases]
    unit = rows[0].sizes[0].unit
    return Sizes(
        patient=np.unique([one.group for one in cases], return_inverse=True)[1],
        model=np.array([one.model_sizes[label] for one in cases]),
        final=np.array([one.sizes[label] for one in cases]),
        checked=np.array([label in one.checked_classes for one in cases]),
        sampled=np.array([row.case in basis.sample for row in rows]),
        orders=[
            np.array([was_accepted(row) for row in rows]),
            np.arange(len(rows)),
            -np.nan_to_num([row.size_error for row in rows], nan=math.inf),
        ],
        calibration=[error * reported_unit(unit)[1] for error in basis.calibration.get(unit, {}).get(label, ())],
        atypical=np.array([label in one.checked_classes and one.case.name in basis.learned for one in cases]),
    )


def _row(label: str, subset: str, unit: str, mean: Mean, sizes: Sizes, chosen: np.ndarray) -> Row:
    source = SPOT_CHECKS if sizes.sampled.any() else CALIBRATION
    if sizes.checked[chosen].all():
        source = ALL_CHECKED
    cells = (label, subset, mean.patients, mean.mean, *mean.interval, mean.uncorrected, unit, *mean.population)
    return dict(zip(COLUMNS, (*cells, "" if math.isnan(mean.mean) else source, mean.to_halve), strict=True))


def _natural(name: str) -> tuple[float, str]:
    return (int(name) if name.isdecimal() else math.inf, name)
