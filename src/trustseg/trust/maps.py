"""The maps that a source gives for an image, on that image's grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy import special

from trustseg.arrays import slabs, with_background
from trustseg.geometry import Geometry
from trustseg.votes import winner

_SHARES = ("probability", "heads", "presence")


@dataclass(frozen=True, eq=False)
class Maps:
    """One structure's maps, for K classes."""

    grid: Geometry
    probability: np.ndarray  # (K, *spatial)
    aleatoric: np.ndarray | None  # (*spatial), from 0 to ln K. A bare mask has none, and only a stand-in probability
    epistemic: np.ndarray | None  # (*spatial), from 0 to 1
    heads: np.ndarray  # (H, K − 1, *spatial): the foreground probabilities of each rater's head, member or draw
    raters: tuple[str, ...] = ()  # who each head stands for, if they are named raters
    panel: int = 1  # how many raters outline a case
    sampling: str = "levels"  # how outlines are drawn. The three maps below each serve one way
    log_strength: np.ndarray | None = None  # (H, *spatial)
    draws: np.ndarray | None = None  # (D, K − 1, *spatial)
    gate: np.ndarray | None = None  # (experts, *spatial)
    fixed_mask: np.ndarray | None = None  # (*spatial): a mask from elsewhere or a cleaned one, which calibrating keeps
    presence: np.ndarray | None = None  # like `heads`: the chance that each marks any of the object at a pixel
    novelty: np.ndarray | None = None  # (*spatial): how unlike the training images each place is
    calibrated: bool = False  # by a source that was asked to, while it had them on its device
    votes: np.ndarray | None = None  # like `nested`, where they were chosen object by object
    chances: tuple[float, ...] = ()  # then also: that a rater marks each object, from the likeliest

    @classmethod
    def of(cls, grid: Geometry, *members: np.ndarray) -> "Maps":
        """From the (K, *spatial) probabilities of one model or several. It takes several to show an epistemic map."""
        stack = np.stack(members, dtype=np.float32)
        mean, within = stack.mean(0), np.mean([special.entr(member).sum(0) for member in stack], 0)
        between = (special.entr(mean).sum(0) - within).clip(0) / math.log(len(mean)) if len(stack) > 1 else None
        return cls(grid, mean, within, between, stack[:, 1:])

    @cached_property
    def mask(self) -> np.ndarray:
        return winner(self.probability) if self.fixed_mask is None else self.fixed_mask

    @cached_property
    def nested(self) -> np.ndarray:
        """(K − 1, *spatial): how many of the panel are foreseen to choose each class. From k on, it is k's outline."""
        if self.votes is not None:
            return self.votes
        votes = np.empty_like(self.probability[1:], np.min_scalar_type(self.panel))
        for slab in slabs(self.grid.shape, len(votes)):
            votes[:, slab] = self.probability[1:, slab] * self.panel + 0.5
        return votes

    @property
    def has_nested(self) -> bool:
        return self.panel > 1 and not self.mask_only

    @property
    def nested_shares(self) -> np.ndarray:
        """(K, *spatial): `nested` in the form of a probability, to be scored like one."""
        return with_background(np.divide(self.nested, self.panel, dtype=np.float32))

    def nested_outline(self, raters: int) -> np.ndarray:
        """Class indices. Where several classes have that many votes, the one with the most."""
        if len(self.nested) == 1:
            return (self.nested[0] >= raters).view(np.uint8)
        return np.where(self.nested.max(0) >= raters, self.nested.argmax(0) + 1, 0).astype(np.uint8)

    @property
    def mask_only(self) -> bool:
        return self.aleatoric is None

    def head_outline(self, head: int) -> np.ndarray:
        outline = np.empty_like(self.heads[head, 0], np.uint8)
        for slab in slabs(outline.shape):
            outline[slab] = winner(with_background(self.heads[head, :, slab].astype(np.float32)))
        return outline

    def moved(self, grid: Geometry, move: Callable[[np.ndarray], np.ndarray]) -> "Maps":
        """On another grid. `move` takes and gives (C, *spatial)."""
        ndim, moved = len(self.grid.shape), {}
        for name, values in self._arrays().items():
            moved[name] = move(values.reshape(-1, *values.shape[-ndim:])).reshape(*values.shape[:-ndim], *grid.shape)
        return replace(self, grid=grid, **moved)  # type: ignore[arg-type]

    def impossible(self) -> str | None:
        """The name of a map that holds a value that it can't."""
        for name, values in self._arrays().items():
            low, high = float(values.min()), float(values.max())
            if not (-0.01 <= low <= high <= 1.01 if name in _SHARES else math.isfinite(low + high)):
                return name
        return None

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in values.items() if isinstance(array, np.ndarray)}


@dataclass(frozen=True)
class CaseMaps:
    """All that a source says of one image."""

    structures: dict[str, Maps]
    summaries: list[np.ndarray]  # vectors by which novelty is judged: of the image, and of a network's features
    notes: tuple[str, ...] = ()  # what the source assumed, which the user should hear of
