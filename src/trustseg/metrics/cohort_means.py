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
_BY_CHANCE = 2  # the expected squared errors of the unchecked cases may exceed a sample's by this factor
_UNSEEN_ERROR = 0.25  # of the mean size: errors are taken to spread at least as if one patient had one this large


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
    expected_error: np.ndarray | None = None  # how far off each case is thought to be; NaN if that is not known
    atypical: np.ndarray | bool = False  # checked cases that were not drawn from, and say nothing of the others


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
    spread: float = 0  # the standard deviation that the unchecked errors add to a patient's size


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
    signed = [(1, subset)] if minus is None else [(1, subset), (-1, minus)]
    parts = [(sign, _weights(sizes.patient, chosen)) for sign, chosen in signed]
    counts = [np.unique(sizes.patient[weights > 0]).size for _, weights in parts]
    patients = np.unique(sizes.patient[subset if minus is None else subset | minus]).size
    uncorrected = float(sum(sign * weights @ sizes.final for sign, weights in parts))
    corrections = [correction for _, weights in parts if (correction := _correction(sizes, weights))]
    if len(corrections) < len(parts):
        return Mean(patients, uncorrected)

    mean = uncorrected + sum(sign * one.value for (sign, _), one in zip(parts, corrections, strict=True))
    terms = np.asarray(sum(sign * one.terms for (sign, _), one in zip(parts, corrections, strict=True)))
    error = math.sqrt(terms @ terms + sum(one.variance for one in corrections))
    slack = sum(one.slack for one in corrections)
    behind = min(one.patients for one in corrections)
    quantile = _quantile(behind)
    skew = (terms**3).sum() / error**3 * (2 * quantile**2 + 1) / 6 if error else 0  # the Cornish-Fisher term
    below, above = ((quantile + max(side * skew, 0)) * error + slack for side in (-1, 1))

    # Another sample of the population would have other patients, whose true sizes vary.
    deviations = sum(sign * weights * (sizes.final - weights @ sizes.final) for sign, weights in parts)
    between = float(np.linalg.norm(np.bincount(sizes.patient, deviations)))
    between += math.hypot(*(one.spread / math.sqrt(count) for one, count in zip(corrections, counts, strict=True)))
    fewest = min(counts)
    reach = _quantile(fewest) * between * math.sqrt(fewest / (fewest - 1)) if fewest > 1 else math.nan
    return Mean(
        patients,
        uncorrected,
        mean,
        (mean - below, mean + above),
        (mean - math.hypot(below, reach), mean + math.hypot(above, reach)),
        _to_halve(sizes, fewest, behind, slack / (quantile * error)) if error else math.nan,
    )


def _weights(patient: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Weigh the chosen cases so that each patient's sum to the same, and all sum to 1."""
    cases = np.bincount(patient, chosen)
    return chosen / cases[patient].clip(1) / np.count_nonzero(cases)


def _quantile(patients: float) -> float:
    return float(special.stdtrit(min(patients, 1e9) - 1, 0.975))


def _correction(sizes: Sizes, weights: np.ndarray) -> _Correction | None:
    """Estimate the unchecked errors of the cases that have a weight. None if too few patients tell of them."""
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
    rest = _from_sample(sizes, weights * ~head) if (inside & ~head & ~sizes.checked).any() else _Correction()
    gaps = weights @ (head & ~sizes.checked)
    if not gaps:
        return rest
    known = weights * (head & sizes.checked)
    errors = sizes.final - sizes.model
    bias = np.average(errors, weights=known)
    least = _least_variance(sizes, weights, int(np.count_nonzero(known)))
    variance = max(np.average((errors - bias) ** 2, weights=known), least)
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
    if (patients := np.unique(sizes.patient[seen]).size) < LEAST_PATIENTS:
        return math.inf
    return slack + weights @ (rest & ~seen) * _quantile(patients) / math.sqrt(patients)


def _from_sample(sizes: Sizes, weights: np.ndarray) -> _Correction:
    """The sample's mean error stands for all other cases with a weight. The errors that are known are taken off."""
    errors = sizes.final - sizes.model
    sample = weights * (sizes.sampled & sizes.checked)
    others = weights - sample
    bias = np.average(errors, weights=sample)
    shares = np.bincount(sizes.patient, sample) / sample.sum()
    residuals = np.bincount(sizes.patient, sample * (errors - bias)) / sample.sum() / (1 - shares)  # a jackknife's
    patients = int(np.count_nonzero(shares))
    # A small sample may have missed the large errors, even where others that were checked show them.
    shown = (others * sizes.checked) @ (errors - bias) ** 2 / weights.sum()
    seen = patients * residuals @ residuals
    variance = max(
        seen,
        seen * _missed_errors(sizes, others * ~sizes.checked, sample) / _BY_CHANCE,
        shown,
        _least_variance(sizes, weights, patients),
    )
    scale = others.sum() * weights.sum()  # with the correction for a finite population
    due = weights @ (sizes.sampled & ~sizes.checked)
    return _Correction(
        value=others.sum() * bias - others @ errors,
        terms=residuals * math.sqrt(scale),
        variance=scale * (variance - seen) / patients,
        slack=weights.sum() * math.sqrt(variance * due / sample.sum()),
        patients=patients,
        spread=math.sqrt(variance * (weights @ ~sizes.checked)),
    )


def _missed_errors(sizes: Sizes, unchecked: np.ndarray, sample: np.ndarray) -> float:
    """Return how much greater the squared errors are expected to be in the unchecked cases than in the sample."""
    if sizes.expected_error is None:
        return 1
    known = np.isfinite(sizes.expected_error)
    squares = np.where(known, sizes.expected_error, 0) ** 2
    if not (sample @ squares and unchecked @ known):
        return 1
    return float(unchecked @ squares / (unchecked @ known) / (sample @ squares / (sample @ known)))


def _from_calibration(sizes: Sizes, weights: np.ndarray) -> _Correction:
    """Take the cohort as a whole to err as the calibration patients did. A part of it may err otherwise."""
    patients, bias = len(sizes.calibration), float(np.mean(sizes.calibration))
    shown = float((weights * sizes.checked) @ (sizes.final - sizes.model - bias) ** 2)
    variance = max(float(np.var(sizes.calibration, ddof=1)), shown, _least_variance(sizes, weights, patients))
    noise = variance * (1 / patients + 1 / np.unique(sizes.patient).size)
    unchecked = weights @ ~sizes.checked
    share = unchecked * np.mean(weights > 0)  # of the whole cohort
    slack = unchecked * math.sqrt(variance * max(1 / share - 1, 0))
    spread = math.sqrt(variance * unchecked)
    if weights.all() and (1 - unchecked) * _quantile(patients) * math.sqrt(noise) < slack:
        known = weights @ (sizes.final - sizes.model)
        return _Correction(bias - known, variance=noise, patients=patients, spread=spread)
    return _Correction(unchecked * bias, variance=unchecked**2 * noise, slack=slack, patients=patients, spread=spread)


def _least_variance(sizes: Sizes, weights: np.ndarray, patients: int) -> float:
    """Masks that were all accepted unchanged don't show that no other mask is wrong."""
    return float(_UNSEEN_ERROR * np.average(sizes.final, weights=weights)) ** 2 / patients


def _to_halve(sizes: Sizes, patients: int, behind: float, slack: float) -> float:
    """Count the further spot checks that would halve an interval, which now rests on `behind` patients.

    `patients` is how many the subset has, and `slack` is a share of the rest of the half width.
    """
    everyone = np.unique(sizes.patient).size
    drawn = np.unique(sizes.patient[sizes.sampled & sizes.checked]).size
    totals = np.arange(drawn + 1, everyone + 1)
    share = behind / drawn if drawn else patients / everyone  # of the drawn patients that bear on this mean
    now = 1 / behind - 1 / (share * everyone) if drawn else 1 / behind + 1 / everyone
    then = (1 / totals - 1 / everyone) / share
    widths = special.stdtrit(np.maximum(share * totals, LEAST_PATIENTS) - 1, 0.975) * np.sqrt(then)
    enough = totals[widths <= _quantile(behind) * math.sqrt(max(now, 0)) * (1 + slack) / 2]
    return float(enough[0] - drawn) if enough.size else math.nan
