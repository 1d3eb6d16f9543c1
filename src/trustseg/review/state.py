"""What the page is told of the review as a whole."""

import hashlib
from typing import Any

from trustseg.review.cases import PredictedCase, Worklist
from trustseg.review.decisions import ACCEPT, CORRECT, Decision
from trustseg.review.folder import ReviewFolder
from trustseg.review.history import revision
from trustseg.study.problems import some


def review_state(folder: ReviewFolder, with_others: bool) -> dict[str, Any]:
    """Other reviewers' verdicts are left out unless they are asked for."""
    worklist, latest, worked = folder.worklist(), folder.decisions.latest(), set(folder.worked_on())
    cases = {
        name: case_state(folder, folder.reviewer, case, latest.get((folder.reviewer, name)))
        if (folder.reviewer, name) in worked
        else _entry(case, None, [])
        for name, case in worklist.cases.items()
    }
    state = {"reviewer": folder.reviewer, "list": _digest(worklist), "cases": cases, "problems": folder.problems}
    own = (entry for entry in latest.values() if entry.reviewer == folder.reviewer)
    if odd := [f"'{entry.decision}' for {entry.case}" for entry in own if entry.decision not in ("", ACCEPT, CORRECT)]:
        text = f"{folder.places.decisions.name} says {some(odd)}. Write 'accepted' or 'needs correction' there."
        state["problems"] = [*folder.problems, text]
    if with_others:
        others: dict[str, list[dict[str, Any]]] = {}
        for reviewer, name in sorted(worked):
            if reviewer != folder.reviewer and name in worklist.cases:
                entry = case_state(folder, reviewer, worklist.cases[name], latest.get((reviewer, name)))
                if any(entry[key] for key in ("decision", "note", "lapsed", "corrected")):
                    said = {key: entry[key] for key in ("decision", "note", "time", "lapsed")}
                    others.setdefault(name, []).append(
                        said | {"reviewer": reviewer, "corrected": bool(entry["corrected"])}
                    )
        state["others"] = others
    return state


def case_state(folder: ReviewFolder, reviewer: str, case: PredictedCase, decision: Decision | None) -> dict[str, Any]:
    corrected = [index for index, history in enumerate(folder.histories(reviewer, case)) if history.corrected]
    progress = {"revision": revision(folder.steps(reviewer, case.name))}
    return _entry(case, decision, corrected) | progress | {"saved": folder.is_saved(reviewer, case, decision)}


def _entry(case: PredictedCase, decision: Decision | None, corrected: list[int]) -> dict[str, Any]:
    word = decision.decision if decision and decision.decision in (ACCEPT, CORRECT) else None
    holds = decision is None or decision.holds(case, 0 < len(corrected) == len(case.structures))
    return {
        "decision": word if holds else None,
        "lapsed": None if holds else word,
        "note": decision.note if decision else "",
        "time": decision.time if decision else "",
        "digest": case.row.mask_digest,
        "corrected": corrected,
        "revision": 0,
        "saved": True,
    }


def _digest(worklist: Worklist) -> str:
    cases = [(name, case.row.mask_digest, case.row.decision) for name, case in worklist.cases.items()]
    return hashlib.sha256(ascii(cases).encode()).hexdigest()[:16]
