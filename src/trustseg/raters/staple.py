"""STAPLE (Warfield, Zou and Wells, 2004): estimates the true class of each pixel and each rater's errors together."""

from dataclasses import dataclass

import numpy as np

from trustseg.arrays import IGNORE
from trustseg.votes import vote_counts

TOLERANCE = 1e-7
MAX_ITERATIONS = 1000
FLOOR = 1e-12  # keeps logarithms finite


@dataclass(frozen=True)
class StapleFit:
    prior: np.ndarray  # (K,) each class's share of all votes
    tallies: np.ndarray  # (R, K, K) the expected number of pixels by rater, class drawn and true class
    iterations: int
    converged: bool

    @property
    def hits(self) -> np.ndarray:
        """(R, 2, 2): for true foreground, then true background, the pixels a rater got right and all of them."""
        both = np.stack([np.diagonal(self.tallies, axis1=1, axis2=2), self.tallies.sum(axis=1)], axis=-1)
        return np.stack([both[:, 1:].sum(axis=1), both[:, 0]], axis=1)

    def posterior(self, votes: np.ndarray) -> np.ndarray:
        """(R, pixels) votes -> (K, pixels) probabilities of the true class; all 0 where nobody voted."""
        return _posterior(votes, self.prior, _confusion(self.tallies))


def fit_staple(patterns: np.ndarray, weights: np.ndarray, classes: int) -> StapleFit:
    """Fit (R, P) patterns of votes, each standing for `weights` pixels, by expectation-maximisation.

    Starts from the vote share, so no tie is broken on the way. IGNORE is a missing vote.
    """
    counts = vote_counts(patterns, classes).astype(float)
    votes = counts @ weights
    prior = votes / max(votes.sum(), 1)
    truth = counts / np.maximum(counts.sum(axis=0), 1)
    previous = np.full((len(patterns), classes, classes), np.inf)
    for iteration in range(1, MAX_ITERATIONS + 1):
        mass = truth * weights
        tallies = np.stack([(drawn == np.arange(classes)[:, None]) @ mass.T for drawn in patterns])
        confusion = _confusion(tallies)
        if np.abs(confusion - previous).max() < TOLERANCE:
            return StapleFit(prior, tallies, iteration, converged=True)
        truth, previous = _posterior(patterns, prior, confusion), confusion
    return StapleFit(prior, tallies, MAX_ITERATIONS, converged=False)


def _confusion(tallies: np.ndarray) -> np.ndarray:
    """P(class drawn | true class). Uniform for a true class that the rater never met."""
    return (tallies + FLOOR) / (tallies + FLOOR).sum(axis=1, keepdims=True)


def _posterior(votes: np.ndarray, prior: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    classes = len(prior)
    logs = np.zeros((len(votes), classes, classes + 1))  # by rater, true class and vote; the last vote is "none"
    logs[:, :, :classes] = np.log(confusion).transpose(0, 2, 1)
    score = np.zeros((classes, votes.shape[1])) + np.log(np.maximum(prior, FLOOR))[:, None]
    for table, drawn in zip(logs, votes, strict=True):
        score += table.take(drawn, axis=1, mode="clip")
    score[prior == 0] = -np.inf
    rated = votes.min(axis=0) != IGNORE
    odds = np.zeros_like(score)
    odds[:, rated] = np.exp(score[:, rated] - score[:, rated].max(axis=0))
    return odds / np.maximum(odds.sum(axis=0), 1)
