"""The rows of cohort.csv: each class's mean in each subset, and their differences."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from trustseg.metrics.cohort_means import LEAST_PATIENTS, Sizes, mean_size, random_sample
from trustseg.workflows.cohort.measuring import Measurement, reported_unit
from trustseg.workflows.result import Row
from trustseg.worklist.records import ListRecord, was_accepted
from trustseg.worklist.spot_checks import evenly_drawn

EVERYONE = "all"  # the only subset of a cohort that is not divided
ALL_CHECKED, SPOT_CHECKS, CALIBRATION = "every case was checked", "spot checks", "calibration patients"
COLUMNS = ["class", "subset", "patients", "mean", "low", "high", "uncorrected_mean", "unit"]
COLUMNS += ["population_low", "population_high", "bias_from", "patients_to_halve"]
_MOST_STRANGE = 0.1  # the share of unfamiliar or faulty cases beyond which the calibration patients are no guide

Quantity = tuple[str, str]  # a class, and the unit of its sizes


@dataclass(frozen=True)
class Basis:
    """What the correction for the model's bias rests on: a random sample, the calibration patients, or nothing."""

    sample: frozenset[str] = frozenset()  # cases, a few of which may not be checked yet
    calibration: Mapping[Quantity, Sequence[float]] = field(default_factory=dict)  # each patient's error
    is_unlike_calibration: bool = False

    @classmethod
    def of(cls, cases: Sequence[Measurement], about: ListRecord) -> "Basis":
        places = evenly_drawn(about.drawable(one.case.name for one in cases), about.spot_checks)
        included = [one for one in cases if one.sizes]
        place = np.array([places.get(one.case.name, 0) for one in included], int)
        sample = list(compress(included, random_sample(place, np.array([one.is_checked for one in included], bool))))
        # A spot check that awaits its correction is a bad one. The others, without it, would flatter the model.
        awaited = any(one.flagged_by and one.case.name in places for one in included)
        if not awaited and len({one.group for one in sample if one.is_checked}) >= LEAST_PATIENTS:
            return cls(sample=frozenset(one.case.name for one in sample))
        strange = sum(bool(one.case.row.unfamiliar or one.case.row.fault) for one in included if not one.is_checked)
        if about.cautions or about.failed or strange > _MOST_STRANGE * len(included):
            return cls(is_unlike_calibration=True)
        calibration = {}
        for stored_unit in {one.case.row.sizes[0].unit for one in included}:
            unit, factor = reported_unit(stored_unit)
            for label, errors in about.size_errors.get(stored_unit, {}).items():
                calibration[label, unit] = [error * factor for error in errors]
        return cls(calibration=calibration)


def by_class(cases: Sequence[Measurement]) -> dict[Quantity, list[Measurement]]:
    found: dict[Quantity, list[Measurement]] = {}
    for one in cases:
        for label in one.sizes:
            found.setdefault((label, one.unit), []).append(one)
    return found


def mean_rows(cases: Sequence[Measurement], basis: Basis, learned: Collection[str]) -> Iterator[Row]:
    """`cases` are in the list's order, and the model has `learned` from some. Subsets are compared with the first."""
    for (label, unit), members in by_class(cases).items():
        rows = [one.case.row for one in members]
        checked = np.array([label in one.checked_classes for one in members])
        sizes = Sizes(
            patient=np.unique([one.group for one in members], return_inverse=True)[1],
            model=np.array([one.model_sizes[label] for one in members]),
            final=np.array([one.sizes[label] for one in members]),
            checked=checked,
            sampled=np.array([row.case in basis.sample for row in rows]),
            orders=[
                np.array([was_accepted(row) for row in rows]),
                np.arange(len(rows)),
                -np.nan_to_num([row.size_error for row in rows], nan=math.inf),
            ],
            calibration=basis.calibration.get((label, unit), ()),
            atypical=checked & [row.case in learned for row in rows],
        )
        own = np.array([one.subset for one in members], object)
        names = sorted(set(own) - {""}, key=_natural)
        for compared in [[name] for name in names] + [[name, names[0]] for name in names[1:]]:
            mean = mean_size(sizes, *(own == name for name in compared))
            source = SPOT_CHECKS if sizes.sampled.any() else CALIBRATION
            if checked[np.isin(own, compared)].all():
                source = ALL_CHECKED
            cells = [label, " - ".join(compared), mean.patients, mean.mean, *mean.interval, mean.uncorrected, unit]
            cells += [*mean.population, "" if math.isnan(mean.mean) else source, mean.to_halve]
            yield dict(zip(COLUMNS, cells, strict=True))


def _natural(name: str) -> tuple[float, str]:
    return (int(name) if name.isdecimal() else math.inf, name)
