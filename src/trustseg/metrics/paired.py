"""Methods side by side: means over seeds, and paired intervals against the best."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trustseg.metrics.bootstrap import bootstrap_intervals
from trustseg.metrics.ranking import referral_curve
from trustseg.metrics.summary import Curve, Record, ScoreTable, summarise
from trustseg.metrics.undefined import mean_of_defined

REPEATS = 1000
_OF_THE_ORDER = ("aurc", "nested_aurc", "aucref", "bad_caught")  # how the scores of a review order begin

# The main metrics, and whether more is better.
HIGHER_IS_BETTER = {
    "soft_dice": True, "dice": True, "hm_iou": True, "hd95": False, "ged": False, "ncc": True, "aucref": True,
    "aurc": False, "ece": False, "ece_near": False, "ece_top": False, "mi": True, "seconds_per_image": False,
}  # fmt: skip


@dataclass(frozen=True)
class Spread:
    """One metric over seeds. NaN stands for a seed where it is undefined."""

    values: tuple[float, ...] = ()

    @property
    def mean(self) -> float:
        return mean_of_defined(self.values)

    @property
    def sd(self) -> float:
        defined = [value for value in self.values if not math.isnan(value)]
        return float(np.std(defined, ddof=1)) if len(defined) > 1 else math.nan


@dataclass(frozen=True)
class MethodSummary:
    """One row of a comparison."""

    label: str
    records: Mapping[int, Sequence[Record]]  # by seed, of those that finished
    failures: Mapping[int, str]  # by seed
    members: int
    steps: float  # like minutes: of one member, averaged over the runs
    minutes: float
    scores: dict[str, Spread]
    structures: dict[str, dict[str, Spread]]
    ranked: bool = True  # whether it orders its cases for review
    external: bool = False  # whether it is another model's outputs, and was not trained here

    def score(self, metric: str, structure: str | None = None) -> Spread:
        return (self.scores if structure is None else self.structures.get(structure, {})).get(metric, Spread())


def summarise_method(
    label: str,
    records: Mapping[int, Sequence[Record]],
    failures: Mapping[int, str],
    trained: Sequence[tuple[float, float]],
    members: int = 1,
) -> MethodSummary:
    """Summarise a method's runs. `trained` has each one's steps and minutes. With NaN rankings, no order is scored."""
    ranked = not any(math.isnan(record.ranking) for run in records.values() for record in run)
    if not ranked:
        records = {seed: [replace(record, ranking=0.0) for record in run] for seed, run in records.items()}
    by_seed = [summarise(seed_records, repeats=1) for seed_records in records.values()]
    names = by_seed[0].structures if by_seed else ()
    structures = {name: _over_seeds([summary.structures[name].scores for summary in by_seed]) for name in names}
    steps, minutes = (mean_of_defined([run[column] for run in trained]) for column in (0, 1))
    scores = _over_seeds([summary.scores for summary in by_seed])
    if not ranked:
        for table in (scores, *structures.values()):
            table.update({key: Spread() for key in table if key.startswith(_OF_THE_ORDER)})
    return MethodSummary(label, records, failures, members, steps, minutes, scores, structures, ranked)


def _over_seeds(scores: Sequence[Mapping[str, float]]) -> dict[str, Spread]:
    keys = scores[0] if scores else ()
    return {key: Spread(tuple(of_seed.get(key, math.nan) for of_seed in scores)) for key in keys}


@dataclass(frozen=True)
class Difference:
    """A row's mean minus the best row's, and its 95% interval: NaN with only one group, and for a time."""

    label: str
    metric: str
    best: str
    value: float
    low: float
    high: float

    @property
    def may_be_none(self) -> bool:
        return self.low <= 0 <= self.high


def best_row(summaries: Sequence[MethodSummary], metric: str, structure: str | None = None) -> MethodSummary | None:
    defined = [row for row in summaries if not math.isnan(row.score(metric, structure).mean)]
    sign = 1 if HIGHER_IS_BETTER[metric] else -1
    return max(defined, key=lambda row: sign * row.score(metric, structure).mean, default=None)


def differences(summaries: Sequence[MethodSummary]) -> list[Difference]:
    """Compare each row with the best one on each main metric, by a paired bootstrap.

    Groups are redrawn, the same ones for all rows and seeds, and every metric is worked out anew on each draw. That
    serves those that are no mean over cases too. Seeds are averaged, not redrawn. A time gets no interval: it varies
    with the machine's load, which redrawing the cases can't show.
    """
    rows = [row for row in summaries if row.records]
    pairs = {
        f"{metric} {row.label}": (row, metric, best)
        for metric in HIGHER_IS_BETTER
        if (best := best_row(rows, metric))
        for row in rows
        if row is not best and not math.isnan(row.score(metric).mean)
    }
    if not pairs:
        return []
    runs = {row.label: [_by_case(records) for records in row.records.values()] for row in rows}
    shared = sorted(set.intersection(*(set(run) for seeds in runs.values() for run in seeds)))
    scorers = {label: [_scorer([run[case] for case in shared]) for run in seeds] for label, seeds in runs.items()}

    def gaps(cases: np.ndarray) -> dict[str, float]:
        scores = {label: _over_seeds([scorer(cases) for scorer in seeds]) for label, seeds in scorers.items()}
        return {
            name: scores[row.label][metric].mean - scores[best.label][metric].mean
            for name, (row, metric, best) in pairs.items()
        }

    groups = [runs[rows[0].label][0][case].group for case in shared]
    values, intervals = gaps(np.arange(len(shared))), bootstrap_intervals(gaps, groups, REPEATS)
    intervals = {name: bounds for name, bounds in intervals.items() if pairs[name][1] != "seconds_per_image"}
    return [
        Difference(row.label, metric, best.label, values[name], *intervals.get(name, (math.nan, math.nan)))
        for name, (row, metric, best) in pairs.items()
    ]


def mean_referral(row: MethodSummary) -> Curve:
    """The referral curve, averaged over the seeds."""
    runs = [list(_by_case(records).values()) for records in row.records.values()]
    curves = [referral_curve([case.soft_dice for case in run], [case.ranking for case in run]) for run in runs]
    referred = curves[0][0]
    return referred, np.mean([np.interp(referred, *curve) for curve in curves], 0)


def _by_case(records: Sequence[Record]) -> dict[str, Record]:
    return {record.case: record for record in records if not math.isnan(record.soft_dice)}


def _scorer(records: Sequence[Record]) -> Callable[[np.ndarray], dict[str, float]]:
    """Return a function from case indices to their scores, for a bootstrap."""
    table = ScoreTable(records, list(dict.fromkeys(name for record in records for name in record.scores)))
    names = {name for record in records for name in record.measures}
    measures = {name: np.array([record.measures.get(name, math.nan) for record in records]) for name in names}
    return lambda cases: table.means(cases) | {name: mean_of_defined(row[cases]) for name, row in measures.items()}
