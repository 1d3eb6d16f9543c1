"""One reviewer's work on one case: which of its masks are finished, and what the review page is told of it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from trustseg.study.cases import ACCEPTED, CORRECTED
from trustseg.study.problems import some
from trustseg.worklist.decisions import ACCEPT, DECISION_WORDS, EXCLUDE, NEEDS_CORRECTION, Decision
from trustseg.worklist.edits import History
from trustseg.worklist.records import CaseRecord


@dataclass(frozen=True)
class CaseReview:
    case: CaseRecord
    decision: Decision
    histories: list[History]  # by structure
    revision: int

    @property
    def reviewer(self) -> str:
        return self.decision.reviewer

    @property
    def corrected(self) -> list[int]:
        return [index for index, history in enumerate(self.histories) if history.corrected]

    @property
    def lapsed(self) -> bool:
        """A decision lapses when the model's masks change, unless the reviewer's own have replaced them all.

        An exclusion is about the case itself, and stays.
        """
        replaced = [index for index in self.corrected if not self.lacks_classes(index)]
        is_all_corrected = 0 < len(replaced) == len(self.histories)
        is_about_others = self.decision.digest != self.case.row.mask_digest
        return self.decision.decision not in ("", EXCLUDE) and is_about_others and not is_all_corrected

    @property
    def unfinished(self) -> bool:
        return self.decision.decision != EXCLUDE and any(not self.origin(index) for index in self.corrected)

    @property
    def awaits_correction(self) -> bool:
        """Whether the reviewer has begun a correction, or asked for one of the present masks."""
        return self.unfinished or (self.decision.decision == NEEDS_CORRECTION and not self.lapsed)

    def origin(self, structure: int) -> str:
        """CORRECTED or ACCEPTED for a finished mask, and otherwise empty.

        A mask is finished once its case is accepted. One that another program saved is, unless it needs correction.
        """
        history = self.histories[structure]
        if history.corrected:
            is_finished = self.decision.decision == ACCEPT or (history.is_from_outside and not self.decision.decision)
            return CORRECTED if is_finished else ""
        return ACCEPTED if self.decision.decision == ACCEPT and not self.lapsed else ""

    def lacks_classes(self, structure: int) -> bool:
        """Whether a correction was finished before the model had all its classes, so that it says nothing of some."""
        history = self.histories[structure]
        if not (history.corrected and history.save and history.save.origin) or history.unsaved:
            return False
        is_seen = bool(self.decision.decision) and self.decision.digest == self.case.row.mask_digest
        has_fewer = len(history.save.classes) < len(self.case.structures[structure].classes)
        return has_fewer and not is_seen and bool(self.origin(structure))

    def needs_files(self, structure: int) -> bool:
        is_made = self.histories[structure].corrected or bool(self.origin(structure))
        return is_made and not self.lacks_classes(structure)

    def must_withdraw(self, structure: int) -> bool:
        """Whether saved files have to go. A finished mask of an earlier model outlives a verdict on a later one's."""
        history = self.histories[structure]
        if history.corrected or self.origin(structure) or not (history.save and history.save.files):
            return False
        if not (history.save.origin and self.case.may_have_pixels(history.save.pixels)):
            return True
        is_earlier = history.start is None and (history.is_from_outside or bool(self.decision.decision))
        return not (is_earlier or self.decision.decision == ACCEPT)

    def verdict(self) -> dict[str, Any]:
        """Describe it as an `Entry` of report/static/types.d.ts."""
        word = self.decision.decision if self.decision.decision in DECISION_WORDS else None
        checksums = (f"{index}:{self.histories[index].checksum:x}" for index in self.corrected)
        return {
            "reviewer": self.reviewer,
            "decision": None if self.lapsed else word,
            "lapsed": word if self.lapsed else None,
            "note": self.decision.note,
            "time": self.decision.time,
            "digest": self.case.row.mask_digest,
            "revision": self.revision,
            "corrected": self.corrected,
            "unfinished": self.unfinished,
            "sizes": self._sizes() if self.corrected else None,
            "checksum": " ".join(checksums),
        }

    def _sizes(self) -> list[float | None]:
        """Measure the reviewer's masks from their journal. The order and the unit are those of the model's sizes."""
        model = iter(self.case.row.sizes)
        sizes: list[float | None] = []
        for structure, history in zip(self.case.structures, self.histories, strict=True):
            before = [size.value for size in islice(model, len(structure.classes) - 1)]
            if history.corrected:
                voxel = history.edits[-1].voxel_size
                counts = np.sum([step.growth for step in history.steps], axis=0)[1 : len(structure.classes)]
                sizes += [float(f"{count * voxel:.6g}") if voxel else None for count in counts.tolist()]
            else:
                sizes += before
        return sizes


def odd_words(table: str, reviews: Iterable[CaseReview]) -> str:
    """Say which decisions in the `table` are a person's own words, and so decide nothing. Empty if none is."""
    words = ((review.decision.decision, review.case.name) for review in reviews)
    odd = [f"'{word}' for {name}" for word, name in words if word not in ("", *DECISION_WORDS)]
    return f"{table} says {some(odd)}. Write 'accepted', 'needs correction' or 'excluded' there." if odd else ""


def verdicts_script(reviews: Iterable[CaseReview]) -> str:
    """Return the script that tells report.html, which can't reach the server, what the folder's reviewers decided."""
    entries = []
    for review in reviews:
        verdict = review.verdict()
        if review.lapsed:  # that page finds it out itself, from the digest
            verdict |= {"decision": verdict["lapsed"], "lapsed": None, "digest": review.decision.digest}
        entries.append([review.case.name, verdict])
    return f"window.savedVerdicts = {json.dumps(entries)};\n"
