"""Running sources over a study's cases to fit an assessor."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from trustseg.inference.side_by_side import for_each_case
from trustseg.inference.source import Source, maps_of, with_maps
from trustseg.io.read import read_image
from trustseg.metrics.calibration import CalibrationBins
from trustseg.runtime.clock import Clock
from trustseg.runtime.parallel import thread_count, thread_limit
from trustseg.runtime.progress import Progress, silent
from trustseg.study.cases import Case, CheckedStudy, LoadedCase, sendable_count
from trustseg.study.loading import load_case
from trustseg.study.problems import count
from trustseg.study.roles import Roles
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.calibration import Calibration
from trustseg.trust.fault_limits import Features
from trustseg.trust.fit import HeldOut, RatedCase, fit_assessor, fit_read_outs, hold_out
from trustseg.trust.lesion_classes import ENOUGH_CASES
from trustseg.trust.maps import CaseMaps
from trustseg.trust.novelty import Reference, fit_references, left_out_novelty
from trustseg.trust.quality_features import case_features
from trustseg.trust.settings import TrustSettings

log = logging.getLogger(__name__)

# For each stage of the fitting, over all folds: the cases that it takes whatever the clock says, and at most.
_NEEDED_CASES = {"bank": 10, "familiar": 30, "pixels": ENOUGH_CASES, "choose": 20, "calibrate": 100, "shipped": 30}
_MOST_CASES = {"bank": 150, "familiar": 1000, "pixels": 400, "choose": 1000, "calibrate": 2000, "shipped": 60}
_COST = {"bank": 0.65, "familiar": 0.6, "pixels": 0.8, "choose": 1.0, "calibrate": 1.0, "shipped": 0.8}  # relative
_BANK_FOR_EACH_OF_SCALE = 3
_SMALL_IMAGE = 2**19  # pixels
_GRACE = 5.0  # seconds past a time limit that go unmentioned

# Sees each case that backs the guarantees, with its maps before and after calibrating. It may do so in a worker
# process, and what it returns is kept as `HeldOut.watched`.
Watcher = Callable[[LoadedCase, RatedCase, CaseMaps], Any]


@dataclass(frozen=True)
class CalibrationSet:
    base: Assessor  # the calibrations, and the first source's references
    choose: list[HeldOut]
    kept: list[HeldOut]
    facts: dict[str, Any]  # for the model's provenance
    pairs: Sequence[tuple[Features, Features]]  # of some of `kept`: by their fold, and by the shipped network
    shipped_novelties: Sequence[tuple[float, str]]  # with folds: each training case's left-out novelty, and its group


class AssessorFitter:
    """Fits an assessor to a source's maps of a study. Each fold has its own roles and source.

    A time limit only trims the cases beyond those that are needed, so it never decides what is promised.
    """

    def __init__(
        self, study: CheckedStudy, roles: Roles | Sequence[Roles], clock: Clock, progress: Progress = silent
    ) -> None:
        self.study, self._clock, self._progress = study, clock, progress
        folds = [roles] if isinstance(roles, Roles) else roles
        self.roles = folds[0]  # of the source that is shipped
        self.folds = sum(bool(fold.calibrate) for fold in folds) if len(folds) > 1 else 0
        pools = [
            (one.train, one.train, one.choose or one.calibrate, one.choose, one.calibrate, one.calibrate)
            for one in folds
        ]
        self._needed: dict[str, list[int]] = {}
        self._cases: dict[str, list[list[Case]]] = {}
        for at, stage in enumerate(_COST):
            parts = [pool[at] for pool in (pools[:1] if stage == "bank" else pools)]
            if stage == "shipped" and self.roles.calibrate:  # which then backs the promises itself
                parts = [[] for _ in parts]
            sharing = max(sum(map(bool, parts)), 1)
            most = len(study.cases) if self.folds and stage == "calibrate" else math.ceil(_MOST_CASES[stage] / sharing)
            needed = _NEEDED_CASES[stage] if stage == "familiar" else math.ceil(_NEEDED_CASES[stage] / sharing)
            self._cases[stage] = [cases[:most] for cases in parts]
            self._needed[stage] = [len(cases[:needed]) for cases in self._cases[stage]]
        self._cost, self._done, self._seconds_per_case = dict(_COST), 0, 0.0

    def estimate_seconds(self, source: Source, watch: Watcher | None = None) -> tuple[float, float]:
        """Time one or two cases, and estimate the seconds for the cases that are needed, and for all."""
        seconds, watching = math.inf, 0.0
        some = Assessor({structure.name: StructureFit(Calibration(1.01)) for structure in source.structures}, 0)
        for case in (self._cases["pixels"][-1] * 2)[:2]:
            started = time.monotonic()
            loaded = load_case(self.study, case)
            # Small cases will run side by side on a thread each, which gains less than the number of threads.
            is_small = loaded.image.array[0].size < _SMALL_IMAGE and thread_count() > 1
            with thread_limit(1) if is_small else nullcontext():
                rated = RatedCase(case.group, maps_of(source, loaded.image), loaded.panels())
                hold_out(rated, calibrated := some.calibrated(rated.maps), some, ())
            held = time.monotonic()
            if watch:
                watch(loaded, rated, calibrated)
            gain = math.sqrt(thread_count()) if is_small else 1
            seconds, watching = min((seconds, watching), ((held - started) / gain, time.monotonic() - held))
            if seconds > 1:
                break
        self._seconds_per_case = 1.2 * seconds
        self._cost["calibrate"] = 1 + watching / max(seconds, 1e-6)
        return self._seconds(0), self._seconds(1)

    def _with_extra(self, share: float) -> dict[str, list[list[Case]]]:
        """By stage and fold, the cases that are needed and a share of the others."""
        return {
            stage: [
                cases[: needed + round(share * (len(cases) - needed))]
                for cases, needed in zip(folds, self._needed[stage], strict=True)
            ]
            for stage, folds in self._cases.items()
        }

    def _seconds(self, share: float) -> float:
        work = (self._cost[stage] * sum(map(len, folds)) for stage, folds in self._with_extra(share).items())
        return self._seconds_per_case * sum(work)

    @cached_property
    def _chosen(self) -> dict[str, list[list[Case]]]:
        """The cases for which there is time, as the fitting begins."""
        return self._with_extra(float(np.interp(self._clock.left, [self._seconds(0), self._seconds(1)], [0, 1])))

    @property
    def roles_for_novelty_map(self) -> Roles:
        """That map changes the source, so the caller fits it first."""
        familiar, held_out = self._chosen["bank"][0], self.roles.choose or self.roles.calibrate
        held_out = [] if held_out == self.roles.train else held_out
        return Roles(familiar, held_out[: math.ceil(len(familiar) / _BANK_FOR_EACH_OF_SCALE)], [])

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
        pixels = (rated for part in self._stage("pixels", sources) for _, rated in self._rated(*part))
        base = Assessor(fit_read_outs(sources[0].structures, pixels, settings, seed), 0)
        references, by_shipped, novelties = self._references(sources, base)
        references = [own or known for own in references]
        by_fold: dict[str, list[list[HeldOut]]] = {"choose": [], "calibrate": []}
        for stage, records in by_fold.items():
            for source, cases, reference in zip(sources, self._chosen[stage], references, strict=True):
                score = partial(_held_out, base, reference, watch if stage == "calibrate" else None)
                rated = self._rated(source, self._counted(cases))
                records.append(list(for_each_case(source, score, rated, attrgetter("image"), sendable_count(cases))))
        pairs = []
        for cases, held in zip(self._chosen["shipped"], by_fold["calibrate"], strict=True):
            for case, maps in _mapped(sources[0], (one for one in self._counted(cases) if one.name not in by_shipped)):
                by_shipped[case.name] = case_features(base.calibrated(maps))
            pairs += [(fold.features, by_shipped[case.name]) for case, fold in zip(cases, held, strict=False)]
        choose, kept = ([case for fold in records for case in fold] for records in by_fold.values())
        base = replace(base, references=references[0])
        return CalibrationSet(base, choose, kept, self._facts(choose, kept), pairs, novelties)

    def _facts(self, choose: list[HeldOut], kept: list[HeldOut]) -> dict[str, Any]:
        groups = len({case.group for case in kept})
        if (late := -self._clock.left) > _GRACE:
            log.warning("Ran %.0f s past --minutes, so that the promises rest on %s.", late, count(groups, "group"))
        return {
            "ece_near_before": sum((case.near_before for case in choose + kept), CalibrationBins()).ece,
            "ece_near_after": sum((case.near_after for case in choose + kept), CalibrationBins()).ece,
            "calibration_groups": groups,
            "calibration_cut_short": False,  # which it can be in formats 1 and 2
        }

    def _references(
        self, sources: Sequence[Source], base: Assessor
    ) -> tuple[list[tuple[Reference, ...]], dict[str, Features], list[tuple[float, str]]]:
        """Fit each source's references for novelty to its training cases.

        The shipped network meets cases of the stage "shipped" here, so its features of those are returned too, by name.
        Last come the `shipped_novelties`.
        """
        shipped = {case.name for cases in self._chosen["shipped"] for case in cases}
        references = []
        features: dict[str, Features] = {}
        novelties = []
        for source, cases in self._stage("familiar", sources):
            summaries, groups, are_usual = [], [], []
            for case, maps in _mapped(source, cases):
                summaries.append(maps.summaries)
                groups.append(case.group)
                are_usual.append(case.backs_promises)  # a reviewed case may have been picked for being unfamiliar
                if source is sources[0] and case.name in shipped:
                    features[case.name] = case_features(base.calibrated(maps))
            references.append(fit_references(summaries, groups) if summaries else ())
            if self.folds and source is sources[0] and len(set(groups)) > 1:
                novelties = list(compress(zip(left_out_novelty(summaries, groups), groups, strict=True), are_usual))
        return references, features, novelties

    def _rated(self, source: Source, cases: Iterable[Case]) -> Iterator[tuple[LoadedCase, RatedCase]]:
        for loaded, maps in with_maps(source, (load_case(self.study, case) for case in cases), lambda one: one.image):
            yield loaded, RatedCase(loaded.case.group, maps, loaded.panels())

    def _stage(self, stage: str, sources: Sequence[Source]) -> Iterator[tuple[Source, Iterator[Case]]]:
        return zip(sources, map(self._counted, self._chosen[stage]), strict=True)

    def _counted(self, cases: list[Case]) -> Iterator[Case]:
        total = sum(len(cases) for stage, folds in self._chosen.items() if stage != "bank" for cases in folds)
        for case in cases:
            yield case
            self._done += 1
            self._progress("Calibrating", self._done / total, "")


def _held_out(
    base: Assessor, references: tuple[Reference, ...], watch: Watcher | None, loaded: LoadedCase, rated: RatedCase
) -> HeldOut:
    calibrated = base.calibrated(rated.maps)
    held_out = hold_out(rated, calibrated, base, references)
    return replace(held_out, watched=watch(loaded, rated, calibrated)) if watch else held_out


def _mapped(source: Source, cases: Iterable[Case]) -> Iterator[tuple[Case, CaseMaps]]:
    return with_maps(source, cases, lambda case: read_image(case.image))
