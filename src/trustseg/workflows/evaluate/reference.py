"""Scoring against one rater in place of the panel.

The probabilities and the promises are about all the raters that the model was calibrated on. One who draws wider than
the others can fall outside a promise that holds, so no promise is called kept or broken.
"""

from dataclasses import dataclass, replace

from trustseg.errors import InputError
from trustseg.study.cases import CheckedStudy
from trustseg.study.problems import some


@dataclass(frozen=True)
class ReferenceRater:
    name: str
    skipped: int  # cases that hold no mask of theirs


def only_rater(study: CheckedStudy, name: str) -> tuple[CheckedStudy, ReferenceRater]:
    """The cases that this rater rated, with nobody else's masks."""
    if study.anonymous:
        raise InputError(
            f"The raters of {study.source} are anonymous, so '{name}' is not one person in every case.",
            "Drop --reference. If each name does stand for one person, add --raters named.",
        )
    cases = (replace(case, ratings=tuple(r for r in case.ratings if r.rater == name)) for case in study.cases)
    if not (rated := tuple(case for case in cases if case.ratings)):
        present = {rating.rater for case in study.cases for rating in case.ratings}
        raise InputError(
            f"No case to evaluate in {study.source} has a mask by '{name}'.",
            f"Give --reference one of their raters: {some((rater for rater in study.raters if rater in present), 20)}.",
        )
    return replace(study, cases=rated), ReferenceRater(name, len(study.cases) - len(rated))
