"""Whether a person should look at a case, how urgently, and why."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from trustseg.trust.quality_features import QualityFeatures

_FIRST = 1e6  # an urgency above any novelty
_SURE, _FAINT = 0.75, 0.2  # between these chances, raters dispute an object


@dataclass(frozen=True)
class Decision:
    action: str  # "review" or "accept"
    reason: str
    urgency: float  # higher comes first in the review list
    structure: str = ""  # the one that the reason is about


@dataclass(frozen=True)
class Finding:
    """What the trust makes of one structure."""

    check: QualityFeatures
    expected: float
    weakest: str = ""  # the class or structure to name for a low estimate; nothing if there is only one
    oddity: str = ""  # a whole sentence, if the outline is unusual
    unmarked: bool = False  # whether an empty mask bars it from being accepted

    @property
    def outline(self) -> str:
        return f"outline of {self.weakest}" if self.weakest else "outline"


def alarm(findings: Mapping[str, Finding], excess_novelty: float) -> Decision | None:
    """For a case of which no score can be believed."""
    if not (math.isfinite(excess_novelty) and all(0 <= one.expected <= 1 for one in findings.values())):
        return Decision("review", "A score of this image could not be computed, so nothing is known of it.", _FIRST)
    if excess_novelty > 0:
        reason = "The image is unlike those the model learned from, so its maps and scores may be wrong."
        return Decision("review", reason, 1 + excess_novelty)
    return None


def decide(
    findings: Mapping[str, Finding], expected: float, target: float, accept_from: float | None, typical: float
) -> Decision:
    """By the case's expected Dice. An empty or unusual outline goes to a person, no later than a typical case."""
    several, suspect = len(findings) > 1, 1 - min(expected, typical, accept_from or 1)
    if empty := [name for name, one in findings.items() if one.check.dice_features["soft"].empty]:
        found = "no " + " or ".join(empty) if several else "nothing"
        return Decision("review", f"The model found {found}. Check that nothing was missed.", suspect, empty[0])
    if odd := [name for name, one in findings.items() if one.oddity]:
        return Decision("review", findings[odd[0]].oddity, suspect, odd[0])
    unmarked = [name for name, one in findings.items() if one.unmarked]
    if accept_from is not None and expected >= accept_from and not unmarked:
        return Decision("accept", "Expected to agree well with the raters.", 1 - expected - 1e-9)
    name = min(unmarked or findings, key=lambda name: findings[name].expected)
    one = findings[name]
    where = f"; most doubt is {one.check.where}" if one.check.where else ""
    chances, panel = [chance for chance in one.check.chances if chance >= _FAINT], one.check.panel
    if unmarked or max(one.check.chances, default=one.check.dice_features["soft"].peak) < _SURE:
        reason = f"Raters would likely disagree on whether there is {'any ' + name if several else 'anything'} to mark"
        marking = round(chances[0] * panel) if chances else 0
        reason += f": about {marking} of {panel} would." if 0 < marking < panel else "."
    elif expected < target and (disputed := sum(chance < _SURE for chance in chances)):
        objects = f"{len(chances)} objects{f' of {name}' * several}"
        reason = f"Raters would likely disagree on whether to mark {disputed} of the {objects}."
    elif expected < target:
        reason = f"The {one.outline} is uncertain{where}."
    elif accept_from is None:
        reason = "No warning signs, but the model has no threshold for accepting a case unseen."
    else:
        reason = f"The {one.outline} looks good, but not safely enough to accept it{where}."
    return Decision("review", reason, 1 - min(expected, accept_from or 1), name)
