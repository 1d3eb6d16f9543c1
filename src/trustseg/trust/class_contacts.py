"""Where an object lies in or against another class, it trades with that class and not with the background.

Otherwise a lesion that is left out would leave a hole in its organ, and two neighbours would both claim their border.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from trustseg.arrays import with_background
from trustseg.trust.maps import Maps
from trustseg.votes import winner


@dataclass(frozen=True, eq=False)
class ClassContact:
    """The pixels of one class at which its competing class is another class, with the values that it had there."""

    index: int  # among the foreground classes, like `competing`
    places: tuple[Any, ...]
    competing: np.ndarray
    chances: np.ndarray  # (H, pixels): that each head marks the competing class's object
    heads: np.ndarray  # (H, pixels)
    probability: np.ndarray

    @classmethod
    def of(cls, maps: Maps, index: int, pixels: np.ndarray, faintest: float) -> Self | None:
        """Among these flat indices. A competing class is likelier than the background, and than `faintest`."""
        if maps.presence is None or len(maps.probability) == 2:
            return None
        places: tuple[Any, ...] = np.unravel_index(pixels, maps.grid.shape)
        others = maps.probability[:, *places]
        others[0], others[index + 1] = others[0].clip(faintest), 0
        competing = others.argmax(0) - 1
        places = tuple(axis[competing >= 0] for axis in places)
        if not (competing := competing[competing >= 0]).size:
            return None
        own = maps.heads[:, index][:, *places], maps.probability[index + 1][places]
        return cls(index, places, competing, maps.presence[:, competing, *places], *own)


def redistribute(contacts: Sequence[ClassContact], maps: Maps) -> None:
    """Give the competing class what each class has lost since the contact was recorded, or take its gain. In place."""
    heads, probability = maps.heads, maps.probability
    losses = [
        (one.heads - heads[:, one.index][:, *one.places], one.probability - probability[one.index + 1][one.places])
        for one in contacts
    ]
    for one, (of_heads, of_probability) in zip(contacts, losses, strict=True):
        where: tuple[Any, ...] = (one.competing, *one.places)
        heads[:, *where] += one.chances * of_heads
        probability[1:][where] += one.chances.mean(0) * of_probability
    for places in (one.places for one in contacts):
        heads[:, :, *places] = own = _bounded(heads[:, :, *places].astype(np.float32))
        probability[:, *places] = with_background(_bounded(probability[1:, *places]))
        maps.nested[:, *places] = own.mean(0) * maps.panel + 0.5
        maps.mask[places] = winner(with_background(own.mean(0)))


def _bounded(foreground: np.ndarray) -> np.ndarray:
    """(..., K − 1, pixels), so that none is under 0 and together they don't pass 1."""
    foreground = foreground.clip(0)
    return foreground / foreground.sum(-2, keepdims=True).clip(1)
