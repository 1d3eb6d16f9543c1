"""Whether a person should look at a case, how urgently, and why."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from trustseg.trust.signs import Signs

_FIRST = 1e6  # an urgency above any novelty


@dataclass(frozen=True)
class Decision:
    action: str  # "review" or "accept"
    reason: str
    urgency: float  # higher comes first in the review list


def decide(
    signs: Mapping[str, Signs],
    estimates: Mapping[str, float],
    excess_novelty: float,
    accept_from: float | None,
    typical_dice: float,
) -> Decision:
    """Unfamiliar images come first, then the rest by expected Dice. Finding nothing always goes to a person."""
    expected = sum(estimates.values()) / len(estimates)
    several = len(signs) > 1
    if not (math.isfinite(excess_novelty) and all(0 <= value <= 1 for value in estimates.values())):
        return Decision("review", "A score of this image could not be computed, so nothing is known of it.", _FIRST)
    if excess_novelty > 0:
        reason = "The image is unlike those the model learned from, so its maps and scores may be wrong."
        return Decision("review", reason, 1 + excess_novelty)
    if empty := [name for name, own in signs.items() if own.empty]:
        reason = (
            f"The model found {'no ' + ' or '.join(empty) if several else 'nothing'}. Check that nothing was missed."
        )
        return Decision("review", reason, 1 - min(expected, typical_dice, accept_from or 1))
    if accept_from is not None and expected >= accept_from:
        return Decision("accept", "Expected to agree well with the raters.", 1 - expected - 1e-9)
    weakest = min(estimates, key=estimates.__getitem__)
    if signs[weakest].peak < 0.75:
        reason = (
            f"Raters would likely disagree on whether there is {'any ' + weakest if several else 'anything'} to mark."
        )
    elif accept_from is None and expected >= max(typical_dice, 0.7):
        reason = "No warning signs, but the model has no threshold for accepting a case unseen."
    elif accept_from is None:
        reason = f"The outline{' of ' + weakest if several else ''} is uncertain."
    else:
        reason = f"The outline{' of ' + weakest if several else ''} is less certain than the model needs to accept it."
    return Decision("review", reason, 1 - expected)
