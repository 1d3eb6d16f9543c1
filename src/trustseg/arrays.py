"""Small operations on masks and maps that every layer uses."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

IGNORE = 255  # the class index of a pixel that takes no part in losses or metrics
CHUNK = 1 << 18  # pixels handled at once: bounds memory, and keeps float32 sums of ones exact

Box = tuple[slice, ...]


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


def flat(stack: np.ndarray) -> np.ndarray:
    """(n, *spatial) -> (n, pixels)."""
    return stack.reshape(len(stack), -1)


def foreground(labels: np.ndarray) -> np.ndarray:
    return (labels != 0) & (labels != IGNORE)


def foreground_area(labels: np.ndarray) -> int:
    return int(np.count_nonzero(foreground(labels)))


def marked_by_any(masks: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    """(R, *spatial) -> (*spatial) bool: where at least one mask holds a foreground class."""
    marked = foreground(masks[0])
    for mask in masks[1:]:
        marked |= foreground(mask)
    return marked


def top_class(labels: np.ndarray) -> int:
    """The highest class index in use."""
    top = int(labels.max(initial=0))
    return top if top != IGNORE else int(labels.max(initial=0, where=labels != IGNORE))


def bounding_box(marked: np.ndarray, margin: int = 0) -> Box | None:
    """The smallest box around the non-zero pixels, grown by `margin` within the image. None if there are none."""
    box = [slice(None)] * marked.ndim
    for axis in memory_order(marked):
        others = tuple(other for other in range(marked.ndim) if other != axis)
        inside = marked[tuple(box)]
        hits = np.flatnonzero(inside.max(others, initial=0) if marked.dtype.kind == "u" else inside.any(others))
        if not hits.size:
            return None
        box[axis] = slice(max(int(hits[0]) - margin, 0), min(int(hits[-1]) + 1 + margin, marked.shape[axis]))
    return tuple(box)


def memory_order(array: np.ndarray) -> list[int]:
    """The array's axes from the slowest to the fastest. Work on a large array is many times quicker in that order."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def in_c_order(array: np.ndarray) -> np.ndarray:
    """Like `np.ascontiguousarray`, but several times quicker on a NIfTI's volume, whose first axis is the fastest."""
    if array.ndim != 3 or array.flags.c_contiguous or memory_order(array)[-1] != 0:
        return np.ascontiguousarray(array)
    ordered = np.empty(array.shape, array.dtype)
    for row in range(array.shape[1]):  # one plane fits in the processor's cache
        ordered[:, row] = array[:, row].copy("K")
    return ordered


def class_boxes(*masks: np.ndarray) -> dict[int, Box]:
    """The bounding box of each foreground class that any of these (*spatial) masks holds, by rising class index."""
    from scipy import ndimage

    boxes: dict[int, Box] = {}
    for mask in masks:
        if (outer := bounding_box(mask)) is None:
            continue
        order = memory_order(mask)  # SciPy is many times slower against the order in memory
        for label, found in enumerate(ndimage.find_objects(mask[outer].transpose(order), IGNORE - 1), start=1):
            if found is not None:
                inner = [found[axis] for axis in np.argsort(order)]
                box = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner, strict=True))
                boxes[label] = enclosing_box(boxes.get(label), tuple(box))
    return dict(sorted(boxes.items()))


def class_sizes(mask: np.ndarray, classes: int) -> np.ndarray:
    """(K − 1,): the number of pixels of each foreground class."""
    sizes = np.zeros(classes - 1, int)
    for label, box in class_boxes(mask).items():
        sizes[label - 1] = np.count_nonzero(mask[box] == label)
    return sizes


def enclosing_box(*boxes: Box | None) -> Box:
    axes = zip(*filter(None, boxes), strict=True)
    return tuple(slice(min(side.start for side in axis), max(side.stop for side in axis)) for axis in axes)


def grown_box(box: Box, margins: Sequence[int], shape: Sequence[int]) -> Box:
    """A box with a margin along each axis, as far as an image of that shape reaches."""
    return tuple(
        slice(max(side.start - margin, 0), min(side.stop + margin, size))
        for side, margin, size in zip(box, margins, shape, strict=True)
    )


def edge_of(marked: np.ndarray) -> np.ndarray:
    """The pixels of a bool array that share a side with an unmarked pixel, or with the array's border."""
    padded, inner = np.pad(marked, 1), marked.copy()
    for axis, size in enumerate(marked.shape):
        for start in (0, 2):
            neighbours = [slice(1, -1)] * marked.ndim
            neighbours[axis] = slice(start, start + size)
            inner &= padded[tuple(neighbours)]
    return marked ^ inner


def points_of(marked: np.ndarray, box: Box = ()) -> np.ndarray:
    """(n, ndim): the indices of the marked pixels. With `box`, `marked` is that part of the image that they index."""
    points = np.stack(np.unravel_index(np.flatnonzero(marked), marked.shape), 1)
    return points + [side.start for side in box] if box else points


def class_pixels(mask: np.ndarray, label: int, box: Box) -> np.ndarray:
    """Where a mask holds the class, inside a box. It is in C order, in which NumPy and SciPy work fastest."""
    return in_c_order(mask[box] == label)


def index_on_grid(index: np.ndarray, length: ArrayLike, new_length: ArrayLike) -> np.ndarray:
    """The pixel that holds each pixel's centre, when an axis of `length` pixels is cut into `new_length` instead."""
    return (2 * index + 1) * new_length // np.multiply(2, length)


def slabs(shape: Sequence[int], channels: int = 1) -> Iterator[slice]:
    """Cuts along the first axis, so that work on a large image needs little memory beside it, and stays in cache."""
    step = max(1, CHUNK // (channels * math.prod(shape[1:])))
    return (slice(start, start + step) for start in range(0, shape[0], step))


def by_slabs(work: Callable[[np.ndarray], ArrayLike], stack: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """(C, *spatial) -> (*spatial): what `work` gives for each pixel, worked out one slab at a time."""
    result = np.empty_like(stack[0], dtype)
    axes = memory_order(result)
    as_stored = stack.transpose(0, *np.add(axes, 1))
    for slab in slabs(as_stored.shape[1:]):
        result.transpose(axes)[slab] = work(as_stored[:, slab])
    return result


def with_background(foreground: np.ndarray) -> np.ndarray:
    """(K − 1, *spatial) -> (K, *spatial) probabilities."""
    return np.concatenate([(1 - foreground.sum(0, keepdims=True)).clip(0), foreground])


def intensity_moments(channel: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation, leaving out the exact zeros that surround a masked scan."""
    values = channel[channel != 0]
    if values.size < 2 or values.min() == values.max():
        values = channel
    return float(values.mean()), float(values.std()) or 1.0


def connected_parts(marked: np.ndarray) -> np.ndarray:
    """Number the parts of a bool array from 1. Pixels that touch at a corner belong together."""
    from scipy import ndimage

    return ndimage.label(marked, np.ones((3,) * marked.ndim))[0]
