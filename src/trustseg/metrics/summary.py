"""Summarising the scores of single cases into the figures of a data set."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.metrics.bootstrap import bootstrap_intervals, share_interval
from trustseg.metrics.by_class import CLASS_SCORES, VOLUMES
from trustseg.metrics.calibration import CalibrationBins, ece_of_sums
from trustseg.metrics.ranking import aucref, aurc, referral_curve, risk_coverage_curve, share_caught
from trustseg.metrics.scoring import CASE_MEANS, CaseScore
from trustseg.metrics.undefined import Means, group_means, mean_of_defined, means_of_defined, ratio
from trustseg.strict_json import plain

BAD_SHARE = 0.2  # the "bad cases" are the worst fifth by quality
REVIEWED = (10, 20)  # per cent
CALIBRATIONS = ("ece", "ece_near", "ece_before", "ece_near_before")

Curve = tuple[np.ndarray, np.ndarray]  # x, y


@dataclass(frozen=True, slots=True)
class Record:
    """One evaluated case. The dicts are keyed by structure, and lack those that nobody rated."""

    case: str
    group: str
    scores: Mapping[str, CaseScore]
    ranking: float  # higher = review first
    patch_score: float = math.nan
    expected_dice: float = math.nan
    expected_dice_range: tuple[float, float] = (math.nan, math.nan)
    calibration_before: Mapping[str, CalibrationBins] = field(default_factory=dict)  # of the uncalibrated probability
    calibration_near_before: Mapping[str, CalibrationBins] = field(default_factory=dict)
    measures: Mapping[str, float] = field(default_factory=dict)  # of the case as a whole; their means become scores
    measured: float | None = None  # the Dice that `expected_dice` estimates, if that is not the soft Dice
    measured_by_structure: Mapping[str, float] = field(default_factory=dict)

    @property
    def soft_dice(self) -> float:
        return mean_of_defined([score.soft_dice for score in self.scores.values()])

    @property
    def quality(self) -> float:
        """NaN where the measure is undefined, as a left-out rater's is with one rater."""
        return self.soft_dice if self.measured is None else self.measured

    def only(self, structure: str) -> "Record":
        if len(self.scores) == 1:
            return self
        measured = None if self.measured is None else self.measured_by_structure.get(structure, math.nan)
        return replace(self, scores={structure: self.scores[structure]}, measured=measured)


def dice_covered(records: Sequence[Record]) -> list[tuple[str, float]]:
    """Return (group, 1 or 0) for each case with a Dice and an interval: whether that holds it.

    A model that has no intervals gives 0 to 1 for every case. For some cases only, that is an interval like any other.
    """
    rows = [(record.group, record.quality, *record.expected_dice_range) for record in records]
    if not any(high - low < 1 for _, _, low, high in rows):
        return []
    return [(group, float(low <= dice <= high)) for group, dice, low, high in rows if not math.isnan(dice + low)]


@dataclass(frozen=True, slots=True)
class ClassSummary:
    cases: int  # in which the majority or the model has the class
    scores: dict[str, float]  # Dice and CLASS_SCORES
    intervals: dict[str, tuple[float, float]]


@dataclass(frozen=True, slots=True)
class RaterSummary:
    """Means of `RaterScore`. A size is the area over the mean area of the case's raters, drawn or predicted."""

    cases: int
    dice: float
    predicted_dice: float
    left_out_dice: float
    model_left_out_dice: float
    drawn_size: float
    predicted_size: float


@dataclass(frozen=True)
class Summary:
    """The figures of a data set, or of one structure in it. docs/reference/metrics.md lists the keys of `scores`."""

    cases: int
    groups: int
    scores: dict[str, float]  # NaN where undefined
    intervals: dict[str, tuple[float, float]]  # 95%, by group; a score that has none is absent
    skipped: dict[str, int]  # per score, how many cases left it undefined
    referral: dict[str, Curve]  # by order: "model", "random", "perfect" and, if given, "patch_score"
    risk_coverage: dict[str, Curve]
    reliability: dict[str, CalibrationBins]  # by the names in CALIBRATIONS; those without pixels are absent
    structures: dict[str, "Summary"] = field(default_factory=dict)  # only at the top
    classes: dict[str, ClassSummary] = field(default_factory=dict)  # only in a structure
    raters: dict[str, RaterSummary] = field(default_factory=dict)  # only in a structure, and for named raters

    def cases_with(self, key: str) -> int:
        """Count the cases in which a score is defined."""
        return self.cases + self.skipped["soft_dice"] - self.skipped[key]

    def to_json(self) -> dict[str, Any]:
        """The content of metrics.json. What is undefined is None."""
        counts = {"cases": self.cases, "groups": self.groups, "skipped": self.skipped, "intervals": self.intervals}
        if self.structures:
            parts: dict[str, Any] = {"structures": {name: part.to_json() for name, part in self.structures.items()}}
        else:
            classes = {
                name: part.scores | {"cases": part.cases, "intervals": part.intervals}
                for name, part in self.classes.items()
            }
            parts = {"classes": classes, "raters": self.raters}
        return plain(self.scores | counts | parts)


def summarise(records: Iterable[Record], repeats: int = 1000) -> Summary:
    """Average the scores over cases, then over structures. The review order is judged by each case's `quality`."""
    records = list(records)
    names = list(dict.fromkeys(name for record in records for name in record.scores))
    rated = {n: [r.only(n) for r in records if n in r.scores and not math.isnan(r.scores[n].soft_dice)] for n in names}
    rated = {name: cases for name, cases in rated.items() if cases}
    if not rated:
        raise InputError("No case has a rated pixel, so there is nothing to score.", "Check the masks and --ignore.")
    structures = {name: _structure(name, cases, len(records), repeats) for name, cases in rated.items()}
    table = ScoreTable([record for record in records if not math.isnan(record.soft_dice)], list(rated))
    scores = table.means(table.everything) | table.comparisons() | table.estimates(table.everything)
    scores["size_correlation"] = mean_of_defined([part.scores["size_correlation"] for part in structures.values()])
    for key in dict.fromkeys(key for record in records for key in record.measures):
        scores[key] = mean_of_defined([record.measures.get(key, math.nan) for record in records])
    intervals = bootstrap_intervals(lambda cases: table.means(cases) | table.estimates(cases), table.groups, repeats)
    covered = group_means(dice_covered(records))
    scores["expected_dice_coverage"] = mean_of_defined(covered)
    if covered.size > 1:
        intervals["expected_dice_coverage"] = share_interval(covered)
    return table.summary(scores, intervals, len(records), structures=structures)


def _structure(name: str, records: Sequence[Record], total: int, repeats: int) -> Summary:
    table = ScoreTable(records, [name])
    by_case = [record.scores[name] for record in records]
    raters = _raters(by_case)
    scores = table.means(table.everything) | table.comparisons() | {"size_correlation": _size_correlation(raters)}
    intervals = bootstrap_intervals(table.means, table.groups, repeats)
    return table.summary(scores, intervals, total, classes=_classes(by_case, table, repeats), raters=raters)


class ScoreTable:
    """Records as arrays, so that the bootstrap can redraw them quickly. Every record must have a soft Dice."""

    def __init__(self, records: Sequence[Record], structures: Sequence[str]) -> None:
        scores = [[record.scores.get(name, CaseScore()) for record in records] for name in structures]
        self.values = {key: np.array([[getattr(s, key) for s in row] for row in scores]) for key in CASE_MEANS}
        self.values |= {key: np.array([[s.over_classes(key) for s in row] for row in scores]) for key in CLASS_SCORES}
        self.undefined = VOLUMES if len({s.volume_unit for row in scores for s in row} - {""}) > 1 else ()
        for key in self.undefined:  # cubic millimetres and voxels have no mean
            self.values[key][:] = math.nan
        if len({s.hd95_unit for row in scores for s in row} - {""}) > 1:
            self.values["hd95"][:] = math.nan
        self._means = Means(np.array(list(self.values.values())))
        self.bins = np.array([[_bins(record, name) for record in records] for name in structures])
        self.quality = np.array([record.quality for record in records])
        self.has_quality = ~np.isnan(self.quality)
        self.nested = means_of_defined(self.values["nested_soft_dice"].T)
        self.groups = [record.group for record in records]
        self.everything = np.arange(len(records))
        self.expected = np.array([record.expected_dice for record in records])
        self.orders = {
            "model": np.array([record.ranking for record in records]),
            "random": np.zeros(len(records)),  # one big tie: the mean over all orders
            "perfect": -self.quality,
        }
        patch_scores = np.array([record.patch_score for record in records])
        if not np.isnan(patch_scores).any():
            self.orders["patch_score"] = patch_scores

    def means(self, cases: np.ndarray) -> dict[str, float]:
        """Return these cases' scores, each averaged over the cases and then over the structures."""
        means = dict(zip(self.values, means_of_defined(self._means(cases)).tolist(), strict=True))
        scores = {key: means.pop(key) for key in CASE_MEANS}
        scores["left_out_ratio"] = ratio(scores["left_out_model_dice"], scores["left_out_rater_dice"])
        pooled = np.tensordot(np.bincount(cases, minlength=len(self.groups)), self.bins, axes=(0, 1))
        scores |= zip(CALIBRATIONS, means_of_defined(ece_of_sums(pooled).T).tolist(), strict=True)
        scores["aurc"] = self._of_order(aurc, 1 - self.quality, "model", cases)
        has_nested = not np.isnan(self.nested[cases]).any()
        scores["nested_aurc"] = self._of_order(aurc, 1 - self.nested, "model", cases) if has_nested else math.nan
        scores["aucref"] = self._of_order(aucref, self.quality, "model", cases)
        scores["aucref_normalised"] = self._of_order(partial(aucref, normalised=True), self.quality, "model", cases)
        return scores | means

    def _of_order(
        self, score: Callable[[np.ndarray, np.ndarray], float], values: np.ndarray, order: str, cases: np.ndarray
    ) -> float:
        """Score an order on the cases that have a value. It takes two to have an order."""
        cases = cases[~np.isnan(values[cases])]
        return score(values[cases], self.orders[order][cases]) if len(cases) > 1 and order in self.orders else math.nan

    def comparisons(self) -> dict[str, float]:
        """Score the review order beside a random order, a perfect one and that of the patch score."""
        scores = {
            f"aurc_{name}": self._of_order(aurc, 1 - self.quality, name, self.everything)
            for name in ("patch_score", "random", "perfect")
        }
        bad = self.quality.copy()
        bad[self.has_quality] = _bad_cases(self.quality[self.has_quality])
        for percent in REVIEWED:
            caught = partial(share_caught, reviewed=percent / 100)
            for suffix, order in (("", "model"), ("_random", "random"), ("_perfect", "perfect")):
                scores[f"bad_caught_{percent}{suffix}"] = self._of_order(caught, bad, order, self.everything)
        return scores | {"bad_soft_dice": max(self.quality[bad > 0].tolist(), default=math.nan)}

    def estimates(self, cases: np.ndarray) -> dict[str, float]:
        """Return the mean signed and absolute errors of `expected_dice`. A positive error is an overestimate."""
        errors = self.expected[cases] - self.quality[cases]
        return {
            "expected_dice_error": mean_of_defined(errors),
            "expected_dice_absolute_error": mean_of_defined(np.abs(errors)),
        }

    def summary(
        self, scores: dict[str, float], intervals: dict[str, tuple[float, float]], total: int, **parts: Any
    ) -> Summary:
        pooled = zip(CALIBRATIONS, self.bins.sum(axis=(0, 1)), strict=True)
        quality, values = self.quality[self.has_quality], self.values | {"aurc": self.quality[None]}
        orders = {name: order[self.has_quality] for name, order in self.orders.items() if quality.size}
        return Summary(
            cases=len(self.groups),
            groups=len(set(self.groups)),
            scores=scores,
            intervals=intervals,
            skipped={key: total - int((~np.isnan(rows)).any(axis=0).sum()) for key, rows in values.items()},
            referral={name: referral_curve(quality, order) for name, order in orders.items()},
            risk_coverage={name: risk_coverage_curve(1 - quality, order) for name, order in orders.items()},
            reliability={key: CalibrationBins(sums) for key, sums in pooled if sums.any()},
            **parts,
        )


def _bins(record: Record, structure: str) -> list[np.ndarray]:
    """Return the sums of a structure's calibration bins, in the order of CALIBRATIONS."""
    score = record.scores.get(structure, CaseScore())
    before = [
        bins.get(structure, CalibrationBins()) for bins in (record.calibration_before, record.calibration_near_before)
    ]
    return [bins.sums for bins in (score.calibration, score.calibration_near, *before)]


def _bad_cases(quality: np.ndarray) -> np.ndarray:
    """Mark the worst fifth of the cases, rounded up, with 1. Cases tied at the limit share the places left."""
    _, tie, sizes = np.unique(quality, return_inverse=True, return_counts=True)
    places = math.ceil(round(BAD_SHARE * len(quality), 6)) - (np.cumsum(sizes) - sizes)
    return np.clip(places / sizes, 0, 1)[tie]


def _classes(scores: Sequence[CaseScore], table: ScoreTable, repeats: int) -> dict[str, ClassSummary]:
    names, keys = list(scores[0].class_dice), ("dice", *CLASS_SCORES)
    columns = {f"{key} {name}": (name, key) for name in names for key in keys}
    values = np.array([[score.of_class(*column) for score in scores] for column in columns.values()])
    values[[key in table.undefined for _, key in columns.values()]] = math.nan
    means = Means(values.reshape(len(columns), len(scores)))

    def statistics(cases: np.ndarray) -> dict[str, float]:
        return dict(zip(columns, means(cases).tolist(), strict=True))

    whole, intervals = statistics(table.everything), bootstrap_intervals(statistics, table.groups, repeats)
    return {
        name: ClassSummary(
            sum(not math.isnan(score.class_dice[name]) for score in scores),
            {key: whole[f"{key} {name}"] for key in keys},
            {key: intervals[f"{key} {name}"] for key in keys if f"{key} {name}" in intervals},
        )
        for name in names
    }


def _raters(scores: Sequence[CaseScore]) -> dict[str, RaterSummary]:
    rows = defaultdict(list)
    for score in scores:
        panel = score.raters.values()
        drawn = mean_of_defined([rater.drawn_area for rater in panel]) if len(panel) > 1 else 0
        predicted = mean_of_defined([rater.predicted_area for rater in panel]) if len(panel) > 1 else 0
        if drawn:  # the model may know only raters who draw smaller or larger than the rest
            imitated = mean_of_defined([rater.drawn_area for rater in panel if not math.isnan(rater.predicted_area)])
            predicted *= ratio(drawn, imitated)
        for name, rater in score.raters.items():
            sizes = ratio(rater.drawn_area, drawn), ratio(rater.predicted_area, predicted)
            rows[name].append(
                (rater.dice, rater.predicted_dice, rater.left_out_dice, rater.model_left_out_dice, *sizes)
            )
    return {
        name: RaterSummary(len(cases), *map(mean_of_defined, np.array(cases).T)) for name, cases in sorted(rows.items())
    }


def _size_correlation(raters: Mapping[str, RaterSummary]) -> float:
    """Pearson's correlation over raters between drawn and predicted size. Needs three raters who differ in size."""
    sizes = np.array([(rater.drawn_size, rater.predicted_size) for rater in raters.values()]).reshape(-1, 2)
    drawn, predicted = sizes[~np.isnan(sizes).any(axis=1)].T
    if len(drawn) < 3 or np.ptp(drawn) < 1e-9:
        return math.nan
    return float(np.corrcoef(drawn, predicted)[0, 1]) if np.ptp(predicted) > 1e-9 else 0.0
