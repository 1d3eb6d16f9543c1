"""What each named rater is like, over all cases of one structure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from trustseg.arrays import IGNORE, top_class
from trustseg.metrics.undefined import ratio
from trustseg.raters.agreement import RunningMean, stands_out
from trustseg.raters.by_object import MissedObjects
from trustseg.raters.findings import RaterTraits
from trustseg.raters.staple import fit_staple
from trustseg.raters.vote_patterns import merge

POOL_VOTES = 1 << 18  # STAPLE is fitted to the pooled cases whenever their distinct patterns hold this many votes


class Traits:
    """Sums, case by case, each named rater's agreement, size of outline and missed objects."""

    def __init__(self) -> None:
        self._cases: dict[str, int] = defaultdict(int)
        self._means: dict[tuple[str, str], RunningMean] = defaultdict(RunningMean)  # by rater and quantity
        self._pairs: dict[frozenset[str], RunningMean] = defaultdict(RunningMean)
        self._staple = _PooledStaple()
        self.misses = MissedObjects()

    def add(self, raters: Sequence[str], dice: np.ndarray, medians: np.ndarray, sizes: np.ndarray) -> None:
        for name, (with_others, peers), size in zip(raters, medians.tolist(), sizes.tolist(), strict=True):
            self._cases[name] += 1
            quantities = {"dice": with_others, "peers": peers, "shortfall": peers - with_others, "size": size}
            for quantity, value in quantities.items():
                self._means[name, quantity].add(value)
        for first, second in combinations(range(len(raters)), 2):
            self._pairs[frozenset((raters[first], raters[second]))].add(float(dice[first, second]))

    def add_votes(self, raters: Sequence[str], patterns: np.ndarray, weights: np.ndarray) -> None:
        """Add (R, P) patterns of votes for STAPLE, which needs three raters to tell whose error a disagreement is."""
        if len(raters) > 2 and weights.size:
            self._staple.add(raters, patterns, weights)

    def result(self) -> tuple[tuple[RaterTraits, ...], np.ndarray]:
        """Each rater's traits, in order of name, and the (R, R) mean Dice between them."""
        names, rates = sorted(self._cases), self._staple.rates()
        pairwise = [[self._pairs.get(frozenset((a, b)), RunningMean()).value for b in names] for a in names]
        return tuple(self._rater(name, *rates.get(name, (math.nan, math.nan))) for name in names), np.array(pairwise)

    def _rater(self, name: str, sensitivity: float, specificity: float) -> RaterTraits:
        dice, peers, size = (self._means[name, quantity].value for quantity in ("dice", "peers", "size"))
        shortfall = self._means[name, "shortfall"]
        text = f"Agrees with the other raters at Dice {dice:.2f}, where they agree with each other at {peers:.2f}."
        if abs(size - 1) >= 0.1:
            text += f" Draws {size:.2f} times the mean area."
        objects, misses = self.misses.of(name)
        why = f"{text if stands_out(shortfall.value, 1 - peers, shortfall) else ''} {misses}".strip()
        return RaterTraits(
            name, self._cases[name], dice, peers, size, sensitivity, specificity, bool(why), why, objects
        )


class _PooledStaple:
    """One STAPLE for many cases at once, in which a rater who skipped a case is a missing vote."""

    def __init__(self) -> None:
        self._done: dict[str, np.ndarray] = {}  # each rater's `StapleFit.hits` from earlier pools
        self._clear()

    def _clear(self) -> None:
        self._rows: dict[str, int] = {}
        self._patterns, self._weights = np.empty((0, 0), np.uint8), np.empty(0)
        self._merged = 0

    def add(self, raters: Sequence[str], patterns: np.ndarray, weights: np.ndarray) -> None:
        rows = [self._rows.setdefault(name, len(self._rows)) for name in raters]
        height, width = self._patterns.shape
        grown = np.full((len(self._rows), width + len(weights)), IGNORE, np.uint8)
        grown[:height, :width] = self._patterns
        grown[rows, width:] = patterns
        self._patterns, self._weights = grown, np.concatenate([self._weights, weights])
        if len(self._weights) > 2 * self._merged:
            self._patterns, self._weights = merge(self._patterns, self._weights)
            self._merged = len(self._weights)
            if self._patterns.size >= POOL_VOTES:
                self._done = self._hits()
                self._clear()

    def rates(self) -> dict[str, tuple[float, float]]:
        """Sensitivity and specificity by rater."""
        return {name: (ratio(*hits[0]), ratio(*hits[1])) for name, hits in self._hits().items()}

    def _hits(self) -> dict[str, np.ndarray]:
        if not self._rows:
            return self._done
        fit = fit_staple(*merge(self._patterns, self._weights), max(top_class(self._patterns) + 1, 2))
        hits = {name: pooled + self._done.get(name, 0) for name, pooled in zip(self._rows, fit.hits, strict=True)}
        return self._done | hits
