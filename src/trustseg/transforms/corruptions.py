"""The four ways in which the FGRM paper corrupts images, at the five severities of Hendrycks and Dietterich (2019)."""

from collections.abc import Callable, Sequence

import numpy as np

from trustseg.arrays import Box

SEVERITIES = 5

# From (C, *spatial) values between 0 and 1 and a severity from 0 to 4 to the corrupted values.
Corruption = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


def contrast(values: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    mean = values.mean(tuple(range(1, values.ndim)), keepdims=True)
    return (values - mean) * (0.4, 0.3, 0.2, 0.1, 0.05)[severity] + mean


def brightness(values: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Brighten an image by raising the value of HSV, so that hue and saturation stay."""
    value = values.max(0)
    return (values + 1e-6) / (value + 1e-6) * np.minimum(value + 0.1 * (severity + 1), 1)


def pixelation(values: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    for axis, side in enumerate(values.shape[1:], start=1):
        blocks = max(1, round(side * (0.6, 0.5, 0.4, 0.3, 0.25)[severity]))
        _, starts, sizes = np.unique(np.arange(side) * blocks // side, return_index=True, return_counts=True)
        means = np.add.reduceat(values.swapaxes(axis, -1), starts, -1) / sizes.astype(np.float32)
        values = means.repeat(sizes, -1).swapaxes(axis, -1)
    return values


def noise(values: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    return values + (0.08, 0.12, 0.18, 0.26, 0.38)[severity] * rng.standard_normal(values.shape, np.float32)


CORRUPTIONS: tuple[Corruption, ...] = (contrast, brightness, pixelation, noise)


def corrupt(array: np.ndarray, corruption: Corruption, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Return a corrupted copy of (C, *spatial), clipped to 0 to 255 if it is uint8, and else to its range of values."""
    low, high = (0.0, 255.0) if array.dtype == np.uint8 else (float(array.min()), float(array.max()))
    values = (array.astype(np.float32) - low) / ((high - low) or 1)
    corrupted = corruption(values, severity, rng).clip(0, 1) * (high - low) + low
    return (corrupted if array.dtype.kind == "f" else corrupted.round()).astype(array.dtype)


def random_box(shape: Sequence[int], side: float, rng: np.random.Generator) -> Box:
    """Draw a random box in an image, whose sides are the share `side` of the image's."""
    sizes = [int(np.clip(round(length * side), 1, length)) for length in shape]
    starts = [int(rng.integers(length - size + 1)) for length, size in zip(shape, sizes, strict=True)]
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


def pasted(clean: np.ndarray, corrupted: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Paste the corrupted (C, *spatial) image into a box of the clean one. Return the result and a mask of the box."""
    inside = np.zeros(clean.shape[1:], bool)
    inside[box] = True
    return np.where(inside, corrupted, clean), inside
