"""Sharing a time limit between training and what follows it, and saying how long a run needs where it is too short."""

import math
from dataclasses import dataclass, replace

from trustseg.errors import InputError
from trustseg.runtime.clock import Clock
from trustseg.study.problems import count

LEAST_STEPS = 20  # fewer leave a network as good as untrained
STEPS_TO_LEARN = 500
_SECONDS_TO_WRITE = 4.0
_SECONDS_TO_SETTLE = 2.0  # for clustering the novelty map's prototypes, however few the cases
_USUAL_SHARE, _LARGEST_SHARE = 0.15, 0.5  # of a time limit, for calibrating
_MARGIN = 1.25  # on a time that is advised, as the next run may be slower


class OutOfTimeError(Exception):
    """The time limit allowed too few steps. `setup` and `pace` are the seconds before the first, and of each."""

    def __init__(self, setup: float, pace: float, steps: int) -> None:
        super().__init__(setup, pace, steps)
        self.setup, self.pace, self.steps = setup, pace, steps


@dataclass(frozen=True)
class Reserve:
    """The seconds that calibrating takes on the cases that the promises need, and on all."""

    needed: float = 0.0
    whole: float = 0.0

    def within(self, budget: float) -> float:
        """The seconds to keep for after training. Where the needed cases take longer still, the run overruns."""
        if math.isinf(budget):
            return 0.0
        calibrating = max(min(self.needed, _LARGEST_SHARE * budget), min(self.whole, _USUAL_SHARE * budget))
        last_validation = 0.01 * budget
        return last_validation + _SECONDS_TO_SETTLE + calibrating + _SECONDS_TO_WRITE

    def minutes_for(self, seconds: float) -> int:
        """The whole minutes that leave `seconds` for the work before calibrating."""
        minutes = max(1, math.ceil(_MARGIN * seconds / 60))
        while 60 * minutes - self.within(60 * minutes) < _MARGIN * seconds:
            minutes += 1
        return minutes


def before_writing(clock: Clock) -> Clock:
    return replace(clock, budget=clock.budget - _SECONDS_TO_WRITE)


def too_short(run: OutOfTimeError, reserve: Reserve, minutes: float, members: int) -> InputError:
    """Make the error that says how many minutes a run needs. `members` networks take turns at the steps."""
    steps = (max(LEAST_STEPS * members, 2 * run.steps), max(STEPS_TO_LEARN * members, 4 * run.steps))
    least, enough = (reserve.minutes_for(run.setup + number * run.pace) for number in steps)
    least = max(least, math.floor(minutes) + 1)
    return InputError(
        f"Training needs at least {count(least, 'minute')} here, so --minutes {minutes:g} can't yield a "
        f"model. Preparing took {run.setup:.0f} s, a step takes {run.pace:.2g} s, and calibrating "
        f"{reserve.needed:.0f} s.",
        f"Run again with --minutes {max(enough, least)}, which allows about {steps[1]:,} steps. "
        "A GPU, or a smaller input.scale in --config, needs less time.",
    )
