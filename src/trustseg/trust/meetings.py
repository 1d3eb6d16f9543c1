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
class Meeting:
    """The pixels of one class at which its rival is another class, with the values that it had there."""

    index: int  # among the foreground classes, like `rivals`
    places: tuple[Any, ...]
    rivals: np.ndarray
    chances: np.ndarray  # (H, pixels): that each head marks the rival's object
    heads: np.ndarray  # (H, pixels)
    probability: np.ndarray

    @classmethod
    def of(cls, maps: Maps, index: int, pixels: np.ndarray, faintest: float) -> Self | None:
        """Among these flat indices. A rival is likelier than the background, and than `faintest`."""
        if maps.presence is None or len(maps.probability) == 2:
            return None
        places: tuple[Any, ...] = np.unravel_index(pixels, maps.grid.shape)
        others = maps.probability[:, *places]
        others[0], others[index + 1] = others[0].clip(faintest), 0
        rivals = others.argmax(0) - 1
        places = tuple(axis[rivals >= 0] for axis in places)
        if not (rivals := rivals[rivals >= 0]).size:
            return None
        own = maps.heads[:, index][:, *places], maps.probability[index + 1][places]
        return cls(index, places, rivals, maps.presence[:, rivals, *places], *own)


def settle(meetings: Sequence[Meeting], maps: Maps) -> None:
    """In place: a rival gets what each class has lost since, and loses what it has gained. Heads then outline there."""
    heads, probability = maps.heads, maps.probability
    losses = [
        (one.heads - heads[:, one.index][:, *one.places], one.probability - probability[one.index + 1][one.places])
        for one in meetings
    ]
    for one, (of_heads, of_probability) in zip(meetings, losses, strict=True):
        where: tuple[Any, ...] = (one.rivals, *one.places)
        heads[:, *where] += one.chances * of_heads
        probability[1:][where] += one.chances.mean(0) * of_probability
    for places in (one.places for one in meetings):
        heads[:, :, *places] = own = _bounded(heads[:, :, *places].astype(np.float32))
        probability[:, *places] = with_background(_bounded(probability[1:, *places]))
        maps.nested[:, *places] = own.mean(0) * maps.panel + 0.5
        maps.mask[places] = winner(with_background(own.mean(0)))


def _bounded(foreground: np.ndarray) -> np.ndarray:
    """(..., K − 1, pixels), so that none is under 0 and together they don't pass 1."""
    foreground = foreground.clip(0)
    return foreground / foreground.sum(-2, keepdims=True).clip(1)
