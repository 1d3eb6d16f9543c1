"""Judging the cases that fitted an assessor, each by the assessor that the other groups give."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trustseg.inference.model import Model
from trustseg.metrics.summary import Record
from trustseg.study.cases import LoadedCase, Study
from trustseg.trust.fit import HeldOut, RatedCase, left_out_assessors
from trustseg.trust.maps import CaseMaps
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.evaluate.scoring import Scored, rater_names, record_of

SECONDS_TO_REPORT = 15.0  # for the fits without each group, the intervals and the page


@dataclass
class LeftOutScores:
    """Watches an `AssessorFitter`, so that no case has to be predicted once more."""

    model: Model
    study: Study
    records: list[Record] = field(default_factory=list)
    raters: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # by case

    def __call__(self, loaded: LoadedCase, rated: RatedCase, calibrated: CaseMaps) -> None:
        self.records.append(record_of(self.model, self.study, loaded, rated.maps, calibrated.structures))
        self.raters[loaded.case.name] = rater_names(self.study, loaded)

    def scored(self, fitted: Model, kept: Sequence[HeldOut], level: float | None = None) -> list[Scored]:
        """`level` is the alarm level, if these cases had no part in setting it."""
        found, asked = {}, fitted.thresholds(PredictOptions())
        # The target is the whole fit's, so that all cases are held to one.
        settings = fitted.settings.model_copy(update={"measure": asked.measure, "min_dice": asked.min_dice})
        for indices, assessor in left_out_assessors(fitted.assessor, kept, fitted.settings, level):
            thresholds = assessor.thresholds(fitted.source.structures, settings)
            for index in indices:
                case = kept[index]
                assessment = assessor.assess_features(fitted.source.structures, case.features, case.novelty, thresholds)
                scored = Scored.of(self.records[index], assessment, case.observed)
                found[index] = replace(scored, raters=self.raters[scored.record.case])
        return [found[index] for index in sorted(found)]
