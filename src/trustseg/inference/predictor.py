"""A trained network with all that was fitted to it: what a model folder holds."""

import math
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from trustseg.errors import InputError
from trustseg.inference.assess import assess, calibrate
from trustseg.inference.outcome import CaseOutcome
from trustseg.inference.part import Part
from trustseg.inference.runner import Runner
from trustseg.io.image import Image
from trustseg.trust.decision import decide
from trustseg.trust.fitted import Terms, Trust
from trustseg.trust.novelty import Reference, novelty

E = TypeVar("E", bound=Runner, covariant=True)


@dataclass(frozen=True)
class Request:
    """How to predict. None means "as in the model's plan"."""

    fusion: str | None = None
    flips: bool = False
    max_miss: float | None = None
    min_dice: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("max_miss", self.max_miss), ("min_dice", self.min_dice)):
            if value is not None and not 0 < value < 1:
                raise InputError(f"{name} can't be {value}.", "Give a share between 0 and 1, such as 0.1 or 0.8.")


@dataclass(frozen=True)
class Predictor(Generic[E]):
    engine: E
    trust: Trust
    references: tuple[Reference, ...]
    seen: frozenset[int]  # fingerprints of the images that trained, chose or calibrated it
    provenance: dict[str, Any]
    _terms: dict[Request, Terms] = field(default_factory=dict, init=False)

    def own_fusion(self, request: Request) -> bool:
        return request.fusion in (None, self.engine.plan.method.fusion)

    def terms(self, request: Request) -> Terms:
        if request not in self._terms:
            self.engine.method.check_fusion(request.fusion)
            plan = self.engine.plan.trust
            if request.flips or not self.own_fusion(request):
                terms = self.trust.no_terms("the guarantees were calibrated for one pass with the model's own fusion")
            else:
                terms = self.trust.terms(request.max_miss or plan.max_miss, request.min_dice or plan.min_dice)
            self._terms[request] = terms
        return self._terms[request]

    def predict(self, image: Image, request: Request) -> CaseOutcome:
        engine, trust, terms = self.engine, self.trust, self.terms(request)
        result = engine.run(image, request.fusion, request.flips)
        score = novelty(self.references, result.summaries)
        unfamiliar, parts, estimates = not score <= trust.alarm_level, {}, {}
        for task, maps in zip(engine.tasks, result.maps, strict=True):
            name, fitted = task.structure.name, trust.structures[task.structure.name]
            calibrate(maps, fitted.calibration, fused=self.own_fusion(request))
            assessment = assess(maps, engine.method.sample, len(task.raters))
            estimates[name] = dice = fitted.estimator.estimate(assessment.signs)
            dice, interval = (math.nan, (0.0, 1.0)) if unfamiliar else (dice, fitted.estimator.interval(dice))
            parts[name] = Part(task, engine.method, maps, assessment, dice, interval, terms.outer_levels[name])
        verdict = decide(
            {name: part.assessment.signs for name, part in parts.items()},
            estimates,
            score - trust.alarm_level,
            terms.accept_from,
            trust.typical_dice,
        )
        plan = engine.plan.trust
        return CaseOutcome(image, parts, score, unfamiliar, verdict, plan.patch_side, plan.order == "patch_score")
