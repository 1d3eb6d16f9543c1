"""Methods side by side: means over seeds, and paired intervals against the best. Private."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trustseg.metrics.plain import mean_of_defined
from trustseg.metrics.summary import Record, summarise

# The main metrics, and whether more is better.
HIGHER_IS_BETTER = {
    **dict.fromkeys(("soft_dice", "dice", "hm_iou"), True),
    **{"ged": False, "ncc": True, "aucref": True},
    **dict.fromkeys(("aurc", "ece", "ece_near", "ece_top"), False),
    **{"mi": True, "seconds_per_image": False},
}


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
class Standing:
    """One row of a comparison."""

    label: str
    records: Mapping[int, Sequence[Record]]  # by seed, of those that finished
    failures: Mapping[int, str]  # by seed
    members: int
    steps: float  # like minutes: of one member, averaged over the runs
    minutes: float
    scores: dict[str, Spread]
    structures: dict[str, dict[str, Spread]]

    def score(self, metric: str, structure: str | None = None) -> Spread:
        return (self.scores if structure is None else self.structures.get(structure, {})).get(metric, Spread())


def standing(
    label: str,
    records: Mapping[int, Sequence[Record]],
    failures: Mapping[int, str],
    trained: Sequence[tuple[float, float]],
    members: int = 1,
) -> Standing:
    """`trained` has the steps and minutes of each run."""
    summaries = [summarise(own, repeats=1) for own in records.values()]
    names = summaries[0].structures if summaries else ()
    structures = {name: _over_seeds([summary.structures[name].scores for summary in summaries]) for name in names}
    steps, minutes = (mean_of_defined([run[column] for run in trained]) for column in (0, 1))
    scores = _over_seeds([summary.scores for summary in summaries])
    return Standing(label, records, failures, members, steps, minutes, scores, structures)


def _over_seeds(scores: Sequence[Mapping[str, float]]) -> dict[str, Spread]:
    return {key: Spread(tuple(own[key] for own in scores)) for key in (scores[0] if scores else ())}
