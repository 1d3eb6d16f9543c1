"""What a source gives for one structure of an image: probability maps, or a label map alone."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import special

from trustseg.arrays import Box, bounding_box, by_slabs, enclosing_box, in_c_order, slabs, with_background
from trustseg.geometry import Geometry
from trustseg.trust.reader_maps import ReaderMaps
from trustseg.votes import majority, winner

_PROBABILITIES = ("probability", "heads", "presence")


@dataclass(frozen=True, eq=False)
class Maps:
    """The probability and uncertainty maps of one structure with K classes, on its image's grid."""

    grid: Geometry
    probability: np.ndarray  # (K, *spatial)
    aleatoric: np.ndarray | None  # (*spatial), from 0 to ln K
    epistemic: np.ndarray | None  # (*spatial), from 0 to 1
    heads: np.ndarray  # (H, K − 1, *spatial): the foreground probabilities of each rater's head, member or draw
    raters: tuple[str, ...] = ()  # who each head stands for, if they are named raters
    panel: int = 1  # how many raters outline a case
    sampling: str = "levels"  # how outlines are drawn: a key of `sampling.SAMPLERS`
    log_strength: np.ndarray | None = None  # (H, *spatial), for "dirichlet" sampling
    draws: np.ndarray | None = None  # (D, K − 1, *spatial), for "whole" sampling
    gate: np.ndarray | None = None  # (experts, *spatial), for "gated" sampling
    fixed_mask: np.ndarray | None = None  # (*spatial): an external or cleaned mask, used in place of the top class
    presence: np.ndarray | None = None  # like `heads`: the chance that each marks any of the object at a pixel
    novelty: np.ndarray | None = None  # (*spatial): how unlike the training images each place is
    calibrated: bool = False  # whether the source has calibrated them already, on its GPU
    votes: np.ndarray | None = None  # the value of `nested`, if outlines were chosen object by object
    chances: tuple[float, ...] = ()  # with `votes`: the chance that a rater marks each object, highest first

    @classmethod
    def of(cls, grid: Geometry, *members: np.ndarray) -> "Maps":
        """Make maps from the (K, *spatial) probabilities of one model or several. Several give an epistemic map."""
        if len(members) == 1:
            probability = np.asarray(members[0], np.float32)
            return cls(grid, probability, _entropy(probability), None, probability[None, 1:])
        stack = np.stack(members, dtype=np.float32)
        mean = stack.mean(0)
        within = np.mean([_entropy(member) for member in stack], 0)
        between = (_entropy(mean) - within).clip(0) / math.log(len(mean))
        return cls(grid, mean, within, between, stack[:, 1:])

    @property
    def classes(self) -> int:
        return len(self.probability)

    @cached_property
    def mask(self) -> np.ndarray:
        return by_slabs(winner, self.probability, np.uint8) if self.fixed_mask is None else self.fixed_mask

    @cached_property
    def nested(self) -> np.ndarray:
        """(K − 1, *spatial): how many raters of the panel are expected to choose each class."""
        if self.votes is not None:
            return self.votes
        votes = np.empty_like(self.probability[1:], np.min_scalar_type(self.panel))
        for slab in slabs(self.grid.shape, len(votes)):
            votes[:, slab] = self.probability[1:, slab] * self.panel + 0.5
        return votes

    @property
    def nested_shares(self) -> np.ndarray:
        """(K, *spatial): `nested` in the form of a probability, to be scored like one."""
        return with_background(np.divide(self.nested, self.panel, dtype=np.float32))

    def nested_outline(self, raters: int) -> np.ndarray:
        """The mask that at least this many raters would draw. Where several classes qualify, most votes win."""
        if len(self.nested) == 1:
            return (self.nested[0] >= raters).view(np.uint8)
        return np.where(self.nested.max(0) >= raters, self.nested.argmax(0) + 1, 0).astype(np.uint8)

    def head_outline(self, head: int) -> np.ndarray:
        return self.outline_by(lambda values: winner(with_background(values)), head, 0.5)

    def outline_by(self, cut: Callable[[np.ndarray], np.ndarray], head: int, least: float) -> np.ndarray:
        """Draw a head's outline with `cut`, which must leave out all pixels whose foreground is below `least`."""

        def outline(slab: np.ndarray) -> np.ndarray | int:
            is_faint = slab.dtype == np.float16 and extremes(slab)[1] * len(slab) < least  # spares a slow conversion
            return 0 if is_faint else cut(slab.astype(np.float32, copy=False))

        return by_slabs(outline, self.heads[head], np.uint8)

    def moved(self, grid: Geometry, move: Callable[[np.ndarray], np.ndarray]) -> "Maps":
        """Put every map on another grid with `move`, which takes and returns (C, *spatial)."""
        ndim = len(self.grid.shape)
        moved = {}
        for name, values in self._arrays().items():
            moved[name] = move(values.reshape(-1, *values.shape[-ndim:])).reshape(*values.shape[:-ndim], *grid.shape)
        return replace(self, grid=grid, **moved)  # type: ignore[arg-type]

    def invalid_map(self) -> str | None:
        """The name of a map that holds NaN, an infinity or a probability outside 0 to 1, if there is one."""
        for name, values in self._arrays().items():
            low, high = extremes(values)
            if not (-0.01 <= low <= high <= 1.01 if name in _PROBABILITIES else math.isfinite(low + high)):
                return name
        return None

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: array for name, array in values.items() if isinstance(array, np.ndarray)}


def for_half_precision(values: np.ndarray) -> np.ndarray:
    """Round float32 to steps of 2⁻¹⁴, the least normal float16. NumPy converts smaller values many times slower."""
    rounded = values + np.float32(512)
    rounded -= 512
    return rounded


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and the largest value. Float16 without a sign bit is ordered as its bits are, which is far quicker."""
    if values.dtype == np.float16 and (largest := (bits := values.view(np.uint16)).max()) < 0x8000:
        return float(bits.min().view(np.float16)), float(largest.view(np.float16))
    return float(values.min()), float(values.max())


def _entropy(probability: np.ndarray) -> np.ndarray:
    entropy = special.entr(probability[0])
    for values in probability[1:]:
        entropy += special.entr(values)
    return entropy


@dataclass(frozen=True, eq=False)
class LabelMap:
    """The mask of one structure with K classes, from one model or several that give no probabilities.

    Only the part inside `box` is kept, so that a hundred structures of one scan fit in memory.
    """

    grid: Geometry
    classes: int
    box: Box
    cropped: np.ndarray  # (models, *box) uint8 class indices
    scale: float = 1.0  # with `bias`, the calibration of how far raters' edges lie from the mask's: see margins.py
    bias: tuple[float, ...] = ()

    probability: ClassVar[None] = None
    aleatoric: ClassVar[None] = None
    novelty: ClassVar[None] = None
    raters: ClassVar[tuple[str, ...]] = ()
    panel: ClassVar[int] = 1

    @classmethod
    def of(cls, grid: Geometry, classes: int, *masks: np.ndarray) -> "LabelMap":
        """Make a label map from the masks of one model or several."""
        boxes = [box for mask in masks if (box := bounding_box(mask))]
        box = enclosing_box(*boxes) if boxes else (slice(0, 1),) * len(grid.shape)
        return cls(grid, classes, box, np.stack([in_c_order(mask[box]) for mask in masks]))

    @property
    def mask(self) -> np.ndarray:
        """(*spatial) class indices: the majority of the models."""
        return self._uncropped(majority(self.cropped, self.classes))

    @property
    def members(self) -> list[np.ndarray]:
        """Each model's own (*spatial) mask."""
        return [self._uncropped(mask) for mask in self.cropped]

    @property
    def epistemic(self) -> np.ndarray | None:
        """(*spatial), from 0 to 1: the entropy of several models' votes. None for one model."""
        if len(self.cropped) == 1:
            return None

        def entropy(votes: np.ndarray) -> np.ndarray:
            return np.mean([np.log(1 / (votes == vote).mean(0)) for vote in votes], 0) / math.log(self.classes)

        return self._uncropped(by_slabs(entropy, self.cropped, np.float32))

    def invalid_map(self) -> str | None:
        return "label" if self.cropped.max() >= self.classes else None

    def _uncropped(self, values: np.ndarray) -> np.ndarray:
        whole = np.zeros(self.grid.shape, values.dtype)
        whole[self.box] = values
        return whole


@dataclass(frozen=True)
class CaseMaps:
    """Everything that a source gives for one image."""

    structures: Mapping[str, Maps | LabelMap]
    summaries: list[np.ndarray]  # vectors by which novelty is judged: of the image, and of a network's features
    notes: tuple[str, ...] = ()  # what the source assumed, which the user should hear of
    reader: Mapping[str, ReaderMaps] = field(default_factory=dict)  # by structure, if a second reader saw the image

    @property
    def probability_maps(self) -> dict[str, Maps]:
        """The structures that have probabilities, as all of a network's do."""
        return {name: maps for name, maps in self.structures.items() if isinstance(maps, Maps)}
