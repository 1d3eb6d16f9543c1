"""One mask from several raters' masks."""

from dataclasses import dataclass

import numpy as np

from trustseg.arrays import IGNORE, chunks, flat, foreground, top_class
from trustseg.errors import InputError
from trustseg.metrics.arguments import as_labels
from trustseg.raters.staple import fit_staple
from trustseg.raters.vote_patterns import count_patterns, distinct
from trustseg.votes import vote_counts, voters, winner

METHODS = ("staple", "majority", "mean", "union", "intersection")
DECIMALS = 6  # STAPLE's probabilities tie when they agree to this many


@dataclass(frozen=True)
class Fusion:
    mask: np.ndarray  # (*spatial) uint8 class indices; IGNORE where every rater ignored the pixel
    ties: np.ndarray  # (*spatial) bool: where the tie rule decided
    probability: np.ndarray | None  # (K, *spatial) float32, for "mean" and "staple"; all 0 where nobody voted
    vanished: bool  # the mask is empty although a rater marked something
    converged: bool  # only STAPLE iterates
    iterations: int


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"There is no fusion method '{method}'.", f"Choose one of: {', '.join(METHODS)}.")


def fuse(masks: np.ndarray, classes: int, method: str = "majority", soft: bool = True) -> Fusion:
    """Fuse the (R, *spatial) masks of those who rated. A rater who ignores a pixel (255) has no vote on it.

    majority       the class with most votes
    mean           the same mask, and each class's share of the votes as `probability`
    union          foreground wherever anyone marked it; between classes, the one with most votes
    intersection   a class only where all who voted chose it
    staple         the likeliest class, weighing each rater by their estimated errors

    A tie goes to the foreground, and among foreground classes to the lowest index. Unanimous votes always stand.
    Without `soft`, no probability is made.
    """
    check_method(method)
    masks = as_labels(masks, "masks")
    if top_class(masks) >= classes:
        cause = f"The masks hold class {top_class(masks)}, but only classes 0 to {classes - 1} are declared."
        raise InputError(cause, "Map the labels to class indices first.")
    fit = fit_staple(*count_patterns(masks), classes) if method == "staple" else None
    votes, shape = flat(masks), masks.shape[1:]
    mask, ties = votes[0].copy(), np.zeros(votes.shape[1], bool)
    probability = np.zeros((classes, votes.shape[1]), np.float32) if soft and method in ("mean", "staple") else None
    for part in chunks(votes.shape[1]):
        is_split = (votes[1:, part] != votes[0, part]).any(axis=0)
        split = part.start + np.flatnonzero(is_split)
        patterns, column = distinct(votes[:, split])  # where the raters differ, each pattern of votes is settled once
        support = _support(vote_counts(patterns, classes), method)
        if fit:
            disputed = np.count_nonzero(support, axis=0) > 1  # where all who voted agree, their class stands
            support[:, disputed] = fit.posterior(patterns[:, disputed]).round(DECIMALS)
        mask[split] = winner(support)[column]
        ties[split] = (np.count_nonzero(support == support.max(axis=0), axis=0) > 1)[column]
        if probability is not None:
            unanimous = part.start + np.flatnonzero(~is_split & (mask[part] != IGNORE))
            probability[mask[unanimous], unanimous] = 1
            probability[:, split] = support[:, column]
    return Fusion(
        mask=mask.reshape(shape),
        ties=ties.reshape(shape),
        probability=None if probability is None else probability.reshape(classes, *shape),
        vanished=top_class(masks) > 0 and not foreground(mask).any(),
        converged=fit.converged if fit else True,
        iterations=fit.iterations if fit else 0,
    )


def _support(counts: np.ndarray, method: str) -> np.ndarray:
    """Each class's share of (K, pixels) votes, once "union" or "intersection" has overruled some."""
    cast = voters(counts)
    if method == "union":
        counts[0] *= counts[0] == cast
    elif method == "intersection":
        counts[1:] *= counts[1:] == cast
        counts[0] = cast - voters(counts[1:])
    return np.divide(counts, np.maximum(cast, 1), dtype=np.float32)
