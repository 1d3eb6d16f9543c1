"""Masks that look like mistakes in handling: flipped, rotated, inverted, shifted, empty, or of another case."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trustseg.arrays import IGNORE, bounding_box, foreground, foreground_area
from trustseg.raters.agreement import dice_of_pair
from trustseg.raters.findings import AnnotationError
from trustseg.raters.mask_signature import Signature, SignatureIndex, signature_of
from trustseg.votes import majority

MIN_AREA = 50  # pixels; smaller blobs resemble each other by chance
MIN_GAIN = 0.08  # of Dice
MIN_CASE_GAIN = 0.2  # more, for the best of many other cases
ESTIMATE_ERROR = 0.02  # of a Dice worked out from signatures
MIN_FIXED = 0.7  # the least Dice that a fixed mask must reach
AGREED = 0.8  # the Dice from which masks count as agreeing
STRAY = 0.4  # a mask with less Dice than this is stray, if the others agree
MAX_SUSPECTS = 200  # the masks kept for comparison with every other case, which keeps that search linear
NESTED = 0.95  # the share of the smaller outline that lies in the larger, from which they differ only in size
EMPTY_HABIT = 0.05  # a rater who finds nothing in more of the cases that others outline, and in over two, means it
MIN_SHIFT = 3  # pixels
SEARCH_PIXELS = 1 << 18  # a larger structure's shift is sought on a coarser grid
RUNNERS_UP = 3  # a match with another case must stand clear of the case that comes this many places behind it


@dataclass(frozen=True, slots=True)
class _Suspect:
    case: str
    rater: str
    dice: float
    peer_dice: float  # NaN where there are only two raters
    shape: tuple[int, ...]
    signature: Signature
    nested: bool  # it lies inside the others' outline, or around it
    error: AnnotationError | None  # the best explanation found within the case


class AnnotationErrorFinder:
    """Looks at the cases of one structure in turn, and keeps a signature of each."""

    def __init__(self) -> None:
        self._cases: dict[tuple[int, ...], dict[str, Signature]] = defaultdict(dict)  # by image shape
        self._suspects: list[_Suspect] = []
        self._confirmed: list[AnnotationError] = []
        self._empty: list[AnnotationError] = []
        self._marked: Counter[str] = Counter()  # by rater, their cases in which anyone drew
        self._missed: Counter[str] = Counter()  # and those of them in which they did not

    def add(self, case: str, masks: np.ndarray, raters: Sequence[str], classes: int, medians: np.ndarray) -> None:
        """`medians` is (R, 2): each rater's Dice with the others, and the others' Dice among themselves."""
        if signature := signature_of(foreground(majority(masks, classes))):
            self._cases[masks.shape[1:]][case] = signature
        self._look_for_empty(case, masks, raters)
        for row, (mask, rater, (with_others, peers)) in enumerate(zip(masks, raters, medians, strict=True)):
            # Two raters have no peers to go by, so there any weak match is looked into.
            if not (with_others < AGREED if math.isnan(peers) else with_others <= peers - MIN_GAIN / 2):
                continue
            others = majority(np.delete(masks, row, axis=0), classes)
            signature = signature_of(foreground(mask))
            if signature and signature.area >= MIN_AREA and foreground_area(others) >= MIN_AREA:
                dice = dice_of_pair(mask, others)
                error = _within_case(AnnotationError(case, rater, "", "", dice, math.nan), mask, others, peers)
                nested = _nested(mask, others)
                self._suspects.append(_Suspect(case, rater, dice, float(peers), mask.shape, signature, nested, error))
        if len(self._suspects) >= 2 * MAX_SUSPECTS:
            self._suspects.sort(key=lambda suspect: suspect.dice)
            self._confirmed += [suspect.error for suspect in self._suspects[MAX_SUSPECTS:] if suspect.error]
            del self._suspects[MAX_SUSPECTS:]

    def _look_for_empty(self, case: str, masks: np.ndarray, raters: Sequence[str]) -> None:
        areas = np.array([foreground_area(mask) for mask in masks])
        if not areas.any():
            return
        empty = [rater for rater, area in zip(raters, areas, strict=True) if not area]
        drawn = areas[areas > 0]
        self._marked.update(raters)
        self._missed.update(empty)
        if len(drawn) >= max(2, 4 * len(empty) - 2) and drawn.min() >= MIN_AREA:
            text = f"It is empty, where {len(drawn)} other raters each marked {drawn.min():,} pixels or more."
            self._empty += [AnnotationError(case, rater, "empty", text, 0.0, math.nan) for rater in empty]

    def errors(self) -> tuple[AnnotationError, ...]:
        """Everything found so far, the worst match first."""
        galleries = {shape: SignatureIndex(cases) for shape, cases in self._cases.items()}
        suspects = {(suspect.case, suspect.rater): suspect for suspect in self._suspects}

        def search(suspect: _Suspect, swapped_with: str | None = None) -> AnnotationError | None:
            gallery = galleries.get(suspect.shape)
            return _other_case(suspect, gallery.dice(suspect.signature), swapped_with) if gallery else None

        found = {key: search(suspect) or suspect.error for key, suspect in suspects.items()}
        for error in list(found.values()):
            if error and error.other_case and (key := (error.other_case, error.rater)) in suspects:
                found[key] = search(suspects[key], swapped_with=error.case) or found[key]
        # An outline that is merely small or large fits some other case by chance, so it takes both halves of a swap.
        sources = {key: error.other_case for key, error in found.items() if error and error.other_case}
        for (case, rater), source in sources.items():
            if suspects[case, rater].nested and sources.get((source, rater)) != case:
                found[case, rater] = suspects[case, rater].error
        habitual = {rater for rater, n in self._missed.items() if n > max(2, EMPTY_HABIT * self._marked[rater])}
        empty = [error for error in self._empty if error.rater not in habitual]
        errors = [*self._confirmed, *empty, *filter(None, found.values())]
        return tuple(sorted(errors, key=lambda error: (error.dice, error.case, error.rater)))


def _nested(mask: np.ndarray, others: np.ndarray) -> bool:
    common = np.count_nonzero(foreground(mask) & (mask == others))
    return bool(common >= NESTED * min(foreground_area(mask), foreground_area(others)))


def _is_fixed(before: float, after: float, peers: float) -> bool:
    """Does a change remove a good part of the mismatch, and bring the mask about as close as the other raters are?"""
    if math.isnan(peers):
        return after >= max(AGREED, (1 + before) / 2)
    return after >= max(MIN_FIXED, peers - 0.1, before + MIN_GAIN, before + (1 - before) / 3)


def _within_case(blank: AnnotationError, mask: np.ndarray, others: np.ndarray, peers: float) -> AnnotationError | None:
    tried = [(dice_of_pair(fixed, others), kind, how) for kind, how, fixed in _fixes(mask, others)]
    after, kind, how = max(tried, key=lambda attempt: attempt[0])
    if _is_fixed(blank.dice, after, peers):
        text = f"It matches the other raters once {how}: Dice rises from {blank.dice:.2f} to {after:.2f}."
        if math.isnan(peers):
            text += " With two raters, either mask may be the wrong one."
        return replace(blank, kind=kind, explanation=text, mended_dice=after)
    if blank.dice < STRAY and peers >= AGREED:
        text = (
            f"It is unlike the other raters' masks (Dice {blank.dice:.2f}), which agree with each other ({peers:.2f})."
        )
        return replace(blank, kind="stray", explanation=text)
    return None


def _other_case(suspect: _Suspect, fits: dict[str, float], swapped_with: str | None = None) -> AnnotationError | None:
    """The other case that the mask fits clearly, and better than any fix. Half of a known swap needs less proof."""
    ranked = heapq.nlargest(RUNNERS_UP + 1, (case for case in fits if case != suspect.case), key=fits.__getitem__)
    if swapped_with in fits and fits[swapped_with] >= suspect.dice + MIN_GAIN:
        other = swapped_with
    elif ranked and fits[ranked[0]] >= suspect.dice + MIN_CASE_GAIN:
        other = ranked[0]
        runner_up = fits[ranked[RUNNERS_UP]] if len(ranked) > RUNNERS_UP else 0.0
        beaten = suspect.error is not None and suspect.error.mended_dice >= fits[other] - ESTIMATE_ERROR
        unclear = fits[other] < runner_up + (1 - runner_up) / 3
        if beaten or unclear or not _is_fixed(suspect.dice, fits[other], suspect.peer_dice):
            return None
    else:
        return None
    text = f"It fits case {other} (Dice about {fits[other]:.2f}) better than its own ({suspect.dice:.2f})."
    return AnnotationError(suspect.case, suspect.rater, "other case", text, suspect.dice, fits[other], other)


def _fixes(mask: np.ndarray, others: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield each known error: its kind, how to undo it, and the mask with it undone."""
    from scipy import ndimage

    for axis in range(mask.ndim):
        how = ("top to bottom", "left to right")[axis] if mask.ndim == 2 else f"along axis {axis}"
        yield "flipped", f"flipped {how}", np.flip(mask, axis)
        for other in range(axis + 1, mask.ndim):
            plane = "" if mask.ndim == 2 else f" in the plane of axes {axis} and {other}"
            yield "rotated", f"turned by 180°{plane}", np.flip(mask, (axis, other))
            if mask.shape[axis] == mask.shape[other]:
                yield "flipped", f"transposed{plane}", mask.swapaxes(axis, other)
                yield "rotated", f"turned by 90° anticlockwise{plane}", np.rot90(mask, 1, (axis, other))
                yield "rotated", f"turned by 90° clockwise{plane}", np.rot90(mask, -1, (axis, other))
    yield "inverted", "foreground and background are exchanged", np.where(mask == IGNORE, mask, mask == 0)
    offset = _best_offset(mask, others)
    if np.abs(offset).max() >= MIN_SHIFT:
        yield "shifted", f"moved {_in_words(offset)}", ndimage.shift(mask, offset, order=0)


def _best_offset(mask: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The move that makes the two foregrounds overlap most, by cross-correlation; of equal ones, the shortest."""
    from scipy import signal

    moving, fixed = foreground(mask), foreground(others)
    box = bounding_box(moving | fixed) or ()
    step = math.ceil((moving[box].size / SEARCH_PIXELS) ** (1 / mask.ndim))
    coarse = tuple(slice(side.start, side.stop, step) for side in box)
    overlap = signal.correlate(fixed[coarse].astype(float), moving[coarse].astype(float), method="fft")
    offsets = np.argwhere(overlap > overlap.max() - 0.5) - np.array(moving[coarse].shape) + 1
    return step * offsets[np.square(offsets).sum(axis=1).argmin()]


def _in_words(offset: np.ndarray) -> str:
    if len(offset) != 2:
        return f"by {tuple(offset.tolist())} voxels"
    ways = zip(offset.tolist(), (("up", "down"), ("left", "right")), strict=True)
    return " and ".join(f"{abs(step)} px {words[step > 0]}" for step, words in ways if step)
