"""A reviewer's verdict on a case and the sizes of their masks, in the form that the review page reads."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from trustseg.worklist.decisions import DECISION_WORDS

if TYPE_CHECKING:
    from trustseg.worklist.reviews import CaseReview


def describe_verdict(review: "CaseReview") -> dict[str, Any]:
    word = review.decision.decision if review.decision.decision in DECISION_WORDS else None
    return {
        "decision": None if review.lapsed else word,
        "lapsed": word if review.lapsed else None,
        "note": review.decision.note,
        "time": review.decision.time,
        "corrected": review.corrected,
        "unfinished": review.unfinished,
        "sizes": corrected_sizes(review) if review.corrected else None,
        "checksum": _checksum(review),
    }


def _checksum(review: "CaseReview") -> str:
    """A text that is the same for two reviewers of a case if their masks are. It is empty for the model's masks."""
    sums = {}
    for index in review.corrected:
        history = review.histories[index]
        sums[index] = sum(step.checksum for step in (history.start, *history.edits) if step) % 2**64
    return " ".join(f"{index}:{value:x}" for index, value in sums.items())


def corrected_sizes(review: "CaseReview") -> list[float | None]:
    """Measure the reviewer's masks from their journal. The order and the unit are those of the model's sizes."""
    model = iter(review.case.row.sizes)
    sizes: list[float | None] = []
    for structure, history in zip(review.case.structures, review.histories, strict=True):
        classes = len(structure.classes)
        before = [size.value for _, size in zip(range(1, classes), model, strict=False)]
        if not (history.start and history.corrected):
            sizes += before
            continue
        voxel = history.edits[-1].voxel_size
        if not voxel and history.start.model == structure.digest:  # a journal of format 2 doesn't say
            voxel = sum(before) / max(history.start.growth[1:].sum(), 1)
        counts = sum(step.growth for step in history.edits) + history.start.growth
        sizes += [float(f"{count * voxel:.6g}") if voxel else None for count in counts[1:classes].tolist()]
    return sizes


def verdicts_script(reviews: Iterable["CaseReview"]) -> str:
    """Return the script that tells report.html, which can't reach the server, what the folder's reviewers decided."""
    entries = []
    for review in reviews:
        verdict, decision = describe_verdict(review), review.decision
        digest = decision.digest if review.lapsed else review.case.row.mask_digest
        about = {"decision": verdict["decision"] or verdict["lapsed"], "lapsed": None, "digest": digest}
        entries.append([review.case.name, verdict | about | {"reviewer": decision.reviewer}])
    return f"window.savedVerdicts = {json.dumps(entries)};\n"
