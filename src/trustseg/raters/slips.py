"""Masks that look like mistakes in handling: flipped, rotated, inverted, shifted, or saved under another case."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trustseg.metrics.arrays import IGNORE, foreground
from trustseg.metrics.overlap import pairwise_dice
from trustseg.metrics.votes import majority_without, vote_counts, winner
from trustseg.raters.findings import Slip
from trustseg.raters.signature import Gallery, Signature, sign

MIN_AREA = 50  # pixels; smaller blobs resemble each other by chance
MIN_GAIN = 0.08  # of Dice
MIN_MENDED = 0.8  # the Dice that a mended mask must reach
MIN_SHIFT = 3  # pixels
STRAY = 0.3  # a mask with less Dice than this is stray, if the others agree above MIN_MENDED
MAX_SUSPECTS = 200  # the masks kept for comparison with every other case, which keeps that search linear
RIVALS = 3  # a match with another case must stand clear of the case that comes this many places behind it


@dataclass(frozen=True, slots=True)
class _Suspect:
    case: str
    rater: str
    dice: float
    peer_dice: float  # NaN where there are only two raters
    shape: tuple[int, ...]
    signature: Signature
    slip: Slip | None  # the best explanation found within the case


class SlipFinder:
    """Looks at the cases of one structure in turn, and keeps a signature of each."""

    def __init__(self) -> None:
        self._cases: dict[tuple[int, ...], dict[str, Signature]] = defaultdict(dict)  # by image shape
        self._suspects: list[_Suspect] = []
        self._settled: list[Slip] = []

    def add(self, case: str, masks: np.ndarray, raters: Sequence[str], classes: int, standing: np.ndarray) -> None:
        """`standing` is (R, 2): each rater's Dice with the others, and the others' Dice among themselves."""
        counts = vote_counts(masks, classes)
        if signature := sign(foreground(winner(counts))):
            self._cases[masks.shape[1:]][case] = signature
        for mask, rater, (own, peers) in zip(masks, raters, standing, strict=True):
            # Two raters have no peers to go by, so there any weak match is looked into.
            if not (own < MIN_MENDED if math.isnan(peers) else own <= peers - MIN_GAIN / 2):
                continue
            others, signature = majority_without(mask, counts), sign(foreground(mask))
            if signature and signature.area >= MIN_AREA and _area(others) >= MIN_AREA:
                dice = _dice(mask, others)
                slip = _within_case(Slip(case, rater, "", "", dice, math.nan), mask, others, peers)
                self._suspects.append(_Suspect(case, rater, dice, float(peers), mask.shape, signature, slip))
        if len(self._suspects) >= 2 * MAX_SUSPECTS:
            self._suspects.sort(key=lambda suspect: suspect.dice)
            self._settled += [suspect.slip for suspect in self._suspects[MAX_SUSPECTS:] if suspect.slip]
            del self._suspects[MAX_SUSPECTS:]

    def slips(self) -> tuple[Slip, ...]:
        """Everything found so far, the worst match first."""
        found = list(self._settled)
        for shape, cases in self._cases.items():
            gallery, names = Gallery(list(cases.values())), list(cases)
            for suspect in self._suspects:
                if suspect.shape == shape and (slip := _explain(suspect, names, gallery.dice(suspect.signature))):
                    found.append(slip)
        return tuple(sorted(found, key=lambda slip: (slip.dice, slip.case, slip.rater)))


def _area(mask: np.ndarray) -> int:
    return np.count_nonzero(foreground(mask))


def _dice(mask: np.ndarray, others: np.ndarray) -> float:
    return float(pairwise_dice(mask[None], others[None])[0, 0])


def _mends(before: float, after: float) -> bool:
    """Is the change from one Dice to the other too large for chance? It must at least halve the mismatch."""
    return after >= max(MIN_MENDED, before + MIN_GAIN, (1 + before) / 2)


def _within_case(blank: Slip, mask: np.ndarray, others: np.ndarray, peers: float) -> Slip | None:
    tried = [(_dice(mended, others), kind, how) for kind, how, mended in _mendings(mask, others)]
    after, kind, how = max(tried, key=lambda attempt: attempt[0])
    if _mends(blank.dice, after):
        text = f"It matches the other raters once {how}: Dice rises from {blank.dice:.2f} to {after:.2f}."
        if math.isnan(peers):
            text += " With two raters, either mask may be the wrong one."
        return replace(blank, kind=kind, explanation=text, mended_dice=after)
    if blank.dice < STRAY and peers >= MIN_MENDED:
        text = (
            f"It is unlike the other raters' masks (Dice {blank.dice:.2f}), which agree with each other ({peers:.2f})."
        )
        return replace(blank, kind="stray", explanation=text)
    return None


def _mendings(mask: np.ndarray, others: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each slip that we know: its kind, how to undo it, and the mask with it undone."""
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
    offset = np.rint(_centre(others) - _centre(mask)).astype(int)
    if np.abs(offset).max() >= MIN_SHIFT:
        yield "shifted", f"moved {_in_words(offset)}", _moved(mask, offset)


def _centre(mask: np.ndarray) -> np.ndarray:
    marked, axes = foreground(mask), range(mask.ndim)
    profiles = [marked.sum(axis=tuple(other for other in axes if other != axis)) for axis in axes]
    return np.array([np.average(np.arange(len(profile)), weights=profile) for profile in profiles])


def _moved(mask: np.ndarray, offset: np.ndarray) -> np.ndarray:
    def window(steps: np.ndarray) -> tuple[slice, ...]:
        return tuple(slice(max(step, 0), size + min(step, 0)) for step, size in zip(steps, mask.shape, strict=True))

    moved = np.zeros_like(mask)
    moved[window(offset)] = mask[window(-offset)]
    return moved


def _in_words(offset: np.ndarray) -> str:
    if len(offset) != 2:
        return f"by {tuple(offset.tolist())} voxels"
    ways = zip(offset.tolist(), (("up", "down"), ("left", "right")), strict=True)
    return " and ".join(f"{abs(step)} px {words[step > 0]}" for step, words in ways if step)


def _explain(suspect: _Suspect, names: Sequence[str], dice: np.ndarray) -> Slip | None:
    """Another case, if the mask fits it clearly and better than any mending; else what was found within the case."""
    order = [index for index in np.argsort(-dice)[: RIVALS + 2] if names[index] != suspect.case]
    if not order:
        return suspect.slip
    best, rival = float(dice[order[0]]), dice[order[RIVALS]] if len(order) > RIVALS else 0
    beaten = suspect.slip is not None and suspect.slip.mended_dice >= best
    if beaten or not _mends(suspect.dice, best) or best < (1 + rival) / 2:
        return suspect.slip
    other = names[order[0]]
    text = (
        f"It fits the masks of case {other} (Dice about {best:.2f}) better than those of its own ({suspect.dice:.2f})."
    )
    return Slip(suspect.case, suspect.rater, "other case", text, suspect.dice, best, other)
