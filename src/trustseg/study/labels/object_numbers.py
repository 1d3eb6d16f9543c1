"""Telling masks that number single objects, such as cells, from masks of classes."""

from collections.abc import Callable
from typing import Literal

from trustseg.study.labels.contents import Contents, Found

JOIN_OBJECTS = "If the values number single objects, join them: --labels 'background=0, object=*'."
MANY_OBJECTS = 4  # with fewer values in a mask, raters who differ have as likely swapped two classes
_MOST = 0.8


def numbers_objects(found: Found) -> Literal["surely", "probably"] | None:
    """Organs are single pieces too, but keep their values from rater to rater, and their count from case to case."""
    several = [contents for contents, where in found.items() if len(contents.keys) > 1 for _ in where]

    def mostly(test: Callable[[Contents], bool]) -> bool:
        return sum(map(test, several)) >= _MOST * len(several)

    counts = {len(contents.solid) for contents in several}
    if max(counts, default=0) < MANY_OBJECTS or not mostly(lambda contents: contents.pieces):
        return None
    compared = [contents.renumbered for contents in several if contents.renumbered is not None]
    if 2 * sum(compared) > len(compared):
        return "surely"
    values = len(frozenset().union(*(contents.keys for contents in several)))
    counted = mostly(lambda contents: contents.keys == {str(number + 1) for number in range(len(contents.keys))})
    alike = mostly(lambda contents: contents.alike) and (len(counts) >= 3 or max(counts) >= 10)
    return "probably" if alike or (counted and len(counts) >= 4) or values > 3 * max(counts) else None
