"""Drawing outlines from the heads' probabilities, (R, K − 1, *spatial). Heads take turns, so all get equal shares."""

import math
from collections.abc import Iterator

import numpy as np

from trustseg.methods.protocol import with_background

LOWEST_LEVEL = 0.05  # a level nearer to 0 or 1 would flood the background, or erase a plain structure


def level_sets(heads: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Cut a head's map at one level for the whole image, so that outlines are whole and may be empty.

    Levels are stratified: round by round, each head covers the range evenly.
    """
    order, rounds = rng.permutation(len(heads)), rng.permutation(math.ceil(count / len(heads)))
    for index in range(count):
        turn, place = divmod(index, len(heads))
        level = LOWEST_LEVEL + (1 - 2 * LOWEST_LEVEL) * (rounds[turn] + rng.random()) / len(rounds)
        outline, below = np.zeros(heads.shape[2:], np.uint8), np.float32(0)
        for label, probability in enumerate(heads[order[place]], start=1):
            above = below + probability
            outline[(below <= level) & (above > level)] = label
            below = above
        yield outline


def dirichlet_draws(
    heads: np.ndarray, log_strength: np.ndarray, count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The TMS paper's way: draw from a head's Dirichlet at each pixel on its own, and take the largest class."""
    order = rng.permutation(len(heads))
    for index in range(count):
        head = order[index % len(heads)]
        alpha = with_background(heads[head].astype(np.float32)) * np.exp(log_strength[head], dtype=np.float32)
        yield rng.standard_gamma(alpha, dtype=np.float32).argmax(0).astype(np.uint8)
