"""Fitting calibration, scores and guarantees to finished weights. Whatever changes the weights must run this again."""

import itertools
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from trustseg.data.loading import load_case
from trustseg.data.study import Case, Study
from trustseg.inference.assess import assess, calibrate
from trustseg.inference.engine import Engine
from trustseg.inference.runner import Pass
from trustseg.io.read import read_image
from trustseg.metrics.calibration import CalibrationBins, calibration_bins
from trustseg.metrics.overlap import soft_dice
from trustseg.metrics.votes import took_part
from trustseg.progress import Progress, silent
from trustseg.training.clock import Clock
from trustseg.training.roles import Roles
from trustseg.trust.calibration import Calibration, Pixels, fit_calibration, sample_pixels
from trustseg.trust.expected import Outcome, Signs, fit_estimator
from trustseg.trust.fitted import StructureTrust, Trust
from trustseg.trust.guarantees import Misses, Results, miss_curve
from trustseg.trust.novelty import Reference, alarm_level, fit_references, novelty

log = logging.getLogger(__name__)

_MOST_CASES = {"familiar": 1000, "pixels": 400, "choose": 1000, "calibrate": 2000}
_NEEDED_CASES = {"familiar": 20, "pixels": 5, "choose": 10, "calibrate": 40}
_COST = {"familiar": 0.6, "pixels": 0.8, "choose": 1.0, "calibrate": 1.0}  # of one case, relative
_LEAST_CASES = 3


@dataclass
class _HeldOut:
    """One held-out case. `signs` has every structure, the others only those that were rated."""

    group: str
    novelty: float
    signs: dict[str, Signs] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    misses: dict[str, np.ndarray] = field(default_factory=dict)


class Finisher:
    def __init__(self, engine: Engine, study: Study, roles: Roles, clock: Clock, progress: Progress = silent) -> None:
        self._engine, self._study, self._clock, self._progress = engine, study, clock, progress
        pools = {"familiar": roles.train, "pixels": roles.choose, "choose": roles.choose, "calibrate": roles.calibrate}
        self._cases = {stage: cases[: _MOST_CASES[stage]] for stage, cases in pools.items()}
        self._names = [task.structure.name for task in engine.tasks]
        self._done = 0
        self._seconds_per_case = 0.0
        self.near_before, self.near_after = CalibrationBins(), CalibrationBins()

    def estimate_seconds(self) -> list[float]:
        """For the fewest cases, for those needed, and for all. From timing one or two, whatever the weights are."""
        seconds = math.inf
        for case in (self._cases["choose"] * 2)[:2]:
            started = time.monotonic()
            self._hold_out(case, dict.fromkeys(self._names, Calibration(1.01)), ())
            seconds = min(seconds, time.monotonic() - started)
            if seconds > 1:
                break
        self.near_before, self.near_after = CalibrationBins(), CalibrationBins()
        self._seconds_per_case = 1.2 * seconds
        limits = (dict.fromkeys(_COST, _LEAST_CASES), _NEEDED_CASES, _MOST_CASES)
        return [self._seconds_per_case * sum(self._work(most).values()) for most in limits]

    def fit(self) -> tuple[Trust, tuple[Reference, ...]]:
        familiar = [
            (self._engine.run(read_image(case.image)).summaries, case.group) for case in self._in_time("familiar")
        ]
        references = fit_references(*zip(*familiar, strict=True))
        calibrations = self._fit_calibrations()
        choose, kept = (
            [self._hold_out(case, calibrations, references) for case in self._in_time(stage)]
            for stage in ("choose", "calibrate")
        )
        structures = {name: _structure_trust(name, calibrations[name], choose, kept) for name in self._names}
        reached, groups = (len({case.group for case in cases}) for cases in (kept, self._cases["calibrate"]))
        if reached < groups:
            log.warning(
                "Time ran out after %d of %d calibration groups. More --minutes would promise more.", reached, groups
            )
        everyone = choose + kept
        level = alarm_level(
            [case.novelty for case in everyone], [case.group for case in everyone], self._engine.plan.trust.false_alarms
        )
        typical = float(np.median([_expected(case, structures) for case in everyone]))
        return Trust(structures, level, typical, _results(kept, structures, level)), references

    def provenance(self) -> dict[str, float]:
        return {"ece_near_before": self.near_before.ece, "ece_near_after": self.near_after.ece}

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

    def _run(self, case: Case) -> tuple[Pass, dict[str, np.ndarray]]:
        """The pass, and the masks of each structure that somebody rated."""
        loaded = load_case(self._study, case)
        panels = {name: loaded.masks[name][took_part(loaded.masks[name])] for name in self._names}
        return self._engine.run(loaded.image), {name: masks for name, masks in panels.items() if len(masks)}

    def _fit_calibrations(self) -> dict[str, Calibration]:
        rng = np.random.default_rng(0)
        pixels: dict[str, list[Pixels]] = {name: [] for name in self._names}
        for case in self._in_time("pixels") if self._engine.plan.trust.calibrate else ():
            result, panels = self._run(case)
            for name, maps in zip(self._names, result.maps, strict=True):
                if name in panels:
                    pixels[name].append(sample_pixels(maps["probability"], panels[name], rng))
        return {name: fit_calibration(cases) for name, cases in pixels.items()}

    def _hold_out(self, case: Case, calibrations: dict[str, Calibration], references: Sequence[Reference]) -> _HeldOut:
        result, panels = self._run(case)
        held = _HeldOut(case.group, novelty(references, result.summaries) if references else 0.0)
        for name, task, maps in zip(self._names, self._engine.tasks, result.maps, strict=True):
            masks, probability = panels.get(name), maps["probability"]
            if masks is not None:
                self.near_before += calibration_bins(probability, masks, near=True)
            calibrate(maps, calibrations[name])
            held.signs[name] = assess(maps, self._engine.method.sample, len(task.raters)).signs
            if masks is not None:
                self.near_after += calibration_bins(probability, masks, near=True)
                nothing = np.broadcast_to(
                    np.eye(len(probability), 1, dtype=np.float32), (len(probability), masks[0].size)
                )
                scores = soft_dice(probability, masks), soft_dice(nothing.reshape(probability.shape), masks)
                held.outcomes[name] = Outcome(held.signs[name], *scores, case.group)
                if (curve := miss_curve(probability, masks)) is not None:
                    held.misses[name] = curve
        return held


def _structure_trust(
    name: str, calibration: Calibration, choose: list[_HeldOut], kept: list[_HeldOut]
) -> StructureTrust:
    fitting, others = ([case.outcomes[name] for case in cases if name in case.outcomes] for cases in (choose, kept))
    marked = [case for case in kept if name in case.misses]
    misses = Misses.of([case.misses[name] for case in marked], [case.group for case in marked])
    return StructureTrust(calibration, fit_estimator(fitting, others), misses)


def _expected(case: _HeldOut, structures: dict[str, StructureTrust]) -> float:
    return float(np.mean([structures[name].estimator.estimate(signs) for name, signs in case.signs.items()]))


def _results(kept: list[_HeldOut], structures: dict[str, StructureTrust], level: float) -> Results:
    rated = [case for case in kept if case.outcomes]
    groups = {group: index for index, group in enumerate(dict.fromkeys(case.group for case in rated))}
    open_ = [case for case in rated if case.novelty <= level and not any(s.empty for s in case.signs.values())]
    return Results(
        len(groups),
        tuple(groups[case.group] for case in open_),
        tuple(_expected(case, structures) for case in open_),
        tuple(float(np.mean([outcome.dice for outcome in case.outcomes.values()])) for case in open_),
    )
