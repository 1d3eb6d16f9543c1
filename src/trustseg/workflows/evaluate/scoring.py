"""Scoring a model's predictions against the raters, case by case."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from trustseg.image import Image
from trustseg.inference.corruption_response import stress
from trustseg.inference.model import Model
from trustseg.inference.prediction import rater_outlines
from trustseg.inference.side_by_side import for_each_case
from trustseg.inference.source import Source, maps_of, with_maps
from trustseg.metrics.calibration import calibration_bins
from trustseg.metrics.scoring import score_case
from trustseg.metrics.summary import Record
from trustseg.report.views import CaseView, StructureView
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.study.cases import Case, CheckedStudy, LoadedCase, identities, sendable_count
from trustseg.study.loading import load_case
from trustseg.trust.assessor import Assessment
from trustseg.trust.fit import HeldOut, RatedCase, true_score
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.trust.quality_features import case_patch_score
from trustseg.trust.sampling import draw_outlines
from trustseg.trust.settings import PredictOptions
from trustseg.trust.true_scores import ObservedScores, observed_scores
from trustseg.votes import took_part

log = logging.getLogger(__name__)

SECONDS_TO_REPORT = 15.0  # on left-out cases: for the fits without each group, the intervals and the page
_WORST_SHOWN = 8  # cases
_STRUCTURES_SHOWN = 6  # of each


@dataclass(frozen=True)
class Scored:
    """A case's scores, what the assessor made of it, and how that turned out."""

    record: Record
    assessment: Assessment
    observed: dict[str, ObservedScores]
    seen: bool = False
    raters: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as `rater_names` gives them

    @property
    def accepted(self) -> bool:
        return self.assessment.decision.action == "accept"

    def to_review(self, reason: str) -> "Scored":
        decision = replace(self.assessment.decision, action="review", reason=reason)
        return replace(self, assessment=replace(self.assessment, decision=decision))

    @classmethod
    def of(
        cls, record: Record, assessment: Assessment, observed: dict[str, ObservedScores], seen: bool = False
    ) -> "Scored":
        """The record gets the expected Dice of the structures that have a true one, so that the two can be compared."""
        measure = assessment.measure
        by_structure = {name: truth.scores[measure] for name, truth in observed.items() if measure in truth.scores}
        dice, low, high = expectation(assessment, by_structure or assessment.estimates)
        record = replace(
            record,
            ranking=assessment.decision.urgency if math.isnan(record.ranking) else record.ranking,
            expected_dice=dice,
            expected_dice_range=(low, high),
            measured=None if measure == "soft" else true_score(observed, measure),
            measured_by_structure=by_structure,
        )
        return cls(record, assessment, observed, seen)


def expectation(assessment: Assessment, names: Iterable[str]) -> tuple[float, float, float]:
    """Return these structures' expected Dice and its interval. Its ends are NaN with no estimate or with a fault."""
    dice, low, high = assessment.expected(names)
    return (dice, math.nan, math.nan) if math.isnan(dice) or assessment.fault else (dice, low, high)


def score_cases(
    model: Model,
    request: PredictOptions,
    study: CheckedStudy,
    cases: Sequence[Case],
    progress: Progress = silent,
    corruptions: bool = False,
    lesions: Mapping[str, Sequence[int]] | None = None,
    timed_seconds: float = math.inf,
) -> Iterator[Scored]:
    """Predict each case and score it. `lesions` are each structure's classes to score object by object.

    Cases are timed, and so scored one at a time, for the first `timed_seconds`. The rest are scored side by side.
    With `corruptions`, all are timed, and the epistemic map's response to corrupted images is measured too.
    """
    source = model.source_for(request)
    score = partial(_score, model.without_network(), request, replace(study, cases=()), lesions or {})

    def scores() -> Iterator[Scored]:
        mapped = _timed_maps(source, study, cases)
        until = time.monotonic() + timed_seconds
        for number, (loaded, raw, seconds) in enumerate(mapped):
            epistemic = partial(_epistemic, source, loaded.image)
            yield score(loaded, raw, seconds, stress(epistemic, loaded.image.array, number) if corruptions else None)
            if time.monotonic() > until and not corruptions:
                rest = ((loaded, raw) for loaded, raw, _ in mapped)
                yield from for_each_case(source, score, rest, attrgetter("image"), sendable_count(cases[number + 1 :]))

    for number, scored in enumerate(scores(), start=1):
        counting(progress, "Evaluating")(number, len(cases))
        yield scored


def _score(
    model: Model,
    request: PredictOptions,
    study: CheckedStudy,
    lesions: Mapping[str, Sequence[int]],
    loaded: LoadedCase,
    raw: CaseMaps,
    seconds: float = math.nan,
    under_corruptions: Mapping[str, float] | None = None,
) -> Scored:
    """Assess a case and score it. `seconds` are those that its maps took, if it is timed."""
    started = time.perf_counter()
    prediction = model.assess(loaded.image, raw, request)
    measures = {"seconds_per_image": seconds + time.perf_counter() - started} if model.plan else {}
    measures.update(under_corruptions or {})
    record = replace(record_of(model, study, loaded, raw, prediction.maps), measures=measures)
    observed = {}
    for name, masks in loaded.panels().items():
        outer = prediction.assessment.estimates[name].outer_level is not None
        observed[name] = observed_scores(prediction.maps[name], masks, lesions.get(name, ()), outer)
    scored = Scored.of(record, prediction.assessment, observed, bool(identities([loaded.case]) & model.seen))
    return replace(scored, raters=rater_names(study, loaded))


class Watched(NamedTuple):
    """The scores of a case that fits an assessor. They are taken meanwhile, so that it is not predicted again."""

    record: Record
    raters: dict[str, list[str]]
    before: Scored | None = None  # by the assessor that is being replaced


def watcher(model: Model, study: CheckedStudy) -> Callable[[LoadedCase, RatedCase, CaseMaps], Watched]:
    return partial(_watch, model.without_network(), replace(study, cases=()))


def _watch(model: Model, study: CheckedStudy, loaded: LoadedCase, rated: RatedCase, calibrated: CaseMaps) -> Watched:
    return Watched(record_of(model, study, loaded, rated.maps, calibrated.structures), rater_names(study, loaded))


def left_out_scores(kept: Sequence[HeldOut]) -> list[Scored]:
    """Join the watched cases' scores to their left-out assessments, which `fit_model` and `refit_model` give."""
    return [
        replace(Scored.of(case.watched.record, case.left_out, case.observed), raters=case.watched.raters)
        for case in kept
        if case.left_out
    ]


def _timed_maps(
    source: Source, study: CheckedStudy, cases: Sequence[Case]
) -> Iterator[tuple[LoadedCase, CaseMaps, float]]:
    """Yield each case, its maps, and the seconds that they took, without reading. A batch's cases share its time."""
    reading: list[float] = []

    def read(case: Case) -> LoadedCase:
        began = time.perf_counter()
        loaded = load_case(study, case)
        reading.append(time.perf_counter() - began)
        return loaded

    started, share = time.perf_counter(), 0.0
    for loaded, raw in with_maps(source, map(read, cases), lambda one: one.image):
        own = time.perf_counter() - started - sum(reading)
        if reading:
            share, own = own / len(reading), 0.0
            reading.clear()
        for note in raw.notes:
            log.info("%s: %s", loaded.case.name, note)
        yield loaded, raw, share + own
        started = time.perf_counter()


def record_of(
    model: Model, study: CheckedStudy, loaded: LoadedCase, raw: CaseMaps, calibrated: Mapping[str, Maps | LabelMap]
) -> Record:
    """The scores that don't depend on the assessor's estimates. Its ranking is NaN unless the patch score gives it."""
    scores, before, near_before, geometry = {}, {}, {}, loaded.image.geometry
    classes = {structure.name: structure.classes for structure in model.source.structures}
    by_rater = not study.anonymous and bool(model.plan or len(study.raters) > 1)
    for name, raters in _raters(study, loaded).items():
        masks = loaded.drawn[name]
        maps, uncalibrated = calibrated[name], raw.structures[name].probability
        score = partial(
            score_case,
            mask=maps.mask,
            masks=masks,
            raters=raters,
            classes=classes[name],
            spacing=geometry.spacing,
            sheared=geometry.steps if geometry.is_sheared else None,
            voxel_size=geometry.voxel_size,
            predicted_raters=rater_outlines(maps) if by_rater else None,
        )
        if isinstance(maps, LabelMap) or uncalibrated is None:
            scores[name] = score()
            continue
        scores[name] = score(
            probability=maps.probability,
            aleatoric=maps.aleatoric,
            samples=partial(draw_outlines, maps),
            nested=maps.nested_shares if maps.panel > 1 else None,
        )
        before[name] = calibration_bins(uncalibrated, masks)
        near_before[name] = calibration_bins(uncalibrated, masks, near=True)
    patch = case_patch_score(calibrated.values(), model.patch_shape(loaded.image))
    ranking = patch if model.settings.order == "patch_score" else math.nan
    case = loaded.case
    return Record(
        case.name, case.group, scores, ranking, patch, calibration_before=before, calibration_near_before=near_before
    )


def _epistemic(source: Source, image: Image, array: np.ndarray) -> np.ndarray:
    """The epistemic map of the image with `array` for its pixels, as a mean over the structures."""
    structures = maps_of(source, replace(image, array=array)).structures
    return np.mean([maps.epistemic for maps in structures.values() if maps.epistemic is not None], 0)


def _raters(study: CheckedStudy, loaded: LoadedCase) -> dict[str, list[str]]:
    """Who rated each structure that anybody rated."""
    return {name: list(itertools.compress(study.raters, rated)) for name, rated in loaded.rated.items() if rated.any()}


def rater_names(study: CheckedStudy, loaded: LoadedCase) -> dict[str, list[str]]:
    """Whose masks `LoadedCase.panels` holds. Nothing for anonymous raters."""
    raters = {} if study.anonymous else _raters(study, loaded)
    return {name: list(itertools.compress(names, took_part(loaded.drawn[name]))) for name, names in raters.items()}


def worst_cases(
    model_of: Callable[[Case], Model], request: PredictOptions, study: CheckedStudy, scored: Sequence[Scored]
) -> Iterator[CaseView]:
    """Yield the masks of the worst cases beside the raters', a structure at a time.

    They are predicted again, since keeping every case's maps would take too much memory.
    """
    cases = {case.name: case for case in study.cases}
    rated = (one for one in scored if not np.isnan(one.record.soft_dice))
    worst_first = sorted(rated, key=lambda one: np.nan_to_num(one.record.quality, nan=one.record.soft_dice))
    for one in worst_first[:_WORST_SHOWN]:
        case = cases[one.record.case]
        loaded, model = load_case(study, case), model_of(case)
        raw = maps_of(model.source_for(request), loaded.image)
        prediction = model.assess(loaded.image, raw, request, assessment=one.assessment)
        weakest = sorted(one.observed, key=lambda name: one.observed[name].scores["mask"])[:_STRUCTURES_SHOWN]
        for name, raters in _raters(study, loaded).items():
            if name in weakest:
                drawn = list(zip(raters, loaded.drawn[name], strict=True))
                view = StructureView(name, prediction[name].classes, prediction[name].mask, references=drawn)
                yield CaseView(case.name, loaded.image, (view,))
