"""Raters whose masks are the same pixel for pixel, which no two people draw."""

import zlib
from collections import Counter, defaultdict
from itertools import combinations

import numpy as np

from trustseg.arrays import in_c_order
from trustseg.study.cases import Rating
from trustseg.study.labels.values import Layer
from trustseg.study.problems import Problem, count, every, some

_LEAST_PIXELS = 50  # smaller outlines are identical by chance
_LEAST_CASES = 3
_LEAST_SHARE = 0.1  # of the cases in which both drew that much

Pair = tuple[str, str, str]  # a structure and two raters


def checksum(layer: Layer) -> int | None:
    """None for a mask that marks too little, or too nearly everything, to be one person's own outline."""
    if np.count_nonzero(layer.mask.array) < _LEAST_PIXELS or len(layer.values) == 1:
        return None
    return zlib.crc32(in_c_order(layer.mask.array).data, zlib.crc32(str(layer.box).encode()))


class Copies:
    def __init__(self) -> None:
        self._shared: Counter[Pair] = Counter()
        self._identical: dict[Pair, list[str]] = defaultdict(list)

    def add(self, case: str, checksums: list[tuple[Rating, int]]) -> None:
        for (first, one), (second, other) in combinations(sorted(checksums, key=lambda each: each[0].rater), 2):
            if first.structure == second.structure and first.mask != second.mask:
                pair = (first.structure, first.rater, second.rater)
                self._shared[pair] += 1
                if one == other:
                    self._identical[pair].append(case)

    def problems(self) -> list[Problem]:
        problems = []
        for pair, cases in self._identical.items():
            if len(cases) >= max(_LEAST_CASES, _LEAST_SHARE * self._shared[pair]):
                structure, first, second = pair
                who = "Two raters" if first == second else f"The raters {first} and {second}"
                cause = f"{who} have identical masks of {structure} in {count(len(cases), 'case')}: {some(cases, 3)}."
                fix = "If they are copies, remove one of each: it votes twice, and flatters the raters' agreement."
                problems.append(
                    Problem("warning", "identical masks", cause, fix, structure=structure, items=every(cases))
                )
        return problems
