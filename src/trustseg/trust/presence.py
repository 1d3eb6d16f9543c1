"""Choosing outlines object by object, from the chance that at least k raters mark each object.

A probability of 0.4 may mean that a rater marks all of an object with that chance, or two fifths of it for sure. Cut at
0.5 it gives a sliver that is wrong either way. So an object is drawn whole or not at all.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from trustseg.arrays import with_background
from trustseg.metrics.objects import Objects, flat_indices
from trustseg.trust.class_contacts import ClassContact, redistribute
from trustseg.trust.maps import Maps

_FAINTEST = 0.05  # the probability down to which an object reaches, and the lowest level at which outlines are drawn
_LEAST_PEAK = 0.1  # a fainter object is a ripple, which nobody is expected to mark
_EDGE = 0.4  # of an object's outline, as a share of its peak
_STEEPNESS = 2.0  # by which the odds near that edge are raised: part of their softness was doubt about the whole
_MOST_PIXELS = 1 << 21  # a class that covers more is taken as present


def _sums(objects: Objects, values: np.ndarray) -> np.ndarray:
    """Sum (R, pixels) values over each object, to (R, objects)."""
    return np.stack([np.bincount(objects.owner, row, objects.count) for row in values])


def _relative(objects: Objects, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(R, pixels) as shares of their object's peak, and those peaks."""
    peaks = np.full((len(values), objects.count), 1e-12, np.float32)
    for row_peaks, row in zip(peaks, values, strict=True):
        np.maximum.at(row_peaks, objects.owner, row)
    return values / peaks[:, objects.owner], peaks


def best_objects(chances: np.ndarray, drawn: np.ndarray, overlaps: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Which objects to draw for the highest expected Dice, as a bool for each. Empty against empty scores 1.

    Each is there by its own chance. If so, it has its size, and that overlap with the pixels that would be `drawn`.
    The likeliest come first, and the expected ratio is taken as the ratio of what is expected.
    """
    order = np.argsort(-chances, kind="stable")
    chance, expected = chances[order], np.cumsum((chances * sizes)[order])
    some = (1 - np.cumprod(1 - chance)).clip(1e-12)  # that any of the first m is there
    totals = np.cumsum(drawn[order]) + expected / some + expected[-1] - expected
    dice = np.r_[1 - some[-1], 2 * np.cumsum(chance * overlaps[order]) / totals.clip(1e-12)]
    return np.argsort(order) < dice.argmax()


def _classes(maps: Maps) -> Iterator[tuple[int, Objects]]:
    for index in range(maps.heads.shape[1]):
        pixels = flat_indices(maps.heads[:, index].max(0) > _FAINTEST)
        if pixels.size <= _MOST_PIXELS:
            yield index, Objects.at(maps.grid.shape, pixels)


def by_presence(maps: Maps, in_place: bool = False) -> Maps:
    """Return maps whose mask and nested outlines are best for Dice, and whose heads give whole objects or none.

    The probability stays the mean of the heads' chances, each limited to the chance of its object.
    `in_place` lets the new maps take the old ones' memory.
    """
    if maps.presence is None:
        return maps
    classes = dict(_classes(maps))
    found = (ClassContact.of(maps, index, objects.pixels, _FAINTEST) for index, objects in classes.items())
    contacts = [contact for contact in found if contact]
    votes, mask = maps.nested.copy(), maps.mask.copy()
    object_chances = [1.0] * (maps.heads.shape[1] - len(classes))  # a class too large to split is surely there
    heads, probability = (values if in_place else values.copy() for values in (maps.heads, maps.probability))
    for index in classes:
        votes[index] = 0
        mask[mask == index + 1] = 0
    for index, objects in classes.items():
        if not objects.count:
            continue
        places: tuple[Any, ...] = np.unravel_index(objects.pixels, objects.shape)
        head_values, presence = (values[:, index][:, *places].astype(np.float32) for values in (heads, maps.presence))
        shapes, peaks = _relative(objects, head_values)
        chances = _sums(objects, shapes**2 * presence) / _sums(objects, shapes**2).clip(1e-12)
        probability[index + 1][places] = np.minimum(head_values, chances.clip(_FAINTEST)[:, objects.owner]).mean(0)
        probability[:, *places] = with_background(probability[1:, *places])
        chances *= peaks.max(0) >= _LEAST_PEAK
        steeper = special.expit(_STEEPNESS * (special.logit(shapes) - special.logit(_EDGE)))
        heads[:, index][:, *places] = steeper * chances[:, objects.owner]
        count = _votes(objects, np.sort(head_values, 0)[::-1], np.sort(chances, 0)[::-1])
        votes[index][places] = count
        mask[places] = np.where((count >= len(heads) / 2) & (mask[places] == 0), index + 1, mask[places])
        object_chances += chances.mean(0).tolist()
    chosen = replace(maps, probability=probability, heads=heads, presence=None, votes=votes, fixed_mask=mask)
    redistribute(contacts, chosen)
    return replace(chosen, chances=tuple(sorted(object_chances, reverse=True)))


def is_worth_it(gains: np.ndarray) -> bool:
    """Tell from each held-out group's gain in Dice whether to use presence: yes, unless the mean is clearly a loss."""
    return bool(gains.size and gains.mean() + gains.std() / np.sqrt(gains.size) >= 0)


def _votes(objects: Objects, levels: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """For each pixel, the highest k whose outline has it. Row k − 1 of the arguments is for at least k raters."""
    shapes, _ = _relative(objects, levels)
    inside, count = shapes > _EDGE, np.zeros(objects.pixels.size, np.uint8)
    measures = zip(chances, *(_sums(objects, values) for values in (inside, inside * shapes, shapes)), strict=True)
    for level, (outline, row) in enumerate(zip(inside, measures, strict=True), start=1):
        count[outline & best_objects(*row)[objects.owner]] = level
    return count
