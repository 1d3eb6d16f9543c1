"""Which separate objects, such as lesions, each rater marks and misses. Dice hardly notices the small ones.

With two raters, the one who is not named may be marking too many. Where the raters are only slots and the empty masks
come last, as in LIDC, the last slot is named unless they are read as anonymous.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trustseg.arrays import IGNORE, class_boxes
from trustseg.geometry import Geometry
from trustseg.metrics.objects import Objects
from trustseg.metrics.undefined import ratio
from trustseg.raters.agreement import RunningMean, stands_out
from trustseg.raters.findings import RaterObjects

MIN_SIZE = 5  # pixels; anything smaller may be a stray dab of the brush
LINE_WIDTH = 3  # pixels; a thinner line is likely a scrap of a vessel or of an outline
LINE_ASPECT = 4  # a line's least length, in widths
EXAMPLES = 3  # cases named for each rater
MUCH_SMALLER = 0.5  # the ratio of typical sizes from which the missed objects are called smaller


@dataclass(frozen=True)
class MarkedObjects:
    """Who marked which object in one case.

    An object is a connected part of what anybody marked as one class. So raters who split or join it differently
    have still marked the same object, and only a rater who marks none of its pixels misses it.
    """

    marked: np.ndarray  # (R, objects) bool
    voted: np.ndarray  # (R, objects) bool: False where a rater ignored most of it and marked none
    sizes: np.ndarray  # (objects,): the mean number of pixels, over those who marked it

    @classmethod
    def of(cls, masks: np.ndarray) -> "MarkedObjects":
        """Find the objects on which two of the (R, *spatial) masks vote, leaving out specks and thin lines."""
        drawn, rated = [np.zeros((len(masks), 0), int)], [np.zeros((len(masks), 0), bool)]
        for label, box in class_boxes(*masks).items():
            inside = masks[:, *box]
            marked = (inside == label).any(axis=0)
            objects, votes = Objects.of(marked), inside[:, marked]
            solid = ~_is_line(objects)
            drawn.append(_within_each(objects, votes == label)[:, solid])
            rated.append((2 * _within_each(objects, votes == IGNORE) <= objects.sizes)[:, solid])
        areas = np.concatenate(drawn, axis=1)
        marked = areas > 0
        voted, sizes = marked | np.concatenate(rated, axis=1), areas.sum(axis=0) / marked.sum(axis=0)
        kept = (voted.sum(axis=0) > 1) & (sizes >= MIN_SIZE)
        return cls(marked[:, kept], voted[:, kept], sizes[kept])

    @property
    def unanimous(self) -> int:
        return int((self.marked == self.voted).all(axis=0).sum())


def _is_line(objects: Objects) -> np.ndarray:
    sizes, lengths = objects.sizes, np.zeros(objects.count)
    possible = (sizes >= MIN_SIZE) & (sizes < LINE_WIDTH * math.hypot(*objects.shape))
    lengths[possible] = objects.only(possible).diameters(Geometry(objects.shape))
    return (sizes < LINE_WIDTH * lengths) & (LINE_ASPECT * sizes <= lengths**2)


def _within_each(objects: Objects, chosen: np.ndarray) -> np.ndarray:
    """(R, pixels of the objects) bool -> (R, objects) counts."""
    return np.array([np.bincount(objects.owner[row], minlength=objects.count) for row in chosen])


@dataclass(slots=True)
class _RaterCounts:
    alone: int = 0
    peer_expected: int = 0
    peer_missed: int = 0
    most_raters: int = 0
    found: RunningMean = field(default_factory=RunningMean)  # the logarithms of their sizes
    missed: RunningMean = field(default_factory=RunningMean)
    shortfall: RunningMean = field(default_factory=RunningMean)
    worst: list[tuple[int, str]] = field(default_factory=list)  # minus the number missed, and the case


class MissedObjects:
    """Counts the objects that each named rater finds and misses, over all cases of one structure."""

    def __init__(self) -> None:
        self._sums: dict[str, _RaterCounts] = defaultdict(_RaterCounts)

    def add(self, case: str, raters: Sequence[str], marks: MarkedObjects) -> None:
        marked, voted, logs = marks.marked, marks.voted, np.log(marks.sizes)
        others = marked.sum(axis=0) - marked
        expected = voted & (2 * others > voted.sum(axis=0) - 1)
        missed, present = expected & ~marked, np.flatnonzero(voted.any(axis=1)).tolist()
        all_expected, all_missed = int(expected.sum()), int(missed.sum())
        for row in present:
            sums = self._sums[raters[row]]
            lacking = int(missed[row].sum())
            sums.alone += int((others[row] == 0).sum())
            sums.peer_expected += all_expected - int(expected[row].sum())
            sums.peer_missed += all_missed - lacking
            sums.most_raters = max(sums.most_raters, len(present))
            sums.shortfall.add((lacking - (all_missed - lacking) / (len(present) - 1)) / len(logs))
            for mean, chosen in ((sums.found, expected[row] & marked[row]), (sums.missed, missed[row])):
                for value in logs[chosen].tolist():
                    mean.add(value)
            if lacking:
                sums.worst = sorted([*sums.worst, (-lacking, case)])[:EXAMPLES]

    def of(self, rater: str) -> tuple[RaterObjects, str]:
        """The rater's figures, and why they stand out. That text is empty if they don't."""
        sums = self._sums.get(rater, _RaterCounts())
        missed, expected = sums.missed.count, sums.missed.count + sums.found.count
        peers, cases = ratio(sums.peer_missed, sums.peer_expected), tuple(case for _, case in sums.worst)
        figures = RaterObjects(expected, missed, peers, sums.alone, cases)
        share, usual = ratio(missed, expected), peers if sums.peer_expected else 0.0
        if not (missed and stands_out(share - usual, usual, sums.shortfall)):
            return figures, ""
        two = sums.most_raters == 2
        text = (
            f"Misses {missed:,} of the {expected:,} objects that {'the other rater' if two else 'most other raters'} "
            f"marked ({share:.0%}), where {'that rater misses' if two else 'the others miss'} {usual:.0%}."
        )
        small, large = math.exp(sums.missed.value), math.exp(sums.found.value)
        if small <= MUCH_SMALLER * large:
            text += f" The missed ones are smaller: typically {small:,.0f} pixels, against {large:,.0f}."
        if two:
            text += " With two raters, the other may be marking too many."
        if rater.isdigit():
            text += f" If '{rater}' is only a slot and not one person, use --raters anonymous."
        return figures, f"{text} See {', '.join(cases)}."
