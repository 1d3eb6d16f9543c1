"""What a panel of raters says about each pixel."""

import numpy as np

from trustseg.arrays import IGNORE, slabs


def vote_counts(masks: np.ndarray, classes: int) -> np.ndarray:
    """(R, *spatial) -> (K, *spatial): how many raters chose each class."""
    counts = np.zeros((classes, *masks.shape[1:]), np.min_scalar_type(len(masks)))
    for mask in masks:
        for index in range(classes):
            counts[index] += mask == index
    return counts


def voters(counts: np.ndarray) -> np.ndarray:
    """(K, *spatial) -> (*spatial): how many raters voted on each pixel."""
    return counts.sum(axis=0, dtype=counts.dtype)


def vote_share(masks: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share of the votes cast, (K, *spatial) float32, and where any were cast, (*spatial) bool.

    A rater who ignores a pixel casts no vote on it. Where nobody voted, every share is 0.
    """
    counts = vote_counts(masks, classes)
    cast = voters(counts)
    return np.divide(counts, np.maximum(cast, 1), dtype=np.float32), cast > 0


def winner(support: np.ndarray) -> np.ndarray:
    """(K, *spatial) votes or probabilities -> (*spatial) uint8: the best-supported class.

    A tie goes to the foreground, and among foreground classes to the lowest index. IGNORE where nothing has support.
    """
    labels = np.full(support.shape[1:], IGNORE, np.uint8)
    best = np.zeros_like(support[0])
    for index in (*range(1, len(support)), 0):
        labels += (support[index] > best).view(np.uint8) * (np.uint8(index) - labels)  # far quicker than by a mask
        np.maximum(best, support[index], out=best)
    return labels


def majority(masks: np.ndarray, classes: int) -> np.ndarray:
    """(R, *spatial) -> (*spatial): the class with most votes, with ties settled as in `winner`."""
    consensus = masks[0].astype(np.uint8)
    if len(masks) == 1:
        return consensus
    for slab in slabs(consensus.shape):
        disputed = (masks[1:, slab] != masks[0, slab]).any(0)
        consensus[slab][disputed] = winner(vote_counts(masks[:, slab][:, disputed], classes))
    return consensus


def took_part(masks: np.ndarray) -> np.ndarray:
    """(R, *spatial) -> (R,) bool: False for a rater whose every pixel is ignored."""
    return np.array([mask.flat[0] != IGNORE or mask.min() != IGNORE for mask in masks], bool)
