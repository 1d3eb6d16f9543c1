"""A cohort's mean size, corrected for the model's bias, with 95% intervals by patient.

A case that a person checked is known. The errors of the others are estimated from the spot checks, as in
prediction-powered inference (Angelopoulos et al., 2023), or else from the model's calibration patients. Only the spot
checks are taken for a random sample: a reviewer may have chosen the other cases in any way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

LEAST_PATIENTS = 3  # behind an estimate of the bias
_CHECKED_PER_GAP = 4  # a part of the list counts as checked if it has this many checked cases for each other one
_GAP_SPREAD = 1.5  # the errors of such a part may spread this much more than those of its checked cases
# A small sample often misses the rare case that is far off, and then understates the errors' spread. So that is taken
# to be at least as if one patient were off by the greater of these. benchmarks/cohort.py shows what they cover.
_UNSEEN_OF_MEAN = 0.5  # of the patients' mean size
_UNSEEN_OF_SPREAD = 1.5  # of the standard deviation of their sizes


@dataclass(frozen=True)
class Sizes:
    """The sizes of one class in a cohort. Each array has an entry for each case."""

    patient: np.ndarray  # numbers from 0
    model: np.ndarray
    final: np.ndarray  # the model's where nobody has checked
    checked: np.ndarray
    sampled: np.ndarray  # as `random_sample` gives it
    orders: Sequence[np.ndarray] = ()  # keys by which a reviewer may have gone down the list, the lowest first
    calibration: Sequence[float] = ()  # each calibration patient's error; used if no case is `sampled`
    atypical: np.ndarray | bool = False  # checked cases that were not drawn from, and say nothing of the others

    @property
    def errors(self) -> np.ndarray:
        return self.final - self.model


@dataclass(frozen=True)
class Mean:
    """A mean or a difference of means, in which each patient counts once. NaN where the bias is not known."""

    patients: int
    uncorrected: float  # of the final sizes
    mean: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)  # of what the cohort would have if every case were checked
    population: tuple[float, float] = (math.nan, math.nan)  # of the population that the cohort was drawn from
    to_halve: float = math.nan  # how many more patients, drawn from the whole cohort, would halve `interval`


@dataclass(frozen=True)
class _Correction:
    """What the errors of a subset's unchecked cases add to its mean."""

    value: float = 0
    terms: np.ndarray = field(default_factory=lambda: np.zeros(1))  # by patient; their squares sum to its variance
    variance: float = 0  # beyond that of `terms`
    slack: float = 0  # the most that it can be off because cases were not left at random
    patients: float = math.inf  # on whom it rests
    observed: float = 0  # the share of its variance that is seen in the errors, and not owed to `_least_variance`


def random_sample(place: np.ndarray, checked: np.ndarray) -> np.ndarray:
    """Choose the drawn cases that count as a random sample. `place` is their place in the draw from 1, or 0.

    Every start of the draw is one. This takes the start that says most, among those that are almost all checked.
    There is none if most checks lie beyond it, since the reviewer has then picked and chosen.
    """
    done = np.bincount(place, checked)[1:].cumsum()
    due = np.bincount(place, ~checked)[1:].cumsum()
    usable = (done > 0) & (done >= _CHECKED_PER_GAP * due) & (2 * done >= done.max(initial=0))
    if not usable.any():
        return np.zeros(len(place), bool)
    width = np.where(usable, (2 + np.sqrt(due)) / np.sqrt(done.clip(1)), np.inf)
    return (place > 0) & (place <= width.argmin() + 1)


def mean_size(sizes: Sizes, subset: np.ndarray, minus: np.ndarray | None = None) -> Mean:
    """Estimate the mean of the cases in `subset`, or its difference from that of `minus`. A patient may be in both."""
    subsets = [subset] if minus is None else [subset, minus]
    signs = np.array([1, -1][: len(subsets)])
    weights = np.array([_weights(sizes.patient, chosen) for chosen in subsets])
    plain = weights @ sizes.final
    found = Mean(_patients(sizes, weights.sum(0)), float(signs @ plain))
    corrections = [correction for own in weights if (correction := _correction(sizes, own))]
    if len(corrections) < len(subsets):
        return found

    # No size is negative, so a correction can take away no more than the unchecked cases hold.
    unchecked = (weights * ~sizes.checked) @ sizes.final
    mean = found.uncorrected + float(signs @ np.maximum([one.value for one in corrections], -unchecked))
    terms = sum(sign * one.terms for sign, one in zip(signs, corrections, strict=True))
    error = math.sqrt(np.sum(terms**2) + sum(one.variance for one in corrections))
    behind = min(one.patients for one in corrections)
    half = _quantile(behind) * error + sum(one.slack for one in corrections)

    # Another sample of the population would have other patients, whose sizes and errors vary.
    fewest = min(_patients(sizes, chosen) for chosen in subsets)
    deviations = signs @ (weights * (sizes.final - plain[:, None]))
    between = math.hypot(*np.bincount(sizes.patient, deviations)) + error * math.sqrt(min(behind / fewest, 1))
    reach = _quantile(fewest) * between * math.sqrt(fewest / (fewest - 1)) if fewest > 1 else math.nan
    wider = math.hypot(half, reach)
    observed = max(one.observed for one in corrections)
    to_halve = _to_halve(sizes, fewest, behind, observed, half / error) if error else math.nan
    interval, population = (mean - half, mean + half), (mean - wider, mean + wider)
    if minus is None:
        interval = (max(interval[0], found.uncorrected - float(unchecked[0])), interval[1])
        population = (max(population[0], 0), population[1])
    return replace(found, mean=mean, interval=interval, population=population, to_halve=to_halve)


def _weights(patient: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Weigh the chosen cases so that each patient's sum to the same, and all sum to 1."""
    cases = np.bincount(patient, chosen)
    return chosen / cases[patient].clip(1) / np.count_nonzero(cases)


def _patients(sizes: Sizes, chosen: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(sizes.patient, chosen)))


def _quantile(patients: float) -> float:
    return float(special.stdtrit(min(patients, 1e9) - 1, 0.975))


def _least_variance(sizes: Sizes, weights: np.ndarray, patients: int) -> float:
    """Return the variance that one large error would give the errors of that many patients."""
    shares = np.bincount(sizes.patient, weights)
    own = np.bincount(sizes.patient, weights * sizes.final)[shares > 0] / shares[shares > 0]
    return float(max(_UNSEEN_OF_MEAN * own.mean(), _UNSEEN_OF_SPREAD * own.std())) ** 2 / patients


def _correction(sizes: Sizes, weights: np.ndarray) -> _Correction | None:
    """Estimate the unchecked errors of the cases that have a weight. None if too few patients tell of them.

    A `head` of the list that is nearly all checked speaks for its own gaps, and the spot checks speak for the rest.
    """
    weights = np.where(sizes.atypical, 0, weights)
    inside = weights > 0
    if sizes.checked[inside].all():
        return _Correction()
    if not sizes.sampled.any():
        return _from_calibration(sizes, weights) if len(sizes.calibration) >= LEAST_PATIENTS else None
    heads = [np.zeros_like(inside), _checked_head(sizes, inside)]
    if sizes.checked[inside].sum() >= _CHECKED_PER_GAP * (~sizes.checked[inside]).sum():
        heads.append(inside)
    # The choice goes by counts alone. Choosing the narrowest interval would favour errors that happen to be small.
    width, head = min(((_relative_width(sizes, weights, head), head) for head in heads), key=lambda pair: pair[0])
    if math.isinf(width):
        return None
    rest = _from_sample(sizes, weights, ~head) if (inside & ~head & ~sizes.checked).any() else _Correction()
    gaps = weights @ (head & ~sizes.checked)
    if not gaps:
        return rest
    known = weights * (head & sizes.checked)
    bias = np.average(sizes.errors, weights=known)
    variance = np.average((sizes.errors - bias) ** 2, weights=known)
    variance = max(variance, _least_variance(sizes, weights, int(np.count_nonzero(known))))
    slack = _GAP_SPREAD * math.sqrt(variance * gaps * (weights @ head))  # by Cauchy-Schwarz, whichever were skipped
    return replace(rest, value=rest.value + gaps * bias, slack=rest.slack + slack)


def _checked_head(sizes: Sizes, inside: np.ndarray) -> np.ndarray:
    """Find the top of the list, in any of its orders, that was checked apart from a few gaps.

    The spot checks among those cases say nothing of the rest, which is better.
    """
    gains = np.where(sizes.checked, 1, -_CHECKED_PER_GAP) * ~sizes.sampled
    head = np.zeros_like(inside)
    for keys in sizes.orders:
        left = np.flatnonzero(inside & ~head)
        steps = np.unique(keys[left], return_inverse=True)[1]
        head[left[steps < np.r_[0, np.bincount(steps, gains[left]).cumsum()].argmax()]] = True
    return head


def _relative_width(sizes: Sizes, weights: np.ndarray, head: np.ndarray) -> float:
    """Foresee the half width, in standard deviations of the errors, if the sample stands for all but `head`."""
    slack = _GAP_SPREAD * math.sqrt(weights @ (head & ~sizes.checked) * (weights @ head))
    rest = (weights > 0) & ~head
    if sizes.checked[rest].all():
        return slack
    seen = rest & sizes.sampled & sizes.checked
    if (patients := _patients(sizes, seen)) < LEAST_PATIENTS:
        return math.inf
    return slack + weights @ (rest & ~seen) * _quantile(patients) / math.sqrt(patients)


def _from_sample(sizes: Sizes, weights: np.ndarray, rest: np.ndarray) -> _Correction:
    """The mean error of the sample in `rest` stands for its other cases. The errors that are known are taken off."""
    drawn = weights * (sizes.sampled & sizes.checked)
    least = _least_variance(sizes, weights, _patients(sizes, drawn))
    weights, sample = weights * rest, drawn * rest
    others, patients = weights - sample, _patients(sizes, sample)
    bias = np.average(sizes.errors, weights=sample)
    shares = np.bincount(sizes.patient, sample) / sample.sum()
    residuals = (
        np.bincount(sizes.patient, sample * (sizes.errors - bias)) / sample.sum() / (1 - shares)
    )  # a jackknife's
    seen = patients * residuals @ residuals
    shown = (others * sizes.checked) @ (sizes.errors - bias) ** 2 / weights.sum()  # by the cases checked besides
    variance = max(seen, shown, least)
    scale = others.sum() * weights.sum()  # with the correction for a finite population
    due = weights @ (sizes.sampled & ~sizes.checked)
    return _Correction(
        value=others.sum() * bias - others @ sizes.errors,
        terms=residuals * math.sqrt(scale),
        variance=scale * (variance - seen) / patients,
        slack=weights.sum() * math.sqrt(variance * due / sample.sum()),
        patients=patients,
        observed=max(seen, shown) / variance if variance else 1,
    )


def _from_calibration(sizes: Sizes, weights: np.ndarray) -> _Correction:
    """Take the cohort as a whole to err as the calibration patients did. A part of it may err otherwise."""
    patients, bias = len(sizes.calibration), float(np.mean(sizes.calibration))
    seen = max(np.var(sizes.calibration, ddof=1), (weights * sizes.checked) @ (sizes.errors - bias) ** 2)
    variance = max(seen, _least_variance(sizes, weights, patients))
    noise = variance * (1 / patients + 1 / (sizes.patient.max() + 1))
    unchecked = weights @ ~sizes.checked
    share = unchecked * np.mean(weights > 0)  # of the whole cohort
    slack = unchecked * math.sqrt(variance * max(1 / share - 1, 0))
    basis = _Correction(patients=patients, observed=float(seen / variance) if variance else 1)
    if weights.all() and (1 - unchecked) * _quantile(patients) * math.sqrt(noise) < slack:
        return replace(basis, value=bias - weights @ sizes.errors, variance=noise)
    return replace(basis, value=unchecked * bias, variance=unchecked**2 * noise, slack=slack)


def _to_halve(sizes: Sizes, patients: int, behind: float, observed: float, half: float) -> float:
    """Count the further spot checks that would halve an interval, which now rests on `behind` patients.

    `patients` is how many the subset has, and `half` is the half width in standard errors.
    """
    everyone, drawn = sizes.patient.max() + 1, _patients(sizes, sizes.sampled & sizes.checked)
    totals = np.arange(drawn + 1, everyone + 1)
    share = behind / drawn if drawn else patients / everyone  # of the drawn patients that bear on this mean
    now = 1 / behind - 1 / (share * everyone) if drawn else 1 / behind + 1 / everyone
    then = (1 / totals - 1 / everyone) / share * np.maximum(observed, behind / (share * totals))
    widths = special.stdtrit(np.maximum(share * totals, LEAST_PATIENTS) - 1, 0.975) * np.sqrt(then)
    enough = totals[widths <= half * math.sqrt(max(now, 0)) / 2]
    return float(enough[0] - drawn) if enough.size else math.nan
