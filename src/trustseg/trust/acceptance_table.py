"""The table of what each target would accept, with which `train` and `calibrate` end."""

import math
from collections.abc import Iterator, Sequence

from trustseg.trust.assessor import Assessor
from trustseg.trust.guarantees import MOST_GROUPS, CalibrationScores
from trustseg.trust.settings import RATERS

_TARGETS = (0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)


def acceptance_table(assessor: Assessor, soft: bool = True) -> list[str]:
    """For each target and measure, the share of cases that can be accepted, or what that would take."""
    if not assessor.results.groups:
        return []
    columns = {
        key: scores for key, scores in assessor.all_results.items() if key != "left-out" and (soft or key != "soft")
    }
    if columns.get("class") == columns.get("mask"):
        columns.pop("class", None)
    rows = [["--min-dice", *(f"--measure {key}" for key in columns)]]
    offers = (_offers(scores, _TARGETS) for scores in columns.values())
    rows += [[f"{target:g}", *cells] for target, *cells in zip(_TARGETS, *offers, strict=True)]
    lines = ["  " + "".join(f"{cell:<{26 if at else 12}}" for at, cell in enumerate(row)).rstrip() for row in rows]
    if assessor.rater_target is not None:
        (offer,) = _offers(assessor.other_results["left-out"], [assessor.rater_target])
        lines.append(f"  {RATERS:<12}{offer}, at a left-out rater's Dice of {assessor.rater_target:.3f}")
    return ["The share of cases that can be accepted, or what that would take:", *lines]


def _offers(results: CalibrationScores, targets: Sequence[float]) -> Iterator[str]:
    """A higher target is foretold from fewer cases, which may be lucky, so it never needs less than a lower one."""
    needed = 0.0
    for target in targets:
        if (threshold := results.accept_from(target)) is not None:
            yield f"{results.share_from(threshold):.0%}"
        elif (needed := max(needed, results.groups_needed(target) or math.inf)) == math.inf:
            yield "a better model"
        elif needed > MOST_GROUPS:
            yield f"over {MOST_GROUPS:,} patients"
        else:
            yield f"about {needed - results.groups} more patients"
