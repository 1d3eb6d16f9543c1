"""Telling which classes are lesions, such as nodules and tumours, and which are organs, vessels or parts of a scene.

A class's name decides where it says so. Otherwise the raters' masks do: an organ lies at about the same place in every
patient, while lesions lie anywhere, vary in number, or are marked by only some of the raters.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from trustseg.geometry import Geometry
from trustseg.metrics.objects import Objects
from trustseg.study.cases import Structure

ENOUGH_CASES = 60
_LESION = re.compile(
    r"lesion|tumou?r|nodul|metasta|cancer|neoplas|polyp|aneurysm|infarct|infection|ha?emorrhag|bleed|plaque|"
    r"(carcin|sarc|gli|melan|lymph|aden|meningi|schwann|blast|ha?emat)omas?\b|"
    r"calcification|abscess|fractur|opacit|consolidat|\b(cysts?|mass|masses|mets|gtv|stones?)\b"
)
_ANATOMY = re.compile(
    r"ventric|myocard|atri(um|a)|heart|aort|arter|vein|vessel|liver|kidney|spleen|pancrea|bladder|prostate|stomach|"
    r"hippocamp|brain|vertebra|bone|muscle|adrenal|esophag|trachea|thyroid|bowel|duoden|femur|humerus|"
    r"\b(lv|rv|myo|disc|cup|organs?|lungs?|ribs?|colon)\b"
)
_MOST_UNNAMED = 3  # a structure with more classes maps anatomy or a scene, so only names can show its lesions
_STRAY, _SPECK = 3, 0.02  # an object counts from more pixels than this, and from this share of the largest
_SOME, _MOSTLY = 1 / 3, 2 / 3  # shares of the outlines
_SMALL, _LARGEST = 0.05, 0.1  # shares of the image: the size of a small lesion, and the most for a typical one
_COMPACT = 0.5  # the diameter of a ball of the object's size, as a share of its own longest
_SOMETIMES, _OFTEN = 0.1, 0.25  # shares of the cases
_SAME_PLACE = 0.3  # the share of other cases in which an organ has its centre inside this case's box, at least


@dataclass(frozen=True)
class _Outline:
    """One rater's objects of one class in one case. Places and the size are shares of the image."""

    case: int
    centres: np.ndarray  # (objects, ndim)
    box: np.ndarray  # (2, ndim): the corners of the largest object, which the two below describe too
    size: float
    blob: bool  # whether it is compact, and clear of the image's edge

    @classmethod
    def of(cls, case: int, objects: Objects, grid: Geometry) -> "_Outline":
        pixels, ndim = int(objects.sizes.max()), len(grid.shape)
        largest = objects.only(objects.sizes.argmax(0, keepdims=True))
        indices = np.unravel_index(largest.pixels, grid.shape)
        box = np.array([np.min(indices, 1), np.max(indices, 1) + 1]) / grid.shape
        in_plane = np.argsort(grid.shape)[-2:]  # a stack of few slices often cuts a lesion off
        clear = box[0, in_plane].min() > 0 and box[1, in_plane].max() < 1
        ball = (pixels * (grid.voxel_size or 1) * 2 * ndim / math.pi) ** (1 / ndim)
        blob = bool(clear and ball >= _COMPACT * largest.diameters(grid)[0])
        counted = (objects.sizes > max(_STRAY, _SPECK * pixels)) | (objects.sizes == pixels)
        centres = (objects.centres()[counted] + 0.5) / grid.shape
        return cls(case, centres, box, pixels / math.prod(grid.shape), blob)


class LesionSurvey:
    """Finds the lesion classes of one structure. With `asked`, all of its classes are lesions or none is."""

    def __init__(self, structure: Structure, asked: bool | None = None) -> None:
        labels = range(1, len(structure.classes))
        verdicts = {label: _by_name(structure, label) if asked is None else asked for label in labels}
        self._named = [label for label, verdict in verdicts.items() if verdict]
        unnamed = [label for label, verdict in verdicts.items() if verdict is None and len(labels) <= _MOST_UNNAMED]
        self._outlines: dict[int, list[_Outline]] = {label: [] for label in sorted(self._named + unnamed)}
        self._raters: list[int] = []  # of each case

    @property
    def needs_masks(self) -> bool:
        return len(self._named) < len(self._outlines)

    def add(self, masks: np.ndarray, grid: Geometry) -> None:
        """Measure one case's (R, *spatial) masks. Later cases than ENOUGH_CASES are passed over."""
        if len(self._raters) == ENOUGH_CASES:
            return
        for label, outlines in self._outlines.items():
            panel = (Objects.of(mask, label) for mask in masks)
            outlines += [_Outline.of(len(self._raters), objects, grid) for objects in panel if objects.count]
        self._raters.append(len(masks))

    def lesion_classes(self) -> list[int]:
        return [label for label, found in self._outlines.items() if label in self._named or self._are_lesions(found)]

    def has_small_varying_lesions(self) -> bool:
        """Tell whether any class has small lesions whose number varies, so that their presence is worth learning."""
        for outlines in (self._outlines[label] for label in self.lesion_classes()):
            counts = [len(outline.centres) for outline in outlines] + [0] * (sum(self._raters) - len(outlines))
            small = sum(outline.blob and outline.size <= _SMALL for outline in outlines)
            if small > _MOSTLY * len(outlines) and _unusual_share(counts) >= _SOMETIMES:
                return True
        return False

    def _are_lesions(self, outlines: list[_Outline]) -> bool:
        if sum(outline.blob for outline in outlines) <= _SOME * len(outlines):  # vessels and instruments
            return False
        if np.median([outline.size for outline in outlines]) > _LARGEST:
            return False
        marking = Counter(outline.case for outline in outlines)
        disputed = np.mean([raters < self._raters[case] for case, raters in marking.items()])
        counts = [len(outline.centres) for outline in outlines]
        return bool(disputed >= _SOMETIMES or _unusual_share(counts) >= _OFTEN or _same_place(outlines) < _SAME_PLACE)


def _by_name(structure: Structure, label: int) -> bool | None:
    """Tell from its name whether a class is a lesion. None if the name doesn't say."""
    name = f"{structure.name} {structure.classes[1]}" if len(structure.classes) == 2 else structure.classes[label]
    words = re.sub("[^a-z]", " ", name.lower())
    if _LESION.search(words):
        return True
    return False if _ANATOMY.search(words) else None


def _unusual_share(counts: list[int]) -> float:
    """Return the share of outlines that have another number of objects than the commonest."""
    return 1 - max(Counter(counts).values()) / len(counts)


def _same_place(outlines: list[_Outline]) -> float:
    """Return how often one case has an object's centre inside the box of another's largest. 1 with a single case."""
    cases = list({outline.case: outline for outline in outlines}.values())
    inside = [
        ((one.box[0] <= other.centres) & (other.centres <= one.box[1])).all(1).any()
        for one in cases
        for other in cases
        if other is not one
    ]
    return float(np.mean(inside)) if inside else 1.0
