"""Cautions about a set of cases' scores, which the pages show beside their headline."""

import math
from collections.abc import Sequence

from trustseg.metrics.scoring import CaseScore
from trustseg.metrics.summary import Record
from trustseg.metrics.undefined import mean_of_defined
from trustseg.report.glossary import hd95_units
from trustseg.report.rendering import known, number
from trustseg.study.problems import count

NOTABLE = 0.01  # of Dice
_MOST_NAMED = 3


def blank_cases(records: Sequence[Record]) -> list[str]:
    """Return a caution for each structure whose Dice is notably raised by cases with nothing to find."""
    names, found = dict.fromkeys(name for record in records for name in record.scores), []
    for name in names:
        scores = [score for record in records if (score := record.scores.get(name)) and known(score.dice)]
        marked = [score.dice for score in scores if not _is_blank(score)]
        rest = mean_of_defined(marked)
        if len(marked) == len(scores) or mean_of_defined([score.dice for score in scores]) - rest < NOTABLE:
            continue
        found.append(
            f"In {len(scores) - len(marked):,} of {count(len(scores), 'case')}, neither the raters' majority nor the "
            f"model marked {f'any {name}' if len(names) > 1 else 'anything'}, which scores a Dice of 1."
            + (f" On the other {len(marked):,}, the Dice is {number(rest)}." if marked else "")
        )
    if len(found) > _MOST_NAMED:
        found[_MOST_NAMED - 1 :] = [f"Such cases raise the Dice of {len(found) - _MOST_NAMED + 1} more structures too."]
    return found


def mixed_units(records: Sequence[Record]) -> list[str]:
    caution = "Only some images have a spacing, so HD95 and the volumes have no mean."
    return [caution] if len(hd95_units(records)) > 1 else []


def _is_blank(score: CaseScore) -> bool:
    return bool(score.class_dice) and all(map(math.isnan, score.class_dice.values()))
