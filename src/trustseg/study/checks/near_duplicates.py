"""Images that are nearly the same picture, such as frames of one video or a copy that was saved again."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from trustseg.arrays import memory_order
from trustseg.study.cases import Case
from trustseg.study.problems import Problem, count, every, some

_SIDES = {2: 32, 3: 10}  # of a thumbnail, by the image's dimensions
_NEAR = 0.75  # the correlation of two thumbnails from which they show the same picture
_LARGE = 2**18  # pixels
_MOST_COMPARED = 4000  # images of one held-out split; with all, the time would grow with the square of the study
_BLOCK = 512  # images compared at a time
_SPLITS = ("train", "val", "calibration", "test")


def thumbnail(array: np.ndarray) -> np.ndarray:
    """(C, *spatial) -> a unit vector of a small copy's fine detail, which scans of one body part don't share."""
    from scipy import ndimage

    small, side = array, _SIDES[array.ndim - 1]
    for axis in (axis for axis in memory_order(array) if axis):
        edges = np.arange(side + 1) * array.shape[axis] // side
        if small.size > _LARGE and array.shape[axis] >= side:  # reduceat would first copy all of it as floats
            small = np.stack([part.mean(axis, np.float32) for part in np.split(small, edges[1:-1], axis)], axis)
        else:
            widths = np.maximum(np.diff(edges), 1).reshape(-1, *[1] * (array.ndim - 1 - axis))
            small = np.add.reduceat(small, edges[:-1], axis, np.float32) / widths
    grey = small.mean(0)
    detail = (grey - ndimage.uniform_filter(grey, 3)).ravel()
    if (sizes := np.abs(detail[detail != 0])).size:  # or one strong edge, such as a lens's rim, would decide
        detail = detail.clip(-(typical := np.median(sizes)), typical)
    return (detail / (np.linalg.norm(detail) or 1)).astype(np.float16)


def near_identical(cases: Sequence[Case], thumbnails: Mapping[str, np.ndarray]) -> list[Problem]:
    """Warn of near-identical images in two splits, and in two groups of a split that the guarantees rest on."""
    size = max((len(small) for small in thumbnails.values()), default=0)
    usable = [case for case in cases if len(thumbnails.get(case.name, ())) == size > 0]
    splits = {split: [case for case in usable if case.split == split] for split in _SPLITS}
    problems = []
    for first, second in [*combinations(_SPLITS, 2), ("val", "val"), ("calibration", "calibration")]:
        step = math.ceil(len(splits[second]) / _MOST_COMPARED) or 1
        if not (pairs := list(near_pairs(splits[second][::step], splits[first], thumbnails))):
            continue
        named = dict.fromkeys(" and ".join(sorted(case.name for case in pair)) for pair in pairs)
        examples = some(named, 3)
        cause = f"{count(len(pairs), 'image')} in {second} {'has' if len(pairs) == 1 else 'have'} a near-identical one"
        if step > 1:
            cause = f"In a sample of 1 in {step}, {cause}"
        fix = "If they are frames of one video or scans of one patient, give them one group"
        if first == second:
            kind = "near-identical images in val"
            cause = f"{cause} in another group of {first}: {examples}."
            fix += ": the guarantees count groups as independent, so they would promise too much."
        else:
            kind = "near-identical images across splits"
            cause = f"{cause} in {first}: {examples}."
            fix += " and one split: figures on them would flatter the model."
        problems.append(Problem("warning", kind, cause, fix, items=every(named)))
    return problems


def near_pairs(
    cases: Sequence[Case], others: Sequence[Case], thumbnails: Mapping[str, np.ndarray]
) -> Iterator[tuple[Case, Case]]:
    """Each case that has a near-identical image in another group of the `others`, with the nearest."""
    if not others:
        return
    gallery = np.array([thumbnails[case.name] for case in others], np.float32)
    groups = np.array([case.group for case in others])
    for start in range(0, len(cases), _BLOCK):
        block = cases[start : start + _BLOCK]
        correlations = np.array([thumbnails[case.name] for case in block], np.float32) @ gallery.T
        for case, row in zip(block, correlations, strict=True):
            if row.max() >= _NEAR:
                row[groups == case.group] = -1
                if row.max() >= _NEAR:
                    yield case, others[row.argmax()]
