"""Which unrated images to outline next: doubtful ones that are unlike each other and unlike those outlined already."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.spatial.distance import cdist, pdist

from trustseg.arrays import slabs
from trustseg.trust.novelty import Reference

_DIMENSIONS = 32
_MOST_CANDIDATES = 2000


def embedding(references: Sequence[Reference], summaries: Sequence[np.ndarray]) -> tuple[float, ...]:
    """A few numbers that keep the distances between images, as the model sees them."""
    pairs = zip(references, summaries, strict=False)
    levels = [(summary - own.mean) @ own.whitening / np.sqrt(summary.size) for own, summary in pairs]
    if not summaries:
        return ()
    vector = np.concatenate(levels or summaries)
    projected = vector @ _projection(vector.size)
    return tuple(projected.round(3).tolist()) if np.isfinite(projected).all() else ()


@lru_cache
def _projection(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((size, _DIMENSIONS))


def choose_next(candidates: np.ndarray, outlined: np.ndarray, count: int) -> list[tuple[int, int]]:
    """From embeddings, the most doubtful first, to (index, how many candidates it stands for). The best comes first.

    Each pick is the one that most raises the candidates' likeness to an outlined image, with the doubt of both as
    weights. So a doubtful outlier, which stands for itself alone, doesn't crowd out a doubtful kind of image.
    """
    doubt = np.linspace(1, 0, len(candidates), endpoint=False)[:_MOST_CANDIDATES]
    candidates = candidates[:_MOST_CANDIDATES]
    scale, parts = _usual_distance(candidates), list(slabs((len(candidates), len(candidates) + len(outlined))))
    outlined = outlined.reshape(-1, candidates.shape[1])
    likeness, covered = np.empty((len(candidates),) * 2), np.empty(len(candidates))
    for part in parts:
        likeness[part] = _likeness(candidates[part], candidates, scale)
        covered[part] = _likeness(candidates[part], outlined, scale).max(1, initial=0)
    nearest, chosen = np.full(len(candidates), -1), []
    for _ in range(count):
        gains = doubt * np.concatenate([np.maximum(likeness[part] - covered, 0) @ doubt for part in parts])
        if gains.max() <= 1e-12:  # the rest are copies
            break
        chosen.append(best := int(gains.argmax()))
        nearest[likeness[best] > covered] = best
        covered = np.maximum(covered, likeness[best])
    return [(index, int(np.sum(nearest == index))) for index in chosen]


def _usual_distance(points: np.ndarray) -> float:
    """The median squared distance between two that differ."""
    distances = pdist(points, "sqeuclidean")
    return float(np.median(distances[distances > 0], overwrite_input=True)) if distances.any() else 1.0


def _likeness(first: np.ndarray, second: np.ndarray, scale: float) -> np.ndarray:
    return np.exp(-cdist(first, second, "sqeuclidean") / scale)
