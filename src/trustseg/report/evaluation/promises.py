"""How a model's promises held on the evaluated cases."""

from collections.abc import Iterable
from dataclasses import dataclass

import scipy

from trustseg.metrics.bootstrap import bootstrap_intervals
from trustseg.metrics.undefined import group_means, mean_of_defined
from trustseg.report.rendering import known, number

_REPEATS = 1000


@dataclass(frozen=True)
class PromiseCheck:
    subject: str
    bound: float
    at_most: bool  # whether the bound is an upper one
    groups: int
    found: float
    interval: tuple[float, float] | None
    nominal: bool = False  # an interval's coverage, which falls short by chance half of the time
    judged: bool = True  # False where the cases were scored against other raters than the promise is about

    @property
    def broken(self) -> bool:
        if not self.judged:
            return False
        if self.nominal:
            return self.found < scipy.stats.binom.ppf(0.05, self.groups, self.bound) / max(self.groups, 1)
        return self._is_beyond(self.found)

    @property
    def outcome(self) -> tuple[str, str]:
        """In words, and their tone."""
        if not known(self.found):
            return "No such case", ""
        if not self.judged:
            return "Not judged against one rater", ""
        if not self.broken:
            return "Held", "good"
        if self.interval and all(map(self._is_beyond, self.interval)):
            return "Did not hold", "bad"
        return "Missed, perhaps by chance", "warn"

    def __str__(self) -> str:
        found = f"{self.found:.3f}" if known(self.found) else "no such case"
        return f"{self.subject}: {found}, promised {self.promised}. {self.outcome[0]}."

    @property
    def promised(self) -> str:
        return f"{'about' if self.nominal else 'at most' if self.at_most else 'at least'} {self.bound:g}"

    @property
    def caution(self) -> str:
        verdict = "did not hold" if self.outcome[1] == "bad" else "was missed, perhaps by chance"
        return f"A promise {verdict}. {self.subject}: {number(self.found, 3)}, promised {self.promised}."

    def _is_beyond(self, value: float) -> bool:
        return value > self.bound if self.at_most else value < self.bound


def check_promise(subject: str, values: Iterable[tuple[str, float]], bound: float, *, at_most: bool) -> PromiseCheck:
    means, interval = group_means(values), None
    if len(means) > 1:
        groups = list(map(str, range(len(means))))
        interval = bootstrap_intervals(lambda drawn: {"mean": means[drawn].mean()}, groups, _REPEATS).get("mean")
    return PromiseCheck(subject, bound, at_most, len(means), mean_of_defined(means), interval)
