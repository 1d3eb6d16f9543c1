"""Scoring a model's predictions against the raters, case by case."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trustseg.arrays import foreground
from trustseg.image import Image
from trustseg.inference.corruption_response import stress
from trustseg.inference.model import Model
from trustseg.inference.prediction import Prediction
from trustseg.inference.source import MapSource, maps_of, with_maps
from trustseg.metrics.calibration import calibration_bins
from trustseg.metrics.scoring import score_case
from trustseg.metrics.summary import Record
from trustseg.report.views import CaseView
from trustseg.study.cases import Case, LoadedCase, Study, identities
from trustseg.study.loading import load_case
from trustseg.trust.maps import CaseMaps
from trustseg.trust.sampling import draw_outlines
from trustseg.trust.settings import Request

_WORST_SHOWN = 8
_VALUES_SHOWN = 2e8  # in the maps of the worst cases, which are all in memory together


@dataclass(frozen=True)
class Scored:
    record: Record
    decision: str
    novelty: float
    unfamiliar: bool
    missed: dict[str, float]  # the share of raters' marks outside the outer outline
    seen: bool
    expected_dice: dict[str, float]  # by structure


def score_cases(
    model: Model, request: Request, study: Study, cases: Sequence[Case], corruptions: bool = False
) -> Iterator[Scored]:
    """With `corruptions`, PR and BR are measured too."""
    source, started = model.source_for(request), [0.0]

    def image_of(loaded: LoadedCase) -> Image:
        started[0] = time.perf_counter()
        return loaded.image

    for number, (loaded, raw) in enumerate(with_maps(source, (load_case(study, case) for case in cases), image_of)):
        prediction = model.assess(loaded.image, raw, request)
        measures = {"seconds_per_image": time.perf_counter() - started[0]}
        if corruptions:
            measures |= stress(partial(_epistemic, source, loaded.image), loaded.image.array, number)
        yield _score(study, loaded, raw, prediction, measures, bool(identities([loaded.case]) & model.seen))


def _score(
    study: Study, loaded: LoadedCase, raw: CaseMaps, prediction: Prediction, measures: dict[str, float], seen: bool
) -> Scored:
    scores, before, near_before, missed, case = {}, {}, {}, {}, loaded.case
    for name, (raters, masks) in _panels(study, loaded).items():
        one, uncalibrated = prediction[name], raw.structures[name].probability
        scores[name] = score_case(
            probability=one.probability,
            mask=one.mask,
            aleatoric=one.aleatoric,
            samples=partial(draw_outlines, one.maps[name]),
            masks=masks,
            raters=raters,
            predicted_raters={} if study.anonymous else one.raters,
            classes=one.classes,
            spacing=loaded.image.geometry.spacing,
        )
        before[name], near_before[name] = (calibration_bins(uncalibrated, masks, near) for near in (False, True))
        if one.outer is not None and (marks := foreground(masks)).any():
            missed[name] = float(np.count_nonzero(marks & ~one.outer) / np.count_nonzero(marks))
    # Without an estimate the range is 0 to 1, which would count as covering the case.
    likely = (np.nan, np.nan) if np.isnan(prediction.expected_dice) else prediction.expected_dice_range
    estimates = prediction.patch_score, prediction.expected_dice, likely
    record = Record(case.name, case.group, scores, prediction.urgency, *estimates, before, near_before, measures)
    expected = {name: prediction[name].expected_dice for name in prediction.structures}
    return Scored(record, prediction.decision, prediction.novelty, prediction.unfamiliar, missed, seen, expected)


def _panels(study: Study, loaded: LoadedCase) -> dict[str, tuple[list[str], np.ndarray]]:
    """For each structure that was rated, who rated it and their masks."""
    return {
        name: ([rater for rater, did in zip(study.raters, rated, strict=True) if did], loaded.drawn[name])
        for name, rated in loaded.rated.items()
        if rated.any()
    }


def _epistemic(source: MapSource, image: Image, array: np.ndarray) -> np.ndarray:
    """Of the image with other values in it, as a mean over the structures."""
    return np.mean([maps.epistemic for maps in maps_of(source, replace(image, array=array)).structures.values()], 0)


def worst_cases(model: Model, request: Request, study: Study, records: list[Record]) -> list[CaseView]:
    """Predicted again, since keeping every case's maps would take too much memory."""
    cases, views, values = {case.name: case for case in study.cases}, [], 0
    for record in sorted((r for r in records if not np.isnan(r.soft_dice)), key=lambda r: r.soft_dice)[:_WORST_SHOWN]:
        loaded = load_case(study, cases[record.case])
        prediction = model.assess(loaded.image, maps_of(model.source_for(request), loaded.image), request)
        drawn = {name: list(zip(*panel, strict=True)) for name, panel in _panels(study, loaded).items()}
        views.append(prediction.view(record.case, drawn))
        values += sum(maps.heads.size + 2 * maps.probability.size for maps in prediction.maps.values())
        if values > _VALUES_SHOWN:
            break
    return views
