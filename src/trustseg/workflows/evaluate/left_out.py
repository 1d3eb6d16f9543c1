"""Scoring the cases that fit an assessor, while they fit it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trustseg.inference.model import Model
from trustseg.metrics.summary import Record
from trustseg.study.cases import CheckedStudy, LoadedCase
from trustseg.trust.fit import HeldOut, RatedCase
from trustseg.trust.maps import CaseMaps
from trustseg.workflows.evaluate.scoring import Scored, rater_names, record_of

SECONDS_TO_REPORT = 15.0  # for the fits without each group, the intervals and the page


@dataclass
class LeftOutScores:
    """Watches an `AssessorFitter`, so that no case has to be predicted once more."""

    model: Model
    study: CheckedStudy
    records: list[Record] = field(default_factory=list)
    raters: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # by case

    def __call__(self, loaded: LoadedCase, rated: RatedCase, calibrated: CaseMaps) -> None:
        self.records.append(record_of(self.model, self.study, loaded, rated.maps, calibrated.structures))
        self.raters[loaded.case.name] = rater_names(self.study, loaded)

    def scored(self, kept: Sequence[HeldOut]) -> list[Scored]:
        """Join the watched cases' scores to their left-out assessments, which `fit_model` and `refit_model` give."""
        return [
            replace(Scored.of(record, case.left_out, case.observed), raters=self.raters[record.case])
            for record, case in zip(self.records, kept, strict=True)
            if case.left_out
        ]
