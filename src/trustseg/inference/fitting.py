"""Running a source over a study's cases to fit its trust, in the time that there is."""

import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from trustseg.inference.source import MapSource, with_maps
from trustseg.io.read import read_image
from trustseg.metrics.calibration import CalibrationBins
from trustseg.runtime.clock import Clock
from trustseg.runtime.progress import Progress, silent
from trustseg.study.cases import Case, Study
from trustseg.study.loading import load_case
from trustseg.study.roles import Roles
from trustseg.trust.calibration import Calibration
from trustseg.trust.fit import RatedCase, fit_calibrations, fit_trust, hold_out
from trustseg.trust.fitted import Trust
from trustseg.trust.novelty import fit_references
from trustseg.trust.settings import TrustSettings

log = logging.getLogger(__name__)

_MOST_CASES = {"familiar": 1000, "pixels": 400, "choose": 1000, "calibrate": 2000}
_NEEDED_CASES = {"familiar": 20, "pixels": 5, "choose": 10, "calibrate": 40}
_COST = {"familiar": 0.6, "pixels": 0.8, "choose": 1.0, "calibrate": 1.0}  # of one case, relative
_LEAST_CASES = 3


class TrustFitter:
    """Whatever changes a source's maps must fit its trust again."""

    def __init__(self, study: Study, roles: Roles, clock: Clock, progress: Progress = silent) -> None:
        self._study, self._clock, self._progress = study, clock, progress
        pools = {"familiar": roles.train, "pixels": roles.choose, "choose": roles.choose, "calibrate": roles.calibrate}
        self._cases = {stage: cases[: _MOST_CASES[stage]] for stage, cases in pools.items()}
        self._done = 0
        self._seconds_per_case = 0.0

    def estimate_seconds(self, source: MapSource) -> list[float]:
        """For the fewest cases, for those needed, and for all. From timing one or two, whatever the weights are."""
        seconds, some = math.inf, {structure.name: Calibration(1.01) for structure in source.structures}
        for case in (self._cases["choose"] * 2)[:2]:
            started = time.monotonic()
            hold_out(next(self._rated(source, [case])), some, ())
            seconds = min(seconds, time.monotonic() - started)
            if seconds > 1:
                break
        self._seconds_per_case = 1.2 * seconds
        limits = (dict.fromkeys(_COST, _LEAST_CASES), _NEEDED_CASES, _MOST_CASES)
        return [self._seconds_per_case * sum(self._work(most).values()) for most in limits]

    def fit(self, source: MapSource, settings: TrustSettings, seed: int = 0) -> tuple[Trust, dict[str, Any]]:
        """The trust, and facts about its fitting for the model's provenance."""
        familiar = with_maps(source, self._in_time("familiar"), lambda case: read_image(case.image))
        references = fit_references(*zip(*((maps.summaries, case.group) for case, maps in familiar), strict=True))
        pixels = self._rated(source, self._in_time("pixels") if settings.calibrate else ())
        calibrations = fit_calibrations([structure.name for structure in source.structures], pixels, seed)
        choose, kept = (
            [hold_out(case, calibrations, references) for case in self._rated(source, self._in_time(stage))]
            for stage in ("choose", "calibrate")
        )
        reached, groups = (len({case.group for case in cases}) for cases in (kept, self._cases["calibrate"]))
        if reached < groups:
            log.warning(
                "Time ran out after %d of %d calibration groups. More --minutes would promise more.", reached, groups
            )
        facts = {
            "ece_near_before": sum((case.near_before for case in choose + kept), CalibrationBins()).ece,
            "ece_near_after": sum((case.near_after for case in choose + kept), CalibrationBins()).ece,
            "calibration_groups": groups,
            "calibration_cut_short": reached < groups,
        }
        return fit_trust(choose, kept, calibrations, references, settings), facts

    def _rated(self, source: MapSource, cases: Iterable[Case]) -> Iterator[RatedCase]:
        for loaded, maps in with_maps(source, (load_case(self._study, case) for case in cases), lambda one: one.image):
            yield RatedCase(loaded.case.group, maps, loaded.panels())

    def _work(self, most: Mapping[str, int]) -> dict[str, float]:
        return {stage: _COST[stage] * min(len(cases), most[stage]) for stage, cases in self._cases.items()}

    def _deadline(self, stage: str) -> float:
        """This stage's share of the time left. What the later stages need comes before any stage's extra cases."""
        later = list(itertools.dropwhile(lambda name: name != stage, _COST))
        needed, whole = (np.array([self._work(most)[name] for name in later]) for most in (_NEEDED_CASES, _MOST_CASES))
        if math.isinf(self._clock.budget) or not whole.any():
            return math.inf
        affordable = self._clock.left / max(self._seconds_per_case, 1e-6)
        work = needed + (whole - needed) * np.interp(affordable, [needed.sum(), whole.sum()], [0, 1])
        return time.monotonic() + self._clock.left * work[0] / work.sum()

    def _in_time(self, stage: str) -> Iterator[Case]:
        deadline = self._deadline(stage)
        total = sum(map(len, self._cases.values()))
        for count, case in enumerate(self._cases[stage]):
            if count >= _LEAST_CASES and time.monotonic() > deadline:
                break
            yield case
            self._done += 1
            self._progress("Calibrating", self._done / total, "")
