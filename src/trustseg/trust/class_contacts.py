"""Moving probability between two classes that touch, when an object of one of them is dropped or made whole.

What such an object loses goes to the competing class, and not to the background. Otherwise a lesion that is left out
would leave a hole in its organ, and two neighbours would both claim their border.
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
    """The pixels of one class where the runner-up is another foreground class, and its values there beforehand."""

    index: int  # among the foreground classes, like `competing`
    places: tuple[Any, ...]
    competing: np.ndarray
    chances: np.ndarray  # (H, pixels): that each head marks the competing class's object
    heads: np.ndarray  # (H, pixels)
    probability: np.ndarray

    @classmethod
    def of(cls, maps: Maps, index: int, pixels: np.ndarray, faintest: float) -> Self | None:
        """Find the contact among these flat indices. A competing class must beat the background and `faintest`."""
        if maps.presence is None or maps.classes == 2:
            return None
        places: tuple[Any, ...] = np.unravel_index(pixels, maps.grid.shape)
        others = maps.probability[:, *places]
        others[0] = others[0].clip(faintest)
        others[index + 1] = 0
        competing = others.argmax(0) - 1
        touching = competing >= 0
        if not touching.any():
            return None
        places, competing = tuple(axis[touching] for axis in places), competing[touching]
        heads, probability = maps.heads[:, index][:, *places], maps.probability[index + 1][places]
        return cls(index, places, competing, maps.presence[:, competing, *places], heads, probability)


def redistribute(contacts: Sequence[ClassContact], maps: Maps) -> None:
    """Give the competing class what each class has lost since the contact was recorded, or take its gain. In place."""
    heads, probability = maps.heads, maps.probability
    head_losses = [contact.heads - heads[:, contact.index][:, *contact.places] for contact in contacts]
    losses = [contact.probability - probability[contact.index + 1][contact.places] for contact in contacts]
    for contact, head_loss, loss in zip(contacts, head_losses, losses, strict=True):
        where: tuple[Any, ...] = (contact.competing, *contact.places)
        heads[:, *where] += contact.chances * head_loss
        probability[1:][where] += contact.chances.mean(0) * loss
    for places in (contact.places for contact in contacts):
        bounded = _bounded(heads[:, :, *places].astype(np.float32))
        heads[:, :, *places] = bounded
        probability[:, *places] = with_background(_bounded(probability[1:, *places]))
        maps.nested[:, *places] = bounded.mean(0) * maps.panel + 0.5
        maps.mask[places] = winner(with_background(bounded.mean(0)))


def _bounded(foreground: np.ndarray) -> np.ndarray:
    """Limit (..., K − 1, pixels) probabilities, so that none is under 0 and together they don't pass 1."""
    foreground = foreground.clip(0)
    return foreground / foreground.sum(-2, keepdims=True).clip(1)
