"""Drawing outlines from a structure's maps. The heads take turns, so that each is drawn equally often."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from trustseg.arrays import with_background
from trustseg.trust.maps import Maps
from trustseg.votes import winner

LOWEST_LEVEL = 0.05  # a level nearer to 0 or 1 would flood the background, or erase a plain structure
_LEAST_ALPHA = 1e-6  # rounding can leave 0, where the Beta function is undefined
_MOST_KEPT = 2**25  # chances, of all heads together

Sampler = Callable[[Maps, int, np.random.Generator], Iterator[np.ndarray]]


def level_sets(maps: Maps, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Cut a head's map at one level for the whole image, so that outlines are whole and may be empty.

    Levels are stratified: round by round, each head covers the range evenly.
    """
    heads = maps.heads
    order, rounds = rng.permutation(len(heads)), rng.permutation(math.ceil(count / len(heads)))
    for index in range(count):
        turn, place = divmod(index, len(heads))
        level = LOWEST_LEVEL + (1 - 2 * LOWEST_LEVEL) * (rounds[turn] + rng.random()) / len(rounds)
        yield maps.outline_by(functools.partial(_cut, level=float(level)), order[place], level)


def _cut(foreground: np.ndarray, level: float) -> np.ndarray:
    """Give each pixel the first class whose running sum passes the level, and 0 if none does."""
    first, *others = foreground
    total, outline = first, np.ones(first.shape, np.uint8)
    for probability in others:
        outline += (total <= level).view(np.uint8)
        total = total + probability
    return outline * (total > level).view(np.uint8)


def dirichlet_draws(maps: Maps, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The TMS paper's way: draw from a head's Dirichlet at each pixel on its own, and take the largest class.

    Of two classes, the chance that the second wins is a Beta tail, which is worked out once for each head.
    """
    heads, log_strength = maps.heads, np.asarray(maps.log_strength)

    def alpha(head: int) -> np.ndarray:
        return with_background(heads[head].astype(np.float32)) * np.exp(log_strength[head], dtype=np.float32)

    @functools.cache
    def chance(head: int) -> np.ndarray:
        return special.betainc(*alpha(head).clip(min=_LEAST_ALPHA), np.float32(0.5))

    worth_keeping = heads.shape[1] == 1 and heads.size <= _MOST_KEPT and count >= 3 * len(heads)
    for head in np.resize(rng.permutation(len(heads)), count).tolist():
        if worth_keeping:
            yield (rng.random(heads.shape[2:], np.float32) < chance(head)).view(np.uint8)
        else:
            yield rng.standard_gamma(alpha(head), dtype=np.float32).argmax(0).astype(np.uint8)


def whole_draws(maps: Maps, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """A generative method's draws as they are. They are its heads, unless those are raters and it has `draws`."""
    draws = maps.heads if maps.draws is None else maps.draws
    for index in np.resize(rng.permutation(len(draws)), count):
        yield winner(with_background(draws[index]))


def gated_draws(maps: Maps, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Whole draws from a mixture. The heads are its experts' draws, expert after expert, and `gate` their shares.

    One stratified level for the whole image picks the expert, so each is drawn as often as its share says.
    """
    draws, bounds = maps.heads, np.asarray(maps.gate)[:-1].cumsum(0, np.float32)
    turns = rng.permutation(len(draws) // (len(bounds) + 1))
    for stratum in rng.permutation(count):
        expert = (bounds <= (stratum + rng.random()) / count).sum(0)
        chosen = expert * len(turns) + turns[stratum % len(turns)]
        yield winner(with_background(np.take_along_axis(draws, chosen[None, None], 0)[0]))


SAMPLERS: dict[str, Sampler] = {
    "levels": level_sets,
    "dirichlet": dirichlet_draws,
    "whole": whole_draws,
    "gated": gated_draws,
}


def draw_outlines(maps: Maps, count: int, seed: int | np.random.Generator | None = 0) -> Iterator[np.ndarray]:
    """Outlines, (*spatial) uint8. Each run of `maps.panel` in a row is one plausible panel."""
    return SAMPLERS[maps.sampling](maps, count, np.random.default_rng(seed))
