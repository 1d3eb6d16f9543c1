"""Pixels on which the raters voted alike are interchangeable, so the audit works on distinct patterns of votes."""

import numpy as np

from trustseg.arrays import chunks, flat


def distinct(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the distinct columns of (R, pixels) votes, (R, P), and each pixel's column among them, (pixels,)."""
    padded = np.zeros((votes.shape[1], -(-len(votes) // 8) * 8), np.uint8)
    padded[:, : len(votes)] = votes.T
    words = padded.view(np.int64)
    keys = words[:, 0]
    for word in words.T[1:]:
        ranks = [np.unique(part, return_inverse=True)[1].astype(np.int64) for part in (keys, word)]
        keys = ranks[0] * len(words) + ranks[1]
    _, first, column = np.unique(keys, return_index=True, return_inverse=True)
    return votes[:, first], column


def merge(patterns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join equal columns of (R, P) patterns, adding up their (P,) weights."""
    merged, column = distinct(patterns)
    return merged, np.bincount(column, weights, merged.shape[1])


def count_patterns(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the distinct patterns of (R, *spatial) masks, (R, P), and how many pixels show each, (P,)."""
    votes = flat(masks)
    patterns, weights = [np.zeros((len(votes), 0), np.uint8)], [np.zeros(0)]
    for part in chunks(votes.shape[1]):
        block = votes[:, part]
        split = block.min(axis=0) != block.max(axis=0)
        unanimous = np.bincount(block[0][~split & (block[0] != 0)], minlength=1)
        unanimous[0] = block.shape[1] - unanimous.sum() - np.count_nonzero(split)
        labels = np.flatnonzero(unanimous)
        found, pixels = merge(block[:, split], np.ones(np.count_nonzero(split)))
        patterns += [found, np.tile(labels.astype(np.uint8), (len(votes), 1))]
        weights += [pixels, unanimous[labels]]
    return merge(np.concatenate(patterns, axis=1), np.concatenate(weights))
