"""How a model's promises held on the evaluated cases."""

from collections.abc import Iterable
from dataclasses import dataclass

from trustseg.metrics.bootstrap import share_interval
from trustseg.metrics.undefined import group_means, mean_of_defined
from trustseg.report.rendering import known, number


@dataclass(frozen=True)
class PromiseCheck:
    """One promise about one class, beside what was found. Each group counts once."""

    subject: str
    bound: float
    at_most: bool  # whether the bound is an upper one
    groups: int
    found: float
    interval: tuple[float, float] | None
    nominal: bool = False  # an interval's coverage, which falls short by chance half of the time
    judged: bool = True  # False where the cases were scored against other raters than the promise is about

    @property
    def outcome(self) -> tuple[str, str]:
        """The verdict in words, and its tone. "Held" needs the figure itself to keep the promise."""
        if not known(self.found):
            return "No such case", ""
        if not self.judged:
            return "Not judged against one rater", ""
        if not self._is_beyond(self.found):
            return "Held", "good"
        if self.interval and all(map(self._is_beyond, self.interval)):
            return "Did not hold", "bad"
        return "Missed, perhaps by chance", "warn"

    @property
    def broken(self) -> bool:
        """Whether it deserves a caution at the top. A coverage that may be short by chance doesn't."""
        return self.outcome[1] == "bad" or (self.outcome[1] == "warn" and not self.nominal)

    def __str__(self) -> str:
        found = f"{self.found:.3f}" if known(self.found) else "no such case"
        interval = " ({:.3f} to {:.3f})".format(*self.interval) if self.interval else ""
        return f"{self.subject}: {found}{interval}, promised {self.promised}. {self.outcome[0]}."

    def to_json(self) -> dict[str, object]:
        figures = {"found": self.found, "interval": self.interval, "groups": self.groups}
        return {"subject": self.subject, "promised": self.promised, **figures, "outcome": self.outcome[0]}

    @property
    def promised(self) -> str:
        return f"{'about' if self.nominal else 'at most' if self.at_most else 'at least'} {self.bound:g}"

    @property
    def caution(self) -> str:
        verdict = "did not hold" if self.outcome[1] == "bad" else "was missed, perhaps by chance"
        return f"A promise {verdict}. {self.subject}: {number(self.found, 3)}, promised {self.promised}."

    def _is_beyond(self, value: float) -> bool:
        return value > self.bound + 1e-9 if self.at_most else value < self.bound - 1e-9


def check_promise(
    subject: str, values: Iterable[tuple[str, float]], bound: float, *, at_most: bool, nominal: bool = False
) -> PromiseCheck:
    """Compare the mean of (group, share) pairs with the bound that was promised."""
    means = group_means(values)
    interval = share_interval(means) if len(means) > 1 else None
    return PromiseCheck(subject, bound, at_most, len(means), mean_of_defined(means), interval, nominal)
