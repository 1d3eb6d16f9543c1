"""Simulated foreign objects, cut from a study's own images, and the harmless changes that another camera makes."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from trustseg.transforms.corruptions import random_box
from trustseg.transforms.resample import resize


def other_camera(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate another camera on a normalised (C, *spatial) image: zoom in, sharpen, and change the colours."""
    array = _enlarged(array, rng.uniform(0.5, 1), array.shape[1:], rng)
    grey, each = array.mean(0), (len(array), *[1] * (array.ndim - 1))
    array = grey + (array - grey) * rng.uniform(0.7, 2.5)
    array += rng.uniform(0, 1.5) * (array - ndimage.uniform_filter(array, 3, axes=range(1, array.ndim)))
    return (array * rng.uniform(0.9, 1.3) + rng.normal(0, 0.1, each)).astype(np.float32)


def with_foreign_object(
    array: np.ndarray, donor: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Paste an enlarged, flipped and tinted blob of `donor` into a (C, *spatial) image. Also return its mask."""
    box = random_box(array.shape[1:], side := rng.uniform(0.25, 0.7), rng)
    shape = [span.stop - span.start for span in box]
    each = (len(array), *[1] * (array.ndim - 1))
    piece = np.flip(_enlarged(donor, side * rng.uniform(0.25, 1), shape, rng), -2)
    piece = (piece - piece.mean()) * rng.uniform(0.7, 1.8) + rng.normal(array.mean(), 0.4) + rng.normal(0, 0.2, each)
    radius = np.sqrt(sum(axis**2 for axis in np.ix_(*(np.linspace(-1, 1, length + 2)[1:-1] for length in shape))))
    inside, changed = np.zeros(array.shape[1:], bool), array.copy()
    inside[box] = radius < resize(rng.uniform(0.5, 1.1, (1, *[5] * len(shape))).astype(np.float32), shape)[0]
    changed[:, inside] = piece[:, inside[box]]
    return changed, inside


def _enlarged(array: np.ndarray, side: float, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    return resize(array[:, *random_box(array.shape[1:], side, rng)].copy(), shape)
