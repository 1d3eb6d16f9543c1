"""Running sources over a study's cases to fit an assessor, in the time that there is."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trustseg.inference.source import Source, with_maps
from trustseg.io.read import read_image
from trustseg.metrics.calibration import CalibrationBins
from trustseg.runtime.clock import Clock
from trustseg.runtime.progress import Progress, silent
from trustseg.study.cases import Case, LoadedCase, Study
from trustseg.study.loading import load_case
from trustseg.study.roles import Roles
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.calibration import Calibration
from trustseg.trust.fit import HeldOut, RatedCase, fit_assessor, fit_read_outs, hold_out
from trustseg.trust.maps import CaseMaps
from trustseg.trust.novelty import Reference, fit_references
from trustseg.trust.settings import TrustSettings

log = logging.getLogger(__name__)

_MOST_CASES = {"bank": 200, "familiar": 1000, "pixels": 400, "choose": 1000, "calibrate": 2000}
_NEEDED_CASES = {"bank": 10, "familiar": 20, "pixels": 5, "choose": 10, "calibrate": 40}
_COST = {"bank": 0.5, "familiar": 0.6, "pixels": 0.8, "choose": 1.0, "calibrate": 1.0}  # of one case, relative
_LEAST_CASES = 3  # for each stage; one where that many would take more than this share of a training's time:
_LEAST_SHARE = 0.2
_FAMILIAR_IN_FOLDS = 500  # all folds together

# Sees each case that backs the guarantees, with its maps before and after calibrating.
Watcher = Callable[[LoadedCase, RatedCase, CaseMaps], None]


@dataclass(frozen=True)
class CalibrationSet:
    base: Assessor  # the calibrations, and the first source's references
    choose: list[HeldOut]
    kept: list[HeldOut]
    facts: dict[str, Any]  # for the model's provenance


class AssessorFitter:
    """Fits an assessor to a source's maps of a study, within a time limit. Each fold has its own roles and source."""

    def __init__(self, study: Study, roles: Roles | Sequence[Roles], clock: Clock, progress: Progress = silent) -> None:
        self.study, self._clock, self._progress = study, clock, progress
        folds = [roles] if isinstance(roles, Roles) else roles
        self.roles = folds[0]  # of the source that is shipped
        most = {stage: math.ceil(count / len(folds)) for stage, count in _MOST_CASES.items()}
        if len(folds) > 1:
            most |= {"familiar": max(_FAMILIAR_IN_FOLDS // len(folds), 40), "calibrate": len(study.cases)}
        pools = [(fold.train, fold.train, fold.choose or fold.calibrate, fold.choose, fold.calibrate) for fold in folds]
        self._cases = {stage: [pool[at][: most[stage]] for pool in pools] for at, stage in enumerate(_COST)}
        self._cost, self._done, self._seconds_per_case, self._least = dict(_COST), 0, 0.0, _LEAST_CASES

    def estimate_seconds(self, source: Source, watch: Watcher | None = None) -> list[float]:
        """Time one or two cases, and estimate the seconds for the fewest cases, for those needed, and for all."""
        seconds, watching = math.inf, 0.0
        some = Assessor({structure.name: StructureFit(Calibration(1.01)) for structure in source.structures}, 0)
        for case in (self._cases["pixels"][-1] * 2)[:2]:
            started = time.monotonic()
            loaded, rated = next(self._rated(source, [case]))
            hold_out(rated, calibrated := some.calibrated(rated.maps), some, ())
            held = time.monotonic()
            if watch:
                watch(loaded, rated, calibrated)
            seconds, watching = min((seconds, watching), (held - started, time.monotonic() - held))
            if seconds > 1:
                break
        self._seconds_per_case = 1.2 * seconds
        self._cost["calibrate"] = 1 + watching / max(seconds, 1e-6)
        trains = any(self._cases["familiar"])
        if trains and self._seconds(dict.fromkeys(_COST, _LEAST_CASES)) > _LEAST_SHARE * self._clock.budget:
            self._least = 1
        return [self._seconds(most) for most in (dict.fromkeys(_COST, self._least), _NEEDED_CASES, None)]

    def _seconds(self, most: Mapping[str, int] | None) -> float:
        return self._seconds_per_case * sum(self._work(most).values())

    @property
    def seconds_for_novelty_map(self) -> float:
        """The novelty map's share of the time left. That map changes the source, so the caller fits it first."""
        return self._seconds_for("bank")

    def fit(self, source: Source, settings: TrustSettings, seed: int = 0) -> tuple[Assessor, dict[str, Any]]:
        """Return the assessor, and facts about its fitting for the model's provenance."""
        records = self.records([source], settings, seed)
        return fit_assessor(records.base, records.choose, records.kept, settings), records.facts

    def records(
        self,
        sources: Sequence[Source],
        settings: TrustSettings,
        seed: int = 0,
        watch: Watcher | None = None,
        known: tuple[Reference, ...] = (),
    ) -> CalibrationSet:
        """Score the held-out cases. Where there are no training cases, the `known` references judge novelty."""
        references = [self._references(source, cases) or known for source, cases in self._stage("familiar", sources)]
        pixels = (rated for part in self._stage("pixels", sources) for _, rated in self._rated(*part))
        base = Assessor(fit_read_outs(sources[0].structures, pixels, settings, seed), 0)
        held: dict[str, list[HeldOut]] = {"choose": [], "calibrate": []}
        for stage, records in held.items():
            for part, reference in zip(self._stage(stage, sources), references, strict=True):
                for loaded, rated in self._rated(*part):
                    records.append(hold_out(rated, calibrated := base.calibrated(rated.maps), base, reference))
                    if watch and stage == "calibrate":
                        watch(loaded, rated, calibrated)
        choose, kept = held.values()
        return CalibrationSet(replace(base, references=references[0]), choose, kept, self._facts(choose, kept))

    def _facts(self, choose: list[HeldOut], kept: list[HeldOut]) -> dict[str, Any]:
        planned = itertools.chain(*self._cases["calibrate"])
        reached, groups = len({case.group for case in kept}), len({case.group for case in planned})
        if reached < groups:
            log.warning(
                "Time ran out after %d of %d calibration groups. More --minutes would promise more.", reached, groups
            )
        return {
            "ece_near_before": sum((case.near_before for case in choose + kept), CalibrationBins()).ece,
            "ece_near_after": sum((case.near_after for case in choose + kept), CalibrationBins()).ece,
            "calibration_groups": groups,
            "calibration_cut_short": reached < groups,
        }

    @staticmethod
    def _references(source: Source, cases: Iterable[Case]) -> tuple[Reference, ...]:
        found = [(maps.summaries, case.group) for case, maps in with_maps(source, cases, lambda c: read_image(c.image))]
        return fit_references(*zip(*found, strict=True)) if found else ()

    def _rated(self, source: Source, cases: Iterable[Case]) -> Iterator[tuple[LoadedCase, RatedCase]]:
        for loaded, maps in with_maps(source, (load_case(self.study, case) for case in cases), lambda one: one.image):
            yield loaded, RatedCase(loaded.case.group, maps, loaded.panels())

    def _work(self, most: Mapping[str, int] | None) -> dict[str, float]:
        """`most` limits each fold's cases."""
        return {
            stage: self._cost[stage] * sum(len(cases[: most[stage] if most else None]) for cases in folds)
            for stage, folds in self._cases.items()
        }

    def _seconds_for(self, stage: str) -> float:
        """This stage's share of the time left. What the later stages need comes before any stage's extra cases."""
        later = list(itertools.dropwhile(lambda name: name != stage, _COST))
        needed, whole = (np.array([self._work(most)[name] for name in later]) for most in (_NEEDED_CASES, None))
        if math.isinf(self._clock.budget) or not whole.any():
            return math.inf
        affordable = self._clock.left / max(self._seconds_per_case, 1e-6)
        work = needed + (whole - needed) * np.interp(affordable, [needed.sum(), whole.sum()], [0, 1])
        return self._clock.left * work[0] / work.sum()

    def _stage(self, stage: str, sources: Sequence[Source]) -> Iterator[tuple[Source, Iterator[Case]]]:
        """Each fold's source, with the cases that its share of the time allows."""
        started, seconds = time.monotonic(), self._seconds_for(stage)
        for number, (source, cases) in enumerate(zip(sources, self._cases[stage], strict=True), start=1):
            yield source, self._until(started + seconds * number / len(sources), cases)

    def _until(self, deadline: float, cases: list[Case]) -> Iterator[Case]:
        total = sum(len(cases) for stage, folds in self._cases.items() if stage != "bank" for cases in folds)
        for count, case in enumerate(cases):
            if count >= self._least and time.monotonic() > deadline:
                break
            yield case
            self._done += 1
            self._progress("Calibrating", self._done / total, "")
